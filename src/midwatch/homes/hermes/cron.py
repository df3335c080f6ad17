"""Hermes's scheduled jobs, and the record of their runs."""

import re
from datetime import datetime, timedelta
from pathlib import Path
from typing import Any, NamedTuple

import apsw

from midwatch.homes import sqlite
from midwatch.homes.hermes import files
from midwatch.homes.hermes.files import Malformed
from midwatch.homes.tables import probe, select
from midwatch.homes.values import instant_ms, moment, text

_YEAR_MINUTES = 366 * 24 * 60


class Job(NamedTuple):
    id: str
    name: str
    state: str
    active: bool
    schedule: int | float | str | datetime | None  # minutes, a cron expression, or one moment
    made: datetime | None
    last_run: datetime | None
    next_run: datetime | None  # as Hermes says
    status: str
    error: str
    delivery_error: str
    fault: str  # why its schedule cannot be followed


class Run(NamedTuple):
    """A job's latest."""

    status: str
    claimed_ms: int
    finished_ms: int | None
    error: str
    only: bool  # no other run of this job is recorded


def read_jobs(home: Path) -> list[Job]:
    path = home / "cron/jobs.json"
    found = files.read_json(path)
    entries = found.get("jobs", None if found else []) if isinstance(found, dict) else found
    if found is not None and not isinstance(entries, list):
        raise Malformed(f"{path} holds no list of jobs")
    return [
        _job(entry if isinstance(entry, dict) else {}, number)
        for number, entry in enumerate(entries or (), 1)
    ]


def _job(said: dict[str, Any], number: int) -> Job:
    next_run = moment(said.get("next_run_at"))
    try:
        schedule, fault = _schedule(said.get("schedule"), next_run), ""
    except ValueError as error:
        schedule, fault = None, str(error)
    state = text(said.get("state"))
    return Job(
        id=text(said.get("id")) or f"#{number}",
        name=text(said.get("name")),
        state=state,
        active=bool(said.get("enabled", True)) and state not in ("paused", "completed"),
        schedule=schedule,
        made=moment(said.get("created_at")),
        last_run=moment(said.get("last_run_at")),
        next_run=next_run,
        status=text(said.get("last_status")),
        error=text(said.get("last_error")),
        delivery_error=text(said.get("last_delivery_error")),
        fault=fault,
    )


def _schedule(said: Any, next_run: datetime | None) -> int | float | str | datetime | None:
    """None for one that only Hermes can follow."""
    match said:
        case {"kind": "interval", "minutes": int() | float() as minutes} if (
            0 < minutes < 100 * _YEAR_MINUTES
        ):
            return minutes
        case {"kind": "once"} if at := moment(said.get("run_at")) or next_run:
            return at
        case {"kind": "cron", "expr": str(expression)}:
            return _expression(expression, next_run)
        case {"kind": str(kind)} if next_run and kind not in ("interval", "once", "cron"):
            return None
    raise ValueError(f"its schedule is {said!r}")


def _expression(said: str, next_run: datetime | None) -> str | None:
    from cronsim import CronSim, CronSimError

    fields = said.split()
    try:
        CronSim(expression := " ".join(fields[:5]), datetime(2000, 1, 1))  # noqa: DTZ001
    except CronSimError as error:
        # Hermes's parser also takes @daily, and ranges that wrap around, such as 22-6.
        wraps = any(int(low) > int(high) for low, high in re.findall(r"(\d\d?)-(\d\d?)", said))
        if next_run and (wraps or said.startswith("@")):
            return None
        raise ValueError(f"its schedule is {said!r} ({error})") from None
    return expression if len(fields) <= 6 else None  # a sixth is seconds, a seventh years


def due_after(job: Job, after: datetime) -> datetime | None:
    """By its schedule alone, whatever Hermes says."""
    if isinstance(job.schedule, datetime):
        return None if job.last_run else job.schedule
    if isinstance(job.schedule, int | float):
        return after + timedelta(minutes=job.schedule)
    if job.schedule is None:
        return None
    from cronsim import CronSim

    # Hermes stores offsets, not its zone. Across a change of the clocks, take the later reading.
    zones = {at.tzinfo for at in (job.last_run or job.made or after, job.next_run) if at}
    walls = (next(CronSim(job.schedule, after.astimezone(zone)), None) for zone in zones)
    return max((wall.replace(tzinfo=z) for wall in walls if wall for z in zones), default=None)


def read_runs(home: Path) -> dict[str, Run] | None:
    """By job. None where Hermes keeps no such record. It keeps at most 1,000 runs."""
    try:
        return sqlite.read(home / "cron/executions.db", _runs)
    except (sqlite.Missing, sqlite.Emptied):
        return None


def _runs(db: apsw.Connection) -> dict[str, Run] | None:
    needs = dict.fromkeys(("job_id", "status", "claimed_at"))
    runs = probe(db, "executions", needs | {"n": "rowid", "finished_at": "NULL", "error": "NULL"})
    if not runs.exists or runs.lacking:
        return None
    sql = f"""
        SELECT job_id, status, claimed_at, finished_at, substr(CAST(error AS BLOB), 1, 1000), runs
        FROM (SELECT max(n) AS last, count(*) AS runs FROM {runs.sql} GROUP BY job_id)
        JOIN {runs.sql} ON n = last"""
    return {
        text(job): Run(text(status), instant_ms(began) or 0, instant_ms(ended), text(why), n == 1)
        for job, status, began, ended, why, n in select(db, sql)
    }


def last_output(home: Path, job: Job) -> tuple[Path, str] | None:
    """The file that the job last wrote, and the response in it."""
    if not re.fullmatch(r"[\w-]{1,100}", job.id):
        return None
    path = max((home / "cron/output" / job.id).glob("*.md"), default=None)
    if path is None:
        return None
    return path, text(files.read_bytes(path)).rpartition("\n## Response\n")[2]
