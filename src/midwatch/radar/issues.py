"""What is known of a project's issues, wherever it came from. None means that it was not said."""

from collections.abc import Mapping
from datetime import datetime

from msgspec import Struct

MOST_ROWS = 1_000_000  # of one source

Key = tuple[str, int, datetime | None]


class Issue(Struct, frozen=True, kw_only=True, omit_defaults=True, gc=False):
    """Or a pull request, since GitHub lists the two together."""

    repo: str = ""  # owner/name, in lower case
    number: int  # below zero where a dump gives none, only to tell its rows apart
    title: str = ""
    url: str | None = None
    is_open: bool | None = None
    created_at: datetime
    updated_at: datetime | None = None
    closed_at: datetime | None = None  # never on an open one
    reason: str | None = None
    labels: tuple[str, ...] | None = None
    comments: int | None = None
    closer: str | None = None  # a login, which for an app ends in [bot]
    has_fix: bool | None = None  # GitHub links a pull request or a commit that fixes it
    is_pull: bool = False
    is_merged: bool = False
    promises: tuple[int, ...] = ()  # the issues that a pull request's text says it fixes

    @property
    def key(self) -> Key:
        """Where the repository is not named, only the time of opening tells two of a number
        apart."""
        return self.repo, self.number, None if self.repo else self.created_at

    @property
    def is_numbered(self) -> bool:
        return self.number >= 0

    @property
    def last_event_at(self) -> datetime:
        return max(at for at in (self.created_at, self.updated_at, self.closed_at) if at)


class Caveat(Struct, frozen=True):
    code: str
    detail: str
    partial: bool = False  # issues are missing, or may be


class Data(Struct, kw_only=True):
    name: str
    rows: list[Issue]  # each once
    taken_at: datetime | None  # for a dump, which does not say, that of its newest event
    saved_at: datetime | None = None  # of a dump's file
    is_dump: bool = False
    repeats: int = 0
    caveats: list[Caveat] = []
    is_interrupted: bool = False  # GitHub stopped answering; another run may get further

    @property
    def issues(self) -> list[Issue]:
        return [row for row in self.rows if not row.is_pull]

    def correct(self, found: Mapping[Key, Issue | None]) -> None:
        """None removes the row."""
        self.rows = [new for row in self.rows if (new := found.get(row.key, row))]
