"""One query on someone's PostgreSQL, in a read-only transaction that is never committed."""

import asyncio
import os
import re
import socket
from contextlib import suppress
from dataclasses import dataclass

import psycopg
from psycopg.conninfo import conninfo_to_dict

from midwatch.core.clock import spoken
from midwatch.core.secrets import Secret, excerpt
from midwatch.witness.checks import web
from midwatch.witness.checks.base import CannotTell, Footprint, NoPath
from midwatch.witness.checks.probe import Fault

_OUR_SIDE = re.compile("network is (unreachable|down)", re.I)
_NO_PATH = re.compile("resolve host|translate host|no route to|timeout expired|timed out", re.I)
_REFUSED_US = re.compile('password|pg_hba|authentication|role ".*" does not|permission denied')
_DAMAGE = (psycopg.errors.DataCorrupted, psycopg.errors.IndexCorrupted)
_BEGIN = """
    BEGIN READ ONLY;
    SET LOCAL statement_timeout = {0:d};
    SET LOCAL idle_in_transaction_session_timeout = {1:d};
    SET LOCAL cursor_tuple_fraction = 1;
    SET LOCAL DateStyle = ISO;
    SET LOCAL IntervalStyle = postgres
"""


@dataclass(frozen=True, repr=False)
class Postgres:
    url: str
    footprint: Footprint

    def __repr__(self) -> str:
        return self.footprint.target

    @classmethod
    def at(cls, url: str) -> "Postgres":
        try:
            params = {key: str(value) for key, value in conninfo_to_dict(url).items()}
        except psycopg.ProgrammingError:  # its message would quote the password
            params = {"host": "@"}
        host = params.get("host") or os.environ.get("PGHOST", "")
        if "@" in host + params.get("dbname", "") + params.get("port", ""):
            raise ValueError(
                "must be postgresql://USER:PASSWORD@HOST:5432/NAME, with %-escapes in the password"
            )
        place = f"{host}:{params['port']}" if "port" in params else host
        footprint = Footprint(
            target=f"postgresql://{place}/{params.get('dbname', '')}",
            host=None if host.startswith("/") else web.remote_host(host),
            credentials=(Secret(params["password"]),) if "password" in params else (),
        )
        return cls(url, footprint)

    async def select(
        self, query: str, most: int, within_s: float
    ) -> tuple[list[str], list[tuple[object, ...]]]:
        deadline = asyncio.get_running_loop().time() + within_s
        db = await self._connect(within_s)
        left_ms = max(round((deadline - asyncio.get_running_loop().time()) * 900), 100)
        # Left to cancellation, psycopg would go on waiting for a frozen server to confirm it.
        reading = asyncio.create_task(_read(db, query, most, left_ms))
        try:
            done, _ = await asyncio.wait([reading], timeout=left_ms / 900)
            if not done:
                raise Fault("no-answer", f"the server gave no answer within {spoken(within_s)}")
            return reading.result()
        except psycopg.Error as error:
            raise _failure(error, query) from None
        finally:
            try:
                if not reading.done():
                    _hang_up(db.fileno())
                await asyncio.gather(reading, return_exceptions=True)
            finally:
                await db.close()

    async def _connect(self, within_s: float) -> psycopg.AsyncConnection[tuple[object, ...]]:
        try:
            async with asyncio.timeout(min(within_s, 10)):
                return await psycopg.AsyncConnection.connect(
                    self.url,
                    autocommit=True,
                    client_encoding="utf8",
                    fallback_application_name="midwatch witness",
                )
        except (psycopg.Error, TimeoutError) as error:
            said = excerpt(str(error), 400) or "connecting timed out"
        if self.footprint.host and (_OUR_SIDE.search(said) or _NO_PATH.search(said)):
            raise NoPath(said, ours=bool(_OUR_SIDE.search(said)))
        if re.search('database ".*" does not exist', said):
            raise Fault("missing", "the database does not exist", said)
        if _REFUSED_US.search(said):
            raise CannotTell(f"the server does not let the witness in: {said}")
        raise Fault("no-answer", "the server takes no connection", said)


async def _read(
    db: psycopg.AsyncConnection[tuple[object, ...]], query: str, most: int, within_ms: int
) -> tuple[list[str], list[tuple[object, ...]]]:
    await db.execute(_BEGIN.format(within_ms, 2 * within_ms).encode())
    # A named cursor takes one SELECT and nothing else, so the query cannot leave the transaction.
    async with db.cursor("midwatch") as cursor:
        await cursor.execute(query.encode())
        values = await cursor.fetchmany(most)
        return [column.name for column in cursor.description or ()], values


def _hang_up(descriptor: int) -> None:
    """Closing it would free its number for another check while the loop still watches it."""
    with socket.socket(fileno=socket.dup(descriptor)) as ours, suppress(OSError):  # already cut
        ours.shutdown(socket.SHUT_RDWR)


def _failure(error: psycopg.Error, query: str) -> Exception:
    said = error.diag.message_primary or excerpt(str(error))
    if isinstance(error, psycopg.errors.QueryCanceled):
        return CannotTell(f"the query took too long ({said}). Add an index, or raise `timeout`.")
    if isinstance(error, _DAMAGE):
        return Fault("store-corrupt", "the database is damaged", said)
    if isinstance(error, psycopg.OperationalError):
        return Fault("no-answer", "the server did not finish the query", said)
    return Fault("query-failed", f"the query fails: {said}", query)
