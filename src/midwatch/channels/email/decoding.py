"""Bytes to text, whatever a mail claims about them."""

import codecs
import re
from contextlib import suppress
from email import message_from_bytes
from email.errors import HeaderParseError
from email.header import decode_header
from email.message import Message
from email.policy import Compat32

# Mail programs name the first, and write the second.
_SUPERSETS = {
    "ascii": "utf-8",
    "iso8859-1": "cp1252",
    "gb2312": "gb18030",
    "gbk": "gb18030",
    "big5": "cp950",
    "euc_kr": "cp949",
    "shift_jis": "cp932",
    "iso2022_jp": "iso2022_jp_ext",
}
_ALIASES = {"windows-874": "cp874", "windows-31j": "cp932", "iso-8859-8-i": "iso8859-8"}
_NOT_CHARSETS = ("idna", "punycode", "unicode-escape", "raw-unicode-escape", "undefined")
_ENCODED_WORDS = re.compile(r"(?:=\?[^?\s]+\?[bq]\?[^?]*\?=(?:\s+(?==\?))?)+", re.I)
_HEADER_CHARS = 2_000


def decode(data: bytes, charset: str | None = None) -> str:
    label = (charset or "utf-8").lower().partition("*")[0]
    with suppress(LookupError, ValueError):
        name = codecs.lookup(_ALIASES.get(label, label.removeprefix("x-"))).name
        if (name := _SUPERSETS.get(name, name)) not in ("utf-8", *_NOT_CHARSETS):
            return data.decode(name, "replace")
    text = data.decode("utf-8-sig", "replace")
    is_utf8 = "\ufffd" not in text or any(char > "\x7f" and char != "\ufffd" for char in set(text))
    return text if is_utf8 else data.decode("cp1252", "replace")


def words(header: str) -> str:
    """A header as its reader would see it, on one line."""
    return one_line(_ENCODED_WORDS.sub(_decoded, header[:_HEADER_CHARS]))


def _decoded(found: re.Match[str]) -> str:
    try:
        pieces = decode_header(found[0])
    except (HeaderParseError, ValueError):
        return found[0]
    return "".join(each if isinstance(each, str) else decode(each, how) for each, how in pieces)


def one_line(text: str) -> str:
    return " ".join(re.sub("[\x00-\x1f\x7f-\x9f\ud800-\udfff]", " ", text).split())


class _Lenient(Compat32):
    """The newer policies raise on some real headers, and decode words where none may be."""

    def header_fetch_parse(self, name: str, value: str) -> str:
        if name.lower().startswith("content-"):  # parsing its parameters takes quadratic time
            value = value[: 2 * _HEADER_CHARS]
        return re.sub(r"[\r\n]", "", decode(value.encode("utf-8", "surrogateescape"))).strip()


LENIENT = _Lenient()


def parse(data: bytes) -> Message:
    return message_from_bytes(data, policy=LENIENT)
