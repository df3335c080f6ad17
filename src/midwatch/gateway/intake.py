"""The one way in. Nothing is acknowledged to anyone until the store has it."""

import re
from collections.abc import Callable, Sequence

from msgspec.structs import replace

from midwatch.core import limits
from midwatch.core.errors import Conflict, InvalidInput, Unavailable
from midwatch.core.rules import Notices
from midwatch.core.states import LANES, Lane
from midwatch.core.types import Attachment, Reply
from midwatch.core.work import (
    CHILDREN,
    JOBS,
    LOCAL,
    MEMORIES,
    Accepted,
    Inbound,
    Part,
    Verdict,
    check_attachments,
)
from midwatch.gateway.routing import Routes
from midwatch.store import cursors
from midwatch.store.store import Store

NO_TURNS = "this gateway runs no turns: it is a relay, or has no [agent]"
_STOP = re.compile(r"\s*/stop\s*", re.I)
_STRANGER_CHARS = 200  # anyone at all can write to a bot, and must not be able to fill our disk


class Intake:
    def __init__(
        self, store: Store, routes: Routes, notices: Notices, *, takes_turns: bool
    ) -> None:
        self.is_open = True
        # Gives back, as it is to be stored, a message that is for the gateway itself.
        self.intercept: Callable[[Inbound], Inbound | None] = lambda _: None
        self.takes_turns = takes_turns
        self._store = store
        self._routes = routes
        self._notices = notices

    async def accept(
        self, batch: Sequence[Inbound], moves: tuple[str, cursors.Moves] | None = None
    ) -> list[Accepted | Unavailable]:
        """`moves` are a channel's name, and the cursors that pass these messages."""
        if not self.is_open:
            raise Unavailable("the gateway is stopping")
        screened, store = [self._screen(inbound) for inbound in batch], self._store
        if moves:
            return await store.transact(cursors.accept_and_move, screened, *moves, needs_room=True)
        return await store.accept(screened) if screened else []

    def _screen(self, inbound: Inbound) -> Inbound:
        if ours := self.intercept(inbound):
            return ours
        if inbound.verdict or inbound.update or inbound.origin == "post":
            return inbound
        name = inbound.address.channel
        if name != LOCAL and not self._routes.channels[name].allow & {"*", inbound.sender}:
            reason = f"sender {inbound.sender} is not in channels.{name}.allow"
            excerpt = inbound.text[:_STRANGER_CHARS]
            return replace(inbound, text=excerpt, verdict=Verdict("rejected", reason))
        if inbound.origin == "person" and _STOP.fullmatch(inbound.text):
            return replace(inbound, origin="stop", parts=(Part(self._notices.stopped),))
        return inbound

    async def submit(
        self,
        conversation: str,
        text: str,
        *,
        key: str | None,
        attachments: Sequence[Attachment],
        sender: str,
        bot: bool,
        lane: Lane,
    ) -> Accepted:
        """A message from the HTTP API or an embedding program, for the agent to answer."""
        if not self.takes_turns:
            raise InvalidInput(NO_TURNS)
        _check(conversation, text, key, attachments)
        if sender:
            limits.check_name("sender", sender)
        if lane not in LANES:
            raise InvalidInput(f"lane must be one of: {', '.join(LANES)}")
        address = self._routes.address(conversation)
        if address.channel != LOCAL:
            raise InvalidInput(
                f"conversations named {address.channel}:... belong to that channel. "
                "Use another name, or post there with POST /v1/sends."
            )
        inbound = Inbound(
            address=address,
            text=text,
            key=key,
            origin="bot" if bot else "person",
            sender=sender,
            lane=lane,
            files=tuple(attachments),
        )
        return await self._accept_one(inbound)

    async def post(
        self, conversation: str, text: str, *, key: str | None, attachments: Sequence[Attachment]
    ) -> Accepted:
        """Something to say unasked. It is stored as a message, and so has the same promise."""
        _check(conversation, text, key, attachments)
        address = self._routes.address(conversation)
        looks_mistyped = self._routes.looks_mistyped(address)
        if looks_mistyped and not await self._store.read.conversation_exists(address):
            raise InvalidInput(
                f"{conversation!r} names neither a channel nor an existing conversation. "
                f"The channels are: {', '.join(self._routes.channels) or 'none'}"
            )
        parts = await self._routes.split(address, Reply(text, attachments))
        if not parts:
            raise InvalidInput("text holds nothing that can be shown")
        # A prefix keeps the caller's keys apart from the platform's own on that channel.
        key = key and f"post\n{key}"
        return await self._accept_one(
            Inbound(address=address, text=text, key=key, origin="post", parts=parts)
        )

    async def _accept_one(self, inbound: Inbound) -> Accepted:
        (result,) = await self.accept([inbound])
        if isinstance(result, Unavailable):
            raise result
        if not result.same_content:
            raise Conflict(f"that key was already used for different content, in {result.id}")
        return result


def _check(conversation: str, text: str, key: str | None, files: Sequence[Attachment]) -> None:
    limits.check_name("conversation", conversation)
    if conversation.startswith((JOBS, CHILDREN, MEMORIES)):
        raise InvalidInput(f"{conversation!r} is one of the gateway's own. Use another name.")
    limits.check_text("text", text, limits.TEXT_CHARS)
    if key is not None:
        limits.check_name("the idempotency key", key)
    if files:
        check_attachments(tuple(files))
    elif not text.strip():
        raise InvalidInput("text is empty")
