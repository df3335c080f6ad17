"""What a gateway's journal shows of its backups: those that fail, and one that was put back."""

from bisect import bisect_left
from pathlib import Path

from midwatch.core.secrets import excerpt
from midwatch.store.journal import Entry, link
from midwatch.store.restoring import RESTORED
from midwatch.witness.results import Finding
from midwatch.witness.sources.gateway import runs
from midwatch.witness.sources.gateway.accounts import Progress
from midwatch.witness.sources.gateway.mirror import Mirror
from midwatch.witness.sources.gateway.source import Source

CODES = ("backup-failing", "store-restored")
_MOST_NAMED = 20


def failing(progress: Progress) -> list[Finding]:
    """Of a gateway that is older than schedules. A newer one's backups are runs."""
    return [
        Finding(
            code="backup-failing",
            subject=job,
            detail=runs.BACKUP_FAILS,
            evidence=why,
            action=runs.BACKUP_ACTION,
            since_ms=since,
            confirm_s=runs.BACKUP_CONFIRM_S,
        )
        for job, (since, why) in progress.backups.items()
    ]


def restored(source: Source, mirrored: Path, subject: str, occurrence: str) -> Finding | None:
    """For a journal that has left the path that we saw. Anyone can write that they restored a
    backup; so it counts only if all before that entry is, by its hash, what we saw ourselves."""

    def entry(seq: int) -> Entry | None:
        return next((e for e in source.page(seq - 1, 1).entries if e.seq == seq), None)

    with Mirror.open(mirrored) as mirror:
        first, last = mirror.span()
        seqs = range(max(first, source.page(0, 0).chain.floor_seq + 1), last + 1)
        differs = bisect_left(
            seqs, True, key=lambda seq: (e := entry(seq)) is None or e.hash != mirror.hash_at(seq)
        )
        if not 0 < differs < len(seqs) or not (e := entry(seqs[differs])) or e.event != RESTORED:
            return None
        previous = mirror.hash_at(e.seq - 1) or ""
        if e.hash != link(previous, e.node, e.seq, e.at, e.event, e.message, e.detail):
            return None
        dropped = mirror.opened_since(e.seq - 1, _MOST_NAMED)
    evidence = (
        f"up to entry {e.seq - 1:,} its journal is the one that the witness saw; it then records "
        f"a restore, {excerpt(e.detail)}. {last - e.seq + 1:,} later entries are gone"
    )
    if dropped:
        named = ", ".join(f"{message} in {chat}" for message, chat in dropped)
        evidence += f". These had no outcome, and will get none: {named}"
    return Finding(
        code="store-restored",
        subject=subject,
        detail="its store was put back from a backup, so later messages are forgotten",
        evidence=evidence,
        action=f"If you did that, acknowledge this. What the witness had read is in {mirrored}.",
        basis="evidence",
        event=True,
        occurrence=occurrence,
    )
