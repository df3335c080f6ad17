"""Verifying a journal's hash chain, taking nothing of the gateway's on trust."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from midwatch.store.journal import Entry, digest, link
from midwatch.witness.results import Finding
from midwatch.witness.sources.gateway.source import Page

REWRITTEN, TRUNCATED = "journal-rewritten", "journal-truncated"
_DETAILS = {
    REWRITTEN: "its record of what happened has been changed or replaced",
    TRUNCATED: "part of its record is gone, so messages may be lost or may run again",
}


class Place(NamedTuple):
    """A hash stands for every entry up to its own."""

    seq: int = 0
    hash: str = ""


class Broken(Exception):
    def __init__(self, code: str, evidence: str) -> None:
        super().__init__(evidence)
        self.code = code

    def finding(self, subject: str, kept: str, occurrence: str) -> Finding:
        return Finding(
            code=self.code,
            subject=subject,
            detail=_DETAILS[self.code],
            evidence=str(self),
            action=f"Unless you restored or reset the store, find out who wrote to it.{kept}",
            basis="evidence",
            event=True,
            occurrence=occurrence,
        )


def floor(page: Page) -> Place:
    return Place(page.chain.floor_seq, page.chain.floor_hash)


def head(page: Page) -> Place:
    return Place(page.chain.head_seq, page.chain.head_hash)


def breaks(place: Place, entries: Iterable[Entry]) -> Iterator[tuple[int, Entry, Broken]]:
    """Each entry that does not follow from the one before it, with that one's number."""
    seq, previous = place
    for e in entries:
        if e.seq != seq + 1:
            yield seq, e, Broken(TRUNCATED, f"entries {seq + 1:,} to {e.seq - 1:,} are missing")
        elif e.hash != link(previous, e.node, e.seq, e.at, e.event, e.message, e.detail):
            yield seq, e, Broken(REWRITTEN, f"entry {e.seq:,} does not match its hash")
        elif e.note is not None and f'"note":"{digest(e.note)}"' not in e.detail:
            yield seq, e, Broken(REWRITTEN, f"the note of entry {e.seq:,} does not match its hash")
        seq, previous = e.seq, e.hash


def confirm(place: Place, page: Page, absent: int) -> None:
    """Raise Broken unless the journal still passes through `place`, where `page` begins.

    The entry `absent` is known to be gone.
    """
    if page.chain.head_seq < place.seq:
        ends = f"it ends at entry {page.chain.head_seq:,}, and had reached {place.seq:,}"
        raise Broken(TRUNCATED, ends)
    if place.seq < page.chain.floor_seq:  # retention has removed it
        return
    if place.seq == page.chain.floor_seq:
        found = page.chain.floor_hash
    elif page.entries and page.entries[0].seq == place.seq:
        found = page.entries[0].hash
    elif place.seq == absent:
        return
    else:
        raise Broken(TRUNCATED, f"entry {place.seq:,}, which was read before, is missing")
    if found != place.hash:
        was = f"had the hash {place.hash[:12]}, and now has {found[:12]}"
        raise Broken(REWRITTEN, f"entry {place.seq:,} {was}, so it or an earlier one has changed")


def confirm_end(place: Place, page: Page) -> None:
    if place != head(page):
        code = TRUNCATED if place.seq < page.chain.head_seq else REWRITTEN
        raise Broken(code, f"it ends at entry {place.seq:,}, which is not its recorded head")
