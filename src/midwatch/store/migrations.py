"""Brings a store up to this release's format. Each file in sql/migrations is one step."""

import secrets
from pathlib import Path

from midwatch.core.errors import StoreUnusable
from midwatch.store.database import SQL_FOLDER, Connection


def steps(folder: str = "migrations") -> list[Path]:
    return sorted((SQL_FOLDER / folder).glob("*.sql"))


def fact(db: Connection, name: str) -> str:
    if found := db.run("fact", name=name):
        return str(found[0][0])
    raise StoreUnusable(f"the store has lost its record of its own {name}")


def stored_format(db: Connection) -> int:
    text = fact(db, "format")
    if not text.isdecimal():
        raise StoreUnusable(f"the store's format is recorded as {text!r}")
    return int(text)


def initialise(db: Connection) -> None:
    migrate(db, 0)
    db.run("set_fact", name="id", value=secrets.token_hex(8))


def migrate(db: Connection, from_format: int, folder: str = "migrations") -> None:
    """The caller's transaction makes it all or nothing."""
    for number, step in enumerate(steps(folder)[from_format:], from_format + 1):
        db.run_schema(step.read_text("utf-8"))
        db.run("set_fact", name="format", value=str(number))
