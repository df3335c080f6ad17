"""Reading a Midwatch store from outside, to see what was really done."""

from contextlib import closing
from pathlib import Path

import apsw

STATE = "gateway-state"


def ask(folder: Path, query: str, database: str | None = None) -> int:
    if database:
        import psycopg

        with psycopg.connect(database, options="-c search_path=midwatch") as db:
            return db.execute(query).fetchone()[0]
    path = str(folder / STATE / "midwatch.db")
    with closing(apsw.Connection(path, flags=apsw.SQLITE_OPEN_READONLY)) as db:
        return db.execute(query).get


def last_send(folder: Path) -> int:
    exists = (folder / STATE / "midwatch.db").exists()
    return ask(folder, "SELECT coalesce(max(seq), 0) FROM sends") if exists else 0


def answered(folder: Path, reply: str, database: str | None = None, after_send: int = 0) -> int:
    query = f"""
        SELECT count(DISTINCT m.id) FROM sends s CROSS JOIN messages m
        WHERE s.seq > {after_send} AND m.id = s.message AND m.state = 'answered'
            AND s.state = 'delivered' AND s.text = '{reply}'
    """
    return ask(folder, query, database)


def rows_each(folder: Path) -> str:
    """How many rows a message has, on average, in the other tables that it touches."""
    messages = ask(folder, "SELECT count(*) FROM messages")
    tables = ("sends", "history", "journal WHERE message IS NOT NULL")
    counts = (ask(folder, f"SELECT count(*) FROM {table}") for table in tables)
    return "{:g} send, {:g} history and {:g} journal rows".format(*(n / messages for n in counts))
