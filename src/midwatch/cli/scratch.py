"""`scratch`: adopt, sweep, keep, list, log, restore and shield."""

import sys
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, TypeVar

import msgspec
from cyclopts import App, Parameter

from midwatch.cli.output import Flag, Json, even_unheard, local_time, print_json, say, seconds
from midwatch.cli.progress import progress_bar
from midwatch.core.clock import spoken
from midwatch.core.errors import InvalidInput
from midwatch.upkeep.disk import sized
from midwatch.upkeep.scratch.names import printable, spelled
from midwatch.upkeep.scratch.outcomes import Outcome, Summary

if TYPE_CHECKING:
    from midwatch.upkeep.scratch.log import Row
    from midwatch.upkeep.scratch.restore import Held

T = TypeVar("T")

app = App(name="scratch", help="Clean a folder with a log and a way back, or shield one.")

Folder = Annotated[str, Parameter(name="DIR", help="The scratch folder.")]
_SPOOL_BYTES = 1_000_000
_TOTALS = {
    "move": "Would move {} ({}) to the quarantine.",
    "moved": "Moved {} ({}) to the quarantine, which frees no space until they are purged.",
    "purge": "Would purge {} ({}).",
    "purged": "Purged {} ({}).",
    "gone": "Holding {} ({}) that went from the folder.",
    "restored": "Restored {} ({}). What is still idle can be cleaned away again.",
    "left": "Left {} alone.",
    "failed": "FAILED for {}.",
}


@app.command
def adopt(folder: Folder, /, *, json: Json = False) -> None:
    """Mark a folder as one whose idle entries may be swept. No other ever is.

    Examples
    --------
    midwatch scratch adopt ~/agent/tmp
    """
    from midwatch.upkeep.scratch import adoption

    found = adoption.adopt(_path(folder))
    where, beside = spelled(found.folder), spelled(found.path)
    if json:
        print_json({"folder": where, "adopted": True, "quarantine": beside})
    else:
        say(f"Adopted {where}. Its quarantine and log are in {beside}.")
        say("`midwatch scratch sweep` shows what would go; nothing does without --apply.")


@app.command
def sweep(
    folder: Folder,
    /,
    *,
    idle: Annotated[str, Parameter(help="How long an entry must have been unchanged.")] = "24h",
    apply: Annotated[Flag, Parameter(help="Carry out the plan.")] = False,
    grace: Annotated[str | None, Parameter(help="Time in quarantine; 72h if not given.")] = None,
    json: Json = False,
) -> int:
    """Show which idle entries would go to the quarantine, and which be purged from it.

    Examples
    --------
    midwatch scratch sweep ~/agent/tmp --idle 24h --apply
    """
    from midwatch.upkeep.scratch.sweep import sweep

    idle_s, grace_s = seconds("--idle", idle), _seconds_if("--grace", grace)
    summary = Summary()
    with _held_back(json) as write, progress_bar() as bar:
        done = sweep(_path(folder), summary, idle_s, apply=apply, grace_s=grace_s, progress=bar)
        code = _report(done, summary, write, json, applied=apply)
    if not apply and not json:
        say("Nothing was changed. Add --apply to carry this out.")
    return code


@app.command
def shield(
    folder: Folder,
    /,
    *,
    grace: Annotated[str | None, Parameter(help="Time to hold a loss; 7d if not given.")] = None,
    json: Json = False,
) -> int:
    """Keep cheap copies of a folder that another program prunes. One pass; run it every hour.

    Examples
    --------
    midwatch scratch shield ~/.hermes/cache/scratch
    """
    from midwatch.upkeep.scratch.shield import shield

    summary, grace_s = Summary(), _seconds_if("--grace", grace)
    with _held_back(json) as write, progress_bar() as bar:
        done = shield(_path(folder), summary, grace_s=grace_s, progress=bar)
        code = _report(done, summary, write, json)
    if not json:
        say(f"New files: {summary.linked_files:,} linked, {summary.copied_files:,} copied.")
    return code


@app.command
def restore(
    folder: Folder,
    name: Annotated[str, Parameter(allow_leading_hyphen=True, help="As `list` shows it.")],
    /,
    *,
    id: Annotated[int | None, Parameter(help="Which of that name; by default the newest.")] = None,
    json: Json = False,
) -> int:
    """Bring an entry back, never over something else.

    Examples
    --------
    midwatch scratch restore ~/agent/tmp report
    """
    from midwatch.upkeep.scratch.restore import restore

    summary = Summary()
    with _held_back(json) as write:
        return _report(restore(_path(folder), summary, name, id), summary, write, json)


@app.command
def keep(
    path: Annotated[str, Parameter(help="A folder or file, at any depth.")],
    /,
    *,
    time: Annotated[str | None, Parameter(name="--for", help="By default, for ever.")] = None,
    reason: Annotated[str | None, Parameter(help="Shown by each sweep.")] = None,
    json: Json = False,
) -> None:
    """Leave a keep marker, so that the entry which holds it is not swept.

    Examples
    --------
    midwatch scratch keep ~/agent/tmp/report --for 30d
    """
    from midwatch.upkeep.scratch.keep import keep

    made = keep(_path(path), _seconds_if("--for", time), reason)
    until = f" until {made['until']}, or" * bool(time)
    print_json(made) if json else say(f"Kept{until} until you delete {made['marker']}")


@app.command(name="list")
def list_(folder: Folder, /, *, json: Json = False) -> None:
    """Show what can be restored.

    Examples
    --------
    midwatch scratch list ~/agent/tmp
    """
    from midwatch.upkeep.scratch.restore import known, listing

    heading = f"{'ID':>5}  {'SINCE':19}  {'BY':6}  {'SIZE':>9}  {'PURGED':14}  NAME"
    _print_all(listing(known(_path(folder))), _held_line, heading, "Nothing is held.", json)


@app.command
def log(folder: Folder, /, *, json: Json = False) -> None:
    """Show what went, when, why and how big it was.

    Examples
    --------
    midwatch scratch log ~/agent/tmp
    """
    from midwatch.upkeep.scratch.restore import known

    heading = f"{'WHEN':19}  {'ID':>5}  {'ACTION':8}  {'SIZE':>9}  NAME"
    _print_all(known(_path(folder)).log.read(), _row_line, heading, "The log is empty.", json)


def _path(text: str) -> Path:
    if not text:  # an unset shell variable must not come to mean the working directory
        raise InvalidInput("the path is empty")
    return Path(text)


def _seconds_if(flag: str, text: str | None) -> float | None:
    return None if text is None else seconds(flag, text)


@contextmanager
def _held_back(json: bool) -> Iterator[Callable[[str], object]]:
    """Output waits until the work is done: `| head` must not stop a sweep, nor an error cut a
    JSON value in half."""
    from tempfile import SpooledTemporaryFile

    with SpooledTemporaryFile(_SPOOL_BYTES, "w+", encoding="utf-8") as spool:
        finished = False
        try:
            yield spool.write
            finished = True
        finally:
            spool.seek(0)
            with even_unheard():
                sys.stdout.flush()
                while (finished or not json) and (chunk := spool.read(65_536)):
                    sys.stdout.buffer.write(chunk.encode()) if json else sys.stdout.write(chunk)


def _report(
    outcomes: Iterable[Outcome],
    summary: Summary,
    write: Callable[[str], object],
    json: bool,
    **more: object,
) -> int:
    counts, sizes = Counter[str](), Counter[str]()
    write('{"entries":[' * json)
    for each in outcomes:
        write("," * bool(counts) + _encoded(each) if json else _outcome_line(each) + "\n")
        counts[each.action] += 1
        sizes[each.action] += each.bytes or 0
        if each.action == "failed":  # the gateway passes this on
            more.setdefault("error", f"{each.name}: {each.why}")
    if json:
        totals = {action: {"entries": counts[action], "bytes": sizes[action]} for action in counts}
        rest = {"totals": totals, **msgspec.structs.asdict(summary), **more}
        write("]," + _encoded(rest).removeprefix("{") + "\n")
    else:
        for action in filter(counts.__contains__, _TOTALS):
            entries = f"{counts[action]:,} {'entry' if counts[action] == 1 else 'entries'}"
            write(_TOTALS[action].format(entries, sized(sizes[action])) + "\n")
        write(f"That freed {sized(summary.freed_bytes)}.\n" * ("purged" in counts))
        write("".join(printable(note) + "\n" for note in summary.notes))
    return 1 if "failed" in counts else 0


def _print_all(
    rows: Iterable[T], line: Callable[[T], str], heading: str, if_none: str, json: bool
) -> None:
    count = 0
    with _held_back(json) as write:
        for count, row in enumerate(rows, 1):
            if json:
                write(("[" if count == 1 else ",") + _encoded(row))
            else:
                write(f"{heading}\n" * (count == 1) + line(row) + "\n")
        write("[" * (not count) + "]\n" if json else f"{if_none}\n" * (not count))


def _encoded(value: object) -> str:
    return msgspec.json.encode(value).decode()


def _name(name: str) -> str:
    return "./" * name.startswith("-") + printable(name)


def _size(count: int | None) -> str:
    return f"{'' if count is None else sized(count):>9}"


def _outcome_line(each: Outcome) -> str:
    return f"{each.action:8}  {_size(each.bytes)}  {_name(each.name)}  ({printable(each.why)})"


def _held_line(held: "Held") -> str:
    due = "not yet due" if held.purge_in_s is None else f"in {spoken(held.purge_in_s)}"
    due = "partly already" if held.state == "purging" else due
    start = f"{held.id or '':>5}  {local_time(held.at) if held.at else '':19}  {held.by or '':6}"
    return f"{start}  {_size(held.bytes)}  {due:14}  {_name(held.name)}"


def _row_line(row: "Row") -> str:
    start = f"{local_time(row.at) if row.at else '':19}  {row.id or '':>5}  {row.action:8}"
    return f"{start}  {_size(row.bytes)}  {_name(row.name or '.')}  ({printable(row.why)})"
