"""What a request may cost, from a glance at it. A caller waits for this, and for no more."""

from collections.abc import Iterator

import msgspec
from msgspec import Struct

from midwatch.meter.loose import Json, count, items, table, text
from midwatch.meter.prompts import FILE, IMAGE, KINDS, name

# No tokenizer runs here. Prose has about 4 bytes to a token, and JSON about 3.
_BYTES_PER_TOKEN = 2
_IMAGE_TOKENS = 5_000
_FILE_BYTES_PER_TOKEN = 10
_MOST_CHOICES = 128


class Estimate(Struct, frozen=True):
    model: str
    input_tokens: int  # generously
    output_tokens: int
    for_an_hour: bool  # which makes a write to the cache dearer
    context: dict[str, str]  # what else decides its price


def read(body: Json, raw: bytes, default_output: int) -> Estimate:
    size, tokens = len(raw), 1
    for kind, block in _media(items(body.get("messages") or body.get("input")), depth=3):
        size -= (encoded := len(msgspec.json.encode(block)))
        tokens += max(_IMAGE_TOKENS, encoded // _FILE_BYTES_PER_TOKEN * (kind == FILE))
    most = count(body, "max_completion_tokens", "max_tokens", "max_output_tokens")
    return Estimate(
        name(body.get("model")),
        tokens + max(size, 0) // _BYTES_PER_TOKEN,
        (default_output if most is None else most) * min(count(body, "n") or 1, _MOST_CHOICES),
        b'"1h"' in raw,
        {key: name(body[key]) for key in ("service_tier", "speed") if text(body.get(key))},
    )


def _media(blocks: list[object], depth: int) -> Iterator[tuple[str, Json]]:
    for block in blocks:
        if not isinstance(block, dict):
            continue
        kind = KINDS.get(text(block["type"])) if "type" in block else None
        if kind in (IMAGE, FILE):
            if table(block.get("source")).get("type") not in ("text", "content"):
                yield kind, block
        elif depth and isinstance(inner := block.get("content") or block.get("output"), list):
            yield from _media(inner, depth - 1)
