"""Taking the relay away, once nothing would be left behind in it."""

import asyncio
from pathlib import Path

from msgspec import Struct

from midwatch.core import limits
from midwatch.core.errors import ConfigError, NotFound
from midwatch.core.states import OPEN
from midwatch.core.types import Message
from midwatch.homes.documents import Unsafe
from midwatch.server import attach
from midwatch.server import config as configs
from midwatch.server.attach import Agent, addresses, edits, record
from midwatch.server.place import Place, locate


class Left(Struct, frozen=True):
    id: str
    state: str
    conversation: str
    what: str


class Undone(Struct, frozen=True, kw_only=True):
    """With any of the first three, nothing was changed."""

    gateway_running: bool = False
    stranded: list[Left] = []
    error: str | None = None
    by_hand: list[str] = []
    restored: list[edits.Restored] = []
    unsettled: list[Left] = []  # the agent has these, or they may have arrived
    still_attached: bool = True


def undo(config: Path, agent: Agent, home: Path | None) -> Undone:
    place, way_back = locate(config), record.load(config)
    if way_back:
        named = attach.read(agent, home).home if home else Path(way_back.home)
        way_back.check_is_for(config, agent, named)
        home = named
    if place.lock().is_held():
        return Undone(gateway_running=True)
    found = asyncio.run(_open_messages(place))
    if stranded := [_left(message) for message in found if _is_stranded(message)]:
        return Undone(stranded=stranded)
    try:
        restored = edits.revert(way_back) if way_back else []
    except Unsafe as error:
        return Undone(error=str(error), by_hand=edits.by_hand(way_back) if way_back else [])
    return Undone(
        restored=restored,
        unsettled=[_left(message) for message in found],
        still_attached=_points_at(config, agent, home),
    )


def _points_at(config: Path, agent: Agent, home: Path | None) -> bool:
    listen = configs.outline(config).listen
    try:
        wiring = attach.read(agent, home)
    except ConfigError:  # its token is not in this shell, or it has no bot any more
        if record.load(config):
            return False
        raise
    urls = [*(bot.root for bot in wiring.bots), *(each.url for each in wiring.models)]
    return any(listen and addresses.local_port(url) == listen.port for url in urls)


async def _open_messages(place: Place) -> list[Message]:
    found: list[Message] = []
    try:
        async with place.read() as reader:
            while page := await reader.page(
                sorted(OPEN), found[-1].seq if found else 0, limits.PAGE_ROWS
            ):
                found += page
    except NotFound:  # the gateway has never run
        return []
    return found


def _is_stranded(message: Message) -> bool:
    """Only the relay has it. Telegram will not offer it again, nor the agent send it again."""
    never_handed_over = message.origin != "post" and message.attempts == 0
    return message.state in ("queued", "delivering") or never_handed_over


def _left(message: Message) -> Left:
    what = "handed over, with no answer so far"
    if message.origin == "post":
        what = (
            "a send that may have arrived" if message.state == "held" else "a send, not delivered"
        )
    elif _is_stranded(message):
        what = "not handed over"
    return Left(message.id, message.state, message.conversation, what)
