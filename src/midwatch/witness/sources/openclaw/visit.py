"""What the parts of one run share."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeVar

import apsw

from midwatch.homes import sqlite
from midwatch.homes.openclaw import SHARED_STORE
from midwatch.homes.tables import UnknownLayout
from midwatch.witness.results import Result
from midwatch.witness.sources import parts, storage
from midwatch.witness.sources.openclaw.memory import Memory

R = TypeVar("R")

MESSAGES = ("unanswered", "undelivered")
JOBS = ("job-missed", "job-failed", "job-undelivered", "jobs-unreadable")

_READING_S = 0.8


@dataclass(slots=True)
class Visit:
    home: Path
    memory: Memory
    now_ms: int
    once: bool
    within_s: float  # how long work may wait
    result: Result = field(default_factory=Result)
    down: bool = False  # its process is
    next_ms: int | None = None  # the nearest deadline
    # It bounds real work, so it is real time under a simulated clock too.
    began: float = field(default_factory=time.monotonic)

    @property
    def shared(self) -> Path:
        return self.home / SHARED_STORE

    @property
    def out_of_time(self) -> bool:
        return self.spent(_READING_S)

    def spent(self, seconds: float) -> bool:
        return time.monotonic() - self.began > seconds

    def past(self, since_ms: int, allowed_s: float) -> bool:
        due_ms = since_ms + round(allowed_s * 1000)
        if due_ms > self.now_ms:
            self.next_ms = min(due_ms, self.next_ms or due_ms)
        return due_ms <= self.now_ms

    def read(
        self, path: Path, scan: storage.Scan, reader: Callable[[apsw.Connection], R], *codes: str
    ) -> R | None:
        """One short transaction. Where it fails, a finding or a doubt of `codes` says why."""
        try:
            return sqlite.read(path, reader)
        except (sqlite.Missing, sqlite.Unreadable) as error:
            self.doubt(str(error), *codes)
        except Exception as error:  # noqa: BLE001 (the other readings may still succeed)
            self.failed(path, scan, error, *codes)
        return None

    def failed(self, path: Path, scan: storage.Scan, error: Exception, *codes: str) -> None:
        if isinstance(error, UnknownLayout | apsw.SQLError):
            self.doubt(f"{path} has a layout that is not recognised: {error}", *codes)
        elif isinstance(error, sqlite.Damaged):
            storage.note_damage(path, scan, self.now_ms, error, self.result)
        else:
            parts.doubt(self.result, error, *codes)

    def doubt(self, detail: str, *codes: str) -> None:
        if not any(d.detail == detail and d.codes == codes for d in self.result.doubts):
            self.result.doubt(detail, *codes)
