"""One run over a gateway's journal: verify it, mirror it, and account for each message."""

import time
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

import apsw

from midwatch.core.errors import describe
from midwatch.core.paths import exists
from midwatch.core.work import LOCAL
from midwatch.store.journal import digest
from midwatch.store.opening import Marker
from midwatch.witness.results import Finding, Result
from midwatch.witness.sources import liveness
from midwatch.witness.sources.gateway import (
    backups,
    chain,
    chats,
    gating,
    nodes,
    schedules,
    spending,
    surgeries,
)
from midwatch.witness.sources.gateway.accounts import Progress
from midwatch.witness.sources.gateway.chain import Broken, Place
from midwatch.witness.sources.gateway.follow import Follower, Trail
from midwatch.witness.sources.gateway.mirror import Mirror
from midwatch.witness.sources.gateway.source import Page, Source

CODES = (
    *chats.CODES,
    *backups.CODES,
    *surgeries.CODES,
    *spending.CODES,
    *gating.CODES,
    *schedules.CODES,
    chain.REWRITTEN,
    chain.TRUNCATED,
    nodes.CODE,
    "crash-loop",
)
_SKEW_MS = 5_000  # less than this may be only the time that an answer took


@dataclass(kw_only=True)
class Audit:
    """It blocks."""

    source: Source
    subject: str
    trail: Trail
    told: chats.Told
    folder: Path | None  # None writes nothing
    marker: Marker | None  # read before the journal, which is then never behind it
    covered: Collection[str]
    within_s: float
    now_ms: int
    until: float  # by time.monotonic(): this bounds real work, and is no deadline of the gateway's
    result: Result

    def run(self) -> None:
        try:
            self._attempt()
        except Broken as broken:
            self._start_afresh(broken)
            try:
                self._attempt()
            except Broken as again:
                self.result.doubt(f"its journal is changing while it is read: {again}", *CODES)

    def _start_afresh(self, broken: Broken) -> None:
        trail, old = self.trail, self._path()
        kept = f" What the witness had read is in {old}." if old and exists(old) else ""
        occurrence = str(trail.history)
        found = self._restored(old, occurrence) if old and kept else None
        self.result.findings.append(found or broken.finding(self.subject, kept, occurrence))
        page = self.source.page(0, 0)
        trail.store, trail.forgiven = page.store, page.chain.head_seq
        trail.history += 1
        trail.reached = trail.patrol = self.marker = None

    def _restored(self, mirrored: Path, occurrence: str) -> Finding | None:
        try:
            return surgeries.restored(self.source, mirrored, self.subject, occurrence)
        except apsw.Error:  # with no mirror to go by, it is reported as the break that it is
            return None

    def _path(self) -> Path | None:
        name = f"journal-{digest(self.trail.store)[:8]}-{self.trail.history}.db"
        return self.folder and self.folder / name

    def _attempt(self) -> None:
        reached = self.trail.reached or Place()
        page = self.source.page(max(reached.seq - 1, 0), 1)
        self._recognise(page)
        if (path := self._path()) is not None:
            try:
                return self._follow(page, path)
            except (apsw.Error, OSError) as error:
                if isinstance(error, apsw.CorruptError | apsw.NotADBError):
                    self.trail.history += 1
                failed = f"the journal is not being mirrored to {path}: {describe(error)}"
                self.result.doubt(failed, chain.REWRITTEN)
        return self._follow(page, None)

    def _recognise(self, page: Page) -> None:
        trail, marker = self.trail, None if self.trail.store else self.marker
        known = marker.id if marker else trail.store
        if known and known != page.store:
            replaced = f"store {known} has been replaced by another, {page.store}"
            raise Broken(chain.REWRITTEN, replaced)
        trail.store = page.store
        if trail.reached:
            chain.confirm(trail.reached, page, trail.absent)
        elif marker and marker.journal_seq > page.chain.head_seq:
            chain.confirm(Place(marker.journal_seq), page, 0)

    def _follow(self, page: Page, path: Path | None) -> None:
        skew_ms = 0 if page.now is None else self.now_ms - page.now
        skew_ms = skew_ms if abs(skew_ms) > _SKEW_MS else 0
        now_ms, seen_before = self.now_ms - skew_ms, self.trail.reached is not None
        with Mirror.open(path) as mirror:
            follower = Follower(self.source, mirror, self.trail, self.covered)
            progress, ended = follower.catch_up(page, self.until)
            mirror.prune(progress.seq, now_ms)
            if not ended:
                return self._still_reading(progress, page)
            if seen_before and time.monotonic() < self.until:
                follower.patrol(chain.floor(page), self.now_ms)
            waiting = chats.Chats(self.source, mirror, self.within_s, now_ms, skew_ms)
            self.result.value = count = mirror.count()
            self.result.findings += waiting.findings(self.subject, self.told)
        self.result.findings += backups.failing(progress)
        self.result.findings += nodes.lost(progress.losses, self.told, now_ms, skew_ms)
        self.result.findings += surgeries.recorded(
            progress.surgeries, self.told, self.trail.forgiven, self.subject, now_ms, skew_ms
        )
        if spent := self.source.spending(now_ms):
            self.result.findings += spending.findings(self.subject, spent)
        if oversight := self.source.oversight():
            self.result.findings += gating.findings(oversight, skew_ms)
        starts = [at + skew_ms for at in progress.starts]
        liveness.judge_starts(self.subject, starts, self.now_ms, self.result)
        schedules.Schedules(
            source=self.source,
            progress=progress,
            now_ms=now_ms,
            skew_ms=skew_ms,
            result=self.result,
        ).judge(self.subject, self.told.lost)
        unsettled = f"{'at least ' * bool(follower.skipped)}{count:,} unsettled"
        self.result.summary = f"journal read to entry {progress.seq:,}; {unsettled}"
        return self._state_coverage(progress, follower)

    def _still_reading(self, progress: Progress, page: Page) -> None:
        read = f"entry {progress.seq:,} of {page.chain.head_seq:,}"
        self.result.doubt(f"its journal has been read only as far as {read}", *CODES)
        self.result.again_s = 1

    def _state_coverage(self, progress: Progress, follower: Follower) -> None:
        coverage = self.result.coverage
        for channel in progress.channels or [LOCAL]:
            receipt = "the stored reply" if channel == LOCAL else "the platform's receipt"
            coverage[channel] = f"each stored message, to its outcome and {receipt}"
        if progress.relayed:
            coverage["relay"] = (
                "received and handed over are recorded. That an answer followed is inferred, and "
                "is expected only in chats that the agent is known to serve"
            )
        if follower.skipped:
            coverage["journal"] = (
                f"its first {follower.skipped:,} entries were not verified; of the messages in "
                f"them, the oldest {self.source.page_rows:,} in each unsettled state were looked at"
            )
        if follower.missed:
            missed = f"retention removed {follower.missed:,} journal entries before they were read"
            self.result.advice.append(f"{missed}; the mirror lacks them")
