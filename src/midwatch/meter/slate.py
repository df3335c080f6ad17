"""Reservations that are on their way to the store, kept where a killed process leaves them.

Nothing here is synced, so it takes microseconds, and does not outlast a power cut.
"""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import msgspec

from midwatch.store.meter.calls import Opening

FILE = "reservations.jsonl"
_MOST_BYTES = 1024 * 1024

Entry = tuple[Opening, str]  # with its conversation, as far as that is known


class Slate:
    def __init__(self, state: Path) -> None:
        self._path = state / FILE
        self._fd = os.open(self._path, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600)
        self._lines: dict[str, bytes] = {}
        self._size = 0

    def left_over(self) -> Iterator[Entry]:
        for line in self._path.read_bytes().splitlines():
            with suppress(ValueError):  # a torn line, whose call waited for the store instead
                yield msgspec.json.decode(line, type=Entry)

    def write(self, call: Opening, conversation: str) -> bool:
        """False if it could not be, as on a full disk."""
        line = b"\n" + msgspec.json.encode((call, conversation))
        try:
            self._size += (written := os.write(self._fd, line))
        except OSError:
            return False
        self._lines[call.id] = line
        return written == len(line)

    def wipe(self, stored: str | None = None) -> None:
        """A line that stays does no harm, since the store records each call once."""
        if stored and self._lines.pop(stored, None) is None:
            return
        if not self._lines or self._size > _MOST_BYTES:
            with suppress(OSError):
                os.ftruncate(self._fd, 0)
                self._size = os.write(self._fd, b"".join(self._lines.values()))

    def close(self) -> None:
        os.close(self._fd)
