"""A message in the chat-completions shape. The same input always gives the same bytes."""

import re
from base64 import b64encode
from hashlib import sha256

from midwatch.core.types import Attachment, Exchange, Turn
from midwatch.core.work import JOBS, Job

_PICTURES = ("image/jpeg", "image/png", "image/gif", "image/webp")
_INLINE_TEXT_BYTES = 50_000


def user_message(said: Turn | Exchange, *, direct: bool) -> dict[str, object]:
    text = user_text(said, direct=direct)
    pictures = [
        {"type": "image_url", "image_url": {"url": _data_url(file)}}
        for file in said.attachments
        if file.media_type in _PICTURES
    ]
    if not pictures:
        return {"role": "user", "content": text}
    return {"role": "user", "content": [{"type": "text", "text": text or "(picture)"}, *pictures]}


def user_text(said: Turn | Exchange, *, direct: bool) -> str:
    quote = "\n".join(f"> {line}" for line in said.quoted.splitlines())
    text = said.text if direct or not said.sender_name else f"{said.sender_name}: {said.text}"
    files = (_as_text(file) for file in said.attachments if file.media_type not in _PICTURES)
    return "\n\n".join(filter(None, (quote, text, *files)))


def _data_url(file: Attachment) -> str:
    return f"data:{file.media_type};base64,{b64encode(file.data).decode()}"


def _as_text(file: Attachment) -> str:
    """A file that cannot be shown is named, so that the model can say so and need not guess."""
    label = f"Attached file {file.name!r} ({file.media_type}, {len(file.data):,} bytes)"
    if len(file.data) <= _INLINE_TEXT_BYTES:
        utf16 = file.data.startswith((b"\xff\xfe", b"\xfe\xff"))
        text = file.data.decode("utf-16" if utf16 else "utf-8-sig", "replace")
        if "\0" not in text and text.count("\ufffd") * 20 <= len(text):
            return f"[{label}:]\n{text}"
    return f"[{label}. Its contents could not be passed on to you.]"


def session_name(job: Job) -> str:
    """Safe in a header and in a file name, and different for every conversation, and for every
    run of a schedule."""
    conversation, background = job.address.conversation, job.envelope.background
    if conversation.startswith(JOBS):
        conversation += f"/{background.root or job.id}"
    readable = re.sub(r"[^a-z0-9]+", "-", conversation.lower())[:40].strip("-")
    return f"midwatch-{readable}-{sha256(conversation.encode()).hexdigest()[:16]}"
