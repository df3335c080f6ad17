"""`backup` and `restore`."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from cyclopts import App, Parameter, Token, validators

from midwatch.cli.output import Json, Repeated, local_time, print_json, print_table, say
from midwatch.cli.progress import progress_bar
from midwatch.upkeep.disk import shown, sized

if TYPE_CHECKING:
    from midwatch.store.restoring import Unfinished
    from midwatch.upkeep.snapshots.manifest import Snapshot
    from midwatch.upkeep.snapshots.restore import Restored
    from midwatch.upkeep.snapshots.vault import Vault

app = App(name="backup")


def _path(type_: object, tokens: Sequence[Token]) -> Path:
    if not tokens[0].value:  # an unset shell variable must not come to mean the working directory
        raise ValueError("the path is empty")
    return Path(tokens[0].value)


Place = Annotated[Path | None, Parameter(converter=_path)]
Folder = Annotated[Path, Parameter(converter=_path, help="Any folder, or a gateway's config.")]
From = Annotated[Place, Parameter(name="--from", help="Where its backups are, if not beside it.")]
_MOST_LISTED = 20


def vault_of(folder: Path, place: Path | None) -> "Vault":
    from midwatch.upkeep.layouts import folder_of
    from midwatch.upkeep.snapshots.vault import Vault

    return Vault(folder_of(folder), place)


@app.default
def backup(
    folder: Folder,
    /,
    *,
    to: Place = None,
    keep: Annotated[int, Parameter(validator=validators.Number(gte=1))] = 7,
    exclude: Repeated = (),
    json: Json = False,
) -> int:
    """Take a snapshot of a folder, even while its agent runs.

    Parameters
    ----------
    to
        The folder in which to keep its backups. By default they lie beside it.
    keep
        How many to keep.
    exclude
        A name such as '*.log', or a path from the top such as /cache, to leave out.

    Examples
    --------
    midwatch backup ~/.hermes
    midwatch backup gateway.toml --to /mnt/backups --keep 14 --exclude '*.log'
    """
    from midwatch.upkeep.snapshots.take import back_up

    vault = vault_of(folder, to)
    with progress_bar() as progress:
        snapshot = back_up(vault, keep, exclude, progress)
    if json:
        print_json(_described(vault, snapshot))
        return int(bool(snapshot.damaged))
    size = f"{snapshot.files:,} files, {sized(snapshot.bytes)} ({sized(snapshot.new_bytes)} new)"
    say(f"Snapshot {snapshot.id} was taken and read back: {size}, in {shown(vault.path)}")
    for note in snapshot.notes:
        say(f"Note: {note}")
    for what in snapshot.shrunk:
        say(f"Warning: {what}. The snapshot from before that is kept.")
    for what in snapshot.damaged:
        say(f"DAMAGED: {what}")
    if snapshot.damaged:
        say("It does not count as a backup, and replaces none. See `midwatch doctor`.")
    return int(bool(snapshot.damaged))


def _described(vault: "Vault", snapshot: "Snapshot") -> dict[str, object]:
    from msgspec.structs import asdict

    where = {"path": shown(vault.path / snapshot.id), "spared": vault.is_spared(snapshot)}
    return asdict(snapshot) | where


@app.command(name="list")
def list_(folder: Folder, /, *, source: From = None, json: Json = False) -> int:
    """List a folder's snapshots, oldest first.

    Examples
    --------
    midwatch backup list ~/.hermes
    """
    vault = vault_of(folder, source)
    found, faults = vault.survey()
    faults += filter(None, [vault.unfinished()])
    if json:
        print_json({"snapshots": [_described(vault, each) for each in found], "faults": faults})
        return int(bool(faults))
    if found:
        headings = ("ID", "TAKEN", "WHY", "FILES", "SIZE", "REMARKS")
        print_table(headings, (_row(vault, each) for each in found))
    else:
        say(f"There are no snapshots in {shown(vault.path)}.")
    for fault in faults:
        say(f"FAULT: {fault}")
    return int(bool(faults))


def _row(vault: "Vault", each: "Snapshot") -> tuple[str, ...]:
    remarks = [*(f"DAMAGED {what}" for what in each.damaged), *each.shrunk]
    remarks += ["the last before a loss"] * vault.is_spared(each)
    sizes = (f"{each.files:,}", sized(each.bytes))
    return (each.id, local_time(each.taken_at), each.reason, *sizes, "; ".join(remarks))


@app.command
def verify(
    folder: Folder, snapshot: str | None = None, /, *, source: From = None, json: Json = False
) -> int:
    """Read back every file of one snapshot, or of them all.

    Parameters
    ----------
    snapshot
        Its id or its number. By default, all.

    Examples
    --------
    midwatch backup verify ~/.hermes
    """
    from midwatch.upkeep.snapshots.take import read_back

    vault = vault_of(folder, source)
    found, faults = ([vault.find(snapshot)], []) if snapshot else vault.survey()
    if not found and not faults:
        vault.find(None)
    with progress_bar() as progress:
        faults += [fault for each in found for fault in read_back(vault, each, progress)]
    if json:
        print_json({"snapshots": [each.id for each in found], "faults": faults})
    else:
        for fault in faults[:_MOST_LISTED]:
            say(f"FAULT: {fault}")
        say(f"{len(found)} snapshot(s) were read back, with {len(faults):,} fault(s).")
    return int(bool(faults))


def restore(
    folder: Folder, snapshot: str | None = None, /, *, source: From = None, json: Json = False
) -> None:
    """Put a snapshot back. What it replaces is kept, as a snapshot of its own.

    Parameters
    ----------
    snapshot
        Its id or its number. By default, the latest good one.

    Examples
    --------
    midwatch restore ~/.hermes
    midwatch restore gateway.toml 3 --from /mnt/backups
    """
    from midwatch.upkeep.snapshots import restore as restoring

    vault = vault_of(folder, source)
    unfinished = None if snapshot else restoring.interrupted(vault)
    vault, chosen = unfinished or (vault, vault.find(snapshot))
    with progress_bar() as progress:
        done = restoring.restore(vault, chosen, progress)
    if json:
        print_json(done)
    else:
        render_restored(done)


def render_restored(done: "Restored") -> None:
    snapshot = done.snapshot
    say(f"Restored snapshot {snapshot.id}, of {local_time(snapshot.taken_at)}.")
    say(f"{done.replaced:,} file(s) were put back, and {done.removed:,} taken away.")
    say(f"What was there is now snapshot {done.set_aside}, in {done.set_aside_in}.")
    for what in (*snapshot.damaged, *snapshot.shrunk):
        say(f"Warning: this snapshot already had a loss ({what}). An earlier one may not.")
    for warning in done.warnings:
        say(f"Warning: {warning}.")
    for each in done.gateways:
        say(f"The gateway forgets all that came after the snapshot ({each.store}).")
        again = [m for m in each.repeated if m.state not in ("failed", "held")]
        list_messages(
            "These were unfinished then, so their turns, tools and replies may be repeated", again
        )
        list_messages(
            "These came later and are unfinished; they will not be answered", each.dropped or []
        )
        if each.dropped is None:
            say("What the replaced store still owed is not known: it is unreadable, or elsewhere.")


def list_messages(heading: str, messages: "list[Unfinished]") -> None:
    if messages:
        say(f"{heading} ({len(messages):,}):")
    for message in messages[:_MOST_LISTED]:
        say(f"  {message.id}  {message.state}  {message.conversation}")
