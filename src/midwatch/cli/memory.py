"""`memory show|diff|revert|skip`."""

from collections.abc import Callable, Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from cyclopts import App, Parameter, validators

from midwatch.cli.output import (
    DEFAULT_CONFIG,
    Blank,
    ConfigFile,
    Json,
    local_time,
    print_json,
    print_table,
    say,
)
from midwatch.cli.reading import view
from midwatch.core import limits
from midwatch.core.errors import NotFound

if TYPE_CHECKING:
    from midwatch.store.background.views import Remembered
    from midwatch.store.database import Connection

Version = Annotated[int | None, Parameter(validator=validators.Number(gte=0, lt=2**31))]

app = App(name="memory", help="Read a conversation's long-term notes, compare or restore them.")


def _read(
    config: Path, conversation: str, versions: "Callable[[Remembered], Iterable[int]] | None" = None
) -> "tuple[list[Remembered], dict[int, str]]":
    """With the text of each version that `versions` picks."""
    from midwatch.core.rules import MemoryRules
    from midwatch.server.config import memory_rules
    from midwatch.store.background import views

    rules, name = memory_rules(config).memory or MemoryRules(), limits.storable(conversation)

    def read(db: "Connection") -> "tuple[list[Remembered], dict[int, str]]":
        found = views.memories(db, rules, name)
        if name and not found:
            raise NotFound(f"{name} has no notes. `midwatch memory show` lists those that do")
        picked = versions(found[0]) if versions else ()
        return found, {each: views.notes_at(db, rules.scope(name), each) for each in picked}

    return view(config, read)


@app.command
def show(
    conversation: Blank = "", /, *, config: ConfigFile = DEFAULT_CONFIG, json: Json = False
) -> int:
    """Show a conversation's notes and their versions, or every conversation's progress.

    Exits 1 if one is parked.

    Parameters
    ----------
    conversation
        Its name, such as telegram:12345. By default, all.

    Examples
    --------
    midwatch memory show telegram:12345
    """
    found, _ = _read(config, conversation)
    if json:
        print_json(found[0] if conversation else found)
    elif conversation:
        _render(found[0])
    elif found:
        rows = ((m.conversation, str(m.version), _read_so_far(m), _doing(m)) for m in found)
        print_table(("CONVERSATION", "VERSION", "READ", "NOW"), rows)
    else:
        say("No notes yet. They are kept once the config has a [memory] table.")
    return int(any(map(_is_parked, found)))


def _is_parked(memory: "Remembered") -> bool:
    return bool(memory.last_run and memory.last_run.state in ("failed", "held"))


def _read_so_far(memory: "Remembered") -> str:
    return f"{memory.read_chars:,} of {memory.total_chars:,} characters"


def _doing(memory: "Remembered") -> str:
    run = memory.last_run
    if run and _is_parked(memory):
        return f"parked: {run.reason}"
    if run and run.state in ("queued", "running"):
        return "reading" + (f" (again, after: {run.reason})" if run.reason else "")
    if memory.next_at:
        return f"next at {local_time(memory.next_at)}"
    is_behind = memory.read_chars < memory.total_chars
    return "stopped until its next message" if is_behind else "up to date"


def _render(memory: "Remembered") -> None:
    say(f"{memory.conversation}: read {_read_so_far(memory)}; {_doing(memory)}")
    if memory.last_run and _is_parked(memory):
        say(f"Next: midwatch messages retry {memory.last_run.id}, or `memory skip` to pass it by.")
    if not memory.versions:
        say("It has no notes yet.")
        return
    waiting = memory.version_in_prompt != memory.version
    later = f" (turns get version {memory.version_in_prompt} until the next compaction)"
    say(f"Version {memory.version}{later * waiting}:")
    for line in memory.notes.splitlines():
        say(f"  | {line}")
    rows = ((str(v.version), local_time(v.at), f"{v.chars:,}", v.why) for v in memory.versions)
    print_table(("VERSION", "WRITTEN", "SIZE", "REMARK"), rows)


@app.command
def diff(
    conversation: str,
    old: Version = None,
    new: Version = None,
    /,
    *,
    config: ConfigFile = DEFAULT_CONFIG,
    json: Json = False,
) -> None:
    """Compare two versions: by default, the latest with the one before it.

    Parameters
    ----------
    conversation
        Its name, such as telegram:12345.
    old
        The earlier version.
    new
        The later version.

    Examples
    --------
    midwatch memory diff telegram:12345 2 5
    """
    import difflib

    limits.check_name("conversation", conversation)

    def compared(memory: "Remembered") -> tuple[int, int]:
        later = memory.version if new is None else new
        return max(later - 1, 0) if old is None else old, later

    (memory,), texts = _read(config, conversation, compared)
    old, new = compared(memory)
    before, after = texts[old].splitlines(), texts[new].splitlines()
    if json:
        added = [line for line in after if line not in before]
        dropped = [line for line in before if line not in after]
        print_json({"old": old, "new": new, "added": added, "dropped": dropped})
    else:
        lines = difflib.unified_diff(before, after, f"version {old}", f"version {new}", lineterm="")
        say("\n".join(lines) or f"Versions {old} and {new} are the same.")


@app.command(version_flags=())  # or `--version 2` would print ours, and exit 0
def revert(
    conversation: str,
    version: Version = None,
    /,
    *,
    config: ConfigFile = DEFAULT_CONFIG,
    json: Json = False,
) -> None:
    """Go back to a version: by default, the one before the latest. 0 is no notes at all.

    Parameters
    ----------
    conversation
        Its name, such as telegram:12345.
    version
        As `memory show` numbers it.

    Examples
    --------
    midwatch memory revert telegram:12345 2
    """
    import asyncio

    from midwatch.server.background import control

    limits.check_name("conversation", conversation)
    made = asyncio.run(control.revert(config, conversation, version))
    if json:
        print_json({"version": made})
    else:
        say(f"Done, as version {made}, which the next turn gets. Revert again to undo it.")


@app.command
def skip(conversation: str, /, *, config: ConfigFile = DEFAULT_CONFIG, json: Json = False) -> None:
    """Pass over the chunk on which consolidation is parked, and go on after it.

    Parameters
    ----------
    conversation
        Its name, such as telegram:12345.

    Examples
    --------
    midwatch memory skip telegram:12345
    """
    import asyncio

    from midwatch.server.background import control

    limits.check_name("conversation", conversation)
    chars = asyncio.run(control.skip(config, conversation))
    print_json({"chars": chars}) if json else say(f"Skipped {chars:,} characters.")
