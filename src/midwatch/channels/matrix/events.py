"""What an event says. Only its envelope is the server's work: its content may be anything."""

import json
import re
from collections.abc import Sequence
from urllib.parse import unquote

from midwatch.channels.matrix.addresses import EVENT_ID
from midwatch.channels.matrix.api import Json, dig, string
from midwatch.core.limits import storable
from midwatch.core.work import RemoteFile

MESSAGE, ENCRYPTED, MEMBER = "m.room.message", "m.room.encrypted", "m.room.member"
_POLLS = ("m.poll.start", "org.matrix.msc3381.poll.start")
WRITTEN = (MESSAGE, ENCRYPTED, "m.sticker", *_POLLS)
# Fields of our own, in what we send: which send it is, or that it is none.
SEND_FIELD, PREVIEW_FIELD = "midwatch.send", "midwatch.preview"

_FILES = ("m.file", "m.image", "m.audio", "m.video")
_USER = re.compile(r"@[\w.=/+-]{1,255}:[\w.-]{0,254}\w(?::[0-9]{1,5})?", re.A)
_OLD_QUOTE = re.compile(r"\A> (?:\* )?<@.*\n(?:>.*\n)*\n?")


def is_written(event: Json) -> bool:
    is_system = dig(event, "content").get("msgtype") == "m.server_notice"
    return event.get("type") in WRITTEN and not is_system


def at_ms(event: Json) -> int:
    at = event.get("origin_server_ts")
    return at if type(at) is int and 0 < at < 2**53 else 0


def all_before(page: Sequence[Json], floor_ms: int) -> bool:
    """Each server stamps its own events, so one early stamp does not show that the rest are."""
    return bool(page) and max(map(at_ms, page)) < floor_ms


def is_deleted(event: Json) -> bool:
    return "redacted_because" in dig(event, "unsigned")


def is_notice(event: Json) -> bool:
    return dig(event, "content").get("msgtype") == "m.notice"


def is_by_bot(event: Json) -> bool:
    return is_notice(event) or SEND_FIELD in dig(event, "content")


def membership_change(event: Json, user: str) -> tuple[str, str] | None:
    """From what, and to what."""
    if event.get("type") != MEMBER or event.get("state_key") != user:
        return None
    before = string(dig(event, "unsigned", "prev_content"), "membership")
    return before or "leave", string(dig(event, "content"), "membership")


def related(event: Json, how: str) -> str:
    relation = dig(event, "content", "m.relates_to")
    return _event_id(relation) if relation.get("rel_type") == how else ""


def replied_to(event: Json) -> str:
    """In a thread, each message also poses as a reply, for clients that know no threads."""
    relation = dig(event, "content", "m.relates_to")
    return "" if relation.get("is_falling_back") else _event_id(dig(relation, "m.in_reply_to"))


def _event_id(fields: Json) -> str:
    return found if EVENT_ID.fullmatch(found := string(fields, "event_id")) else ""


def mentions(event: Json) -> frozenset[str]:
    """Whom its client says that it mentions, and whose id was typed out."""
    content = dig(event, "content")
    said = _body(event)
    if "m.mentions" not in content:  # an older client leaves only a link
        said += " " + unquote(string(content, "formatted_body").rpartition("</mx-reply>")[2])
    listed = dig(content, "m.mentions").get("user_ids")
    named = [each for each in listed if isinstance(each, str)] if isinstance(listed, list) else []
    return frozenset(map(storable, (*named, *_USER.findall(said))))


def _body(event: Json) -> str:
    body = string(dig(event, "content"), "body")
    return _OLD_QUOTE.sub("", body) if dig(event, "content", "m.relates_to") else body


def text(event: Json) -> str:
    content, body = dig(event, "content"), _body(event)
    kind = content.get("msgtype")
    if event.get("type") in _POLLS:
        return f"[poll: {json.dumps(content, ensure_ascii=False)}]"
    if event.get("type") == "m.sticker":
        return f"[sticker {body}]"
    if kind in _FILES:  # the body is a caption only where the file has another name
        return body if string(content, "filename") not in ("", body) else ""
    if kind == "m.location":
        return f"[location: {string(content, 'geo_uri')} {body}]"
    return f"* {body}" if kind == "m.emote" else body


def files(event: Json) -> tuple[RemoteFile, ...]:
    content = dig(event, "content")
    if content.get("msgtype") not in _FILES:
        return ()
    name = string(content, "filename") or string(content, "body")
    media_type = string(dig(content, "info"), "mimetype")
    return (RemoteFile(name, media_type, storable(string(content, "url")[:1_000])),)
