"""Reading a journal onwards into a mirror, and looking back over what was read before."""

import time
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from msgspec import Struct

from midwatch.core.states import MessageState
from midwatch.store.journal import Entry
from midwatch.witness.sources.gateway import accounts, chain
from midwatch.witness.sources.gateway.accounts import Progress
from midwatch.witness.sources.gateway.chain import Broken, Place
from midwatch.witness.sources.gateway.marks import Marks
from midwatch.witness.sources.gateway.mirror import Mirror
from midwatch.witness.sources.gateway.source import Page, Source

_UNSETTLED: tuple[MessageState, ...] = ("failed", "held", "delivering", "running", "queued")
_GLANCE_PAGES = 3  # of the journal, where there is no mirror to go on from
_CHEAP_ROWS = 200
_PATROL_REST_MS = 30_000


class Trail(Struct, omit_defaults=True):
    """Kept apart from the mirror, so that a rewrite is noticed without one too."""

    store: str = ""
    reached: Place | None = None
    history: int = 0  # each that was found broken keeps its own mirror
    forgiven: int = 0  # breaks up to this entry have been reported
    absent: int = 0  # a recorded head that was found to be gone
    patrol: Place | None = None
    patrol_ms: int = 0


@dataclass
class Follower:
    """Its methods raise Broken."""

    source: Source
    mirror: Mirror
    trail: Trail
    covered: Collection[str]  # the names of the claims that some check verifies
    skipped: int = 0  # entries that are stored, but too far back to be read
    missed: int = 0  # entries that were pruned before they could be read

    def catch_up(self, latest: Page, until: float) -> tuple[Progress, bool]:
        """Also says whether the head was reached before the time `until`."""
        progress = self.mirror.progress()
        if progress and (place := Place(progress.seq, progress.hash)) != self.trail.reached:
            chain.confirm(place, self.source.page(max(place.seq - 1, 0), 1), self.trail.absent)
        page = latest if progress and place == chain.head(latest) else None
        progress = progress or self._begin(latest, Progress())
        while True:
            page = page or self.source.page(progress.seq, self.source.page_rows)
            if progress.seq < page.chain.floor_seq:
                self.missed, ended = page.chain.floor_seq - progress.seq, False
                self._begin(page, progress)
            else:
                ended = self._take(page, progress)
            if ended or time.monotonic() > until:
                break
            page = None
        if progress.seq >= (self.trail.reached or Place()).seq:
            self.trail.reached = Place(progress.seq, progress.hash)
        return progress, ended

    def _begin(self, page: Page, progress: Progress) -> Progress:
        """What is open from before the first entry to be read, only the store's tables know."""
        start = chain.floor(page)
        glance = page.chain.head_seq - _GLANCE_PAGES * self.source.page_rows
        if glance > start.seq and not self.mirror.lasting:
            self.skipped = glance - start.seq
            for first in self.source.page(glance - 1, 1).entries:
                start = Place(first.seq, first.hash)
            progress.floor = page.chain.floor_seq
        progress.seq, progress.hash = start
        progress.marks = Marks()  # entries that were never read may have moved them
        with self.mirror.transaction():
            self.mirror.close_all_accounts()
            for state in _UNSETTLED if start.seq else ():
                self._open_accounts(state, progress)
            self.mirror.advance([], progress)
        return progress

    def _open_accounts(self, state: MessageState, progress: Progress) -> None:
        after = 0
        while found := self.source.unsettled(state, after):
            self.mirror.save({each.id: accounts.opened(each, state, progress) for each in found})
            if len(found) < self.source.page_rows or not self.mirror.lasting:
                return
            after = found[-1].seq

    def _take(self, page: Page, progress: Progress) -> bool:
        place, forgiven = Place(progress.seq, progress.hash), self.trail.forgiven
        entries = [entry for entry in page.entries if place.seq < entry.seq <= page.chain.head_seq]
        for _, entry, broken in chain.breaks(place, entries):
            if entry.seq > forgiven:
                raise broken
        end = Place(entries[-1].seq, entries[-1].hash) if entries else place
        ended = len(entries) < self.source.page_rows or end.seq == page.chain.head_seq
        if ended and page.chain.head_seq > forgiven:
            chain.confirm_end(end, page)
        elif ended and end.seq < page.chain.head_seq:
            end, self.trail.absent = chain.head(page), page.chain.head_seq
        if end != place:
            progress.seq, progress.hash = end
            self._enter(entries, progress)
        if ended and page.chain.floor_seq > max(progress.floor, forgiven):
            gone = f"its first {page.chain.floor_seq:,} entries are gone"
            raise Broken(chain.TRUNCATED, f"{gone}, with no record of retention removing them")
        return ended

    def _enter(self, entries: Sequence[Entry], progress: Progress) -> None:
        with self.mirror.transaction():
            touched = self.mirror.accounts({entry.message for entry in entries if entry.message})
            if any(entry.event == "clock.gap" for entry in entries):
                touched |= self.mirror.patient()
            stored = set(touched)
            for entry in entries:
                accounts.enter(entry, touched, progress, self.covered)
            self.mirror.save({key: each for key, each in touched.items() if not each.in_order})
            self.mirror.close_accounts([key for key in stored if touched[key].in_order])
            self.mirror.advance(entries, progress)

    def patrol(self, floor: Place, now_ms: int) -> None:
        """Verify the next stretch again. An entry that is edited later either breaks a link, or
        changes every hash up to the one that was reached."""
        trail = self.trail
        if trail.reached is None or 0 <= now_ms - trail.patrol_ms < _PATROL_REST_MS:
            return
        page = self.source.page(max(trail.patrol or floor, floor).seq, self.source.page_rows)
        place = max(trail.patrol or floor, chain.floor(page))
        entries = [entry for entry in page.entries if place.seq < entry.seq <= trail.reached.seq]
        for after, entry, broken in chain.breaks(place, entries):
            if entry.seq > trail.forgiven or self.mirror.contradicts(entry, after):
                raise broken
        more = len(entries) == self.source.page_rows
        trail.patrol = Place(entries[-1].seq, entries[-1].hash) if more else None
        trail.patrol_ms = now_ms if len(entries) > _CHEAP_ROWS else 0
