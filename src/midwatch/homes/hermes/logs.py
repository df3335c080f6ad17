"""The few facts that Hermes records only in its logs, each line read once across rotations."""

import ast
import os
import re
from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path
from typing import BinaryIO, Literal, NamedTuple

from msgspec import Struct

from midwatch.core.paths import is_file
from midwatch.homes.hermes.files import MOST_BYTES
from midwatch.homes.values import moment, text

_ROTATED = (".3", ".2", ".1", "")
_BLOCK_BYTES = 256 * 1024
_ZONE_STEP_S = 900
_STAMP = re.compile(r"\d{4}-\d\d-\d\d[ T]\d\d:\d\d:\d\d(?:[.,]\d+)?(?:Z|[+-]\d\d:?\d\d)?")
_STOP = re.compile(r"Invalidated run generation for (\S+) .*\(stop_command\w*\)")
_HANG_UP = re.compile(r"\[(\S+)\] \S+ Turn ended: reason=interrupted")
_UNSTORED = re.compile(
    r"^[\dTZ:,.+ -]+ WARNING .*?((?:append_message failed|SQLite session store not available).*)"
)
_PRUNE = re.compile(r"scratch prune: (removed|could not fully remove|sent TERM|sent KILL) (.*)")


class Cursor(Struct, omit_defaults=True):
    inode: int = 0
    offset: int = 0
    opening: str = ""  # inodes are reused, and a log may be truncated and grow again
    written_ns: int = 0


class Pruned(NamedTuple):
    kind: Literal["deleted", "killed"]
    what: str  # a path, or a pid
    at_ms: int | None
    line: str


def stops(home: Path, cursor: Cursor) -> list[tuple[str, int]]:
    """When someone sent /stop, by session key. The store shows only a question with no answer."""
    return _times(home / "logs/gateway.log", cursor, b"(stop_command", _STOP)


def store_failures(log: Path, cursor: Cursor) -> list[tuple[str, int]]:
    """When Hermes could not store a message, and why. It goes on all the same."""
    return _times(log, cursor, b" WARNING ", _UNSTORED)


def interruptions(home: Path, cursor: Cursor) -> list[tuple[str, int]]:
    """When a turn was interrupted, by session id."""
    return _times(home / "logs/agent.log", cursor, b"reason=interrupted", _HANG_UP)


def prunes(home: Path, cursor: Cursor) -> Iterator[Pruned]:
    for line in _new_lines(home / "logs/scratch-prune.log", cursor, b"scratch prune: "):
        if found := _PRUNE.match(line, line.index("scratch prune: ")):
            at = moment(stamp[0]) if (stamp := _STAMP.match(line)) else None
            at_ms = round(at.timestamp() * 1000) if at else None
            if found[1].startswith("sent"):
                yield Pruned("killed", found[2].partition(" ")[0].removeprefix("pid="), at_ms, line)
            else:
                yield Pruned("deleted", _path(found[2]), at_ms, line)


def _path(said: str) -> str:
    said = re.sub(r" \(\d+ bytes\)$", "", said)
    try:
        return str(ast.literal_eval(said)) if said.startswith(("'", '"')) else said
    except (ValueError, SyntaxError):
        return said


def _times(
    path: Path, cursor: Cursor, needle: bytes, pattern: re.Pattern[str]
) -> list[tuple[str, int]]:
    stamps = [
        (found[1], stamp[0])
        for line in _new_lines(path, cursor, needle)
        if (found := pattern.search(line)) and (stamp := _STAMP.match(line))
    ]
    zone = _zone(path) if stamps else ""
    return [
        (name, round(at.timestamp() * 1000))
        for name, stamp in stamps
        if (at := moment(stamp + zone) or moment(stamp))
    ]


def _zone(path: Path) -> str:
    """Lines carry no zone, and a container's is seldom ours. The last line was written when the
    file last changed, which gives it away; otherwise it is taken for local time."""
    for line in reversed(last_lines(path)):
        if (stamp := _STAMP.match(line)) and (at := moment(stamp[0] + "Z")):
            ahead_s = (at - datetime.fromtimestamp(path.stat().st_mtime, UTC)).total_seconds()
            zone_s = round(ahead_s / _ZONE_STEP_S) * _ZONE_STEP_S
            if abs(ahead_s - zone_s) < 2 and abs(zone_s) <= 14 * 3_600:
                hours, minutes = divmod(abs(zone_s) // 60, 60)
                return f"{'-' if zone_s < 0 else '+'}{hours:02}:{minutes:02}"
            break
    return ""


def last_lines(path: Path) -> list[str]:
    if not is_file(path):
        return []
    with path.open("rb") as file:
        file.seek(max(os.fstat(file.fileno()).st_size - _BLOCK_BYTES, 0))
        return text(file.read(_BLOCK_BYTES)).split("\n")


def _new_lines(path: Path, cursor: Cursor, needle: bytes) -> Iterator[str]:
    """The whole lines past `cursor` that hold `needle`. It moves the cursor."""
    unread: list[tuple[Path, int]] = []
    for suffix in reversed(_ROTATED):
        if is_file(log := path.with_name(path.name + suffix)):
            with log.open("rb") as file:
                known = _is_at(file, cursor)
            if known or not suffix or log.stat().st_mtime_ns > cursor.written_ns:
                unread.append((log, cursor.offset if known else 0))
            if known:
                break
    for log, offset in reversed(unread):
        with log.open("rb") as file:
            info = os.fstat(file.fileno())
            cursor.inode, cursor.opening = info.st_ino, file.read(min(info.st_size, 32)).hex()
            cursor.written_ns = info.st_mtime_ns
            cursor.offset = file.seek(max(offset, info.st_size - MOST_BYTES))
            while block := file.read(_BLOCK_BYTES) + file.readline(_BLOCK_BYTES):
                if len(block) < _BLOCK_BYTES:  # its last line may be half written
                    block = block[: block.rfind(b"\n") + 1]
                cursor.offset += len(block)
                if needle in block:
                    yield from (text(line).strip() for line in block.split(b"\n") if needle in line)
                if file.tell() != cursor.offset:
                    break


def _is_at(file: BinaryIO, cursor: Cursor) -> bool:
    info = os.fstat(file.fileno())
    same = info.st_ino == cursor.inode and info.st_size >= cursor.offset
    return same and file.read(32).hex().startswith(cursor.opening)
