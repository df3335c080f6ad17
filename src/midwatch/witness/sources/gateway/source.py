"""The two ways to a gateway's records: its SQLite file, and its HTTP API. Every call blocks."""

import asyncio
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from typing import Protocol, TypeVar, cast
from urllib.parse import quote, urlencode

import apsw
import msgspec
from msgspec import Struct

from midwatch.core import limits
from midwatch.core.errors import NotFound
from midwatch.core.secrets import Secret, excerpt
from midwatch.core.states import MessageState
from midwatch.homes import sqlite
from midwatch.store import claims, journal, migrations, views
from midwatch.store.background import views as background
from midwatch.store.database import Connection
from midwatch.store.gate import views as gate
from midwatch.store.meter import views as meter
from midwatch.store.record import Record, record
from midwatch.store.sqlite import run_query
from midwatch.witness.checks import web
from midwatch.witness.checks.base import CannotTell

T = TypeVar("T")

_CLAIMS_SINCE_FORMAT = 2
_METER_SINCE_FORMAT = 4
_GATE_SINCE_FORMAT = 5
_SCHEDULES_SINCE_FORMAT = 6
_CURSORS_SINCE_FORMAT = 7


class Page(Struct, frozen=True):
    """Entries, and the chain's two ends, as they were at one moment."""

    store: str
    chain: journal.Chain
    entries: list[journal.Entry]
    now: int | None = None  # by the gateway's clock, where that is another


class Source(Protocol):
    page_rows: int
    stories_at_once: int
    schedule_rows: int

    def page(self, after: int, limit: int) -> Page: ...

    def unsettled(self, state: MessageState, after: int) -> list[views.Unsettled]: ...

    def stories(self, ids: Sequence[str]) -> list[views.Story | None]:
        """None for a message that the store does not have."""

    def claims(self, name: str, after: int) -> list[claims.Claim]: ...

    def spending(self, now: int) -> meter.Spending | None:
        """None from a gateway that is older than the meter."""

    def record(self, channel: str, since_ms: int, after: str) -> Record: ...

    def oversight(self) -> gate.Oversight | None:
        """None from one that is older than the gate."""

    def schedules(self, after: str) -> list[background.Listed]:
        """By name. One that is older than schedules has none."""


class File:
    page_rows = 5_000
    stories_at_once = 200
    schedule_rows = 1_000

    def __init__(self, path: Path) -> None:
        self.path = path

    def page(self, after: int, limit: int) -> Page:
        def read(db: Connection) -> Page:
            entries = journal.entries_after(db, journal.NODE, after, limit)
            return Page(migrations.fact(db, "id"), journal.chain(db), entries)

        return self._read(read)

    def unsettled(self, state: MessageState, after: int) -> list[views.Unsettled]:
        return self._read(lambda db: views.unsettled(db, state, after, self.page_rows))

    def stories(self, ids: Sequence[str]) -> list[views.Story | None]:
        def story(db: Connection, message: str) -> views.Story | None:
            try:
                return views.story(db, message)
            except NotFound:
                return None

        return self._read(lambda db: [story(db, message) for message in ids])

    def claims(self, name: str, after: int) -> list[claims.Claim]:
        def read(db: Connection) -> list[claims.Claim]:
            if migrations.stored_format(db) < _CLAIMS_SINCE_FORMAT:
                return []
            return claims.page(db, name, after, self.page_rows)

        return self._read(read)

    def spending(self, now: int) -> meter.Spending | None:
        def read(db: Connection) -> meter.Spending | None:
            has_meter = migrations.stored_format(db) >= _METER_SINCE_FORMAT
            return meter.spending(db, now) if has_meter else None

        return self._read(read)

    def oversight(self) -> gate.Oversight | None:
        def read(db: Connection) -> gate.Oversight | None:
            has_gate = migrations.stored_format(db) >= _GATE_SINCE_FORMAT
            return gate.oversight(db) if has_gate else None

        return self._read(read)

    def schedules(self, after: str) -> list[background.Listed]:
        def read(db: Connection) -> list[background.Listed]:
            if migrations.stored_format(db) < _SCHEDULES_SINCE_FORMAT:
                return []
            return background.schedules(db, after, self.schedule_rows)

        return self._read(read)

    def record(self, channel: str, since_ms: int, after: str) -> Record:
        def read(db: Connection) -> Record:
            if migrations.stored_format(db) < _CURSORS_SINCE_FORMAT:
                return Record(None, [])
            return record(db, channel, since_ms, after, self.page_rows)

        return self._read(read)

    def _read(self, reader: Callable[[Connection], T]) -> T:
        try:
            return sqlite.read(self.path, partial(self._through_store, reader))
        except (apsw.SQLError, ValueError) as error:  # a table is gone, or holds what it cannot
            raise sqlite.Damaged(f"{self.path} is damaged ({error})") from None

    def _through_store(self, reader: Callable[[Connection], T], raw: apsw.Connection) -> T:
        def run(query: str, /, **params: object) -> object:
            return run_query(raw, query, params)

        db = cast(Connection, SimpleNamespace(run=run))  # all that the store's readers call
        if (found := migrations.stored_format(db)) > len(migrations.steps()):
            raise CannotTell(f"{self.path} is in format {found}, from a newer Midwatch. Upgrade.")
        return reader(db)


class Api:
    """Make one only for an address at which a gateway has just answered: it sends the token.

    Make it on the event loop, and call it from a thread.
    """

    page_rows = limits.PAGE_ROWS
    stories_at_once = 20
    schedule_rows = limits.PAGE_ROWS

    def __init__(self, url: str, token: Secret, within_s: float) -> None:
        self._url = url
        self._headers = {"Authorization": f"Bearer {token}"}
        self._within_s = within_s
        self._loop = asyncio.get_running_loop()

    def page(self, after: int, limit: int) -> Page:
        return self._one("/v1/journal", Page, after=after, limit=limit)

    def unsettled(self, state: MessageState, after: int) -> list[views.Unsettled]:
        shape = list[views.Unsettled]
        return self._one("/v1/unsettled", shape, state=state, after=after, limit=self.page_rows)

    def stories(self, ids: Sequence[str]) -> list[views.Story | None]:
        paths = [f"/v1/messages/{quote(message, safe='')}/story" for message in ids]
        asked = [
            asyncio.run_coroutine_threadsafe(self.get(path, views.Story), self._loop)
            for path in paths
        ]
        return [answer.result() for answer in asked]

    def claims(self, name: str, after: int) -> list[claims.Claim]:
        shape = list[claims.Claim]
        return self._one("/v1/claims", shape, name=name, after=after, limit=self.page_rows)

    def spending(self, now: int) -> meter.Spending | None:
        return self._if_there("/v1/spending", meter.Spending)

    def oversight(self) -> gate.Oversight | None:
        return self._if_there("/v1/oversight", gate.Oversight)

    def schedules(self, after: str) -> list[background.Listed]:
        query = urlencode({"after": after, "limit": self.schedule_rows})
        return self._if_there(f"/v1/schedules?{query}", list[background.Listed]) or []

    def record(self, channel: str, since_ms: int, after: str) -> Record:
        path = f"/v1/channels/{quote(channel, safe='')}/record"
        return self._one(path, Record, since=since_ms, after=after, limit=self.page_rows)

    def _if_there(self, path: str, shape: type[T]) -> T | None:
        return asyncio.run_coroutine_threadsafe(self.get(path, shape), self._loop).result()

    def _one(self, path: str, shape: type[T], **query: object) -> T:
        if (found := self._if_there(f"{path}?{urlencode(query)}", shape)) is None:
            raise CannotTell(f"{web.shown(self._url)} has no {path}. Upgrade that gateway.")
        return found

    async def get(self, path: str, shape: type[T]) -> T | None:
        """None where the gateway has no such thing."""
        url = self._url + path
        answer = await web.fetch(url, self._within_s, headers=self._headers)
        if answer.status == 404 and b'"error"' in answer.body:
            return None
        if answer.status in (401, 403):
            raise CannotTell(f"{web.shown(self._url)} refuses `token`. Give it the read token.")
        if answer.status != 200:
            raise CannotTell(f"{web.shown(url)}: HTTP {answer.status}: {excerpt(answer.body)}")
        try:
            return msgspec.json.decode(answer.body, type=shape)
        except ValueError as error:
            raise CannotTell(f"{web.shown(url)} gave an answer of another kind: {error}") from None
