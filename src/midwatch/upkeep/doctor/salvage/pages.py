"""A database as its last commit left it, page by page, whatever has become of its header."""

import os
import struct
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import NamedTuple

from midwatch.core.errors import MidwatchError
from midwatch.core.paths import exists
from midwatch.upkeep import sidecars
from midwatch.upkeep.doctor.salvage import nodes
from midwatch.upkeep.doctor.salvage.nodes import Cell, Garbled, Node, Value
from midwatch.upkeep.sidecars import read_at
from midwatch.upkeep.snapshots.databases import MAGIC

HEADER_BYTES = 100
_ENCODINGS = {1: "UTF-8", 2: "UTF-16le", 3: "UTF-16be"}
_SAMPLED_PAGES = 200


class Unsalvageable(MidwatchError):
    """No new file can be made that could be trusted."""


class Settings(NamedTuple):
    """Named as their pragmas are."""

    encoding: str = "UTF-8"
    auto_vacuum: int = 0
    user_version: int = 0
    application_id: int = 0


class Pages:
    """The header's two halves are judged apart, since damage often ends inside it."""

    def __init__(self, file: Path, stack: ExitStack, like: "Pages | None" = None) -> None:
        """`like` is an earlier copy, which stands in for what the header no longer says."""
        self._main = stack.enter_context(file.open("rb")) if exists(file) else None
        self._overlay = overlay = sidecars.overlay(file)
        self._laid = stack.enter_context(overlay.file.open("rb")) if overlay else None
        self.wal_is_broken = bool(overlay and overlay.broken)
        self.size = (overlay and overlay.page_bytes) or self._stated_size() or self._likely_size()
        head = self._whole(1)[:HEADER_BYTES].ljust(HEADER_BYTES, b"\0")
        first_half = head[21:24] == b"\x40\x20\x20" and head[18:20] in (b"\1\1", b"\2\2")
        self.usable = self.size - (head[20] if first_half and self.size > 512 else 0)
        in_file = os.fstat(self._main.fileno()).st_size // self.size if self._main else 0
        stated = int.from_bytes(head[28:32]) if first_half and head[24:28] == head[92:96] else 0
        self.meant = (overlay and overlay.pages) or stated or in_file  # before any truncation
        self.count = min(self.meant, max([in_file, *(overlay.offsets if overlay else ())]))
        found = _settings(head)
        self.free_list = struct.unpack_from(">2I", head, 32) if first_half and found else None
        self.has_settings = found is not None
        self.has_header = bool(self.free_list) and read_at(self._main, 0, len(MAGIC)) == MAGIC
        self.settings: Settings = found or (like.settings if like else self._likely_settings())
        had_wal = exists(Path(f"{file}-wal")) or bool(like and like.uses_wal)
        self.uses_wal: bool = head[18] == 2 if first_half else had_wal

    def _stated_size(self) -> int:
        head = read_at(self._main, 0, 24)
        size = 65_536 if head[16:18] == b"\0\1" else int.from_bytes(head[16:18])
        return size if size in sidecars.PAGE_SIZES and head[21:] == b"\x40\x20\x20" else 0

    def _likely_size(self) -> int:
        """A page parses only at its true size, since its cells must fill it to the byte."""
        length = os.fstat(self._main.fileno()).st_size if self._main else 0

        def parsed(size: int) -> int:
            step = size * max(length // size // _SAMPLED_PAGES, 1)
            starts = {*range(0, length, step), *range(0, min(length, 20 * size), size)}
            pages = ((read_at(self._main, at, size), 0 if at else HEADER_BYTES) for at in starts)
            return sum(len(page) == size and bool(nodes.parse(page, at)) for page, at in pages)

        score, size = max((parsed(size), size) for size in sidecars.PAGE_SIZES)
        if not score:
            raise Unsalvageable("no page of a database is left in it")
        return size

    def _likely_settings(self) -> Settings:
        """Every definition begins with this word, and an auto-vacuumed file with a pointer map."""
        start = b"".join(map(self._whole, range(1, _SAMPLED_PAGES)))
        found = [name for name in _ENCODINGS.values() if "CREATE TABLE".encode(name) in start]
        if len(found) == 2 and "UTF-8" not in found:
            raise Unsalvageable("its header is lost, and with it the byte order of its text")
        return Settings((found or ["UTF-8"])[0], int(self._whole(2)[:5] == b"\1\0\0\0\0"))

    def _whole(self, number: int) -> bytes:
        if self._overlay and number in self._overlay.offsets:
            return read_at(self._laid, self._overlay.offsets[number], self.size)
        return read_at(self._main, (number - 1) * self.size, self.size)

    def read(self, number: int) -> bytes:
        """Empty where there is no such page, or only a part of it."""
        page = self._whole(number) if number > 0 else b""
        return page[: self.usable] if len(page) == self.size else b""

    def node(self, number: int) -> Node | None:
        return nodes.parse(self.read(number), HEADER_BYTES if number == 1 else 0)

    def chain(self, cell: Cell) -> list[int]:
        """A record's overflow pages, up to the first that cannot be right."""
        found: dict[int, None] = {}
        number, needed = cell.overflow, -((len(cell.local) - cell.size) // (self.usable - 4))
        while len(found) < needed and number > 1 and number not in found:
            found[number] = None
            number = int.from_bytes(self.read(number)[:4])
        return list(found)

    def values(self, cell: Cell) -> list[Value] | None:
        """None if the part on other pages is lost. Raises Garbled if the rest is nonsense."""
        if cell.size == len(cell.local):
            return nodes.decode(cell.local, self.settings.encoding)
        record, page = bytearray(cell.local), b""
        for number in self.chain(cell):
            # A last page that was wiped has no pointer to give it away.
            if not any(page := self.read(number)) and any(record[-8:]):
                return None
            record += page[4 : 4 + cell.size - len(record)]
        if len(record) == cell.size and not any(page[:4]):
            with suppress(Garbled):
                return nodes.decode(bytes(record), self.settings.encoding)
        return None

    def records(self, node: Node) -> Iterator[tuple[int, list[Value]]]:
        """Each readable row's rowid and values. One garbled record discredits its whole page."""
        try:
            small = [None if cell.overflow else self.values(cell) for cell in node.rows]
        except Garbled:
            return
        for cell, values in zip(node.rows, small, strict=True):
            if values := values or self.values(cell):  # the large ones are read one at a time
                yield cell.rowid, values

    def rows(self, *numbers: int) -> Iterator[tuple[int, list[Value]]]:
        """The records of those pages."""
        for node in filter(None, map(self.node, numbers)):
            yield from self.records(node)


def _settings(head: bytes) -> Settings | None:
    format, _, top_root, encoding, version, incremental, owner = struct.unpack_from(">7i", head, 44)
    if not 1 <= format <= 4 or encoding not in _ENCODINGS or any(head[72:92]):
        return None
    return Settings(_ENCODINGS[encoding], bool(top_root) + bool(incremental), version, owner)
