"""One b-tree page, and one record. Nothing here reads a file, or believes a byte unchecked."""

import struct
from itertools import pairwise
from typing import NamedTuple

_KINDS = {2: (False, False), 5: (True, False), 10: (False, True), 13: (True, True)}
_FIXED_BYTES = (0, 1, 2, 3, 4, 6, 8, 8, 0, 0)
_MOST_ROW_BYTES = 1_000_000_000  # SQLite's own limit


class Garbled(Exception):
    pass


class RawText(NamedTuple):
    """Text that is not valid in the database's encoding."""

    data: bytes


Value = int | float | str | bytes | RawText | None


class Cell(NamedTuple):
    child: int
    rowid: int
    size: int  # of the whole record
    local: bytes  # the part of it that is on this page
    overflow: int  # the page that has the next part


class Node(NamedTuple):
    by_rowid: bool  # or else it belongs to an index, or to a WITHOUT ROWID table
    is_leaf: bool
    cells: list[Cell]
    last_child: int

    @property
    def rows(self) -> list[Cell]:
        return self.cells if self.is_leaf or not self.by_rowid else []

    @property
    def children(self) -> list[int]:
        return [] if self.is_leaf else [*(cell.child for cell in self.cells), self.last_child]


def parse(page: bytes, start: int = 0) -> Node | None:
    """All or nothing: on a page that is partly overwritten, a cell that looks whole may not be."""
    try:
        return _parse(page, start)
    except (Garbled, IndexError, struct.error):
        return None


def _parse(page: bytes, start: int) -> Node:
    kind, block, count, top, fragments = struct.unpack_from(">B3HB", page, start)
    if kind not in _KINDS:
        raise Garbled
    by_rowid, is_leaf = _KINDS[kind]
    pointers, top = start + (8 if is_leaf else 12), top or 65_536
    cells, spans = [], []
    for at in struct.unpack_from(f">{count}H", page, pointers):
        cell, end = cell_at(page, at, by_rowid=by_rowid, is_leaf=is_leaf)
        cells.append(cell)
        spans.append((at, max(end, at + 4)))
    while block:
        following, size = struct.unpack_from(">2H", page, block)
        if 0 < following <= block:
            raise Garbled
        spans.append((block, block + size))
        block = following
    edges = [(0, top), *sorted(spans), (len(page), 0)]
    gaps = [after[0] - before[1] for before, after in pairwise(edges)]
    in_order = not by_rowid or all(one.rowid < other.rowid for one, other in pairwise(cells))
    if top < pointers + 2 * count or min(gaps) < 0 or sum(gaps) != fragments or not in_order:
        raise Garbled
    return Node(by_rowid, is_leaf, cells, int.from_bytes(page[start + 8 : pointers]))


def cell_at(page: bytes, at: int, *, by_rowid: bool, is_leaf: bool) -> tuple[Cell, int]:
    """With where it ends."""
    child = rowid = size = 0
    if not is_leaf:
        child, at = int.from_bytes(page[at : at + 4]), at + 4
    if is_leaf or not by_rowid:
        size, at = _varint(page, at)
    if by_rowid:
        rowid, at = _varint(page, at)
        rowid -= (rowid >> 63) << 64
    most = len(page) - 35 if by_rowid else (len(page) - 12) * 64 // 255 - 23
    if size <= most:
        return Cell(child, rowid, size, page[at : at + size], 0), at + size
    if size > _MOST_ROW_BYTES:
        raise Garbled
    least = (len(page) - 12) * 32 // 255 - 23
    local = least + (size - least) % (len(page) - 4)
    end = at + (local if local <= most else least)
    return Cell(child, rowid, size, page[at:end], int.from_bytes(page[end : end + 4])), end + 4


def decode(record: bytes, encoding: str) -> list[Value]:
    """Raises Garbled unless its header accounts for exactly its bytes."""
    try:
        head, at = _varint(record, 0)
        body, values = head, list[Value]()
        while at < head and body <= len(record) and len(values) < 32_768:
            kind, at = _varint(record, at)
            end = body + (_FIXED_BYTES[kind] if kind < 12 else (kind - 12) >> 1)
            values.append(_value(kind, record[body:end], encoding))
            body = end
    except (IndexError, struct.error):
        raise Garbled from None
    if at != head or body != len(record) or not values:
        raise Garbled
    return values


def _value(kind: int, data: bytes, encoding: str) -> Value:
    if kind >= 12:
        try:
            return data.decode(encoding) if kind & 1 else data
        except UnicodeDecodeError:
            return RawText(data)
    if kind == 7:
        return float(struct.unpack(">d", data)[0])
    if kind >= 8:
        return kind - 8
    return int.from_bytes(data, signed=True) if kind else None


def _varint(data: bytes, at: int) -> tuple[int, int]:
    if data[at] < 128:
        return data[at], at + 1
    value = 0
    for place in range(at, at + 8):
        value = value << 7 | data[place] & 127
        if data[place] < 128:
            return value, place + 1
    return value << 8 | data[at + 8], at + 9
