"""PostgreSQL through psycopg. The tables live in a schema of their own, `midwatch`."""

import re
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, closing, contextmanager
from functools import cache
from threading import Event
from typing import Any

import msgspec
import psycopg
from msgspec.structs import asdict
from psycopg import errors
from psycopg.conninfo import conninfo_to_dict
from psycopg.types.numeric import Int8Dumper

from midwatch.core.errors import (
    CommitUnknown,
    ConfigError,
    StoreLocked,
    StoreRefused,
    StoreUnusable,
)
from midwatch.core.secrets import Secret, redact
from midwatch.store.database import Condition, Connection, Row, queries, quoted, scanning
from midwatch.store.halts import Halt, Halts

_GATEWAY_LOCK = int.from_bytes(b"midwatch", "big")  # for a session: shared, unless it must be alone
_WRITE_LOCK = 0x6D77  # for a transaction; in the space of two-part keys
_LOCK_TRIES = 4
_BULK = "postgres"
_FIRST_ANALYSIS_ROWS = 300
# A queue's tables change size faster than their statistics, so its queries always use an index.
_WRITER_SESSION = """
    SET enable_seqscan = off; SET enable_bitmapscan = off; SET enable_hashjoin = off;
    SET enable_mergejoin = off; SET jit = off; SET plan_cache_mode = force_generic_plan
"""
_BEGIN_WRITING = f"""
    BEGIN ISOLATION LEVEL READ COMMITTED;
    SELECT pg_advisory_xact_lock({_WRITE_LOCK}, 0);
    SELECT (extract(epoch FROM clock_timestamp()) * 1000)::bigint
"""
# A node that is frozen or cut off in the midst of a transaction must not hold up the others. The
# server's own timeout for that does not run between the statements of a pipeline.
_EVICT = f"""
    SELECT pg_terminate_backend(a.pid) FROM pg_locks l JOIN pg_stat_activity a USING (pid)
    WHERE l.locktype = 'advisory' AND l.granted
      AND (l.classid, l.objid, l.objsubid) = ({_WRITE_LOCK}, 0, 2)
      AND l.database = a.datid AND a.datname = current_database() AND a.wait_event_type = 'Client'
      AND a.state_change < clock_timestamp() - interval '4 seconds'
"""
# Without these, either end of a cut connection would wait for hours.
_DEFAULTS = {
    "application_name": "midwatch",
    "connect_timeout": 5,
    "keepalives_idle": 10,
    "keepalives_interval": 5,
    "keepalives_count": 3,
    "tcp_user_timeout": 30_000,
    "client_encoding": "utf8",
}
_SESSION = """
    SET search_path = midwatch;
    SET lock_timeout = '2s';
    SET tcp_keepalives_idle = 10; SET tcp_keepalives_interval = 5; SET tcp_keepalives_count = 3;
    SELECT set_config('synchronous_commit', 'on', false)
    WHERE current_setting('synchronous_commit') = 'off';
"""
# Not information_schema, which would hide a table that this user may not read.
_COLUMNS = """
    SELECT t.relname, array_agg(c.attname::text ORDER BY c.attnum)
    FROM pg_class t JOIN pg_attribute c ON c.attrelid = t.oid
    WHERE t.relnamespace = 'midwatch'::regnamespace AND t.relkind = 'r'
      AND c.attnum > 0 AND NOT c.attisdropped
    GROUP BY t.relname ORDER BY t.relname
"""
_KEY = """
    SELECT c.attname FROM pg_constraint k
    JOIN pg_attribute c ON c.attrelid = k.conrelid AND c.attnum = ANY(k.conkey)
    WHERE k.conrelid = %s::regclass AND k.contype = 'p' ORDER BY array_position(k.conkey, c.attnum)
"""
_KNOWN_ROWS = "SELECT reltuples FROM pg_class WHERE oid = 'messages'::regclass"
_DAMAGE = (
    errors.DataCorrupted,
    errors.IndexCorrupted,
    errors.UndefinedColumn,
    errors.UndefinedTable,
)
_PASSING = (
    psycopg.OperationalError,
    psycopg.InterfaceError,
    errors.InsufficientPrivilege,
    errors.ReadOnlySqlTransaction,
)


class Postgres:
    def __init__(self, url: str, *, alone: bool = False) -> None:
        self.alone = alone
        self.writer_pid = 0  # on the server
        try:
            self._params: dict[str, Any] = {**_DEFAULTS, **conninfo_to_dict(url)}
        except psycopg.ProgrammingError:  # its message would quote the password
            raise ConfigError(
                "`database` is not a PostgreSQL address. "
                "Write postgresql://USER:PASSWORD@HOST:5432/NAME, with %-escapes in the password."
            ) from None
        Secret(self._params.get("password", ""))
        where = self._params.get("host", "this machine")
        self.name = f"the PostgreSQL database {self._params.get('dbname', '')!r} on {where}"

    def exists(self) -> bool:
        with self.translated(), self.open() as db:
            found = db.execute("SELECT 1 FROM pg_tables WHERE schemaname = 'midwatch' LIMIT 1")
            return found.fetchone() is not None

    def create(self, initialise: Callable[[Connection], None]) -> None:
        with closing(self.connect(write=True)) as db, db.transaction():
            if self.exists():  # another node has just made it
                return
            db.run_schema(
                "DO $$ BEGIN IF to_regnamespace('midwatch') IS NULL "
                "THEN CREATE SCHEMA midwatch; END IF; END $$"
            )
            initialise(db)

    def connect(self, *, write: bool) -> Connection:
        return PostgresConnection(self, write=write)

    def set_halt(self, conversation: str, halt: Halt | None) -> Halts:
        with self.translated(), self.open() as db:
            values = asdict(halt) if halt else {"conversation": conversation}
            db.execute(_compiled("set_halt" if halt else "lift_halt"), values)
            return {row[0]: Halt(*row) for row in db.execute(_compiled("halts"))}

    def listen(self, wake: Callable[[], None], stop: Event) -> None:
        while not stop.is_set():
            try:
                with self.open() as db:
                    db.execute("LISTEN midwatch")
                    while not stop.is_set():
                        for notice in db.notifies(timeout=1):
                            if notice.pid != self.writer_pid:
                                wake()
            except psycopg.Error:  # the writer reports an outage; the journal is polled meanwhile
                stop.wait(1)

    def open(self) -> psycopg.Connection[Row]:
        db = psycopg.connect(autocommit=True, **self._params)
        # One integer type, so that a query has one prepared form whatever its values.
        db.adapters.register_dumper(int, Int8Dumper)
        db.execute(_SESSION)
        if (encoding := db.info.parameter_status("server_encoding")) != "UTF8":
            db.close()
            raise ConfigError(f"{self.name} uses {encoding}. Create it with ENCODING 'UTF8'.")
        return db

    @contextmanager
    def translated(self) -> Iterator[None]:
        try:
            yield
        except _DAMAGE as error:
            raise StoreUnusable(f"{self.name} is damaged ({_line(error)})") from error
        except _PASSING as error:
            raise StoreRefused(f"{self.name} cannot be used now: {_line(error)}") from error


class PostgresConnection:
    """Connects again by itself, at the next transaction, after a connection is lost."""

    def __init__(self, database: Postgres, *, write: bool) -> None:
        self._database = database
        self._write = write
        self.server_ms: int | None = None
        self._announcing = False
        self._stored, self._analyse_at = 0, _FIRST_ANALYSIS_ROWS  # messages, by this connection
        with database.translated():
            self._db = self._open(taken=StoreLocked)

    def _open(self, taken: type[Exception]) -> psycopg.Connection[Row]:
        db = self._database.open()
        if self._write:
            self._database.writer_pid = db.info.backend_pid
            db.execute(_WRITER_SESSION)
            kind = "" if self._database.alone else "_shared"
            try:
                db.execute(f"SELECT pg_advisory_lock{kind}({_GATEWAY_LOCK})".encode())
            except errors.LockNotAvailable:
                db.close()
                raise taken(
                    f"another gateway is using {self._database.name}, and one of the two must be "
                    "alone there: it is a relay, a migration, or an older Midwatch"
                ) from None
        return db

    @contextmanager
    def transaction(self) -> Iterator[None]:
        with self._database.translated():
            self._begin()
            try:
                yield
                self._commit()
            finally:
                idle = self._db.info.transaction_status == psycopg.pq.TransactionStatus.IDLE
                if not self._db.closed and not idle:
                    self._db.execute("ROLLBACK")

    def _begin(self) -> None:
        try:
            self._take_turn()
        except psycopg.OperationalError:
            self._db.close()
            # The lock may still be held by our own lost connection, so this is worth retrying.
            self._db = self._open(taken=StoreRefused)
            self._take_turn()

    def _take_turn(self) -> None:
        self._announcing = False
        if not self._write:
            self._db.execute("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY")
            return
        if self._stored >= self._analyse_at:
            self._analyse_at = 8 * self._stored
            self._analyse()
        for _ in range(_LOCK_TRIES):
            try:
                cursor = self._db.execute(_BEGIN_WRITING.encode(), prepare=False)
            except errors.LockNotAvailable:
                self._db.execute("ROLLBACK")
                self._db.execute(_EVICT.encode())
                continue
            cursor.nextset()
            cursor.nextset()
            ((self.server_ms,),) = cursor.fetchall()
            return
        raise StoreRefused(f"{self._database.name} is held up by another gateway's transaction")

    def _analyse(self) -> None:
        """All indexes look alike on an empty table, so a plan made then can read the whole of one
        for each message. The server would put that right only after a minute or so."""
        ((known,),) = self._db.execute(_KNOWN_ROWS).fetchall()
        if 2 * known < self._stored:
            self._db.execute("ANALYZE (SKIP_LOCKED) messages, sends")

    def together(self) -> AbstractContextManager[object]:
        return self._db.pipeline()

    def announce(self) -> None:
        self._announcing = True

    def _commit(self) -> None:
        try:
            self._db.execute(
                "NOTIFY midwatch; COMMIT" if self._announcing else "COMMIT", prepare=False
            )
        except psycopg.OperationalError as error:
            failure = CommitUnknown if self._write else StoreRefused
            raise failure(
                f"{self._database.name} did not confirm a transaction: {_line(error)}"
            ) from error

    def run(self, query: str, /, **params: object) -> list[Row]:
        cursor = self._db.execute(_compiled(query), params)
        return cursor.fetchall() if cursor.description else []

    def run_many(self, query: str, params: Iterable[Mapping[str, object]], /) -> None:
        if query in queries(_BULK):
            rows = msgspec.json.encode(params := list(params)).decode()
            self._stored += len(params) if query == "insert_message" else 0
            self._db.execute(_compiled(query, _BULK), {"rows": rows})
        else:
            self._db.cursor().executemany(_compiled(query), params)

    def replace_rows(self, table: str, columns: Iterable[str], rows: Iterable[Row]) -> None:
        self._db.execute(f"DELETE FROM {quoted(table)}".encode())
        sql = f"COPY {quoted(table)} ({', '.join(map(quoted, columns))}) FROM STDIN"
        with (cursor := self._db.cursor()).copy(sql.encode()) as copy:
            for row in rows:
                copy.write_row(row)
        # Until the server has its statistics, it reads the whole table for each page of ids.
        if cursor.rowcount >= _FIRST_ANALYSIS_ROWS:
            self._db.execute(f"ANALYZE {quoted(table)}".encode())

    def run_schema(self, sql: str, /) -> None:
        sql = re.sub(r"\) STRICT(, WITHOUT ROWID)?;", ");", sql)
        for ours, theirs in (
            ("INTEGER", "BIGINT"),
            ("BLOB", "BYTEA"),
            ("TEXT", 'TEXT COLLATE "C"'),
        ):
            sql = re.sub(rf"\b{ours}\b", theirs, sql)
        self._db.execute(sql.encode())

    def tables(self) -> dict[str, list[str]]:
        return dict(self._db.execute(_COLUMNS).fetchall())

    def scan(self, table: str) -> Generator[Row, None, None]:
        key = self._db.execute(_KEY, [quoted(table)])
        yield from self._db.cursor().stream(scanning(table, (name for (name,) in key)).encode())

    def halts(self) -> Halts:
        return {row[0]: Halt(*row) for row in self.run("halts")}

    def check_pages(self) -> list[str]:
        return []  # the server checks its own pages as it reads them

    def housekeep(self) -> Condition:
        return Condition()

    def close(self) -> None:
        self._db.close()


def _line(error: Exception) -> str:
    return redact(" ".join(str(error).split()))[:300]


@cache
def _compiled(query: str, folder: str = "") -> bytes:
    sql = re.sub(r"IN \((:\w+)\)", r"= ANY(\1)", queries(folder)[query])
    return re.sub(r"(?<!:):(\w+)", r"%(\1)s", sql).encode()
