"""What our events hold: Markdown as HTML, within the limit on an event's size, pinging nobody."""

import json
import re
from functools import cache
from html import escape
from typing import TYPE_CHECKING

from midwatch.channels.matrix.api import Json
from midwatch.channels.splitting import split_markdown
from midwatch.core.types import Attachment, Reply
from midwatch.core.work import Part

if TYPE_CHECKING:
    from markdown_it import MarkdownIt

NO_ENCRYPTION = (
    "I cannot read your messages here, because this room is encrypted. "
    "Please create a room with encryption turned off, invite me, and write to me there."
)

# An event has 65,536 bytes: for the text, its HTML, the mark in both, and the server's own fields.
_TEXT_BYTES, _HTML_BYTES = 16_000, 42_000
_DEPTH = 40
_EVERYONE = re.compile(r"@(?=room\b)", re.I)
_SHOWN_AS = {"image": "m.image", "audio": "m.audio", "video": "m.video"}


def _size(text: str) -> int:
    return len(json.dumps(text, ensure_ascii=False).encode(errors="replace"))


def split(reply: Reply) -> tuple[Part, ...]:
    """A text's `layout` is its HTML, where it needs any."""
    parts = split_markdown(reply, _TEXT_BYTES, _size)
    return tuple(part if part.attachment else Part(part.text, _html(part.text)) for part in parts)


@cache
def _parser() -> "MarkdownIt":
    from markdown_it import MarkdownIt

    parser = MarkdownIt("commonmark", {"html": False, "breaks": True, "maxNesting": _DEPTH})
    # Clients show no image from the web, and a list of sources, as references, would vanish.
    return parser.enable(["table", "strikethrough"]).disable(["image", "reference"])


def _html(markdown: str) -> str | None:
    parser = _parser()
    tokens = parser.parse(markdown)
    if any(token.level >= _DEPTH - 1 for token in tokens):  # the parser drops what lies deeper
        return None
    html: str = parser.renderer.render(tokens, parser.options, {}).strip()
    is_plain = not re.search(r"<(?!/?p>|br />)", html)
    return None if is_plain or _size(html) > _HTML_BYTES else html


def text(body: str, html: str | None = None, mark: str | None = None) -> Json:
    """An empty `m.mentions` stops all pings, but a server older than that looks for "@room"."""
    body = _EVERYONE.sub("@\u2060", f"{mark}\n{body}" if mark else body)
    content: Json = {"msgtype": "m.text", "body": body, "m.mentions": {}}
    if html:
        html = f"<p>{escape(mark)}</p>\n{html}" if mark else html
        content |= {"format": "org.matrix.custom.html", "formatted_body": html}
    return content


def file(attachment: Attachment, uri: str, mark: str | None) -> Json:
    return text(mark or attachment.name) | {
        "msgtype": _SHOWN_AS.get(attachment.media_type.partition("/")[0], "m.file"),
        "filename": attachment.name,
        "url": uri,
        "info": {"mimetype": attachment.media_type, "size": len(attachment.data)},
    }


def relation(thread: str, reply_to: str = "") -> Json:
    if not (thread or reply_to):
        return {}
    fields: Json = {"m.in_reply_to": {"event_id": reply_to or thread}}
    if thread:
        fields |= {"rel_type": "m.thread", "event_id": thread, "is_falling_back": True}
    return {"m.relates_to": fields}
