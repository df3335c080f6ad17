"""Cuts a reply into messages that Telegram will take, with the styles carried across each cut."""

import json
from bisect import bisect_left
from typing import Any

from midwatch.channels.markdown import Span, render
from midwatch.channels.splitting import gap_before, is_visible, units
from midwatch.core.rules import REPEAT_MARK_CHARS
from midwatch.core.types import Reply
from midwatch.core.work import Part

# Reports differ on whether the 4,096 are code points or UTF-16 units. Units are safe under both.
_ROOM_UNITS = 4_096 - REPEAT_MARK_CHARS - 1
_MOST_ENTITIES = 100  # Telegram drops the rest, and with them the addresses of links

Entity = dict[str, Any]


def split(reply: Reply) -> tuple[Part, ...]:
    text, spans = render(reply.text)
    if not is_visible(text):  # nothing but markup: show that rather than nothing
        text, spans = reply.text, []
    starts = [span.start for span in spans]
    parts: list[Part] = []
    carried: list[Span] = []
    start = 0
    while start < len(text):
        first = bisect_left(starts, start)
        nearby = carried + spans[first : first + _MOST_ENTITIES + 1]
        end = _cut(text, start, nearby)
        parts += _part(text, start, end, nearby)
        carried = [span for span in nearby if span.start < end < span.end]
        start = end
    return (*parts, *(Part(attachment=file) for file in reply.attachments))


def _cut(text: str, start: int, spans: list[Span]) -> int:
    end = min(start + _ROOM_UNITS, len(text))
    if len(spans) > _MOST_ENTITIES:
        end = max(min(end, spans[_MOST_ENTITIES].start), start + 1)
    # Links count in full, so that the part still fits if it has to go as plain text.
    while end > start + 1 and _size(text, start, end, spans) > _ROOM_UNITS:
        over = _size(text, start, end, spans) - _ROOM_UNITS
        end -= max(min(over // 2, (end - start) // 4), 1)
    return gap_before(text, start, end)


def _size(text: str, start: int, end: int, spans: list[Span]) -> int:
    links = sum(units(span.url) + 1 for span in spans if span.url and span.start < end)
    return units(text[start:end]) + links


def _part(text: str, start: int, end: int, spans: list[Span]) -> list[Part]:
    end = start + len(text[start:end].rstrip())
    start = end - len(text[start:end].lstrip("\n"))
    if not is_visible(text[start:end]):
        return []
    entities = []
    for span in spans:
        if (first := max(span.start, start)) < (last := min(span.end, end)):
            where = {"offset": units(text[start:first]), "length": units(text[first:last])}
            extra = {key: value for key in ("url", "language") if (value := getattr(span, key))}
            entities.append({"type": span.type, **where, **extra})
    return [Part(text[start:end], json.dumps(entities) if entities else None)]


def styled(part: Part, mark: str | None) -> tuple[str, list[Entity]]:
    prefix = f"{mark}\n" if mark else ""
    entities: list[Entity] = json.loads(part.layout or "[]")
    return prefix + part.text, [e | {"offset": e["offset"] + units(prefix)} for e in entities]


def plain(text: str, entities: list[Entity]) -> str:
    return "\n".join((text, *(entity["url"] for entity in entities if "url" in entity)))
