"""A whole store as JSON Lines. The database says which tables there are, so none is forgotten."""

from base64 import b64encode
from contextlib import closing
from datetime import UTC, datetime
from pathlib import Path
from typing import IO

import msgspec

from midwatch.core.errors import StoreUnusable
from midwatch.store import migrations, opening
from midwatch.store.database import Connection, Database

FORMAT, VERSION = "midwatch-export", 1

_encode = msgspec.json.Encoder().encode


def export(database: Database, folder: Path, out: IO[bytes]) -> dict[str, int]:
    """Returns each table's number of rows. It is all one transaction, during which a gateway
    cannot checkpoint; so `out` must be something that never keeps us waiting."""
    with closing(opening.open_for_reading(database, folder)) as db, db.transaction():
        tables = db.tables()
        head = {
            "format": FORMAT,
            "version": VERSION,
            "store": migrations.fact(db, "id"),
            "store_format": migrations.stored_format(db),
            "exported_at": datetime.now(UTC).replace(microsecond=0),
            "tables": tables,
        }
        out.write(_encode(head) + b"\n")
        counts = {table: _write(db, table, columns, out) for table, columns in tables.items()}
    out.write(_encode({"end": True, "rows": counts}) + b"\n")
    return counts


def _write(db: Connection, table: str, columns: list[str], out: IO[bytes]) -> int:
    count = 0
    try:
        with closing(db.scan(table)) as rows:  # an unfinished one would block the rollback
            for row in rows:
                values = dict(zip(columns, map(_plain, row), strict=True))
                out.write(_encode({"table": table, "row": values}) + b"\n")
                count += 1
    except UnicodeDecodeError:
        raise StoreUnusable(
            f"row {count + 1:,} of the table {table} is garbled. See `midwatch doctor`"
        ) from None
    return count


def _plain(value: object) -> object:
    return {"base64": b64encode(value).decode()} if isinstance(value, bytes) else value
