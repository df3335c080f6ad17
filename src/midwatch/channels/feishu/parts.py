"""A reply's text as Feishu takes it: a card if it has Markdown, and otherwise plain text."""

import re
from typing import NamedTuple

import msgspec
from markdown_it import MarkdownIt

from midwatch.channels.splitting import split_markdown
from midwatch.core.types import Reply
from midwatch.core.work import Part

_REQUEST_BYTES = 24_000  # of a card's 30 KB, which Feishu counts after adding styles of its own
_CARD = "card"
_MARKDOWN = MarkdownIt("commonmark", {"html": False}).enable(["table", "strikethrough"])
_PLAIN = {"paragraph_open", "paragraph_close", "inline", "text", "softbreak", "hardbreak"}
_PING = re.compile(r"<(?=\s*at\b)|@(?=_all)", re.I)
_CODE_OR_IMAGE = re.compile(r"(```.*?```|`[^`\n]*`)|!(?=\[[^\]\n]{0,500}\]\()", re.S)


class Form(NamedTuple):
    kind: str
    content: str


def form(kind: str, content: object) -> Form:
    return Form(kind, msgspec.json.encode(content).decode())


def split(reply: Reply) -> tuple[Part, ...]:
    return tuple(
        Part(part.text, _CARD) if _has_markdown(part.text) else part
        for part in split_markdown(reply, _REQUEST_BYTES, _size)
    )


def _size(text: str) -> int:
    """It travels as JSON inside JSON."""
    return len(msgspec.json.encode(msgspec.json.encode(defused(text)).decode()))


def _has_markdown(text: str) -> bool:
    blocks = _MARKDOWN.parse(text)
    return any(each.type not in _PLAIN for top in blocks for each in (top, *(top.children or ())))


def defused(text: str) -> str:
    """A zero-width space makes a mention into text."""
    return _PING.sub("\\g<0>\u200b", text)


def forms(part: Part, mark: str | None, label: str) -> list[Form]:
    """The best first."""
    text = f"{mark}\n\n{part.text}" if mark else part.text
    return [card(text, label)] * (part.layout == _CARD) + [plain(text)]


def plain(text: str) -> Form:
    return form("text", {"text": defused(text)})


def card(text: str, label: str) -> Form:
    """`label` does not show, and tells this card from any other when the chat is read back."""
    # A card takes only uploaded images, so any other becomes a link.
    text = defused(_CODE_OR_IMAGE.sub(lambda found: found[1] or "", text))
    config = {"update_multi": True, "summary": {"content": " ".join(text[:80].split())}}
    element = {"tag": "markdown", "element_id": label, "content": text}
    return form("interactive", {"schema": "2.0", "config": config, "body": {"elements": [element]}})
