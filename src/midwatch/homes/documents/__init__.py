"""An agent's config file, read and changed in memory. Nothing here writes.

Libraries that keep comments still re-indent and re-quote. So a change is spliced into the text,
and the result is parsed again: unless it means exactly what was intended, it is refused.
"""

import codecs
from pathlib import Path
from typing import Any, NamedTuple

from midwatch.core.errors import ConfigError, MidwatchError
from midwatch.core.files import read_bounded
from midwatch.homes.documents import spans
from midwatch.homes.documents.formats import FORMATS, FormatName
from midwatch.homes.documents.spans import Key

MOST_BYTES = 2 * 1024 * 1024  # OpenClaw's own limit for an included file
_MARKS = {codecs.BOM_UTF8: "utf-8", b"\xff\xfe": "utf-16-le", b"\xfe\xff": "utf-16-be"}


class Unsafe(MidwatchError):
    """The file cannot be changed without the risk of changing something else."""


def dig(data: Any, *key: str) -> Any:
    for name in key:
        data = data.get(name) if isinstance(data, dict) else None
    return data


def mapping(data: Any, *key: str) -> dict[str, Any]:
    return found if isinstance(found := dig(data, *key), dict) else {}


class Document(NamedTuple):
    path: Path
    format: FormatName
    text: str
    data: dict[str, Any]
    mark: bytes = b""

    @property
    def raw(self) -> bytes:
        encoding = _MARKS.get(self.mark, "utf-8")
        return self.mark + self.text.encode(encoding, "surrogateescape")

    def spelling(self, key: Key) -> str | None:
        """A value as it is written, quotes and all."""
        trail = spans.descend(FORMATS[self.format].tree(self.text), key)
        if len(trail) < len(key):
            return None
        return self.text[trail[-1].value.start : trail[-1].value.end]

    def put(self, key: Key, value: object, spelling: str | None = None) -> "Document":
        for above in (key[:depth] for depth in range(1, len(key))):
            if not isinstance(dig(self.data, *above), dict | None):
                raise Unsafe(f"{self.path}: {'.'.join(key)} would replace {'.'.join(above)}")
        format = FORMATS[self.format]
        literal = spelling or format.literal(value)
        text = spans.put(self.text, format.tree(self.text), key, literal, format.name)
        return self._verified(key, text, _with(self.data, key, value))

    def drop(self, key: Key) -> "Document":
        there = self.spelling(key) is not None
        tree = FORMATS[self.format].tree(self.text)
        text = spans.drop(self.text, tree, key) if there else self.text
        return self._verified(key, text, _with(self.data, key, None))

    def _verified(self, key: Key, text: str, intended: dict[str, Any]) -> "Document":
        refusal = Unsafe(
            f"{self.path}: {'.'.join(key)} is written in such a way, as with a YAML alias, that "
            "changing it could change something else"
        )
        try:
            data = FORMATS[self.format].load(text)
        except ValueError:
            raise refusal from None
        if data != intended:
            raise refusal
        return self._replace(text=text, data=data)


def _with(data: Any, key: Key, value: object) -> dict[str, Any]:
    """Copies along the key, so that an alias of one of those mappings keeps its old value."""
    copy = dict(mapping(data))
    if len(key) > 1:
        copy[key[0]] = _with(copy.get(key[0]), key[1:], value)
    elif value is None:
        del copy[key[0]]
    else:
        copy[key[0]] = value
    return copy


def blank(path: Path, format: FormatName) -> Document:
    return Document(path, format, FORMATS[format].empty, {})


def read(path: Path, format: FormatName) -> Document:
    """A file that does not exist is blank."""
    try:
        raw = read_bounded(path, MOST_BYTES)
    except FileNotFoundError:
        return blank(path, format)
    except OSError as error:
        raise ConfigError(f"{path}: {error.strerror}. Run this as the agent's user.") from None
    mark = next((mark for mark in _MARKS if raw.startswith(mark)), b"")
    encoding = _MARKS.get(mark, "utf-8")
    try:
        text = raw[len(mark) :].decode(encoding, "surrogateescape")
        if "\0" in text or (encoding != "utf-8" and format != "env"):  # the agents cannot either
            raise ValueError("it is not saved as UTF-8")
        data = FORMATS[format].load(text)
        if not isinstance(data, dict):
            raise ValueError("it holds no keys and values")
    except UnicodeDecodeError:
        raise ConfigError(f"{path} cannot be read: it is cut short. Save it as UTF-8.") from None
    except RecursionError:
        raise ConfigError(f"{path} cannot be read: it is nested too deeply") from None
    except ValueError as error:
        raise ConfigError(f"{path} cannot be read: {error}") from None
    return Document(path, format, text, data, mark)
