"""The audit log. A row is on disk before the change that it announces."""

import os
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime
from pathlib import Path

import msgspec

from midwatch.core.paths import exists
from midwatch.upkeep.disk import append_rows
from midwatch.upkeep.scratch.outcomes import Outcome

_FILE_BYTES = 50_000_000


class Row(msgspec.Struct, gc=False):
    at: datetime | None
    action: str
    name: str = ""
    why: str = ""
    files: int | None = None
    bytes: int | None = None
    id: int | None = None


class Log:
    def __init__(self, path: Path) -> None:
        self._path, self._older = path, path.with_suffix(".1.jsonl")

    def event(self, action: str, why: str) -> None:
        self._append([{"action": action, "why": why}])

    def write(self, outcomes: Iterable[Outcome]) -> None:
        if rows := [msgspec.structs.asdict(outcome) for outcome in outcomes]:
            self._append(rows)

    def _append(self, rows: list[dict[str, object]]) -> None:
        if exists(self._path) and self._path.stat().st_size > _FILE_BYTES:
            self._path.replace(self._older)
        when = {"at": datetime.now(UTC).isoformat(timespec="seconds")}
        append_rows(self._path, *(when | row for row in rows))

    def read(self) -> Iterator[Row]:
        decoder = msgspec.json.Decoder(Row)
        for path in filter(os.path.exists, (self._older, self._path)):
            with path.open("rb") as file:
                for number, line in enumerate(file, 1):
                    try:
                        yield decoder.decode(line)
                    except (msgspec.DecodeError, UnicodeDecodeError):
                        yield Row(None, "damaged", why=f"line {number} of {path.name}")
