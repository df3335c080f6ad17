"""Keeps secrets out of logs, stored error texts and workers' environments."""

import re

from midwatch.core.limits import storable

_SHORTEST = 6  # a placeholder key such as "none" would otherwise blank out ordinary words
_ERROR_CHARS = 1_000
_HIDDEN = "[secret]"
_SHAPES = re.compile(
    r"(?<!\d)\d{5,16}(?::|%3A)[\w-]{30,}"  # a Telegram bot token
    r"|(?<![\w-])sk-[\w-]{16,}"  # most model providers' keys
    r"|(?<=Bearer )[\w.~+/=-]{12,}"
    r"|(?<=://)[^/\s:@]{0,200}:[^/\s]{1,500}(?=@)"  # a user and password in a URL
)

_known: frozenset[str] = frozenset()


class Secret(str):
    """A string that, once made, is removed from everything that passes through `redact`."""

    __slots__ = ()

    def __new__(cls, value: str) -> "Secret":
        global _known
        if len(value) >= _SHORTEST:
            _known |= {str(value)}
        return super().__new__(cls, value)

    def __repr__(self) -> str:
        return _HIDDEN


def redact(text: str) -> str:
    for secret in sorted(_known, key=len, reverse=True):
        text = text.replace(secret, _HIDDEN)
    return _SHAPES.sub(_HIDDEN, text)


def recordable(error: str, most_chars: int = _ERROR_CHARS) -> str:
    """Someone else's text, made fit to store. Cut it only here: half a secret goes unnoticed."""
    text = redact(storable(error[: most_chars + 8 * _ERROR_CHARS]))
    return text if len(text) <= most_chars else text[: most_chars - 3] + "..."


def excerpt(said: str | bytes, most_chars: int = 200) -> str:
    """The beginning of a body or a message, on one line."""
    head = said[: most_chars + 8 * _ERROR_CHARS]
    text = head.decode(errors="replace") if isinstance(head, bytes) else head
    # A secret that holds a tab or a line end is known only as it was written.
    return recordable(" ".join(redact(text).split()), most_chars)
