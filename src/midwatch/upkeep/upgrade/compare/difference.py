"""One thing that an upgrade did to one file."""

import re
from collections.abc import Sequence
from fnmatch import fnmatchcase

from msgspec import Struct

from midwatch.core.secrets import recordable
from midwatch.upkeep.disk import shown

_TOKEN = re.compile(r"(?=[\w+/=-]{0,200}\d)[\w+/=-]{16,}", re.ASCII)


class Difference(Struct, frozen=True):
    path: str
    part: str  # a table, a list or a key; "" for the whole file
    what: str
    count: int = 1  # how many records or values
    is_loss: bool = True

    @property
    def where(self) -> str:
        return f"{self.path}:{self.part}" if self.part else self.path

    def __str__(self) -> str:
        return f"{self.where}: {self.what}"

    def is_named_by(self, patterns: Sequence[str]) -> bool:
        """A pattern may name it, or any folder, file or key above it."""
        for pattern in (shown(each).removeprefix("./").rstrip("/") for each in patterns):
            below = (f"{pattern}.",) if ":" in pattern else (f"{pattern}/", f"{pattern}:")
            if self.where == pattern or self.where.startswith(below):
                return True
            if fnmatchcase(self.where, pattern) or fnmatchcase(self.path, pattern):
                return True
        return False


def loss(path: str, key: Sequence[str], what: str, count: int = 1) -> Difference:
    return Difference(shown(path), dotted(key), recordable(what), count)


def note(path: str, key: Sequence[str], what: str) -> Difference:
    return Difference(shown(path), dotted(key), recordable(what), is_loss=False)


def dotted(key: Sequence[str]) -> str:
    return recordable(masked(".".join(name for name in key if name not in ("", "[]"))), 200)


def masked(name: str) -> str:
    """Sessions and keys are often kept by their own secret."""
    return _TOKEN.sub(lambda found: found[0][:4] + "*", name)
