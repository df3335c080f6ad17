"""The usage that OpenClaw writes beside each reply in its transcripts, live and archived."""

import io
from collections.abc import Iterator
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import apsw
import msgspec
from msgspec import Meta, Struct

from midwatch.core.paths import exists
from midwatch.core.usage import Usage
from midwatch.homes import openclaw, sqlite, usage, zstd
from midwatch.homes.openclaw import stores
from midwatch.homes.openclaw.tables import view
from midwatch.homes.openclaw.transcripts import session_keys
from midwatch.homes.tables import UnknownLayout, select
from midwatch.homes.usage import Spent
from midwatch.homes.values import decode, instant_ms, text

CANNOT_SHOW = (
    "calls that leave no reply in an OpenClaw transcript, such as retries and compaction.",
    "transcripts that OpenClaw has moved to cold storage, or deleted for good.",
)

_ROWS = 500
_EVENT_BYTES = 64 * 1024 * 1024
_Count = Annotated[int, Meta(ge=0, lt=usage.MOST)] | None
_Found = tuple[str, Spent]  # first, what is the same in every copy of it


class _Cost(Struct):
    total: Annotated[float, Meta(lt=usage.MOST)] | None = None  # a router's can be negative


class _Counts(Struct, rename="camel"):
    input: _Count = None
    output: _Count = None
    cache_read: _Count = None
    cache_write: _Count = None
    cost: _Cost | None = None


class _Message(Struct, rename="camel"):
    role: str = ""
    provider: str | None = None
    model: str | None = None
    stop_reason: str | None = None
    response_id: str | None = None
    timestamp: Any = None
    usage: _Counts | None = None


class _Event(Struct):
    id: str | int | None = None
    timestamp: Any = None
    message: _Message | str | None = None


_EVENT = msgspec.json.Decoder(_Event)


def read(home: Path) -> Iterator[Spent]:
    """A fork or a rewrite copies replies. Those seen are noted in a temporary file."""
    with closing(apsw.Connection("")) as seen:
        seen.execute("CREATE TABLE calls (mark PRIMARY KEY) WITHOUT ROWID; BEGIN")
        for path in _stores(home):
            for mark, spent in _calls(path):
                seen.execute("INSERT OR IGNORE INTO calls VALUES (?)", (mark,))
                if seen.changes():
                    yield spent


def _stores(home: Path) -> list[Path]:
    found = sorted(home.glob(openclaw.AGENT_STORES))
    if exists(shared := home / openclaw.SHARED_STORE):
        found += usage.read(shared, partial(stores.listed_agent_stores, home=home))
    if not found:
        raise sqlite.Unreadable(
            f"{home} has no {openclaw.AGENT_STORES} that this user can read. OpenClaw has not "
            "run there yet, or is a version that keeps its transcripts in another way"
        )
    return list(dict.fromkeys(path.resolve() for path in found))


def _calls(path: Path) -> Iterator[_Found]:
    yield from usage.pages(path, _live)
    for key, encoding, blob, at in usage.pages(path, _archive):
        try:
            for line in _lines(blob, packed=encoding == "zstd"):
                yield from _call(line, text(key), at)
        except ValueError as error:
            raise sqlite.Unreadable(
                f"{path}: the archive of {text(key)[:80]} cannot be read: {error}"
            ) from None


def _live(db: apsw.Connection, rowid: int) -> tuple[int | None, list[_Found]]:
    if not sqlite.columns(db, "transcript_events"):
        raise UnknownLayout("it has no table transcript_events")
    table = view(db, "transcript_events", "rowid session_id created_at event_json", "event_zstd")
    sql = (
        "SELECT rowid, session_id, created_at, CAST(event_json AS BLOB), event_zstd"
        f" FROM {table} WHERE rowid > ? ORDER BY rowid LIMIT ?"
    )
    last, found = None, list[_Found]()
    for last, session, at, plain, packed in select(db, sql, rowid, _ROWS):
        try:
            raw = b"".join(_lines(packed, packed=True)) if plain is None else plain
            found += _call(raw, text(session), at)
        except ValueError as error:
            raise UnknownLayout(f"row {last} of transcript_events: {error}") from None
    keys = session_keys(db, list({spent.conversation for _, spent in found}))
    return last, [
        (mark, spent._replace(conversation=keys.get(spent.conversation, spent.conversation)))
        for mark, spent in found
    ]


def _archive(db: apsw.Connection, rowid: int) -> tuple[int | None, list[Any]]:
    """One at a time: each is a whole session that was reset or deleted."""
    columns = "rowid session_key encoding archive_blob created_at"
    table = view(db, "session_transcript_archives", columns)
    for last, *row in select(
        db, f"SELECT * FROM {table} WHERE rowid > ? ORDER BY 1 LIMIT 1", rowid
    ):
        return last, [row]
    return None, []


def _lines(blob: object, *, packed: bool) -> Iterator[bytes]:
    if not isinstance(blob, bytes):
        raise ValueError("it holds nothing")
    file = zstd.unpacking(blob) if packed else io.BytesIO(blob)
    try:
        while line := file.readline(_EVENT_BYTES + 1):
            if len(line) > _EVENT_BYTES:
                raise ValueError(f"an event is larger than {_EVENT_BYTES:,} bytes")
            if line.strip():
                yield line
    except zstd.FAULTS:
        raise ValueError("its compressed data is damaged") from None


def _call(raw: bytes, session: str, stored_at: object) -> Iterator[_Found]:
    """Nothing, unless the event is a model's reply. Raises ValueError."""
    event = decode(_EVENT, raw)
    said = event.message
    # OpenClaw names itself as the provider of what it copies into a transcript.
    if not isinstance(said, _Message) or said.role != "assistant" or said.provider == "openclaw":
        return
    own_ms = instant_ms(said.timestamp) or instant_ms(event.timestamp)
    if (at_ms := own_ms or instant_ms(stored_at)) is None:
        raise ValueError("it has no time")
    counts = said.usage or _Counts()
    tokens = Usage(
        input=counts.input or 0,
        cache_read=counts.cache_read,
        cache_write=counts.cache_write,
        output=counts.output,
    )
    spent = Spent(
        at_ms,
        said.model or "",
        session,
        tokens if tokens.prompt else None,  # it writes zeros where the provider gave no count
        failed=said.stop_reason == "error",
        estimated_usd=max(counts.cost.total or 0, 0) if counts.cost else 0,
    )
    name = said.response_id or event.id
    yield f"{at_ms} {name} {tokens.prompt} {tokens.output} {'' if name else session}", spent
