"""The objects in a JSON file of any size, however they are gathered into arrays or lines."""

import gzip
import io
import json
import re
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any, NoReturn

from midwatch.core.errors import InvalidInput, NotFound, TooLarge
from midwatch.core.files import open_stream

MOST_BYTES = 2_000_000_000  # of a file, and of the characters that it unpacks to
MOST_OBJECT_CHARS = 64_000_000
MOST_ARRAYS = 2_000_000
CHUNK_CHARS = 1_000_000

# Files that were joined together have a byte order mark at each seam.
_BETWEEN = re.compile("[ \t\r\n,\ufeff\x1a]*")
_DECODER = json.JSONDecoder()


def objects(path: Path) -> Iterator[tuple[int, dict[str, Any]]]:
    """Each with the line on which it starts."""
    try:
        with open_stream(path, MOST_BYTES) as raw:
            file: Any = gzip.GzipFile(fileobj=raw) if raw.peek(2)[:2] == b"\x1f\x8b" else raw
            with io.TextIOWrapper(file, json.detect_encoding(file.peek(4)[:4])) as text:
                yield from _Scanner(text, path)
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise InvalidInput(f"{path} is a damaged or cut-off gzip file ({error})") from None
    except UnicodeError:
        raise InvalidInput(f"{path} is not text in UTF-8 or UTF-16. Save it as UTF-8") from None
    except OSError as error:
        raise NotFound(f"{path}: {error.strerror}") from None


class _Scanner:
    """Only brackets are read here. The standard decoder reads each object, so that no more than
    one is in memory."""

    def __init__(self, file: IO[str], path: Path) -> None:
        self._file, self._path = file, path
        self._text, self._at, self._line, self._chars = "", 0, 1, 0

    def __iter__(self) -> Iterator[tuple[int, dict[str, Any]]]:
        if not self._next_mark():
            raise InvalidInput(f"{self._path} is empty. Did the command that wrote it fail?")
        depth = arrays = 0
        while mark := self._next_mark():
            if mark == "{":
                yield self._line, self._object()
                continue
            if mark != "[" and (mark != "]" or not depth):
                found = self._text[self._at : self._at + 30].partition("\n")[0]
                self._fail(f"expected issues as JSON or JSON Lines, and found {found!r}")
            depth, arrays = depth + (1 if mark == "[" else -1), arrays + (mark == "[")
            if arrays > MOST_ARRAYS:
                raise TooLarge(f"{self._path} holds more than {MOST_ARRAYS:,} arrays")
            self._at += 1
        if depth:
            self._fail("the file is cut off. Save it again")

    def _next_mark(self) -> str:
        while True:
            if between := _BETWEEN.match(self._text, self._at):
                self._move(between.end())
            if self._at < len(self._text):
                return self._text[self._at]
            if not self._read_more():
                return ""

    def _object(self) -> dict[str, Any]:
        while True:
            try:
                value, end = _DECODER.raw_decode(self._text, self._at)
            except json.JSONDecodeError as error:
                # Only what fails at the very end of the text so far may be whole with more.
                is_cut = len(self._text) - error.pos < 12 or error.msg.startswith("Unterminated")
                if is_cut and len(self._text) - self._at > MOST_OBJECT_CHARS:
                    self._fail(f"one object is longer than {MOST_OBJECT_CHARS:,} characters")
                if is_cut and self._read_more():
                    continue
                self._move(error.pos)
                self._fail(f"not JSON ({error.msg})." + " Is the file cut off?" * is_cut)
            except (RecursionError, ValueError):
                self._fail("a value is nested too deeply, or is far too long")
            self._move(end)
            return dict(value)

    def _move(self, to: int) -> None:
        self._line += self._text.count("\n", self._at, to)
        self._at = to

    def _read_more(self) -> bool:
        more = self._file.read(max(CHUNK_CHARS, len(self._text) - self._at))
        self._chars += len(more)
        if self._chars > MOST_BYTES:
            raise TooLarge(f"{self._path} unpacks to more than {MOST_BYTES:,} characters")
        if more:
            self._text, self._at = self._text[self._at :] + more, 0
        return bool(more)

    def _fail(self, problem: str) -> NoReturn:
        raise InvalidInput(f"{self._path}: line {self._line:,}: {problem}")
