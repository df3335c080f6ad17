"""The text and files in each kind of message."""

import json
import mimetypes
import re
from collections.abc import Iterator
from typing import Any
from urllib.parse import quote

from midwatch.channels.feishu.messages import Said
from midwatch.core.work import RemoteFile

_PLACEHOLDER = re.compile(r"(@_user_\d+)( ?)")
_NAMELESS = {"image": "image.jpg", "audio": "voice.ogg", "media": "video.mp4", "file": "file"}
_TYPES = mimetypes.MimeTypes()
_STYLES = {"bold": "**", "italic": "*", "lineThrough": "~~"}


def read(said: Said, ours: frozenset[str]) -> tuple[str, tuple[RemoteFile, ...]]:
    """Raises one of `messages.ODD` if it is malformed."""
    if said.kind == "merge_forward":  # its content is no JSON, and holds none of them
        return "[forwarded messages, which cannot be shown]", ()
    content = json.loads(said.content)
    if said.kind in _NAMELESS:
        return "", (_file(said, said.kind, content),)
    files: list[RemoteFile] = []
    if said.kind == "text":
        text = content["text"]
    elif said.kind == "post":
        text = _post(said, content, files)
    elif said.kind == "interactive":
        text = "\n".join(_words(content)) or "[a card]"
    else:
        text = f"[{said.kind}: {json.dumps(content, ensure_ascii=False)}]"
    # The bot's own name goes, so that "@bot /stop" is a command, unless nothing else was said.
    return _named(text, said, ours) or _named(text, said, frozenset()), tuple(files)


def _named(text: str, said: Said, dropped: frozenset[str]) -> str:
    mentions = {each.key: each for each in said.mentions}

    def name(found: re.Match[str]) -> str:
        if not (mention := mentions.get(found[1])):
            return found[0]
        return "" if mention.id in dropped else f"@{mention.name}{found[2]}"

    return _PLACEHOLDER.sub(name, text).strip()


def _file(said: Said, kind: str, content: Any) -> RemoteFile:
    key = content["image_key" if kind == "image" else "file_key"]
    name = str(content.get("file_name") or _NAMELESS[kind])
    handle = f"{said.id}/resources/{quote(key, safe='')}?type="
    media_type = "audio/ogg" if kind == "audio" else _TYPES.guess_type(f"/{name}")[0]
    return RemoteFile(name, media_type or "", handle + ("image" if kind == "image" else "file"))


def _post(said: Said, content: Any, files: list[RemoteFile]) -> str:
    # It may be wrapped in the name of its language.
    post: Any = content if "content" in content else next(iter(content.values()), {})
    lines = ["".join(_element(said, each, files) for each in line) for line in post["content"]]
    return "\n".join((post.get("title") or "", *lines))


def _element(said: Said, element: Any, files: list[RemoteFile]) -> str:
    text = str(element.get("text") or "")
    match element.get("tag"):
        case "a":
            return f"[{text}]({element.get('href')})"
        case "at":
            who = str(element.get("user_id"))
            return who if who.startswith("@_") else f"@{element.get('user_name') or who}"
        case "img" | "media" | "file" as tag:
            files.append(_file(said, "image" if tag == "img" else tag, element))
        case "code_block":
            return f"```{str(element.get('language') or '').lower()}\n{text.rstrip()}\n```"
        case "emotion":
            return f":{element.get('emoji_type')}:"
        case "hr":
            return "---"
    marks = "".join(_STYLES.get(style, "") for style in element.get("style") or ())
    return marks + text + marks[::-1] if text.strip() else text


def _words(node: object) -> Iterator[str]:
    if isinstance(node, list):
        for each in node:
            yield from _words(each)
    elif isinstance(node, dict):
        for key, value in node.items():
            if key in ("title", "text", "content") and isinstance(value, str):
                yield value
            elif key != "config":
                yield from _words(value)
