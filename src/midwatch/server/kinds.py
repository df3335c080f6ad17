"""The kinds of file that people write: how each is told from the others, and how it is read."""

from collections.abc import Collection
from pathlib import Path
from typing import NamedTuple

from midwatch.core.errors import ConfigError


class Kind(NamedTuple):
    name: str
    marks: str  # keys at the top of the file, which tell it from the other kinds
    reader: str  # given a path, it only reads, and raises one of our errors or a group of them


_RADAR_RULES = "priorities decision fix_pending stale duplicate bots not_defects classes"
KINDS = (
    Kind("gateway", "agent agents channels models gate schedules turns", "server.checking:gateway"),
    Kind("witness", "checks recipients heartbeat trial", "server.checking:witness"),
    Kind("policy", "default rules exempt totals tools shadow cases", "gate.policy:load"),
    Kind("target", "start extends", "drill.target:read"),
    Kind("radius", "witness outside gateway recorder route", "drill.radius.live:Live"),
    Kind("radar", _RADAR_RULES, "radar.rules:load"),
)


def kind_of(path: Path, keys: Collection[str]) -> Kind | None:
    """The one with the most marks, so that a stray key is then reported as the mistake it is.

    Between equals the file's name decides.
    """

    def fit(kind: Kind) -> tuple[int, bool]:
        return _marks(kind, keys), path.stem.lower().endswith(kind.name)

    return best if any(fit(best := max(KINDS, key=fit))) else None


def is_a(name: str, path: Path, keys: Collection[str]) -> bool:
    return (kind := kind_of(path, keys)) is not None and kind.name == name


def require(name: str, path: Path, keys: Collection[str]) -> None:
    """Refuses a file whose keys say that it is of another kind. Any may have any name."""
    if (kind := kind_of(path, keys)) and kind.name != name and _marks(kind, keys):
        raise ConfigError(f"{path} is a {kind.name} file. This needs a {name}'s config")


def _marks(kind: Kind, keys: Collection[str]) -> int:
    return len({key.lower() for key in keys}.intersection(kind.marks.split()))
