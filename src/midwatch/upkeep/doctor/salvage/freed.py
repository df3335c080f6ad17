"""Which pages are free. They still hold deleted rows, and look just like pages in use."""

import struct
from collections.abc import Collection, Iterable
from typing import NamedTuple

from midwatch.upkeep.doctor.salvage.pages import Pages

_LOCK_BYTE = 1 << 30  # its page is never used


class Freed(NamedTuple):
    pages: set[int]
    listed: bool  # the header's own list was followed to its end, and added up


def find(pages: Pages) -> Freed:
    if pages.free_list:
        (number, count), found = pages.free_list, set[int]()
        while number and number not in found and (trunk := _trunk(pages, number)):
            found.update((number, *trunk[1]))
            number = trunk[0]
        if not number and len(found) == count:
            return Freed(found, listed=True)
    found = set()
    for number in range(2, pages.count + 1):
        if trunk := _trunk(pages, number):
            found.update((number, *trunk[1]))
    return Freed(found, listed=False)


def _trunk(pages: Pages, number: int) -> tuple[int, tuple[int, ...]] | None:
    """The next page of the list, and the free pages that this one names."""
    if not (page := pages.read(number)):
        return None
    following, count = struct.unpack_from(">2I", page)
    if following > pages.meant or count > len(page) // 4 - 2:
        return None
    named = struct.unpack_from(f">{count}I", page, 8)
    sound = len(set(named)) == count and all(1 < each <= pages.meant for each in named)
    return (following, named) if sound else None


def is_complete(pages: Pages, freed: Freed, roots: Collection[int]) -> bool:
    """Without the header, the list is whole if no page that is lost can have been part of it."""
    if freed.listed or pages.free_list:
        return freed.listed
    explained = {1, _LOCK_BYTE // pages.size + 1, *roots, *_pointer_maps(pages)}
    for number in range(2, pages.count + 1):
        # A wiped page would pass for an empty part of the list.
        if (trunk := _trunk(pages, number)) and any(pages.read(number)):
            explained.update((number, *trunk[1]))
        elif number not in freed.pages and (node := pages.node(number)):
            explained.update((number, *node.children), *map(pages.chain, node.rows))
    return explained.issuperset(range(1, pages.count + 1))


def _pointer_maps(pages: Pages) -> Iterable[int]:
    return range(2, pages.count + 1, pages.usable // 5 + 1) if pages.settings.auto_vacuum else ()
