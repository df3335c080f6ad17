"""OpenClaw's scheduled jobs, and when each is due by our own reckoning."""

import re
from datetime import UTC, datetime
from typing import Any, NamedTuple
from zoneinfo import ZoneInfo

import apsw
import msgspec
from msgspec import Struct

from midwatch.homes import sqlite
from midwatch.homes.openclaw.tables import Row, field, rows, text, view
from midwatch.homes.tables import select
from midwatch.homes.values import decode, instant_ms

_STAGGER_MS = 300_000  # by default, jobs at the top of every hour are spread over this long
# OpenClaw's cron knows more than ours: nicknames, years, W and ?.
_WIDER_CRON = re.compile(r"@[a-z]+|([\d*?LW#/,+-]+ ){4}\S+( \S+){0,2}")


class Schedule(Struct, rename="camel"):
    kind: str
    expr: str | None = None
    tz: str | None = None
    stagger_ms: int | None = None
    every_ms: int | None = None
    anchor_ms: int | None = None
    at: str | int | None = None
    at_ms: int | None = None

    @property
    def spread_ms(self) -> int:
        """How much later than its due time a run is meant to start, at most."""
        hourly = re.match(r"(0 )?0 \S*\*", self.expr or "")
        return self.stagger_ms if self.stagger_ms is not None else _STAGGER_MS if hourly else 0

    def next_ms(self, after_ms: int) -> int | None:
        """None if it has no further run, or waits for an event. ValueError if it is malformed."""
        match self.kind:
            case "at":
                if (at_ms := instant_ms(self.at, UTC) or self.at_ms) is None:
                    raise ValueError("its schedule has no time")
                return at_ms if at_ms > after_ms else None
            case "every":
                if not self.every_ms or self.every_ms < 0:
                    raise ValueError("its schedule has no interval")
                return max(after_ms + self.every_ms, self.anchor_ms or 0)
            case "cron":
                return self._next_by_cron(after_ms)
            case "on-exit" | "stream":
                return None
        raise ValueError(f"its schedule is of an unknown kind, {self.kind!r}")

    def _next_by_cron(self, after_ms: int) -> int | None:
        from cronsim import CronSim, CronSimError

        expression = " ".join((self.expr or "").split())
        try:
            zone = ZoneInfo(self.tz) if self.tz else None  # None is this machine's
            start = datetime.fromtimestamp(after_ms // 1000, zone)
            following = next(CronSim(expression, start), None)
        except CronSimError as error:
            if _WIDER_CRON.fullmatch(expression):
                raise NotImplementedError(expression) from None
            raise ValueError(f"{expression!r} is not a cron expression ({error})") from None
        except (KeyError, OSError):
            raise ValueError(f"{self.tz!r} is not a time zone") from None
        return int(following.timestamp() * 1000) if following else None


class _Part(Struct):
    kind: str | None = None
    mode: str | None = None
    channel: str | None = None
    to: str | int | None = None


class Definition(Struct, rename="camel"):
    schedule: Schedule
    id: str | None = None
    created_at_ms: int | None = None
    updated_at_ms: int | None = None
    payload: _Part | None = None
    delivery: _Part | None = None
    trigger: Any = None  # a condition, without which a due run is passed over
    pacing: Any = None  # the agent chooses its next run


class State(Struct, rename="camel"):
    next_run_at_ms: int | None = None
    schedule_activated_at_ms: int | None = None
    queued_at_ms: int | None = None
    running_at_ms: int | None = None
    last_run_at_ms: int | None = None
    last_run_status: str | None = None  # "ok" even when its output was lost
    last_error: str | None = None
    last_delivered: bool | None = None
    last_delivery_status: str | None = None
    last_delivery_error: str | None = None
    delivery_suppression_reason: str | None = None
    consecutive_errors: int | None = None
    auto_disabled: Any = None


class Run(Row, frozen=True):
    output: str
    delivery_error: str
    undelivered: bool  # it counts as failed, and says that it was not delivered


class Job(NamedTuple):
    id: str
    name: str
    enabled: bool
    definition: Definition
    state: State
    last_run: Run | None


class Malformed(NamedTuple):
    id: str
    name: str
    why: str


_DEFINITION = msgspec.json.Decoder(Definition, strict=False)
_STATE = msgspec.json.Decoder(State, strict=False)


def jobs(db: apsw.Connection) -> list[Job | Malformed]:
    table = view(db, "cron_jobs", "job_json state_json", "job_id name enabled")
    last_run = _last_run(db)
    found: list[Job | Malformed] = []
    for job_json, state_json, id, name, enabled in list(select(db, f"SELECT * FROM {table}")):
        try:
            definition, state = decode(_DEFINITION, job_json), decode(_STATE, state_json or "{}")
        except ValueError as error:
            if enabled != 0:
                found.append(Malformed(str(id), str(name or id), str(error)))
            continue
        id = str(id or definition.id or name)
        latest = rows(db, Run, last_run, id)
        found.append(
            Job(id, str(name or id), enabled != 0, definition, state, next(iter(latest), None))
        )
    return found


def unowned_run(db: apsw.Connection) -> Run | None:
    """The latest that does not name its job."""
    return next(iter(rows(db, Run, _last_run(db), None)), None)


def _last_run(db: apsw.Connection) -> str:
    order = "ended_at" if "ended_at" in sqlite.columns(db, "task_runs") else "rowid"
    runs = view(db, "task_runs", "", f"runtime source_id status detail_json {order}")
    return (
        f"SELECT {text(field('detail_json', 'summary'))},"
        f" {text(field('detail_json', 'deliveryError'))},"
        f" status IS 'failed' AND {field('detail_json', 'delivered')} IS 0 FROM {runs}"
        f" WHERE runtime = 'cron' AND source_id IS ? ORDER BY {order} DESC LIMIT 1"
    )
