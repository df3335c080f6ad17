"""`doctor`."""

import sys
from typing import TYPE_CHECKING

from midwatch.cli.backup import Folder, From, list_messages
from midwatch.cli.output import (
    DEFAULT_CONFIG,
    EXIT_CODES,
    Flag,
    Json,
    print_json,
    say,
    tell,
)
from midwatch.cli.progress import progress_bar
from midwatch.core.errors import InvalidInput
from midwatch.core.paths import exists
from midwatch.upkeep.disk import shown

if TYPE_CHECKING:
    from midwatch.store.mending.mend import Mended
    from midwatch.upkeep.doctor.draft import Repaired
    from midwatch.upkeep.doctor.findings import Examination, Finding
    from midwatch.upkeep.snapshots.vault import Vault

_MOST_NOTES = 10


def doctor(
    folder: Folder = DEFAULT_CONFIG,
    /,
    *,
    repair: Flag = False,
    yes: Flag = False,
    source: From = None,
    json: Json = False,
) -> int:
    """Say what is wrong with a folder's databases and settings. By default it only reads.

    Parameters
    ----------
    repair
        Show a plan, ask, take a snapshot, and save what can be read of each damaged database.
    yes
        Repair without asking.

    Examples
    --------
    midwatch doctor ~/.hermes
    midwatch doctor gateway.toml --repair
    """
    from midwatch.upkeep.doctor import repair as repairing
    from midwatch.upkeep.doctor.examine import examine
    from midwatch.upkeep.layouts import folder_of
    from midwatch.upkeep.snapshots.vault import Vault

    if yes and not repair:
        raise InvalidInput("--yes only answers the question that --repair asks")
    if folder == DEFAULT_CONFIG and not exists(folder):
        raise InvalidInput(f"there is no {folder} here. Name a folder, or a gateway's config")
    vault, repaired = Vault(folder_of(folder), source), list["Repaired"]()
    with progress_bar() as progress:
        found = examine(vault, progress)
    if not json:
        _render(found)
    todo = repairing.plan(vault, found) if repair else []
    if todo and _is_agreed(vault, todo, yes):
        with progress_bar() as progress:
            repaired, found = repairing.repair(vault, progress)
        if not json:
            _render_repair(vault, repaired, found)
    elif repair and not todo and not json:
        say("There is nothing that a repair could do. Nothing was changed.")
    if json:
        print_json(_described(vault, found) | {"repaired": repaired})
    return EXIT_CODES[found.verdict]


def _is_agreed(vault: "Vault", todo: "list[Finding]", yes: bool) -> bool:
    """On standard error, so that it is seen with --json too."""
    damaged = [_line(shown(each.path)) for each in todo if each.code != "unfinished"]
    steps = ["Take up the repair that was interrupted."] * (len(damaged) < len(todo))
    steps += [f"Take a snapshot of the whole folder, in {shown(vault.path)}."] * bool(damaged)
    steps += [f"Replace {name} with a new file that has its readable rows." for name in damaged]
    plan = [f"  {number}. {step}" for number, step in enumerate(steps, 1)]
    tell("\n".join(("\nThe plan, which touches no settings or credentials:", *plan)))
    if not yes and not sys.stdin.isatty():
        tell("Nothing was changed. Run this in a terminal, or give --yes.")
    elif not yes:
        tell("Go ahead? [y/N] ", end="")
        if not (yes := sys.stdin.readline().strip().lower() in ("y", "yes")):
            tell("Nothing was changed.")
    return yes


def _described(vault: "Vault", found: "Examination") -> dict[str, object]:
    def one(each: "Finding") -> dict[str, object]:
        said = {name: getattr(each, name) for name in ("detail", "action", "repairable")}
        return {"code": each.code, "subject": shown(each.path), **said}

    lists = {"findings": list(map(one, found.findings)), "unknown": list(map(one, found.unknown))}
    return {"verdict": found.verdict, "folder": shown(vault.folder)} | found._asdict() | lists


def _render(found: "Examination") -> None:
    seen = f"{found.databases:,} database(s) and {found.settings:,} settings file(s)"
    headlines = {
        "ok": f"OK: nothing is wrong with its {seen}.",
        "failing": f"FAILING: {len(found.findings):,} finding(s), in {seen}.",
        "unknown": "UNKNOWN: could not tell.",
    }
    say(headlines[found.verdict])
    for each in (*found.findings, *found.unknown):
        say(f"  {each.code}: {_line(shown(each.path))}\n    What:  {_line(each.detail)}")
        if each.action:
            say(f"    Do:    {_line(each.action)}")
    for note in found.notes[:_MOST_NOTES]:
        say(f"  Note: {_line(note)}.")
    if len(found.notes) > _MOST_NOTES:
        say(f"  And {len(found.notes) - _MOST_NOTES:,} more notes, which --json shows.")


def _render_repair(vault: "Vault", repaired: "list[Repaired]", after: "Examination") -> None:
    from midwatch.upkeep.doctor.backups import command

    for each in repaired:
        short = [count for count in each.tables if count.lost != 0]
        how = "with no loss" if each.is_whole else "but rows are LOST, or may be"
        say(f"\nRepaired {_line(each.subject)}, {how}.")
        for count in short:
            say(f"  {_line(str(count))}")
        saved = sum(count.saved for count in each.tables if count.lost == 0)
        say(f"  {len(each.tables) - len(short):,} table(s) are whole, with {saved:,} rows.")
        for note in each.notes:
            say(f"  {_line(note)}.")
        if each.gateway:
            _render_mended(each.gateway)
        say(f"To undo it: {command('restore', vault, each.snapshot)}")
    say("\nNow:")
    _render(after)


def _render_mended(mended: "Mended") -> None:
    if mended.left_out:
        counts = ", ".join(f"{count:,} of {table}" for table, count in mended.left_out.items())
        say(f"Saved rows were left out, as garbled or as parts of a lost message: {counts}.")
    if mended.stand_ins:
        say(f"{mended.stand_ins:,} answered message(s) have lost their replies, and now say so.")
    if mended.unverified_to is not None:
        say(f"The journal has gaps, and can be verified only after entry {mended.unverified_to:,}.")
        say("A lost message whose entries were lost too cannot be named.")
    if mended.went_back:
        say("Its latest records are gone: messages may be missing, and work may be repeated.")
    list_messages("These are lost, with no outcome on record, and will get no answer", mended.lost)
    list_messages(
        "These may lack a part, and were stopped; see `midwatch messages`", mended.stopped
    )


def _line(text: str) -> str:
    """A file's name must not be able to pass for lines of the report."""
    return text.replace("\n", "\\n")
