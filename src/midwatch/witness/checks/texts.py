"""Bytes from a file, a server or a program, as text and as JSON."""

import codecs
import re
from collections.abc import Callable
from html.parser import HTMLParser

import msgspec

from midwatch.core.expressions import Failed
from midwatch.core.secrets import excerpt
from midwatch.witness.checks.probe import Fault

_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
    (codecs.BOM_UTF8, "utf-8-sig"),
)
_DECLARED = re.compile(rb"""<(?:meta[^>]+charset|\?xml[^>]+encoding)\s*=\s*["']?([\w-]+)""", re.I)
_INLINE = frozenset(["a", "abbr", "b", "code", "em", "i", "mark", "small", "span", "strong", "u"])
_UNSEEN = frozenset(["noscript", "script", "style", "template", "title"])


def decode(data: bytes, charset: str | None = None) -> str:
    """By its byte order mark, the charset that it came with or names, UTF-8, or Windows-1252."""
    for mark, encoding in _MARKS:
        if data.startswith(mark):
            return data.decode(encoding, "replace").lstrip("\ufeff")
    if not charset and (declared := _DECLARED.search(data[:2048])):
        charset = declared[1].decode()
    if not charset and data[:4].count(0) == 2 and data[:4:2].count(0) != 1:
        charset = "utf-16-le" if data[0] else "utf-16-be"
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
    """Servers say Latin-1 or ASCII of anything, and some name what is no charset at all."""
    try:
        b"test".decode(charset, "replace")
        return codecs.lookup(charset).name not in ("ascii", "iso8859-1", "utf-8")
    except (LookupError, ValueError):
        return False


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
