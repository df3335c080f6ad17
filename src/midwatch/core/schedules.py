"""A schedule as someone writes it, and the plan that is stored for it."""

import re
import shlex
import unicodedata
from collections.abc import Callable
from datetime import datetime
from hashlib import sha256
from typing import Annotated, Literal, TypeVar

from msgspec import Struct

from midwatch.core import config, limits, timing
from midwatch.core.errors import InvalidInput
from midwatch.core.timing import Timing
from midwatch.core.work import JOBS, LOCAL, Address, Background, Envelope, Origin

S = TypeVar("S")
T = TypeVar("T")

Missed = Literal["once", "all", "skip"]
Overlap = Literal["skip", "queue", "replace"]
Source = Literal["config", "operator", "agent", "gateway"]

_NAME = re.compile(r"\w[\w .-]{0,63}(?<! )")
NAME_RULE = "use up to 64 letters, digits, spaces, dots, - and _"
_LATE_S, _ONE_OFF_LATE_S = 3_600, 86_400


def _moment(value: object) -> str:
    return value.isoformat() if isinstance(value, datetime) else config.text(value)


class Schedule(config.Settings, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """A `[[schedules]]` table, or the same from the HTTP API."""

    name: str
    cron: str | None = None
    timezone: str | None = None
    every: str | None = None
    at: Annotated[str, _moment] | None = None
    prompt: str | None = None
    command: Annotated[tuple[str, ...], config.command] | None = None
    to: str | None = None
    missed: Missed = "once"
    overlap: Overlap | None = None
    late: str | None = None
    timeout: str | None = None


class Plan(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """When, and the message that each occurrence becomes. Stored as JSON."""

    timing: Timing
    origin: Origin
    address: Address
    text: str
    envelope: Envelope
    sender: str = ""
    missed: Missed = "once"
    overlap: Overlap = "skip"
    late_s: float | None = None  # None: however late


class Appointment(Struct, frozen=True):
    """A turn's wish that a schedule of its conversation be set, or with no plan be removed."""

    name: str
    plan: Plan | None


def own_name(owner: str, name: str) -> str:
    """Each conversation's turns have names of their own."""
    return f"{name}@{sha256(owner.encode()).hexdigest()[:12]}"


def read(key: str, parse: Callable[[S], T], value: S) -> T:
    try:
        return parse(value)
    except ValueError as error:
        raise InvalidInput(f"{key}: {error}") from None


def is_name(name: str) -> bool:
    """Hindi, Thai and others write their words with marks, which are not letters to `re`."""
    unmarked = ("_" if unicodedata.category(c).startswith("M") else c for c in name[:65])
    return bool(_NAME.fullmatch("".join(unmarked)))


def check_name(name: str) -> None:
    if not is_name(name):
        raise InvalidInput(f"name: {NAME_RULE}")


def when(wish: Schedule, shortest: str = "1s") -> Timing:
    if [wish.cron, wish.every, wish.at].count(None) != 2:
        raise InvalidInput("give just one of `cron`, `every` and `at`")
    zone = "UTC" if wish.timezone is None else read("timezone", timing.zone, wish.timezone).key
    if wish.every is not None:
        return Timing(every_ms=round(1000 * read("every", config.duration(shortest), wish.every)))
    if wish.at is not None:
        return Timing(at_ms=read("at", lambda at: timing.moment(at, wish.timezone), wish.at))
    limits.check_name("cron", wish.cron or "")
    found = Timing(" ".join(read("cron", timing.cron, wish.cron or "").split()), zone)
    if shortest != "1s" and len(found.cron.split()) > 5:
        raise InvalidInput("cron: give five fields, from the minute to the day of the week")
    if found.following(0) is None:
        raise InvalidInput("cron: that day never comes")
    return found


def plan(wish: Schedule, destination: Callable[[str], Address], shortest: str = "1s") -> Plan:
    """Raises InvalidInput, which names the key."""
    found = when(wish, shortest)
    if (wish.prompt is None) == (wish.command is None):
        raise InvalidInput("give either `prompt` or `command`")
    text = shlex.join(wish.command or ()) if wish.prompt is None else wish.prompt
    limits.check_text("command" if wish.prompt is None else "prompt", text, limits.TEXT_CHARS)
    if not text.strip():
        raise InvalidInput(f"{'command' if wish.prompt is None else 'prompt'} is empty")
    if wish.to is None and wish.prompt:
        raise InvalidInput('`to` is missing: say where the result goes, as in "telegram:12345"')
    if wish.missed == "all" and wish.overlap not in (None, "queue"):
        raise InvalidInput('missed = "all" runs them in turn, and so needs overlap = "queue"')
    own = JOBS + wish.name
    to = Address(LOCAL, "", own) if wish.to is None else destination(wish.to)
    background = Background(
        schedule=wish.name,
        command=wish.command or (),
        to=to.conversation,
        tell=bool(to.conversation),
        timeout_s=_seconds("timeout", wish.timeout),
    )
    return Plan(
        timing=found,
        origin="schedule" if wish.prompt else "command",
        address=Address(to.channel, own, to.chat),
        text=text,
        envelope=Envelope(background=background),
        missed=wish.missed,
        overlap=wish.overlap or ("queue" if wish.missed == "all" else "skip"),
        late_s=_seconds("late", wish.late) or (_ONE_OFF_LATE_S if wish.at else _LATE_S),
    )


def _seconds(key: str, value: str | None) -> float | None:
    return None if value is None else read(key, config.duration(), value)
