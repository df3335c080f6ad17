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


def recordable(error: str) -> str:
    """Someone else's error text, made fit to store."""
    text = redact(storable(error[: 8 * _ERROR_CHARS]))
    return text if len(text) <= _ERROR_CHARS else text[: _ERROR_CHARS - 3] + "..."
