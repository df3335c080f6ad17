"""The heuristics: which labels and words make an issue urgent, stale, or a defect of a class."""

import re
from collections.abc import Iterable
from functools import lru_cache
from pathlib import Path
from typing import Annotated

from midwatch.core import config
from midwatch.core.errors import ConfigError
from midwatch.core.paths import exists
from midwatch.core.toml import read_toml
from midwatch.radar.issues import Issue
from midwatch.radar.words import finder, spaced

PACKAGED = Path(__file__).with_name("rules.toml")
MOST_PHRASES = 500  # of one list
MOST_NAMES = 50  # of priorities, and of classes

_NOTHING = finder(())


def _phrases(value: object) -> re.Pattern[str]:
    if len(phrases := config.strings(value)) > MOST_PHRASES:
        raise ValueError(f"has more than {MOST_PHRASES} phrases")
    return finder(phrases)


Phrases = Annotated[re.Pattern[str], _phrases]


class Rule(config.Settings, frozen=True, eq=False):
    labels: Phrases = _NOTHING
    titles: Phrases = _NOTHING
    unless: Phrases = _NOTHING

    def fits(self, issue: Issue) -> bool:
        if any(_fits_label(self, label) for label in issue.labels or ()):
            return True
        return self.titles is not _NOTHING and self._finds(self.titles, issue.title)

    def _finds(self, phrases: re.Pattern[str], text: str) -> bool:
        words = spaced(text)
        return bool(phrases.search(words)) and not self.unless.search(words)


@lru_cache(maxsize=16_384)
def _fits_label(rule: Rule, label: str) -> bool:
    return rule._finds(rule.labels, label)


class Bots(config.Settings, frozen=True):
    logins: Phrases = _NOTHING

    def include(self, login: str) -> bool:
        return login.endswith("[bot]") or bool(self.logins.search(spaced(login)))


class Rules(config.Settings, frozen=True):
    priorities: dict[str, Rule]
    decision: Rule
    fix_pending: Rule
    stale: Rule
    duplicate: Rule
    bots: Bots
    not_defects: Rule
    classes: dict[str, Rule]

    def __post_init__(self) -> None:
        if max(len(self.priorities), len(self.classes)) > MOST_NAMES:
            raise ValueError(f"there may be at most {MOST_NAMES} priorities, and as many classes")

    def priority(self, issue: Issue) -> str | None:
        return next(iter(_fitting(self.priorities, issue)), None)

    def classes_of(self, issue: Issue) -> list[str]:
        return [] if self.not_defects.fits(issue) else list(_fitting(self.classes, issue))


def _fitting(rules: dict[str, Rule], issue: Issue) -> Iterable[str]:
    return (name for name, rule in rules.items() if rule.fits(issue))


def load(path: Path | None = None) -> Rules:
    """A table that the file leaves out stays as packaged. Raises ConfigError."""
    tables = read_toml(PACKAGED)
    if path:
        if not exists(path):
            raise ConfigError(f"{path} does not exist. `midwatch radar --print-rules` gives one.")
        tables |= read_toml(path)
    return config.Table(tables, path or PACKAGED).parse(Rules)
