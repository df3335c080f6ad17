"""Records and settings as plain values, spelt alike whatever format holds them."""

import json
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from datetime import UTC, date, datetime
from enum import IntEnum
from typing import Any

from midwatch.upkeep.upgrade.compare import names

Key = tuple[str, ...]
OnList = Callable[[Key, list[Any]], None]

_REFERENCE = re.compile(
    r"\$\{(?:env:)?([A-Za-z_]\w*)[^}]*\}|^\$([A-Z_][A-Z\d_]*)$|^env:/{0,2}(\w+)$"
    r"|^((?:op|vault|keyring|keychain|secrets?|secretref):\S+)$"
)
_REFERRING_KEYS = ("env", "$env", "from_env", "fromEnv", "$ref", "ref", "secretRef", "$secret")
_NUMBER = re.compile(r"-?(0|[1-9]\d{0,17})(\.\d+)?")
_INSTANT = re.compile(r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d")
_VERSION = re.compile(r"v?\d+\.\d+\.\d+([-+][\w.]+)?")
_LOOSE_VERSION = re.compile(r"v?\d[\d.]* \S{1,20}")
_TOKEN_CHARS = 64


class Weight(IntEnum):
    NONE = 0  # it may change or go
    IN_PLACE = 1  # a flag or a row's number: too common to look for anywhere else
    SOUGHT = 2


class Reference(str):
    """The name of a secret that is kept elsewhere."""

    __slots__ = ()


def leaves(value: Any, on_list: OnList, key: Key = ()) -> Iterator[tuple[Key, Any]]:
    """Each list holds records of its own, and goes to `on_list`."""
    if isinstance(value, str) and value[:1] in ("{", "["):
        with suppress(ValueError):  # it is only text
            value = json.loads(value)
    if found := _reference(value):
        yield key, found
    elif isinstance(value, dict) and value:
        for name, inner in value.items():
            yield from leaves(inner, on_list, (*key, str(name)))
    elif isinstance(value, list):
        on_list(key, value)
    else:
        yield key, None if value in ("", {}) else value


def _reference(value: object) -> Reference | None:
    if isinstance(value, str):
        found = len(value) < 200 and " " not in value.removeprefix("Bearer ")
        match = _REFERENCE.search(value) if found else None
        return Reference(value.replace(match[0], match[match.lastindex or 0])) if match else None
    if not isinstance(value, dict):
        return None
    if value.get("source") in ("env", "file", "exec") and set(value) <= {
        "source",
        "provider",
        "id",
    }:
        return Reference(value.get("id", ""))
    if len(value) == 1 and (name := next(iter(value))) in _REFERRING_KEYS:
        return Reference(value[name]) if isinstance(value[name], str) else None
    return None


def spelt(value: object) -> str:
    """The same for 1, "1" and true; and for one instant as text, seconds or milliseconds."""
    if isinstance(value, bytes):
        value = value.decode(errors="surrogateescape")
    text = (value.isoformat() if isinstance(value, date) else str(value)).strip()
    if len(text) > _TOKEN_CHARS:
        return text
    if _NUMBER.fullmatch(text):
        number = float(text)
        if 1e9 <= number < 4e9 or 1e12 <= number < 4e12:
            return str(int(number if number < 4e9 else number / 1000))
        return text.removesuffix(".0")
    if _INSTANT.match(text):
        with suppress(ValueError, OverflowError):  # it only begins as one
            at = datetime.fromisoformat(text)
            return str(int(at.replace(tzinfo=at.tzinfo or UTC).timestamp()))
    return {"true": "1", "false": "0"}.get(text.lower(), text)


def is_token(text: str) -> bool:
    """A number or one word, as against something that a person wrote."""
    return len(text) <= _TOKEN_CHARS and " " not in text


def is_stamp(above: str, name: str, text: str) -> bool:
    is_numbered = name in ("format", "format_id") and any(map(str.isdigit, text))
    by_name = names.is_stamp(above, name) or is_numbered
    if names.is_version(name) and _LOOSE_VERSION.fullmatch(text):
        return True
    return is_token(text) and (by_name or bool(_VERSION.fullmatch(text)))


def weight(above: str, name: str, text: str) -> Weight:
    if text == "0" or is_stamp(above, name, text) or (is_token(text) and names.is_churn(name)):
        return Weight.NONE
    if text == "1" or (names.is_id(name) and text.isdigit()):
        return Weight.IN_PLACE
    return Weight.SOUGHT
