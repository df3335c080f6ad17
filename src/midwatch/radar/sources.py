"""Whether a word on the command line is a file or a repository."""

import os.path
import re
from pathlib import Path

from midwatch.core.errors import InvalidInput, NotFound
from midwatch.radar.rows import REPO

MOST_SOURCES = 8

_ADDRESS = re.compile(
    rf"(?:https?://)?(?:www\.)?github\.com/({REPO})(?:/issues(?:\?.*)?)?/?", re.ASCII | re.I
)
_DUMP_SUFFIXES = (".json", ".jsonl", ".ndjson", ".gz", ".txt")


def identify(word: str) -> Path | str:
    """A repository is given as owner/name, in lower case."""
    is_folder = os.path.isdir(word)  # noqa: PTH112, since Path's raises on a name that is too long
    if os.path.exists(word) and not is_folder:  # noqa: PTH110
        return Path(word)
    if address := _ADDRESS.fullmatch(word):
        return address[1].lower().removesuffix(".git")
    # A misspelt dumps/issues.json must not be sent to GitHub as a repository's name.
    if re.fullmatch(REPO, word, re.ASCII) and not word.lower().endswith(_DUMP_SUFFIXES):
        return word.lower()
    what = "is a folder" if is_folder else "does not exist, or may not be read"
    raise NotFound(f"{word!r} {what}. Name a saved dump, or a repository as owner/repo")


def identify_all(words: tuple[str, ...]) -> list[Path | str]:
    if not 1 <= len(words) <= MOST_SOURCES:
        raise InvalidInput(f"name 1 to {MOST_SOURCES} sources: each a saved dump, or owner/repo")
    return list(dict.fromkeys(map(identify, words)))
