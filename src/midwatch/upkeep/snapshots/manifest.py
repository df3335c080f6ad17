"""What a snapshot holds. The standard JSON module is used, since it keeps a name of any bytes."""

import json
from collections.abc import Iterable
from datetime import datetime
from hashlib import sha256
from pathlib import Path
from typing import Literal, TypeVar

import msgspec
from msgspec import Struct

from midwatch.core.errors import MidwatchError
from midwatch.core.files import write_private
from midwatch.homes.backups import SNAPSHOT_HEAD
from midwatch.upkeep.disk import shown

T = TypeVar("T")

FORMAT = 1
HEAD, MANIFEST, FILES = SNAPSHOT_HEAD, "manifest.jsonl", "files"

Reason = Literal["backup", "before-upgrade", "before-migration", "before-repair", "before-restore"]


class BadSnapshot(MidwatchError):
    """A snapshot could not be made whole, or is no longer so."""


class Entry(Struct, omit_defaults=True, gc=False):
    path: str  # with / between its parts; the folder itself is ""
    kind: Literal["folder", "file", "link"]
    mode: int
    mtime_ns: int
    uid: int = 0
    gid: int = 0
    size: int = 0
    sha256: str = ""
    target: str = ""  # a link's
    rows: dict[str, int] | None = None  # a sound SQLite database's, by table
    damage: str = ""  # why it is not a sound one. It is then kept as it was, with its WAL


class Snapshot(Struct, frozen=True, kw_only=True):
    id: str
    reason: Reason
    folder: str
    taken_at: datetime
    files: int
    bytes: int
    new_bytes: int  # those that it shares with no earlier snapshot
    left_out: list[str]  # patterns, which a restore leaves alone too
    damaged: list[str]  # with any of these it is evidence, and does not count as a backup
    shrunk: list[str]  # a database that has lost most of its rows, or the folder all of its bytes
    notes: list[str]
    manifest_sha256: str
    format: int = FORMAT


def _json(value: object) -> bytes:
    return json.dumps(msgspec.to_builtins(value)).encode() + b"\n"


def parsed(data: bytes, kind: type[T]) -> T:
    """Raises ValueError."""
    try:
        return msgspec.convert(json.loads(data), kind)
    except RecursionError:
        raise ValueError("it is nested too deeply") from None


def write_entries(place: Path, entries: Iterable[Entry]) -> str:
    write_private(place / MANIFEST, data := b"".join(map(_json, entries)))
    return sha256(data).hexdigest()


def write_head(place: Path, snapshot: Snapshot) -> None:
    write_private(place / HEAD, _json(snapshot))


def read_head(place: Path) -> Snapshot:
    try:
        head = parsed((place / HEAD).read_bytes(), dict)
        if head.get("format", FORMAT) != FORMAT:
            raise ValueError(f"it is in format {head['format']}, from a newer Midwatch")
        return msgspec.structs.replace(msgspec.convert(head, Snapshot), id=place.name)
    except (OSError, ValueError) as error:
        raise BadSnapshot(f"{shown(place / HEAD)} cannot be read: {error}") from None


def read_entries(place: Path, snapshot: Snapshot) -> dict[str, Entry]:
    """Each folder comes before what is in it, so no entry can lie behind a link."""
    found: dict[str, Entry] = {}
    try:
        data = (place / MANIFEST).read_bytes()
        if sha256(data).hexdigest() != snapshot.manifest_sha256:
            raise ValueError("it does not match its hash")
        for line in data.splitlines():
            entry = parsed(line, Entry)
            if found and not _has_place(entry, found):
                raise ValueError(f"{shown(entry.path)} is not a path inside the folder")
            found[entry.path] = entry
        if next(iter(found), None) != "":
            raise ValueError("it does not begin with the folder itself")
    except (OSError, ValueError) as error:
        raise BadSnapshot(f"{shown(place / MANIFEST)} cannot be used: {error}") from None
    return found


def _has_place(entry: Entry, earlier: dict[str, Entry]) -> bool:
    above, _, name = entry.path.rpartition("/")
    is_name = name not in ("", ".", "..") and Path(name).name == name and entry.path[0] != "/"
    return (
        is_name
        and entry.path not in earlier
        and above in earlier
        and earlier[above].kind == "folder"
    )
