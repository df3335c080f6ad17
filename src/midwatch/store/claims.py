"""Claims: what an agent says that it has done. Nothing here can mark one as true."""

import math
import re
from collections.abc import Iterator, Mapping, Sequence

import msgspec
from msgspec import Struct

from midwatch.core import limits
from midwatch.core.errors import Conflict, InvalidInput, NotFound, TooLarge
from midwatch.core.schedules import is_name
from midwatch.store.accept import new_id
from midwatch.store.database import Connection, Row
from midwatch.store.journal import Entry, digest
from midwatch.store.tx import Tx

Value = str | int | float | bool

_KEY = re.compile(r"[A-Za-z_][A-Za-z0-9_]{0,63}")  # what a condition can write after a dot
_TEXT_CHARS = 1_000
_VALUES = 10
_VALUE_CHARS = 500


class Claim(Struct, frozen=True):
    id: str
    seq: int
    name: str
    text: str
    values: dict[str, Value]
    at: int


def check(name: str, text: str, values: Mapping[str, object], key: str | None) -> None:
    if not isinstance(name, str) or not is_name(name):
        raise InvalidInput("name must be up to 64 letters, digits, spaces, dots, - and _")
    limits.check_text("text", text, _TEXT_CHARS)
    if not text.strip():
        raise InvalidInput("text is empty")
    if key is not None:
        limits.check_name("the idempotency key", key)
    if len(values) > _VALUES:
        raise TooLarge(f"there are {len(values):,} values; the limit is {_VALUES}")
    for label, value in values.items():
        if not isinstance(label, str) or not _KEY.fullmatch(label):
            raise InvalidInput("name each value with up to 64 letters, digits and _, not 0-9 first")
        _check_value(f"values.{label}", value)


def _check_value(field: str, value: object) -> None:
    if isinstance(value, str):
        limits.check_text(field, value, _VALUE_CHARS)
        if not value.strip():  # every page contains the empty text, which would confirm anything
            raise InvalidInput(f"{field} is empty")
    elif not isinstance(value, int | float):
        raise InvalidInput(f"{field} must be a string, a number, true or false")
    elif not (abs(value) < 2**63 if isinstance(value, int) else math.isfinite(value)):
        raise InvalidInput(f"{field} must be a finite number that fits in 64 bits")


def record(tx: Tx, name: str, text: str, values: Mapping[str, Value], key: str | None) -> Claim:
    encoded = msgspec.json.encode(dict(values), order="sorted").decode()
    for row in tx.run("claim_by_key", key=key) if key is not None else ():
        if tuple(row[2:5]) != (name, text, encoded):
            raise Conflict(f"that key was already used for different content, in {row[0]}")
        return _claim(row)
    claim_id, seq = new_id(tx.now), tx.next_number()
    columns = {"id": claim_id, "seq": seq, "name": name, "text": text, "values": encoded}
    tx.run("insert_claim", **columns, key=key, now=tx.now)
    tx.record("claim.recorded", claim=claim_id, name=name, content=_content(text, encoded))
    return _claim((*columns.values(), tx.now))


def by_id(db: Connection, claim_id: str) -> Claim:
    if found := db.run("claim_by_id", id=claim_id):
        return _claim(found[0])
    raise NotFound(f"there is no claim {claim_id!r}")


def page(db: Connection, name: str | None, after: int, limit: int) -> list[Claim]:
    if name is None:
        return list(map(_claim, db.run("claims_after", after=after, limit=limit)))
    return list(map(_claim, db.run("named_claims_after", name=name, after=after, limit=limit)))


def faults(db: Connection, entries: Sequence[Entry]) -> Iterator[str]:
    """Compare the claims that these entries record with those that are stored."""
    for entry in (each for each in entries if each.event == "claim.recorded"):
        detail = msgspec.json.decode(entry.detail)
        claim_id = detail["claim"]
        if found := db.run("claim_by_id", id=claim_id):
            _, _, name, text, values, _ = found[0]
            if (name, _content(text, values)) != (detail["name"], detail["content"]):
                yield f"claim {claim_id} has been altered"
        elif not db.run("claim_pruned", node=entry.node, after=entry.seq, like=f"%{claim_id}%"):
            yield f"claim {claim_id} is gone, with no record of its removal"


def _content(text: str, values: str) -> str:
    return digest(f"{text}\0{values}")


def _claim(row: Row) -> Claim:
    claim_id, seq, name, text, values, at = row
    return Claim(claim_id, seq, name, text, msgspec.json.decode(values), at)
