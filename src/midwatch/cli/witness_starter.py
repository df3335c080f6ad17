"""The witness's first config file, and the questions that fill it in."""

import asyncio
import json
import socket
import sys
from collections.abc import Callable
from pathlib import Path

from midwatch.cli.output import say
from midwatch.cli.starter import create, witness_beside
from midwatch.core.errors import ConfigError
from midwatch.core.toml import read_toml
from midwatch.core.work import Delivered
from midwatch.homes.documents import dig
from midwatch.server.config import outline
from midwatch.server.sockets import Endpoint
from midwatch.server.witness.config import heartbeat_url
from midwatch.witness import discovery, heartbeat
from midwatch.witness.paging import routes
from midwatch.witness.paging.apprise import not_understood
from midwatch.witness.paging.page import TEST_TITLE, Item, Page

_HEAD = """\
# Midwatch witness. Paths are relative to this file, and ${{NAME}} reads the environment.
state = "witness-state"
listen = "127.0.0.1:{port}"
"""
_TRIAL = "trial = true                 # it pages nobody; remove this once there is a recipient\n"
_NO_HEARTBEAT = (
    '# heartbeat = "https://..."  # an outside service that alerts you if this one stops\n'
)
_NO_RECIPIENT = """
# [[recipients]]
# name = "on-call"
# url = "ntfys://ntfy.sh/a-long-secret-topic"    # any Apprise URL
"""
_TEST_TEXT = "This is how the Midwatch witness will reach you when something is wrong."
_WHOM = (
    "Where should the witness page you? Give an Apprise URL, such as ntfys://ntfy.sh/TOPIC, or\n"
    "telegram://BOT_TOKEN/CHAT_ID. With none, it runs as a trial and tells nobody.\n> "
)
_WHO_WATCHES = (
    "Who notices if the witness itself stops? Give a URL for it to call each minute, from a\n"
    "service such as Healthchecks that alerts you when the calls end. You may leave this empty.\n> "
)


def other_homes() -> list[discovery.Home]:
    return [home for home in discovery.usual() if home.kind != "midwatch"]


def write_beside(
    config: Path, homes: list[discovery.Home], recipient: str | None, beat: str | None
) -> None:
    """For the gateway of that config, and for those homes."""
    gateway, path = outline(config), witness_beside(config)
    state, folder = gateway.state, config.absolute().parent
    state = state.relative_to(folder) if state.is_relative_to(folder) else state
    write(path, [discovery.Home("midwatch", state), *homes], gateway.listen, recipient, beat)
    say(f"Wrote {path}." + ("" if recipient else " It names no recipient yet, so nobody is paged."))


def lacks(path: Path, home: discovery.Home, recipient: str | None, beat: str | None) -> list[str]:
    """What a config that was there already does not have."""
    values = read_toml(path)

    def has(tables: str, key: str, value: str) -> bool:
        found = values.get(tables)
        return isinstance(found, list) and any(dig(table, key) == value for table in found)

    present = {
        f'a check of kind "{home.kind}"': has("checks", "kind", home.kind),
        'a check of kind "midwatch"': has("checks", "kind", "midwatch"),
        "your --recipient": not recipient or has("recipients", "url", recipient.strip()),
        "your --heartbeat": not beat or values.get("heartbeat") == beat.strip(),
    }
    missing = [what for what, is_there in present.items() if not is_there]
    return [f"{path} was left as it is, and lacks {what}: add it there." for what in missing]


def write(
    path: Path,
    homes: list[discovery.Home],
    beside: Endpoint | None,
    recipient: str | None = None,
    beat: str | None = None,
) -> None:
    """It holds secrets, so only its owner may read it."""
    text = _HEAD.format(port=_port(beside)) + ("" if recipient else _TRIAL)
    text += f"heartbeat = {_quoted(beat)}\n" if beat else _NO_HEARTBEAT
    for table in discovery.tables(homes):
        text += "\n[[checks]]\n"
        text += "".join(
            f"{key} = {json.dumps(v, ensure_ascii=False)}\n" for key, v in table.items()
        )
    if recipient:
        text += f'\n[[recipients]]\nname = "on-call"\nurl = {_quoted(recipient)}\n'
    create(path, text + ("" if recipient else _NO_RECIPIENT), mode=0o600)


def _quoted(text: str) -> str:
    return json.dumps(text.replace("${", "$${"), ensure_ascii=False)


def _port(gateway: Endpoint | None) -> int:
    """The one after the gateway's; or any, so that a second set-up does not clash with a first."""
    port = gateway.port + 1 if gateway and 0 < gateway.port < 65_535 else 0
    try:
        socket.create_server(("127.0.0.1", port)).close()
    except OSError:
        return 0
    return port


def ask_both(
    recipient: str | None, beat: str | None, may_ask: bool = True
) -> tuple[str | None, str | None]:
    recipient = ask(_WHOM if may_ask else "", recipient, send_test_page)
    return recipient, ask(_WHO_WATCHES if may_ask else "", beat, send_heartbeat)


def ask(question: str, given: str | None, test: Callable[[str], str | None]) -> str | None:
    """An answer that has passed `test`, which gives the error if there is one."""
    if given is not None:
        if error := test(given.strip()):
            raise ConfigError(f"{error}. Nothing was written.")
        return given.strip()
    while question and sys.stdin.isatty() and sys.stdout.isatty():
        try:
            answer = input(question).strip()
        except EOFError:
            return None
        if not answer or not (error := test(answer)):
            return answer or None
        say(f"That did not work: {error}")
    return None


def send_test_page(url: str) -> str | None:
    from midwatch.core.clock import Clock

    try:
        route = routes.parse(url)
    except ValueError as error:
        return f"the recipient {error}"
    if not_understood([route]):
        return f"Apprise does not understand {route.shown}; a plain webhook begins with jsons://"
    item = Item(
        key="midwatch-init",
        check="test",
        code="test-page",
        firing=True,
        summary=TEST_TITLE,
        text=_TEST_TEXT,
        since_ms=Clock().now_ms(),
    )
    page = Page(
        recipient="on-call",
        at_ms=item.since_ms,
        title=TEST_TITLE,
        body=_TEST_TEXT,
        tone="info",
        items=(item,),
    )
    if not isinstance(result := asyncio.run(route.send(page)), Delivered):
        return f"{route.shown} did not take a test page: {result.error}"
    say(f"{route.shown} accepted a test page. See that it reaches you.")
    return None


def send_heartbeat(url: str) -> str | None:
    try:
        error = asyncio.run(heartbeat.call(heartbeat_url(url)))
    except ValueError as mistake:
        return f"the heartbeat {mistake}"
    return f"the heartbeat failed: {error}" if error else None
