"""The journal's format: entries, and the hashes that chain them."""

from hashlib import sha256

from msgspec import Struct

from midwatch.store.database import Connection

NODE = "main"


class Entry(Struct, frozen=True, gc=False):
    node: str
    seq: int
    at: int
    event: str
    message: str | None
    detail: str  # JSON, kept as text because its exact bytes are hashed
    hash: str
    note: str | None


class Chain(Struct, frozen=True):
    node: str
    head_seq: int = 0
    head_hash: str = ""
    head_at: int = 0
    floor_seq: int = 0
    floor_hash: str = ""


def link(
    previous: str, node: str, seq: int, at: int, event: str, message: str | None, detail: str
) -> str:
    text = f"{previous}\n{node}\n{seq}\n{at}\n{event}\n{message or ''}\n{detail}"
    return sha256(text.encode()).hexdigest()


def digest(content: str | bytes) -> str:
    return sha256(content.encode() if isinstance(content, str) else content).hexdigest()


def chains(db: Connection) -> list[Chain]:
    return [Chain(*row) for row in db.run("chains")]


def chain(db: Connection, node: str = NODE) -> Chain:
    return next((found for found in chains(db) if found.node == node), Chain(node))


def entries_after(db: Connection, node: str, after: int, limit: int) -> list[Entry]:
    return [Entry(*row) for row in db.run("entries_after", node=node, after=after, limit=limit)]
