"""Markdown as Slack's rich text.

Unlike mrkdwn it has no markup to get wrong, and a mention is an element that we never make.
"""

import re
from collections.abc import Iterator
from itertools import pairwise

from midwatch.channels.markdown import Span, render
from midwatch.channels.slack.api import Json
from midwatch.channels.splitting import units

TEXT_UNITS = 3_900  # past 4,000 Slack may cut a text into several messages, with one receipt

_BOXES = {"pre": "rich_text_preformatted", "blockquote": "rich_text_quote"}
_STYLES = {"bold": "bold", "italic": "italic", "strikethrough": "strike", "code": "code"}
_URL = re.compile(r"https?://[!#-;=?-~]*[A-Za-z0-9/=#_-]")


def escape(text: str) -> str:
    """Every mention begins with <."""
    return text.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")


def size(text: str) -> int:
    return units(escape(text))


def plain(text: str) -> Json:
    return {"text": escape(text), "mrkdwn": False}


def styled(markdown: str) -> Json | None:
    """None if there is nothing to style. Beside blocks, `text` is what a notification shows."""
    text, spans = render(markdown)
    if not spans:
        return None
    return plain(text) | {"blocks": [{"type": "rich_text", "elements": [*_boxes(text, spans)]}]}


def _boxes(text: str, spans: list[Span]) -> Iterator[Json]:
    at = 0
    for box in (span for span in spans if span.type in _BOXES):
        if box.start > at:
            yield _box("rich_text_section", text, spans, at, box.start)
        yield _box(_BOXES[box.type], text, spans, box.start, box.end)
        at = box.end + 1  # a box ends its own line
    if at < len(text):
        yield _box("rich_text_section", text, spans, at, len(text))


def _box(kind: str, text: str, spans: list[Span], start: int, end: int) -> Json:
    inside = [span for span in spans if start <= span.start and span.end <= end]
    bare = [Span(*url.span(), "text_link", url[0]) for url in _URL.finditer(text, start, end)]
    inside += bare if kind != _BOXES["pre"] else []
    cuts = sorted({start, end, *(at for span in inside for at in (span.start, span.end))})
    runs = [
        _run(text[left:right], [span for span in inside if span.start <= left < span.end])
        for left, right in pairwise(cuts)
    ]
    return {"type": kind, "elements": runs}


def _run(text: str, spans: list[Span]) -> Json:
    url = next((span.url for span in spans if span.url), None)
    run: Json = {"type": "link", "url": url} if url else {"type": "text"}
    style = {_STYLES[span.type]: True for span in spans if span.type in _STYLES}
    return run | {"text": text} | ({"style": style} if style else {})
