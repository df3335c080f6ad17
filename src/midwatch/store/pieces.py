"""A file's way to and from PostgreSQL, inside a write transaction.

Other nodes end a session that has the write lock and begins no statement for a few seconds. The
server cannot show them that one long statement is still moving, so a file goes in many short ones.
"""

import re
from collections.abc import Mapping

import psycopg

from midwatch.store.database import Row

_BYTES = 256 * 1024
# The queries that give or take `files.data` in a write transaction. A relay has no other nodes.
READS = ("inbound_files", "file_by_id")
WRITES = ("insert_file", "fill_file")
# Joined to nothing, and behind an OFFSET, it is unpacked once and not for each piece.
_PIECES = f"""
    SELECT substring(whole FROM place FOR {_BYTES})
    FROM (SELECT data || ''::bytea AS whole FROM files WHERE id = %s OFFSET 0) f,
        generate_series(1, length(whole), {_BYTES}) place
"""

Db = psycopg.Connection[Row]


def write(db: Db, sql: bytes, params: Mapping[str, object]) -> None:
    """The pieces gather in a large object, which needs no table and ends with the transaction."""
    data = params["data"]
    if not isinstance(data, bytes) or len(data) <= _BYTES:
        db.execute(sql, params)
        return
    ((heap,),) = db.execute("SELECT lo_create(0)").fetchall()
    for at in range(0, len(data), _BYTES):
        db.execute("SELECT lo_put(%s::oid, %s, %s)", (heap, at, data[at : at + _BYTES])).fetchall()
    db.execute(sql.replace(b"%(data)s", b"lo_get(%(data)s::oid)"), {**params, "data": heap})
    db.execute("SELECT lo_unlink(%s::oid)", (heap,))


def read(db: Db, sql: bytes, params: Mapping[str, object]) -> list[Row]:
    by_id = re.sub(rb"\bdata\b", b"CASE WHEN data IS NOT NULL THEN id END AS data", sql, count=1)
    cursor = db.execute(by_id, params)
    at = [column.name for column in cursor.description or ()].index("data")
    return [(*row[:at], _fetch(db, row[at]), *row[at + 1 :]) for row in cursor.fetchall()]


def _fetch(db: Db, file: int | None) -> bytes | None:
    if file is None:
        return None
    with db.cursor("pieces", binary=True) as cursor:
        cursor.itersize = 1
        return b"".join(piece for (piece,) in cursor.execute(_PIECES.encode(), (file,)))
