"""Reads a TOML file as people really save it."""

import json
import re
import tomllib
from pathlib import Path
from typing import Any

from midwatch.core import limits
from midwatch.core.errors import ConfigError, InvalidInput
from midwatch.core.files import read_bounded
from midwatch.core.paths import exists

_HEAD_BYTES = 64
_LINE_END = re.compile(r"\r{1,3}\n|\r")  # each conversion for Windows may have added a CR
_TYPOGRAPHIC = "\u201c\u201d\u201e\u2018\u2019\u00ab\u00bb"
_ODD_SPACES = "\u00a0\u202f\u3000\u200b\ufeff"


def read_toml(path: Path, *, top_only: bool = False) -> dict[str, Any]:
    """With `top_only`, the keys above the first table; a mistake further down does not matter."""
    text = read_text(path)
    return parse(re.split(r"(?m)^[ \t]*\[", text)[0] if top_only else text, path)


def read_text(path: Path) -> str:
    try:
        data = read_bounded(path, limits.CONFIG_BYTES)
    except FileNotFoundError:
        raise ConfigError(_missing(path)) from None
    except OSError as error:
        raise ConfigError(f"{path}: {error.strerror}") from None
    except InvalidInput as error:
        raise ConfigError(str(error)) from None
    return _LINE_END.sub("\n", decode_text(data, path))


def parse(text: str, path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        raise ConfigError(f"{path}: {error}.{_hint(text, str(error))}") from None
    except (RecursionError, ValueError):
        raise ConfigError(f"{path}: a value is nested too deeply, or is far too long") from None


def require_text(data: bytes, path: Path) -> None:
    """By its first bytes. Zeros belong in UTF-16 and UTF-32, but only if it decodes as that."""
    head = data[:_HEAD_BYTES]
    text = head.decode(json.detect_encoding(head), "replace")
    if b"\0" in head and ("\0" in text or "\ufffd" in text[:-1]):
        raise ConfigError(f"{path} is not a text file. Is it the right one?")


def decode_text(data: bytes, path: Path) -> str:
    require_text(data, path)
    try:
        return data.decode(json.detect_encoding(data)).lstrip("\ufeff")
    except UnicodeDecodeError as error:
        line = error.object[: error.start].count(b"\n") + 1
        raise ConfigError(
            f"{path}: line {line} is not valid {error.encoding.upper()}. Save the file as UTF-8."
        ) from None


def _missing(path: Path) -> str:
    if exists(notepads := path.with_name(path.name + ".txt")):
        return f"{path} does not exist, but {notepads.name} does. Remove the .txt from its name."
    return f"{path} does not exist. Name another, or write configs with `midwatch init`."


def _hint(text: str, error: str) -> str:
    """The likely fix. It never quotes the line, which may hold a secret."""
    number = re.search(r"at line (\d+)", error)
    lines = text.split("\n")
    line = lines[int(number[1]) - 1] if number else lines[-1]
    key = re.match(r"\s*([\w-]+)\s*=", line)
    where = f" In `{key[1]}`:" if key else ""
    if any(quote in line for quote in _TYPOGRAPHIC):
        return f'{where} replace the curly quotes with straight ones (").'
    if any(space in line for space in _ODD_SPACES):
        return f"{where} the line holds a non-breaking or invisible space; type it again."
    if "\\" in line:
        return f"{where} write a Windows path in single quotes: 'C:\\folder'."
    if "overwrite" in error or "twice" in error:
        return f"{where} this is set twice; remove one."
    if re.match(r"\s*[\w-]+\s*=\s*(True|False|TRUE|FALSE)\b", line):
        return f"{where} write true or false in lower case."
    if key and '"' not in line and "'" not in line:
        return f'{where} text and durations need quotes, as in {key[1]} = "...".'
    if re.match(r"\s*[\w-]+\s*:", line):
        return " Write `key = value`, with = and not a colon."
    return f"{where} check its quotes and brackets." if key else ""
