"""What the witness is to watch, and whom it tells."""

from collections.abc import Mapping
from datetime import datetime, timedelta
from graphlib import CycleError, TopologicalSorter
from pathlib import Path
from typing import Annotated
from zoneinfo import ZoneInfo

from msgspec import Struct, field

from midwatch.core import config, timing
from midwatch.core.clock import instant
from midwatch.core.config import Seconds, Settings
from midwatch.witness.checks.base import Check, Name, Names
from midwatch.witness.paging.page import Route
from midwatch.witness.paging.routes import parse as parse_route

OWN = "(witness)"  # the name under which it reports on itself; no check can have it


def _fallback(value: object) -> tuple[Route, ...]:
    return tuple(map(parse_route, [value] if isinstance(value, str) else config.strings(value)))


class Recipient(Settings, frozen=True, kw_only=True):
    name: Name
    url: Annotated[Route, parse_route]
    fallback: Annotated[tuple[Route, ...], _fallback] = ()
    level: Annotated[int, config.count(1, 9)] = 1

    @property
    def routes(self) -> tuple[Route, ...]:
        return (self.url, *self.fallback)


class Window(Settings, frozen=True, kw_only=True):
    """A time that comes round, in which these checks (or all) page nobody."""

    cron: Annotated[str, timing.cron]
    timezone: Annotated[ZoneInfo, timing.zone]
    for_s: Seconds = field(name="for")
    checks: Names = ()

    def covers(self, check: str, now_ms: int) -> bool:
        from cronsim import CronSim

        if self.checks and check not in self.checks:
            return False
        now = instant(now_ms)
        earliest = (now - timedelta(seconds=self.for_s)).astimezone(self.timezone)
        start: datetime | None = next(CronSim(self.cron, earliest), None)
        return start is not None and start.timestamp() <= now.timestamp()


class Plan(Struct, frozen=True, kw_only=True):
    checks: Mapping[str, Check]
    base: Path = Path()  # the config's folder
    state: Path = Path("witness-state")
    recipients: tuple[Recipient, ...] = ()
    maintenance: tuple[Window, ...] = ()
    escalate_after_s: float = 900
    test_every_s: float = 7 * 86_400
    heartbeat: str | None = None
    public_url: str | None = None

    @property
    def levels(self) -> list[int]:
        return sorted({recipient.level for recipient in self.recipients})

    def faults(self) -> list[tuple[str, str]]:
        """What does not fit together, each with its key."""
        found = [
            (f"{key}", f"there is no check named {name!r}")
            for key, names in (
                *((f"checks[{c.name}].depends_on", c.depends_on) for c in self.checks.values()),
                *(("maintenance", window.checks) for window in self.maintenance),
            )
            for name in names
            if name not in self.checks
        ]
        try:
            TopologicalSorter({c.name: c.depends_on for c in self.checks.values()}).prepare()
        except CycleError as error:
            found.append(("checks", f"depends_on goes in a circle: {' -> '.join(error.args[1])}"))
        for check in self.checks.values():
            try:
                check.relate(self.checks)
            except ValueError as error:
                found.append((f"checks[{check.name}]", str(error)))
        agents_bots = {check.footprint().bot for check in self.checks.values()} - {None}
        for recipient in self.recipients:
            if any(route.polls and route.bot in agents_bots for route in recipient.routes):
                fix = "and would take its messages. Ask @BotFather for a bot for the witness"
                found.append((f"recipients[{recipient.name}]", f"uses the agent's own bot, {fix}"))
        return found
