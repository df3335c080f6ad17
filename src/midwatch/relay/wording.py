"""A call's text, and its other forms: marked as a repeat, and as plain text."""

import html
import re

from msgspec.structs import replace

from midwatch.channels.splitting import units
from midwatch.relay.call import CAPTIONED, Call

_ROOM_UNITS = {"text": 4_096, "caption": 1_024}
_SPECIAL = {"markdownv2": r"[_*\[\]()~`>#+\-=|{}.!\\]", "markdown": r"[_*`\[]"}
_TAG = re.compile(
    r"</?(b|strong|i|em|u|ins|s|strike|del|span|tg-\w+|a|code|pre|blockquote)\b[^<>]*>"
)
_LINK = re.compile(r"""href=["']([^"']+)""")


def _mode(call: Call) -> str:
    return str(call.params.get("parse_mode") or "").lower()


def _key(call: Call) -> str:
    return "text" if "text" in call.params else "caption"


def _address(tag: re.Match[str]) -> str:
    return f"({link[1]}) " if (link := _LINK.search(tag[0])) else ""


def plain_text(call: Call) -> str:
    """Without its escapes. Markdown's own signs stay, since in broken markup they may be text."""
    if isinstance(rich := call.nested("rich_message"), dict):
        return str(rich.get("markdown") or rich.get("html") or "")
    text, mode = str(call.params.get(_key(call)) or ""), _mode(call)
    if mode == "html":
        return html.unescape(_TAG.sub(_address, text))
    return re.sub(rf"\\({_SPECIAL[mode]})", r"\1", text) if mode in _SPECIAL else text


def marked(call: Call, mark: str) -> Call | None:
    """The mark goes last, where it moves no entity. None if there is no place for it."""
    if call.name != "sendmessage" and call.name not in CAPTIONED:
        return None
    key, mode = "text" if call.name == "sendmessage" else "caption", _mode(call)
    if units(f"{plain_text(call)}\n\n{mark}".encode(errors="replace").decode()) > _ROOM_UNITS[key]:
        return None
    if mode in _SPECIAL:
        mark = re.sub(_SPECIAL[mode], r"\\\g<0>", mark)
    elif mode == "html":
        mark = html.escape(mark, quote=False)
    return call.changed(**{key: f"{call.params.get(key) or ''}\n\n{mark}".removeprefix("\n\n")})


def plainer(call: Call, refusal: str) -> Call | None:
    """What the agent would have tried, had it seen the refusal. None if nothing is plainer."""
    text, unquoted = plain_text(call), without_quote(call)
    if unquoted.params != call.params and "not found" in refusal:
        return unquoted
    bare = call.changed(parse_mode=None, entities=None, caption_entities=None, rich_message=None)
    if "rich_message" in call.params:
        method = "sendMessage" if call.creates else call.method
        return replace(bare.changed(text=text), method=method)
    if bare.params != call.params:
        return bare.changed(**{_key(call): text}) if text else bare
    if unquoted.params != call.params:
        return unquoted
    if call.name == "sendphoto" and call.uploads:  # an odd shape is still welcome as a document
        uploads = [("document" if field == "photo" else field, f) for field, f in call.uploads]
        params = call.changed(photo=None, document=call.params.get("photo")).params
        return Call("sendDocument", params, call.as_form, uploads)
    return None


def without_quote(call: Call) -> Call:
    return call.changed(reply_parameters=None, reply_to_message_id=None)
