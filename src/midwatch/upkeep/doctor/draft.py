"""Making the file that is to take a damaged database's place, and proving it sound."""

import shutil
from pathlib import Path

from msgspec import Struct

from midwatch.core.clock import Clock
from midwatch.core.errors import StoreUnusable
from midwatch.store import migrations, opening
from midwatch.store.mending.mend import Loss, Mended, mend
from midwatch.store.sqlite import Sqlite
from midwatch.upkeep.disk import Progress, shown
from midwatch.upkeep.doctor import files, gateway, openclaw
from midwatch.upkeep.doctor.backups import Copy
from midwatch.upkeep.doctor.salvage.losses import Count
from midwatch.upkeep.doctor.salvage.pages import Unsalvageable
from midwatch.upkeep.doctor.salvage.rebuild import Salvaged, salvage
from midwatch.upkeep.snapshots import tree


class Repaired(Struct, frozen=True, kw_only=True):
    subject: str
    snapshot: str  # which has the file as it was
    is_whole: bool  # only where it is certain that nothing was lost
    tables: list[Count]
    notes: list[str]
    gateway: Mended | None


def make(file: Path, was: Copy, earlier: Copy | None, draft: Path, progress: Progress) -> Repaired:
    """From `was`, which cannot change under us. Raises Unsalvageable."""
    lender = earlier.file if earlier and earlier.entry.rows and earlier.is_intact else None
    if gateway.is_store(file) and not lender:
        Sqlite(lender := draft.with_name("empty")).create(migrations.initialise)
    tree.creating(draft).close()
    saved, mended = salvage(was.file, draft, lender, progress), None
    if gateway.is_store(file):
        mended = _mend(was, draft, saved)
    if saved.is_unexplained:
        saved.tables = [each.in_doubt() for each in saved.tables]
        saved.notes.append("Each page is sound by itself, so any of them may be an older version")
    if is_openclaws := openclaw.is_store(file):
        _mend_openclaws(was, draft, saved)
    if fault := (openclaw.examine if is_openclaws else files.examine)(draft):
        raise Unsalvageable(f"the new file is no better: {fault.detail}")
    return Repaired(
        subject=shown(file),
        snapshot=was.snapshot.id,
        is_whole=saved.is_whole,
        tables=saved.tables,
        notes=saved.notes,
        gateway=mended,
    )


def _mend(was: Copy, draft: Path, saved: Salvaged) -> Mended:
    """What a gateway cannot use may still be of use to a person: a reply without its message."""
    shutil.copy(draft, unmended := draft.with_name("unmended"))
    lost = {count.table: count.lost for count in saved.tables if count.lost != 0}
    known = opening.read_marker(was.file.parent)
    try:
        mended = mend(
            draft, known, Loss(was.snapshot.id, lost, saved.lost_commits), Clock().now_ms()
        )
    except StoreUnusable as error:
        why = str(error).replace(str(draft), "the new file")
        raise Unsalvageable(f"no gateway could run on what was saved: {why}") from None
    if mended.went_back:  # by any number of rows, in any table
        saved.tables = [each.in_doubt() for each in saved.tables]
    if (
        mended.left_out
        or mended.went_back
        or mended.lost
        or mended.stand_ins
        or mended.unverified_to
    ):
        saved.is_whole = False
    if mended.left_out:
        _keep(was, unmended, saved)
    return mended


def _mend_openclaws(was: Copy, draft: Path, saved: Salvaged) -> None:
    shutil.copy(draft, unmended := draft.with_name("unmended"))
    mended = openclaw.mend(draft)
    if mended.stand_ins:
        saved.is_whole = False
        saved.notes.append(
            f"{mended.stand_ins:,} session(s) had lost their own record, and now have a bare one: "
            "their transcripts are kept, and their settings may not be"
        )
    for what, rows in {
        "Saved rows were left out, as they belong to lost ones": mended.left_out,
        "Saved rows named lost ones, and now name none": mended.unlinked,
    }.items():
        if rows:
            saved.is_whole = False
            saved.notes.append(f"{what}: {', '.join(f'{n:,} of {t}' for t, n in rows.items())}")
    saved.tables = [each.without(mended.left_out[each.table]) for each in saved.tables]
    if mended.left_out or mended.unlinked:
        _keep(was, unmended, saved)


def _keep(was: Copy, unmended: Path, saved: Salvaged) -> None:
    kept = was.vault.path / was.snapshot.id / "salvaged" / was.entry.path
    kept.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    shutil.move(unmended, kept)
    saved.notes.append(f"Every row that was saved, with those left out, is in {shown(kept)}")
