"""What a turn's own code can ask of the gateway. Each gives a confirmation that a model can read.

Nothing begins until the turn has ended and is recorded, so an attempt that fails leaves nothing
behind, and one that is made again starts nothing twice.
"""

import http.client
import os
from datetime import datetime
from urllib.parse import quote

import msgspec

from midwatch.core import current, errands
from midwatch.core.errors import (
    Conflict,
    Denied,
    InvalidInput,
    MidwatchError,
    NotFound,
    Unavailable,
    describe,
)

_ERRORS: dict[int, type[MidwatchError]] = {
    400: InvalidInput,
    403: Denied,
    404: NotFound,
    409: Conflict,
    413: InvalidInput,
}


def delegate(agent: str, task: str, timeout: str = "1h") -> str:
    """Give a task to another agent. Its result comes to this conversation as a later turn.

    Args:
        agent: The other agent's name.
        task: Everything that it needs to know, since it sees nothing of this conversation.
        timeout: How long it may take, such as "90s", "15m" or "2h".
    """
    return _ask({"kind": "delegate", "agent": agent, "task": task, "timeout": timeout})


def follow_up(text: str, after: str) -> str:
    """Get another turn in this conversation later.

    Args:
        text: What that turn is told.
        after: How long from now, such as "90s", "15m" or "2h".
    """
    return _ask({"kind": "follow_up", "text": text, "after": after})


def schedule(
    name: str,
    prompt: str,
    *,
    cron: str | None = None,
    every: str | None = None,
    at: str | datetime | None = None,
    timezone: str | None = None,
) -> str:
    """Run a prompt at set times, and deliver each answer here. Give one of cron, every and at.

    Args:
        name: A short name. A schedule of this conversation with the same name is replaced.
        prompt: Everything that the run needs to know, since it sees nothing of this conversation.
        cron: Five fields, such as "0 9 * * 1-5".
        every: An interval, such as "30m" or "2h".
        at: One time, such as "2027-03-01T09:00+01:00".
        timezone: For cron and at, such as "Europe/Paris". Without it cron is in UTC.
    """
    times = {"cron": cron, "every": every, "timezone": timezone}
    times["at"] = at.isoformat() if isinstance(at, datetime) else at
    return _ask({"kind": "schedule", "name": name, "prompt": prompt, **times})


def unschedule(name: str) -> str:
    """Remove a schedule or follow-up that was set in this conversation.

    Args:
        name: Its name.
    """
    return _ask({"kind": "unschedule", "name": name})


def read_result(message_id: str) -> str:
    """The whole of a delegated task's result, of which only the beginning was shown.

    Args:
        message_id: The id that came with the result.
    """
    if desk := current.desk.get():
        return desk.result(message_id)
    return _call(f"/v1/results/{quote(message_id, safe='', errors='replace')}", None)


def _ask(fields: dict[str, str | None]) -> str:
    try:
        errand = msgspec.convert(fields, errands.Errand)
        data = msgspec.json.encode(errand)
    except (msgspec.ValidationError, UnicodeError) as error:
        raise InvalidInput(f"{fields['kind']} takes only text: {error}") from None
    if desk := current.desk.get():
        return desk.take(errand)
    if not (message := os.environ.get("MIDWATCH_MESSAGE_ID")):
        raise Conflict(f"{fields['kind']} can be called only during a turn")
    return _call(f"/v1/messages/{quote(message, safe='')}/errands", data)


def _call(path: str, data: bytes | None) -> str:
    url, token = os.environ.get("MIDWATCH_URL"), os.environ.get("MIDWATCH_AGENT_TOKEN")
    if not (url and token):
        raise Conflict("this can be called only during a turn")
    try:
        status, body = current.call(url, token, path, data, {})
        said = msgspec.json.decode(body, type=dict[str, str])
    except (OSError, ValueError, http.client.HTTPException) as error:
        raise Unavailable(f"the gateway gave no answer: {describe(error)}") from error
    if status != 200:
        raise _ERRORS.get(status, Unavailable)(said.get("error", f"HTTP {status}"))
    return said["text"]
