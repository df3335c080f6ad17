"""A file as tables of records, or as one document. Nothing here changes it."""

import codecs
import configparser
import csv
import gzip
import io
import json
import re
import shutil
import tempfile
import tomllib
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import IO, Any, cast

import apsw

from midwatch.core.paths import exists
from midwatch.homes import sqlite, zstd
from midwatch.homes.documents.formats import FORMATS
from midwatch.store.database import quoted
from midwatch.upkeep.disk import sized
from midwatch.upkeep.snapshots import databases, tree
from midwatch.upkeep.upgrade.compare import names
from midwatch.upkeep.upgrade.compare.ledger import TooMuch

MOST_JSON_BYTES, MOST_CONFIG_BYTES, MOST_LINE_CHARS = 50_000_000, 2_000_000, 50_000_000
FAULTS = (OSError, EOFError, ValueError, zlib.error, csv.Error, apsw.Error, RecursionError)
DATABASE, JSON, JSON_LINES, TEXT, BINARY = "SQLite", "JSON", "JSON Lines", "text", "binary"

_BY_NAME = {
    r"\.(jsonl|ndjson)([.-][\d.-]+)?$": JSON_LINES,
    r"\.json[5c]$|^openclaw\.json$": "JSON5",
    r"\.ya?ml$": "YAML",
    r"\.toml$": "TOML",
    r"\.(ini|cfg)$": "INI",
    r"\.env(\.\w+)?$": ".env",
    r"\.csv$": "CSV",
}
_VERSION = re.compile(
    r"(?i)\bv\d+(\.\d+)*\b|(?<![\d.])\d+\.\d+\.\d+(?![\d.])"
    r"|(version|schema|revision)\W{0,4}[\d.]+"
)


@dataclass
class Content:
    format: str
    tables: dict[str, Callable[[], Iterator[Any]]] = field(default_factory=dict)
    document: Any = None
    damage: str = ""  # a database's
    bad_lines: int = 0  # in JSON Lines, once they have been read

    def rows(self, table: str) -> Iterator[Any]:
        return self.tables[table]() if table in self.tables else iter(())


def _ini(text: str) -> dict[str, dict[str, str]]:
    parser = configparser.ConfigParser(interpolation=None, default_section="\0", strict=False)
    try:
        parser.read_string(text)
    except configparser.Error:
        raise ValueError("it is not INI") from None
    return {name: dict(parser[name]) for name in parser.sections()}


_LOADERS: dict[str, Callable[[str], Any]] = {
    JSON: json.loads,
    "JSON5": FORMATS["json5"].load,
    "YAML": FORMATS["yaml"].load,
    "TOML": tomllib.loads,
    "INI": _ini,
    ".env": FORMATS["env"].load,
}


def read(file: Path, scratch: Path, stack: ExitStack, like: str | None = None) -> Content:
    """What does not parse is text. `like` is the format that it used to have."""
    with _bytes(file) as source:
        head = source.read(4_096)
    if head.startswith(databases.MAGIC) and file.suffix != ".gz":
        return _database(file, scratch, stack)
    is_wide = head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    if b"\0" in head and not is_wide:
        return Content(BINARY)
    opened = partial(_text, file, "utf-16" if is_wide else "utf-8-sig")
    for format in [like] if like == TEXT else _likely(file, head):
        if format in _LOADERS:
            try:
                return Content(format, document=_load(format, opened))
            except (ValueError, RecursionError):
                continue
        content = Content(format)
        content.tables[""] = partial(_ROWS[format], opened, content)
        return content
    return Content(TEXT, {"": partial(_lines, opened, None)})


def _likely(file: Path, head: bytes) -> list[str]:
    name = file.name.lower().removesuffix(".gz")
    if named := [format for pattern, format in _BY_NAME.items() if re.search(pattern, name)]:
        return named
    if name.endswith(".json"):
        return [JSON, "JSON5"]
    return [JSON] if head.lstrip()[:1] in (b"{", b"[") else []


def _bytes(file: Path) -> IO[bytes]:
    return cast(IO[bytes], gzip.open(file)) if file.suffix == ".gz" else file.open("rb")


def _text(file: Path, encoding: str) -> IO[str]:
    errors = "replace" if encoding == "utf-16" else "surrogateescape"
    return io.TextIOWrapper(_bytes(file), encoding, errors)


def _load(format: str, opened: Callable[[], IO[str]]) -> Any:
    with opened() as source:
        text = source.read(MOST_JSON_BYTES + 1)
    if len(text) > MOST_JSON_BYTES:
        raise TooMuch(f"a {format} file of more than {sized(MOST_JSON_BYTES)} has changed")
    if format != JSON and len(text) > MOST_CONFIG_BYTES:  # these parsers are slow
        raise ValueError("it is compared by its lines")
    return _LOADERS[format](text)


def _raw_lines(opened: Callable[[], IO[str]]) -> Iterator[str]:
    with opened() as source:
        yield from iter(partial(source.readline, MOST_LINE_CHARS), "")


def _lines(opened: Callable[[], IO[str]], _: Content | None) -> Iterator[str]:
    return (_VERSION.sub("(version)", line) for line in _raw_lines(opened) if line.strip())


def _json_lines(opened: Callable[[], IO[str]], content: Content) -> Iterator[Any]:
    for line in filter(str.strip, _raw_lines(opened)):
        try:
            yield json.loads(line)
        except ValueError:
            content.bad_lines += line.endswith("\n")  # the last may be on its way
            yield line


def _csv(opened: Callable[[], IO[str]], _: Content) -> Iterator[dict[str, str]]:
    """By position, since the first row may be no heading."""
    csv.field_size_limit(MOST_LINE_CHARS)
    for row in filter(None, csv.reader(_raw_lines(opened))):
        yield {f"column {number}": cell for number, cell in enumerate(row, 1)}


_ROWS: dict[str, Callable[[Callable[[], IO[str]], Content], Iterator[Any]]] = {
    JSON_LINES: _json_lines,
    "CSV": _csv,
    TEXT: _lines,
}


def _database(file: Path, scratch: Path, stack: ExitStack) -> Content:
    """Read from a copy, so that a running agent is not held up, and its WAL is included."""
    copy = Path(stack.enter_context(tempfile.TemporaryDirectory(dir=scratch))) / "copy.db"
    content = Content(DATABASE)
    try:
        _copy(file, copy)
        databases.count_rows(copy)
    except (sqlite.Damaged, apsw.CorruptError, apsw.NotADBError) as error:
        content.damage = databases.why_damaged(error)
        return content
    db = stack.enter_context(closing(databases.connect(copy, databases.UNCHANGING)))
    content.tables = {name: partial(_rows, db, source) for name, source in _tables(db)}
    return content


def _copy(file: Path, copy: Path) -> None:
    if exists(Path(f"{file}-wal")) or not databases.is_cut_off(file):
        with tree.reading(file) as source:
            return databases.copy(file, source, copy)
    for suffix in ("", "-journal"):
        shutil.copyfile(f"{file}{suffix}", f"{copy}{suffix}")
    with closing(databases.connect(copy)) as db:
        db.pragma("schema_version")  # which undoes the dead writer's transaction
    return None


def _tables(db: apsw.Connection) -> Iterator[tuple[str, str]]:
    """Each with the table that holds its rows."""
    kinds = databases.table_kinds(db)
    virtual = [name for name, kind in kinds.items() if kind == "virtual"]
    indexes = tuple(f"{name}_" for name in virtual if names.is_derived(name, virtual=True))
    for name, kind in sorted(kinds.items()):
        if name.startswith(("sqlite_", *indexes)) or names.is_derived(name):
            continue
        if kind == "table":
            yield name, name
        elif kind == "shadow" and name.endswith("_content"):
            yield name.removesuffix("_content"), name


def _rows(db: apsw.Connection, table: str) -> Iterator[dict[str, Any]]:
    """Text comes as bytes, since SQLite does not insist that it is UTF-8."""
    listed = db.execute("SELECT name FROM pragma_table_info(?)", (table,))
    columns = [str(name) for (name,) in listed]
    is_utf8 = db.pragma("encoding") == "UTF-8"
    each = "iif(typeof({0}) = 'text', CAST({0} AS BLOB), {0})" if is_utf8 else "{0}"
    selected = ", ".join(each.format(quoted(name)) for name in columns)
    for row in db.execute(f"SELECT {selected} FROM {quoted(table)} NOT INDEXED"):
        cells = (_cell(each) if type(each) is bytes else each for each in row)
        yield dict(zip(columns, cells, strict=True))


def _cell(raw: bytes) -> str:
    """A value that has only been compressed is the same value."""
    if raw.startswith(zstd.MAGIC):
        with suppress(*zstd.FAULTS):  # it is then compared as it is
            plain = zstd.unpacking(raw).read(MOST_JSON_BYTES + 1)
            raw = plain if len(plain) <= MOST_JSON_BYTES else raw
    return raw.decode(errors="surrogateescape")
