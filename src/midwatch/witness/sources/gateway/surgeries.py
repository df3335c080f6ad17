"""A gateway's store that was repaired, or put back from a backup. Either can lose messages."""

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from pathlib import Path

import msgspec
from msgspec import Struct

from midwatch.core.secrets import excerpt
from midwatch.store.journal import Entry, link
from midwatch.store.restoring import RESTORED
from midwatch.witness.results import Finding
from midwatch.witness.sources.gateway.accounts import Surgery, news
from midwatch.witness.sources.gateway.chats import Told
from midwatch.witness.sources.gateway.mirror import Mirror
from midwatch.witness.sources.gateway.source import Source

CODES = ("store-repaired", "store-restored")
_MOST_NAMED = 20
_PUT_BACK = "its store was put back from a backup, so later messages are forgotten"


class _Said(Struct):
    snapshot: str = ""
    lost: dict[str, int | None] = {}
    left_out: dict[str, int] = {}
    went_back: bool = False


def recorded(
    seen: Sequence[Surgery], told: Told, forgiven: int, subject: str, now_ms: int, skew_ms: int
) -> Iterator[Finding]:
    """By the journal's own word. A restore up to the entry `forgiven` broke the chain that we
    had followed, and has been reported for that."""
    new, told.surgeries = news(seen, told.surgeries, now_ms), list(seen)
    for each in new:
        said = msgspec.json.decode(each.detail, type=_Said)
        if each.event != RESTORED:
            code, detail = "store-repaired", "its store was damaged, and has been repaired"
            evidence = f"{_losses(said)}. The damaged file is in snapshot {excerpt(said.snapshot)}"
        elif each.seq > forgiven:
            code, detail = "store-restored", _PUT_BACK
            evidence = f"it is now snapshot {excerpt(said.snapshot)}. What came later was not seen"
        else:
            continue
        yield Finding(
            code=code,
            subject=subject,
            detail=detail,
            evidence=evidence,
            action="Senders are not told: look in the chats for what has no answer, and then "
            "acknowledge this.",
            since_ms=each.at + skew_ms,
            event=True,
        )


def _losses(said: _Said) -> str:
    if said.went_back:
        return "its latest commits are gone"
    short = sorted({*said.lost, *(table for table, rows in said.left_out.items() if rows)})
    return f"it lost rows of {excerpt(', '.join(short))}" if short else "it counted no lost rows"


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
        detail=_PUT_BACK,
        evidence=evidence,
        action=f"If you did that, acknowledge this. What the witness had read is in {mirrored}.",
        basis="evidence",
        event=True,
        occurrence=occurrence,
    )
