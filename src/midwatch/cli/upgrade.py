"""`upgrade` and `rollback`."""

import signal
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from midwatch.cli.backup import Folder, From, Place, render_restored, vault_of
from midwatch.cli.output import Flag, Json, Repeated, agrees, print_json, say, tell
from midwatch.cli.progress import progress_bar

if TYPE_CHECKING:
    from midwatch.upkeep.upgrade.compare.difference import Difference
    from midwatch.upkeep.upgrade.job import Caller, Report, Witness

_MOST_LISTED = 40
_ENDINGS = {
    "upgraded": "Upgraded. To go back to snapshot {snapshot}: midwatch rollback {folder}",
    "rolled-back": "Rolled back: {folder} is as it was before the upgrade.",
    "not-begun": "The upgrade was not begun, and {folder} is unchanged.",
    "nothing-to-undo": "Nothing was done: the latest upgrade was not kept. For an earlier state, "
    "see: midwatch backup list {folder}",
    "unfinished": "THE ROLLBACK IS UNFINISHED. Put that right, then: midwatch rollback {folder}",
}


def upgrade(
    folder: Folder,
    /,
    *,
    run: str | None = None,
    verify: str | None = None,
    stop: str | None = None,
    start: str | None = None,
    program: Place = None,
    undo: str | None = None,
    witness: Path | None = None,
    accept: Repeated = (),
    resume: Flag = False,
    to: Place = None,
    json: Json = False,
) -> int:
    """Run an upgrade or a repair on a folder, and roll it back if it fails or loses anything.

    Parameters
    ----------
    run
        The command that upgrades it. Every command runs through the shell, in the folder.
    verify
        A command that must succeed afterwards.
    stop
        A command that stops the agent.
    start
        A command that starts the agent, and returns.
    program
        The folder in which the program is installed, to be rolled back too.
    undo
        A command that puts the old program back.
    witness
        A witness's config. It is silenced meanwhile, and its checks must find nothing new.
    accept
        A difference to allow, as it was shown: FILE, FILE:PART or a pattern.
    resume
        Finish an upgrade that was interrupted.
    to
        The folder in which to keep its snapshots. By default they lie beside it.

    Examples
    --------
    midwatch upgrade ~/.hermes --run 'hermes doctor --fix'
    midwatch upgrade ~/.hermes --resume
    """
    from midwatch.upkeep.upgrade import forward
    from midwatch.upkeep.upgrade.record import Plan

    plan = Plan(
        run=run or "",
        verify=verify or "",
        stop=stop or "",
        start=start or "",
        undo=undo or "",
        program=str(program.expanduser().resolve()) if program else "",
        witness=str(witness.expanduser().absolute()) if witness else "",
        accept=accept,
    )
    work = forward.resume if resume else forward.upgrade
    with _interruptible():
        report = work(vault_of(folder, to), plan, _caller(json))
    (print_json if json else _render)(report)
    return {"upgraded": 0, "unfinished": 3}.get(report.outcome, 1)


def rollback(
    folder: Folder, /, *, undo: str | None = None, source: From = None, json: Json = False
) -> int:
    """Undo a folder's latest upgrade, finished or not. What it replaces is kept.

    Parameters
    ----------
    undo
        A command that puts the old program back, in place of the one that the upgrade was given.

    Examples
    --------
    midwatch rollback ~/.hermes
    """
    from midwatch.upkeep.upgrade import back
    from midwatch.upkeep.upgrade.record import Plan

    with _interruptible():
        report = back.rollback(vault_of(folder, source), Plan(undo=undo or ""), _caller(json))
    (print_json if json else _render)(report)
    return 3 if report.outcome == "unfinished" else int(bool(report.faults))


@contextmanager
def _interruptible() -> Iterator[None]:
    """A dropped connection, or a request to end, is taken as Ctrl-C: it rolls back."""
    numbers = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)]
    numbers = [each for each in numbers if signal.getsignal(each) == signal.SIG_DFL]  # not nohup's

    def interrupt(*_: object) -> None:
        for each in numbers:  # a closing terminal sends more than one
            signal.signal(each, lambda *_: None)
        raise KeyboardInterrupt

    for number in numbers:
        signal.signal(number, interrupt)
    try:
        yield
    finally:
        for number in numbers:
            signal.signal(number, signal.SIG_DFL)


def _caller(json: bool) -> "Caller":
    from midwatch.upkeep.upgrade.job import Caller

    has_person = not json and sys.stdin.isatty() and sys.stdout.isatty()
    return Caller(
        witness=_witness, tell=_tell, ask=_ask if has_person else None, progress=progress_bar
    )


def _witness(config: Path) -> "Witness":
    from midwatch.server.witness.upgrading import Bystander

    return Bystander(config)


def _tell(what: str) -> None:
    tell(f"midwatch: {what}")


def _ask(losses: "list[Difference]") -> bool:
    _list("LOST", losses, len(losses))
    return agrees("Keep the upgrade all the same?")


def _render(report: "Report") -> None:
    import shlex

    _list("Changed", report.changes)
    _list("Accepted", report.accepted)
    _list("LOST", report.losses)
    if report.failure:
        say(f"FAILED: {report.failure}")
    if report.restored:
        render_restored(report.restored)
    _list("Note", report.notes)
    _list("FAULT", report.faults)
    ending = _ENDINGS[report.outcome]
    say(ending.format(folder=shlex.quote(report.folder), snapshot=report.snapshot))
    if report.losses and report.outcome == "rolled-back":
        first = shlex.quote(report.losses[0].where)
        say(f"If a difference is meant, run it again with, for example, --accept {first}")


def _list(heading: str, items: Sequence[object], most: int = _MOST_LISTED) -> None:
    for item in items[:most]:
        say(f"{heading}: {' '.join(str(item).splitlines())}")
    if len(items) > most:
        say(f"{heading}: {len(items) - most:,} more, which --json lists")
