"""The pages in a WAL or a rollback journal, which stand in for those in the database file."""

import os
import struct
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import BinaryIO, NamedTuple

from midwatch.core.paths import is_file
from midwatch.homes.sqlite import Damaged

PAGE_SIZES = tuple(512 << shift for shift in range(8))
_WAL_ORDERS = {0x377F0682: "<", 0x377F0683: ">"}
_WAL_HEAD, _FRAME_HEAD = 32, 24
_FRAMES_A_LOOK = 64
_JOURNAL_MAGIC = bytes.fromhex("d9d505f920a163d7")

_Sum = tuple[int, int]


class Overlay(NamedTuple):
    file: Path
    page_bytes: int
    offsets: dict[int, int]  # by page number
    pages: int  # the size of the database, or 0 where this does not say
    broken: bool = False  # it holds commits that cannot be used, which SQLite drops without a word


def refuse_broken_wal(database: Path) -> None:
    """Raises Damaged. One that is being written may seem so, and a file's time is too coarse to
    show every write; so it is read twice. Reading ends at a write, which can outrun it."""
    before = fingerprint(database)

    def is_written() -> bool:
        return fingerprint(database) != before

    try:
        looks = (overlay(database.resolve(), is_written) for _ in range(2))
        is_broken = all(found and found.broken for found in looks)
    except (FileNotFoundError, PermissionError):  # closed since; or SQLite is about to say so
        return
    if is_broken and not is_written():
        raise Damaged("SQLite would drop the commits behind a bad part of its WAL")


def fingerprint(file: Path) -> list[tuple[int, int] | None]:
    found: list[tuple[int, int] | None] = []
    for suffix in ("", "-wal", "-journal"):
        try:
            info = Path(f"{file.resolve()}{suffix}").stat()
            found.append((info.st_size, info.st_mtime_ns))
        except FileNotFoundError:
            found.append(None)
    return found


def overlay(database: Path, give_up: Callable[[], bool] = lambda: False) -> Overlay | None:
    read_wal = partial(_read_wal, give_up=give_up)
    for suffix, read in (("-wal", read_wal), ("-journal", _read_journal)):
        file = Path(f"{database}{suffix}")
        if is_file(file):
            with file.open("rb") as source:
                if found := read(file, source):
                    return found
    return None


def _read_wal(file: Path, source: BinaryIO, give_up: Callable[[], bool]) -> Overlay | None:
    head = source.read(_WAL_HEAD)
    if len(head) < _WAL_HEAD:
        return None
    magic, _, page_bytes = struct.unpack_from(">3I", head)
    order, total = _WAL_ORDERS.get(magic), struct.unpack_from(">2I", head, 24)
    if not order or page_bytes not in PAGE_SIZES or _summed(head[:24], order, (0, 0)) != total:
        return Overlay(file, 0, {}, 0, broken=True) if any(source.read(8_192)) else None
    committed: dict[int, int] = {}
    pending: dict[int, int] = {}
    later: dict[int, int | None] = {}  # each page's last frame from the damage on; None if garbled
    pages, sound, stranded = 0, True, 0
    frame_bytes = _FRAME_HEAD + page_bytes
    for index in range((os.fstat(source.fileno()).st_size - _WAL_HEAD) // frame_bytes):
        if index % _FRAMES_A_LOOK == 0 and give_up():
            return None
        if len(frame := source.read(frame_bytes)) < frame_bytes:
            break
        number, size = struct.unpack_from(">2I", frame)
        is_current = frame[8:16] == head[16:24]  # or it is left from before the last checkpoint
        before, total = total, struct.unpack_from(">2I", frame, 16)
        is_intact = is_current and _summed(frame[:8] + frame[_FRAME_HEAD:], order, before) == total
        if not (sound := sound and is_intact):
            if is_current:
                stranded += size > 0
                later[number] = source.tell() - page_bytes if is_intact else None
            continue
        pending[number] = source.tell() - page_bytes
        if size:
            committed.update(pending)
            pending, pages = {}, size
    # One may be a commit that a power cut tore, which nobody was told had happened.
    if stranded <= 1:
        return Overlay(file, page_bytes, committed, pages)
    newer = _checkpointed(Path(str(file).removesuffix("-wal")), source, later, page_bytes)
    offsets = {number: at for number, at in committed.items() if number not in newer}
    return Overlay(file, page_bytes, offsets, 0 if newer else pages, broken=True)


def _checkpointed(
    database: Path, wal: BinaryIO, later: dict[int, int | None], page_bytes: int
) -> set[int]:
    """The pages that the database has from beyond the damage. Earlier frames would undo them."""
    if not is_file(database):
        return set()
    intact = {number: at for number, at in later.items() if at and number}
    with database.open("rb") as main:
        same = {
            number
            for number, at in intact.items()
            if read_at(main, (number - 1) * page_bytes, page_bytes) == read_at(wal, at, page_bytes)
        }
    return set(later) if same and same == intact.keys() else same


def read_at(file: BinaryIO | None, at: int, size: int) -> bytes:
    if file is None:
        return b""
    file.seek(at)
    return file.read(size)


def _summed(data: bytes, order: str, start: _Sum) -> _Sum:
    one, two = start
    for first, second in struct.iter_unpack(order + "2I", data):
        one = (one + first + two) & 0xFFFFFFFF
        two = (two + second + one) & 0xFFFFFFFF
    return one, two


def _read_journal(file: Path, source: BinaryIO) -> Overlay | None:
    """The pages as they were before a transaction that never committed."""
    head = source.read(28)
    if len(head) < 28 or not head.startswith(_JOURNAL_MAGIC):
        return None
    pages, sector, page_bytes = struct.unpack_from(">3I", head, 16)
    if page_bytes not in PAGE_SIZES or not 32 <= sector <= 65_536:
        return None
    found, at = Overlay(file, page_bytes, {}, pages), 0
    while len(head) == 28 and head.startswith(_JOURNAL_MAGIC):
        records, nonce = struct.unpack_from(">2I", head, 8)
        source.seek(at + sector)
        for _ in range(records):
            record = source.read(page_bytes + 8)
            expected = (nonce + sum(record[page_bytes - 196 : 4 : -200])) & 0xFFFFFFFF
            if len(record) < page_bytes + 8 or int.from_bytes(record[-4:]) != expected:
                return found
            found.offsets.setdefault(int.from_bytes(record[:4]), source.tell() - page_bytes - 4)
        source.seek(at := -(-source.tell() // sector) * sector)
        head = source.read(28)
    return found
