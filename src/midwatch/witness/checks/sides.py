"""One side of a `reconcile` check: a query, a list over HTTP, or a file, read to its end."""

import asyncio
import re
from collections.abc import AsyncIterator, Iterable
from datetime import UTC, tzinfo
from decimal import Decimal
from pathlib import Path
from typing import Annotated, NamedTuple

import msgspec

from midwatch.core import config
from midwatch.core.config import Settings, Text
from midwatch.core.expressions import Expression, Failed, show
from midwatch.core.threads import in_thread
from midwatch.witness.checks import (
    amounts,
    asking,
    conditions,
    disk,
    instants,
    rows,
    tables,
    texts,
    web,
)
from midwatch.witness.checks.base import CannotTell, Footprint, Look
from midwatch.witness.checks.conditions import Conditions
from midwatch.witness.checks.tables import Record

MOST_ROWS = 50_000
_MOST_PAGES = 500
_FILE_BYTES = 20 * 1024 * 1024
_NEXT_LINK = re.compile(r'<([^>]*)>[^<]*?;\s*rel\s*=\s*"?(?:[\w ]+ )?next\b', re.I)
_PAGE = {"json": object, "headers": object, "items": object, "page": int}


def _fields(value: object) -> tuple[str, ...]:
    names = (value,) if isinstance(value, str) else config.strings(value)
    if not names:
        raise ValueError("names no field")
    return tuple(config.text(name) for name in names)


class Entry(NamedTuple):
    key: tuple[str, ...]
    values: tuple[str, ...]
    at_ms: int | None


class Side(Settings, frozen=True, kw_only=True):
    database: rows.Database | None = None
    query: Text | None = None
    path: Path | None = None
    encoding: texts.Encoding | None = None
    url: Annotated[str, asking.address] | None = None
    headers: dict[str, str] = msgspec.field(default_factory=dict)
    next: Annotated[Expression, conditions.picker(_PAGE)] | None = None
    cursor: Text | None = None
    items: Text | None = None
    where: Annotated[Conditions, conditions.parser({"row": object})] = ()
    key: Annotated[tuple[str, ...], _fields]
    value: Annotated[tuple[str, ...], _fields] = ()
    at: Text | None = None
    timezone: Annotated[tzinfo, instants.zone] | None = None

    def __post_init__(self) -> None:
        if sum(source is not None for source in (self.database, self.url, self.path)) != 1:
            raise ValueError("give exactly one of `database`, `url` and `path`")
        if (self.database is None) != (self.query is None):
            raise ValueError("`database` and `query` go together")
        if self.url:
            asking.vet(self.url, self.headers)
        elif self.headers or self.next:
            raise ValueError("`headers` and `next` go with `url`")
        if self.encoding and not self.path:
            raise ValueError("`encoding` goes with `path`")
        if self.cursor and not self.next:
            raise ValueError("`cursor` needs `next`, an expression that gives its value")

    def footprint(self) -> Footprint:
        if self.database:
            return rows.footprint(self.database)
        if self.url:
            secrets = asking.credentials(self.url, self.headers)
            host = web.remote_host(self.url)
            return Footprint(target=web.shown(self.url), host=host, credentials=secrets)
        assert self.path
        return Footprint(target=str(self.path), paths=(self.path,))

    async def read(self, look: Look, within_s: float) -> list[Entry]:
        """All of it, or an error."""
        entries: list[Entry] = []
        async for records in self._batches(look, within_s):
            await in_thread(self._add, records, entries, look)
        return entries

    async def _batches(self, look: Look, within_s: float) -> AsyncIterator[Iterable[Record]]:
        if self.database and self.query:
            found = await rows.select(self.database, self.query, MOST_ROWS, within_s)
            if found.more:
                raise _too_many()
            yield (dict(zip(found.columns, row, strict=False)) for row in found.values)
        elif self.path:
            yield await in_thread(self._from_file, self.path)
        elif self.url:
            async for page in self._pages(self.url, look, within_s):
                yield page

    def _from_file(self, path: Path) -> Iterable[Record]:
        needed = [*self.key, *self.value, *([self.at] if self.at else [])]
        text = texts.of_file(disk.read(path, _FILE_BYTES), self.encoding)
        return tables.from_text(text, self.items, needed)

    async def _pages(self, first: str, look: Look, within_s: float) -> AsyncIterator[list[Record]]:
        deadline = asyncio.get_running_loop().time() + within_s
        url, asked, count = first, {first}, 0
        for number in range(1, _MOST_PAGES + 1):
            got = await asking.get(url, self.headers, within_s)
            document = texts.required_json(asking.text_of(got), Decimal)
            yield (records := tables.listed(document, self.items))
            count += len(records)
            page = {"json": document, "headers": got.headers, "items": records, "page": number}
            onward = self._onward(url, got, conditions.scope(page, look))
            if onward is None:
                if not self.next and (sign := tables.sign_of_more(document, count)):
                    raise CannotTell(f"the list goes on ({sign}). Say where with `next`.")
                return
            if onward in asked or not web.same_server(first, onward):
                raise CannotTell(f"page {number} leads back to itself, or to another server")
            if asyncio.get_running_loop().time() > deadline:
                raise CannotTell(f"time ran out after {number} pages. Raise `timeout`.")
            asked.add(url := onward)
        raise CannotTell(f"it has more than the limit of {_MOST_PAGES} pages")

    def _onward(self, url: str, got: web.Fetched, page: dict[str, object]) -> str | None:
        if not self.next:
            link = _NEXT_LINK.search(got.headers.get("link", ""))
            return web.resolve(url, link[1]) if link else None
        found = self.next.evaluate(page)
        if isinstance(found, Failed):
            raise CannotTell(f"next: {self.next.explain(found, page)}")
        if not found:
            return None
        if self.cursor:
            return asking.with_parameter(url, self.cursor, amounts.canonical(found))
        return web.resolve(url, str(found))

    def _add(self, records: Iterable[Record], entries: list[Entry], look: Look) -> None:
        for record in records:
            if self._counts(record, look):
                if len(entries) == MOST_ROWS:
                    raise _too_many()
                entries.append(self._entry(record))

    def _counts(self, record: Record, look: Look) -> bool:
        for condition in self.where:
            seen = conditions.scope({"row": record}, look)
            if not isinstance(outcome := condition.evaluate(seen), bool):
                raise CannotTell(f"where: {condition.explain(outcome, seen)}")
            if not outcome:
                return False
        return True

    def _entry(self, record: Record) -> Entry:
        key = tuple(amounts.canonical(_required(record, name)) for name in self.key)
        if not any(key):
            raise CannotTell(f"a row has an empty key: {show(record)}")
        values = tuple(amounts.canonical(_required(record, name)) for name in self.value)
        if not self.at:
            return Entry(key, values, None)
        if not (at := instants.parse(stored := _required(record, self.at))):
            raise CannotTell(f"{self.at} is {show(stored)} for {show(key)}, which is no instant")
        # With no zone, the later reading: a row that is still settling must not page.
        zones = [self.timezone] if self.timezone else [UTC, None]
        return Entry(key, values, max(instants.readings_ms(at, zone)[-1] for zone in zones))


def _required(record: Record, name: str) -> object:
    if isinstance(found := tables.field(record, name), Failed):
        raise CannotTell(f"a row has no {name!r}, only {', '.join(record)}")
    return found


def _too_many() -> CannotTell:
    return CannotTell(f"it has more than the limit of {MOST_ROWS:,} rows. Narrow both sides.")
