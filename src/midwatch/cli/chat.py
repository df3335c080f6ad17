"""`chat`: a conversation in the terminal."""

import secrets
import sys
import time
from typing import TYPE_CHECKING, Any, TypeVar

from midwatch.cli.output import DEFAULT_CONFIG, ConfigFile, say, tell
from midwatch.core import limits
from midwatch.core.errors import InvalidInput, TooLarge, Unavailable
from midwatch.core.states import MOVING
from midwatch.core.types import Message, SentPart

if TYPE_CHECKING:
    from midwatch.server.client import Client

T = TypeVar("T")

_PATIENCE_S = 60  # for a gateway that is restarting
_LINE_BYTES = 4 * limits.TEXT_CHARS + 8  # more than any text that could be sent


def chat(*, config: ConfigFile = DEFAULT_CONFIG, conversation: str = "terminal") -> int:
    """Talk to the agent through the running gateway, one line at a time. Ctrl-D ends it.

    What schedules and follow-ups deliver to the conversation meanwhile is shown too.

    Parameters
    ----------
    conversation
        Its name. The same name continues the same history.

    Examples
    --------
    midwatch chat
    midwatch chat --conversation trial < questions.txt
    """
    from midwatch.cli.following import following
    from midwatch.server.client import Client
    from midwatch.server.place import locate

    limits.check_name("--conversation", conversation)
    client = Client(place := locate(config, "operator"), "operator")
    if not client.is_running():
        raise Unavailable("the gateway is not running. Start it with `midwatch up`.")
    failures = 0
    with following(place, conversation, _show_unasked):
        while (line := _next_line()) is not None:
            try:
                failures += bool(line.strip()) and not _ask(client, conversation, line)
            except InvalidInput as error:
                say(f"(not sent: {error})")
                failures += 1
    return 1 if failures else 0


def _next_line() -> str | None:
    if not sys.stdin.isatty():
        line = sys.stdin.buffer.readline(_LINE_BYTES)
        if len(line) == _LINE_BYTES:
            raise TooLarge(f"a line is longer than {limits.TEXT_CHARS:,} characters")
        return line.decode("utf-8-sig", "surrogateescape").rstrip("\r\n") if line else None
    try:
        return input("> ")
    except EOFError:
        say()
        return None


def _ask(client: "Client", conversation: str, text: str) -> bool:
    body, key = (
        {"conversation": conversation, "text": text, "sender": "terminal"},
        secrets.token_hex(12),
    )
    accepted = _call(client, "POST", "/v1/messages", dict[str, str], body, {"Idempotency-Key": key})
    told = 0
    while True:
        message = _call(client, "GET", f"/v1/messages/{accepted['id']}?wait=5", Message)
        for part in (*message.notices[told:], *message.replies):
            say(_shown(part))
        told = len(message.notices)
        if message.state not in MOVING:
            break
    if message.state != "answered":
        say(f"({message.state}: {message.reason})")
    return message.state in ("answered", "silent")


def _show_unasked(origin: str, part: SentPart) -> None:
    say(f"({origin}) {_shown(part)}")


def _shown(part: SentPart) -> str:
    file = part.attachment
    return f"(file {file.name}: GET /v1/files/{file.id})" if file else part.text


def _call(client: "Client", method: str, path: str, shape: type[T], *more: Any) -> T:
    import asyncio

    began, warned = time.monotonic(), False
    while True:
        try:
            return asyncio.run(client.request(method, path, shape, *more))
        except Unavailable as error:
            if time.monotonic() - began > _PATIENCE_S:
                raise
            if not warned:
                tell(f"({error}; trying again)")
            warned = True
            time.sleep(0.5)
