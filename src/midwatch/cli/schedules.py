"""`schedules list|show|add|remove|run`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from cyclopts import App, Parameter

from midwatch.cli.output import (
    DEFAULT_CONFIG,
    ConfigFile,
    Json,
    local_time,
    print_json,
    print_table,
    say,
)
from midwatch.cli.reading import read, view
from midwatch.core import config as configs
from midwatch.core import limits, schedules
from midwatch.core.errors import NotFound
from midwatch.core.schedules import Missed, Overlap, Schedule
from midwatch.core.types import Message

if TYPE_CHECKING:
    from midwatch.store.background.views import Listed
    from midwatch.store.reader import Reader

_RUNS_SHOWN = 20
_ALL = 2**31

app = App(name="schedules", help="See what runs when, and add, remove or run a schedule.")


@app.command(name="list")
def list_(*, config: ConfigFile = DEFAULT_CONFIG, json: Json = False) -> int:
    """List schedules, with each one's next time and latest run. Exits 1 if one cannot run.

    Examples
    --------
    midwatch schedules list
    """
    from midwatch.store.background import views

    found = view(config, lambda db: views.schedules(db, "", _ALL))
    if json:
        print_json(found)
    else:
        print_table(
            ("NAME", "FROM", "WHEN", "NEXT", "LATEST RUN"),
            ((s.name, s.source, str(s.timing or ""), _next(s), _latest(s)) for s in found),
        )
    return int(any(each.state in ("broken", "gone") for each in found))


def _next(schedule: "Listed") -> str:
    return local_time(schedule.next_at) if schedule.next_at else schedule.state


def _latest(schedule: "Listed") -> str:
    if schedule.error or not (run := schedule.last_run):
        return schedule.error or ""
    return run.state + (f" ({run.reason})" if run.reason else "")


@app.command
def show(name: str, /, *, config: ConfigFile = DEFAULT_CONFIG, json: Json = False) -> None:
    """Show one schedule, with its latest runs and skips.

    Parameters
    ----------
    name
        As `schedules list` shows it.

    Examples
    --------
    midwatch schedules show digest
    """
    from midwatch.store.background import views

    async def with_runs(reader: "Reader") -> "tuple[list[Listed], list[Message]]":
        listed = await reader.view(views.schedules, "", _ALL)
        ids = await reader.view(views.runs, limits.storable(name), _RUNS_SHOWN)
        return listed, [await reader.message(each) for each in ids]

    listed, runs = read(config, with_runs)
    schedule = next((each for each in listed if each.name == name), None)
    if not (schedule or runs):
        raise NotFound(f"there is no schedule {name!r}. `midwatch schedules list` names them")
    if json:
        print_json({"schedule": schedule, "runs": runs})
        return
    if schedule:
        say(f"{name}: {schedule.timing or ''}" + (f", to {schedule.to}" if schedule.to else ""))
        say(f"  | {schedule.text}")
        say(f"Next: {_next(schedule)}" + (f" ({schedule.error})" if schedule.error else ""))
    else:
        say(f"{name} has ended, or was removed.")
    rows = [(run.id, local_time(run.received_at), run.state, run.reason or "") for run in runs]
    print_table(("ID", "AT", "STATE", "REASON"), rows) if rows else say("It has not run yet.")


@app.command
def add(
    name: str,
    /,
    *,
    cron: str | None = None,
    every: str | None = None,
    at: str | None = None,
    timezone: str | None = None,
    prompt: Annotated[str | None, Parameter(allow_leading_hyphen=True)] = None,
    command: str | None = None,
    to: str | None = None,
    missed: Missed = "once",
    overlap: Overlap | None = None,
    late: str | None = None,
    timeout: str | None = None,
    config: ConfigFile = DEFAULT_CONFIG,
    json: Json = False,
) -> None:
    """Add a schedule, or replace the one of that name.

    Parameters
    ----------
    name
        By which it is shown, run and removed.
    cron
        Such as "0 9 * * 1-5". Give one of --cron, --every and --at.
    every
        An interval, such as 2h.
    at
        One time, such as 2027-03-01T09:00+01:00.
    timezone
        For --cron and --at, such as Europe/Paris. Without it --cron is in UTC.
    prompt
        What the agent is asked. Give this, or --command.
    command
        A program to run beside the config file. What it prints is the result.
    to
        The conversation that gets the result, such as telegram:12345.
    missed
        After an outage: run the latest that was missed, all of them, or none.
    overlap
        If the last run has not ended. By default, skip.
    late
        How late a run may still begin. By default 1h, or 24h with --at.
    timeout
        How long a run may take. By default, turns.timeout.

    Examples
    --------
    midwatch schedules add tidy --every 2h --command ./tidy.sh
    midwatch schedules add digest --cron '0 9 * * *' --prompt News --to terminal
    """
    import asyncio

    from midwatch.server.background import control

    wish = Schedule(
        name=name,
        cron=cron,
        every=every,
        at=at,
        timezone=timezone,
        prompt=prompt,
        command=None if command is None else schedules.read("command", configs.command, command),
        to=to,
        missed=missed,
        overlap=overlap,
        late=late,
        timeout=timeout,
    )
    added = asyncio.run(control.add(config, wish))
    if json:
        print_json(added)
    else:
        say(f"{name} is next due at {local_time(added.next_at)}, local time.")
        _if_stopped(config)


@app.command
def remove(name: str, /, *, config: ConfigFile = DEFAULT_CONFIG, json: Json = False) -> None:
    """Remove a schedule, or confirm that one was taken out of the config on purpose.

    Parameters
    ----------
    name
        As `schedules list` shows it.

    Examples
    --------
    midwatch schedules remove digest
    """
    import asyncio

    from midwatch.server.background import control

    asyncio.run(control.remove(config, name))
    print_json({"name": name, "state": "removed"}) if json else say(f"{name} will not run again.")


@app.command
def run(name: str, /, *, config: ConfigFile = DEFAULT_CONFIG, json: Json = False) -> None:
    """Run a schedule now, besides its own times.

    Parameters
    ----------
    name
        As `schedules list` shows it.

    Examples
    --------
    midwatch schedules run digest
    """
    import asyncio

    from midwatch.server.background import control

    message = asyncio.run(control.run(config, name))
    if json:
        print_json({"id": message})
    else:
        say(f"Queued. To see what comes of it: midwatch messages show {message}")
        _if_stopped(config)


def _if_stopped(config: Path) -> None:
    from midwatch.server.place import locate

    if not locate(config).lock().is_held():
        say("The gateway is not running; nothing runs until it does.")
