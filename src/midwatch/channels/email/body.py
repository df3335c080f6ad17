"""The text and the files in a mail."""

import mimetypes
import re
from collections.abc import Iterator
from email.message import Message

from midwatch.channels.email import decoding, html
from midwatch.core.types import Attachment

_HTML_CHARS = 2_000_000
_SIGNATURES = ("application/pgp-signature", "application/pkcs7-signature")


def contents(data: bytes) -> tuple[str, tuple[Attachment, ...]]:
    pieces = list(_pieces(decoding.parse(data)))
    text = "\n\n".join(each for each in pieces if isinstance(each, str) and each)
    return text, tuple(each for each in pieces if isinstance(each, Attachment))


def _pieces(part: Message) -> Iterator[str | Attachment]:
    kind, payload = part.get_content_type(), part.get_payload() if part.is_multipart() else []
    inner = [each for each in payload if isinstance(each, Message)]
    if kind == "message/rfc822" and inner:
        yield Attachment(_name(part) or "forwarded.eml", inner[0].as_bytes(), kind)
    elif kind == "multipart/alternative" and inner:
        yield from _best([list(_pieces(each)) for each in inner])
    elif inner:
        for each in inner:
            yield from _pieces(each)
    elif kind not in _SIGNATURES:
        yield _leaf(part, kind)


def _best(forms: list[list[str | Attachment]]) -> Iterator[str | Attachment]:
    """The plainest text that says anything. Files may be with the richer form alone."""
    texts = ([each for each in form if isinstance(each, str) and each] for form in forms)
    yield from next(filter(None, texts), [])
    yield from (each for form in forms for each in form if isinstance(each, Attachment))


def _leaf(part: Message, kind: str) -> str | Attachment:
    payload, name = part.get_payload(decode=True), _name(part)
    data = payload if isinstance(payload, bytes) else b""
    # A multipart that is a leaf has lost its boundaries, and is best shown as it came.
    is_text = kind in ("text/plain", "text/html") or kind.startswith("multipart/")
    if name or not is_text or part.get_content_disposition() == "attachment":
        return Attachment(name or f"file{mimetypes.guess_extension(kind) or ''}", data, kind)
    text = decoding.decode(data, part.get_content_charset()).replace("\r\n", "\n")
    if kind == "text/html":
        note = "\n[The rest of this mail was left out.]" * (len(text) > _HTML_CHARS)
        return html.text_of(text[:_HTML_CHARS]) + note
    if str(part.get_param("format")).lower() == "flowed":
        text = _unflowed(text, str(part.get_param("delsp")).lower() == "yes")
    return text.strip("\n").rstrip()


def _name(part: Message) -> str:
    return re.split(r"[/\\]", decoding.words(part.get_filename() or ""))[-1]


def _unflowed(text: str, drops_space: bool) -> str:
    """RFC 3676: a line that ends in a space goes on. Quotations are left as they are."""
    pieces: list[str] = []
    for line in text.split("\n"):
        goes_on = line.endswith(" ") and line != "-- " and not line.startswith(">")
        if line.startswith(">") and pieces and not pieces[-1].endswith("\n"):
            pieces.append("\n")
        line = line.removeprefix(" ")
        pieces.append((line[:-1] if drops_space else line) if goes_on else f"{line}\n")
    return "".join(pieces)
