"""Finding phrases as whole words, in any letter case and in scripts that use no spaces."""

import re
import unicodedata
from collections.abc import Iterable
from functools import lru_cache

# Thai, Lao, Myanmar, Khmer, kana, Han, and Hangul, which joins its particles to the word.
_UNSPACED = (
    "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af"
    "\U00020000-\U0003ffff"
)
# A word, or else any one character that is not a space or Western punctuation.
_WORD = re.compile(rf"[^\W_{_UNSPACED}]+|[^\s\x00-\x7f\u2000-\u206f\ufe0f]")


@lru_cache(maxsize=4096)
def spaced(text: str) -> str:
    """Its words, with one space before and after each."""
    return f" {' '.join(_WORD.findall(unicodedata.normalize('NFKC', text).casefold()))} "


def finder(phrases: Iterable[str]) -> re.Pattern[str]:
    """To search `spaced` text with. A phrase that ends in * takes any ending of its last word."""
    choices = []
    for phrase in phrases:
        if not (words := spaced(phrase).strip()):
            raise ValueError(f"{phrase!r} holds no word")
        if "*" in phrase.rstrip("* "):
            raise ValueError(f"{phrase!r} has a * before its end, where none can be")
        choices.append(re.escape(words) + ("" if "*" in phrase else " "))
    return re.compile(f" (?:{'|'.join(choices)})" if choices else "(?!)")
