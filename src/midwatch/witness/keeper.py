"""Keeps the board on disk. A store that fails is reported, and never holds up a page."""

import asyncio
import logging
import secrets
import threading
from pathlib import Path

import msgspec

from midwatch.core.clock import Clock, spoken
from midwatch.core.errors import ConfigError, StoreUnusable, Unavailable, describe
from midwatch.core.files import write_private
from midwatch.core.logs import log
from midwatch.core.paths import exists
from midwatch.core.threads import in_thread
from midwatch.store.records import Key, Records
from midwatch.witness.board import Board
from midwatch.witness.results import Finding

_ROUTINE_S = 10  # a run that changes nothing but its time waits this long to be saved
_PATIENCE_S = 2
_STUCK_S = 30
_EARLIER_WRITE_S = 5
_KEY_FILE = "link.key"


def read_board(folder: Path) -> Board | None:
    """As last saved, for a command. None if there has never been a witness here."""
    records = Records(folder)
    try:
        return Board.load(records.read()) if records.exists() else None
    except msgspec.DecodeError as error:
        raise StoreUnusable(f"the witness's state in {folder} cannot be read ({error})") from None


class Keeper:
    board: Board
    key: bytes  # signs links

    def __init__(self, folder: Path, clock: Clock) -> None:
        self._folder = folder
        self._clock = clock
        self._records = Records(folder)
        self._saved: dict[Key, int] = {}  # the hash of each record as it is on disk
        self._wake = asyncio.Event()
        self._waiting: list[asyncio.Event] = []
        self.error: str | None = None
        self._loss: str | None = None
        self._busy_since: float | None = None
        self._writing = threading.Lock()

    def open(self) -> None:
        """It blocks. A damaged store is kept aside and paged about: a witness that refused to
        start would have nobody to tell."""
        key_file = self._folder / _KEY_FILE
        try:
            board = read_board(self._folder)
            if board is None and exists(key_file):
                self._loss = "witness.db is missing, though a witness has run here"
        except StoreUnusable as error:
            board, self._loss = None, f"{error}; it is kept in {self._records.set_aside()}"
        self.board = board or Board()
        self._saved = {key: 0 for key, _ in self.board.records()}
        self._records.open()
        try:
            if not exists(key_file) or len(key_file.read_bytes()) < 32:
                write_private(key_file, secrets.token_hex(32).encode())
            self.key = key_file.read_bytes()
        except OSError as error:
            raise ConfigError(f"{key_file} cannot be used: {error.strerror}") from None

    def soon(self) -> None:
        self._wake.set()

    async def saved(self) -> None:
        """Returns once the board as it is now is on disk, or that has failed or is slow."""
        self._waiting.append(done := asyncio.Event())
        self.soon()
        await self._clock.wait(done, _PATIENCE_S)

    async def run(self) -> None:
        while True:
            await self._clock.wait(self._wake, _ROUTINE_S)
            await self.save()

    async def save(self) -> None:
        waiting, self._waiting = self._waiting, []
        hashes: dict[Key, int] = {}
        changes: dict[Key, str | None] = {}
        for key, record in self.board.records():
            hashes[key] = hash(value := msgspec.json.encode(record))
            if hashes[key] != self._saved.get(key):
                changes[key] = value.decode()
        changes |= dict.fromkeys(self._saved.keys() - hashes.keys())
        self._busy_since = self._clock.monotonic()
        try:
            await in_thread(self._write, changes)
            self._saved, self.error = hashes, None
        except (Unavailable, OSError) as error:
            await self._failed(error, hashes)
        finally:
            self._busy_since = None
            for event in waiting:
                event.set()

    def _write(self, changes: dict[Key, str | None]) -> None:
        """The thread of a save that was cancelled may still be at work."""
        if not self._writing.acquire(timeout=_EARLIER_WRITE_S):
            raise Unavailable("an earlier write has not ended")
        try:
            self._records.save(changes)
        finally:
            self._writing.release()

    async def _failed(self, error: Exception, hashes: dict[Key, int]) -> None:
        if self.error is None:
            log(logging.ERROR, "store.failing", error=describe(error))
        self.error = describe(error)
        self._saved = dict.fromkeys(self._saved | hashes, 0)  # it may have been written, or not
        if isinstance(error, StoreUnusable):  # memory has all of it, so a new file loses nothing
            try:
                await in_thread(self._records.set_aside)
            except (Unavailable, OSError) as second:
                self.error += f"; nor can it be moved aside ({describe(second)})"

    async def close(self) -> None:
        await self.save()
        if not self._writing.locked():
            await in_thread(self._records.close)

    def findings(self) -> list[Finding]:
        found = []
        stuck_s = self._clock.monotonic() - (self._busy_since or float("inf"))
        stuck = f"a write has been under way for {spoken(stuck_s)}" if stuck_s > _STUCK_S else None
        if error := stuck or self.error:
            found.append(
                Finding(
                    code="state-unwritable",
                    subject=str(self._folder),
                    detail="the witness cannot save its state. It goes on, but a restart would "
                    "lose its latest pings and incidents",
                    evidence=error,
                    action="Look for a full or failing disk, which the agent may share.",
                    confirm_s=15,
                )
            )
        if loss := self._loss:
            self._loss = None
            found.append(
                Finding(
                    code="state-lost",
                    subject=str(self._folder),
                    detail="the witness has lost its state, so every deadline has started afresh",
                    evidence=loss,
                    action="Check by hand the jobs that ping it, and set any silences again.",
                    event=True,
                )
            )
        return found
