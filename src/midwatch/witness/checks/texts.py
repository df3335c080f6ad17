"""Bytes from a file, a server or a program, as text and as JSON."""

import codecs
import re
from collections.abc import Callable
from html.parser import HTMLParser
from json import detect_encoding
from typing import Annotated

import msgspec

from midwatch.core import config
from midwatch.core.expressions import Failed
from midwatch.core.secrets import excerpt
from midwatch.witness.checks.probe import Fault

_DECLARED = re.compile(rb"""<(?:meta[^>]+charset|\?xml[^>]+encoding)\s*=\s*["']?([\w-]+)""", re.I)
_PROBE = b"<a b=+1>\\u0041"  # which any charset of a page leaves as it is
_INLINE = frozenset(["a", "abbr", "b", "code", "em", "i", "mark", "small", "span", "strong", "u"])
_UNSEEN = frozenset(["noscript", "script", "style", "template", "title"])


def decode(data: bytes, charset: str | None = None) -> str:
    """By its byte order mark, the charset that it came with or names, UTF-8, or Windows-1252."""
    # A log that was truncated under its writer begins with NULs.
    if (unicode := detect_encoding(data)) != "utf-8" and any(data[:4]):
        return data.decode(unicode, "replace").lstrip("\ufeff")
    # Only markup speaks for itself: JSON or a table may quote someone else's.
    if not charset and data.lstrip()[:1] == b"<" and (declared := _DECLARED.search(data[:2048])):
        charset = declared[1].decode()
    if charset and _is_specific(charset):
        return data.decode(charset, "replace")
    # A file that is being written may end in the middle of a character; a response does not.
    whole = charset is not None
    try:
        return codecs.getincrementaldecoder("utf-8")().decode(data, final=whole)
    except UnicodeDecodeError:
        text = data.decode(errors="replace")
        mostly_utf8 = len(re.findall("[^\0-\x7f\ufffd]", text)) > text.count("\ufffd")
        return text if mostly_utf8 else data.decode("cp1252", "replace")


def _is_specific(charset: str) -> bool:
    """Servers say Latin-1 or ASCII of anything, XML says UTF-16 after it was saved otherwise, and
    some name what is no charset at all."""
    try:
        is_vague = codecs.lookup(charset).name in ("ascii", "iso8859-1", "utf-8")
        return not is_vague and _PROBE.decode(charset, "replace") == _PROBE.decode()
    except (LookupError, ValueError):
        return False


def _encoding(value: object) -> str:
    try:
        "test".encode(name := config.text(value)).decode(name)
    except (LookupError, UnicodeError):
        raise ValueError('must be the name of an encoding, such as "cp1251" or "gbk"') from None
    return name


Encoding = Annotated[str, _encoding]


def of_file(data: bytes, encoding: str | None) -> str:
    """Raises Fault where it is not in the `encoding` that the config gives."""
    try:
        return data.decode(encoding).lstrip("\ufeff") if encoding else decode(data)
    except UnicodeError as error:
        raise Fault("malformed", f"it is not saved as {encoding}", str(error)) from None


def json(text: str, number: Callable[[str], object] = float) -> object:
    """The value, or Failed."""
    try:
        return msgspec.json.Decoder(float_hook=number).decode(text)
    except (msgspec.DecodeError, UnicodeError, ArithmeticError) as error:
        return Failed(f"it is not JSON: {error}")
    except RecursionError:
        return Failed("its JSON is nested too deeply")


def required_json(text: str, number: Callable[[str], object] = float) -> object:
    """Raises Fault for nothing, `null`, or what is not JSON."""
    found = json(text, number) if text.strip() else None
    if found is None:
        raise Fault("empty-result", "it holds nothing", f"it is {excerpt(text) or 'empty'}")
    if isinstance(found, Failed):
        raise Fault("malformed", found.reason, f"it begins: {excerpt(text)}")
    return found


class _Reader(HTMLParser):
    def __init__(self) -> None:
        super().__init__()
        self.parts: list[str] = []
        self._inside: list[str] = []

    def handle_starttag(self, tag: str, attrs: object) -> None:
        if tag in _UNSEEN:
            self._inside.append(tag)
        elif tag not in _INLINE:
            self.parts.append(" ")

    def handle_endtag(self, tag: str) -> None:
        if self._inside[-1:] == [tag]:
            self._inside.pop()
        elif tag not in _INLINE:
            self.parts.append(" ")

    def handle_data(self, data: str) -> None:
        if not self._inside:
            self.parts.append(data)


def words(html: str) -> str:
    """A page without its tags, scripts and styles."""
    reader = _Reader()
    reader.feed(html.replace("<![", "<!-["))  # the parser raises at a marked section it lacks
    reader.close()
    return " ".join("".join(reader.parts).split())
