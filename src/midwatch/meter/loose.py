"""Reading JSON that someone else wrote, in which any value may be absent or of any type."""

import json
from typing import Any

import msgspec

from midwatch.core.limits import storable

Json = dict[str, Any]

_MOST_TOKENS = 10**10


def decode(data: bytes | bytearray) -> Json | None:
    """None unless it is an object."""
    try:
        try:
            found = msgspec.json.decode(data)
        except ValueError:  # providers take a byte order mark, or the half of a pair that JS cuts
            lenient = json.loads(data, parse_constant=lambda _: None)
            found = msgspec.json.decode(storable(json.dumps(lenient, ensure_ascii=False)))
    except (ValueError, RecursionError):
        return None
    return found if isinstance(found, dict) else None


def table(value: object) -> Json:
    return value if isinstance(value, dict) else {}


def items(value: object) -> list[Any]:
    return value if isinstance(value, list) else [] if value is None else [value]


def text(value: object) -> str:
    return value if isinstance(value, str) else ""


def count(source: Json, *names: str) -> int | None:
    """Under the first of `names` that holds one."""
    for name in names:
        value: Any = source.get(name)
        if type(value) in (int, float) and 0 <= value <= _MOST_TOKENS:
            return int(value)
    return None
