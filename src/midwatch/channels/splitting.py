"""Cuts a reply's Markdown into pieces that a platform will take."""

import re
import unicodedata
from bisect import bisect_right
from collections.abc import Callable

from msgspec.structs import replace

from midwatch.core.rules import REPEAT_MARK_CHARS
from midwatch.core.types import Reply
from midwatch.core.work import Part

_FENCE = re.compile(r"^ {0,3}(`{3,20}|~{3,20})([^`\n]*)$", re.M)
_JOINER = "\u200d"
_LANGUAGE = re.compile(r"[\w+#.-]{1,30}", re.A)


def units(text: str) -> int:
    """In UTF-16, which is safe too where a platform counts characters."""
    return len(text.encode("utf-16-le")) // 2


def as_markdown(parts: tuple[Part, ...]) -> tuple[Part, ...]:
    """For a channel that renders as it sends. A part with no layout is the gateway's own, such as
    a call that awaits approval, and must show just as it is written."""
    return tuple(replace(part, layout="markdown") if part.text else part for part in parts)


def split_markdown(
    reply: Reply, limit: int, size: Callable[[str], int] = units
) -> tuple[Part, ...]:
    """Each text leaves room for the repeat mark, and each file is a part of its own.

    It cuts at paragraphs where it can. A code block is closed before a cut, and opened after it.
    `size` must be at least the length of what it is given.
    """
    room = limit - size("\u4e00" * REPEAT_MARK_CHARS + "\n")
    text, parts, start, opening = reply.text.strip("\n"), [], 0, ""
    while start < len(text):
        end = _cut(text, start, room - size(opening) - 21, size)
        piece = opening + text[start:end].rstrip()
        marks, opening = _open_fence(piece)
        if is_visible(piece):
            parts.append(Part(piece + f"\n{marks}" * bool(marks and end < len(text))))
        start = end
    return (*parts, *(Part(attachment=file) for file in reply.attachments))


def _cut(text: str, start: int, room: int, size: Callable[[str], int]) -> int:
    end = min(start + room, len(text))
    if size(text[start:end]) > room:
        fitting = bisect_right(range(start, end), room, key=lambda at: size(text[start:at]))
        end = start + max(fitting - 1, 1)
    return gap_before(text, start, end)


def gap_before(text: str, start: int, end: int) -> int:
    """The best place for a cut, at or not far before `end`."""
    if end == len(text):
        return end
    half = (start + end) // 2
    for gap in ("\n\n", "\n", " "):
        if (found := text.rfind(gap, half, end)) > start:
            return found + len(gap)
    while end > half + 1 and _continues(text, end):
        end -= 1
    return end


def _continues(text: str, at: int) -> bool:
    """Whether a cut here would tear an accent or a piece of an emoji from its base."""
    skin_tone = "\U0001f3fb" <= text[at] <= "\U0001f3ff"
    return _JOINER in text[at - 1 : at + 1] or skin_tone or unicodedata.category(text[at])[0] == "M"


def is_visible(text: str) -> bool:
    return any(unicodedata.category(char)[0] not in "CZ" for char in text)


def _open_fence(piece: str) -> tuple[str, str]:
    """What closes the code block in which it ends, and what opens that again."""
    marks = opening = ""
    for fence, rest in _FENCE.findall(piece):
        if not marks:
            language = _LANGUAGE.fullmatch(rest.strip())  # other words must not be said twice
            marks, opening = fence, f"{fence}{language[0] if language else ''}\n"
        elif fence.startswith(marks) and not rest.strip():
            marks = opening = ""
    return marks, opening
