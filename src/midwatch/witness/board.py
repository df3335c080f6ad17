"""All that the witness remembers. It is stored as JSON, so a field that is added needs a default.

Instants are UTC milliseconds.
"""

import secrets
from collections.abc import Iterator, Mapping
from typing import Literal, Self

import msgspec
from msgspec import Struct

from midwatch.store.records import Key
from midwatch.witness.results import Finding, Result, Verdict

# What a recipient is to be told of an incident.
News = Literal["opened", "worse", "escalated", "reminder", "resolved"]


def kind_of(finding: Finding) -> str:
    """Findings of one check and one kind are one incident."""
    return finding.code + " (event)" * finding.event


class Trend(Struct):
    """How the number that a check watches has moved."""

    last: float
    rises: int = 0
    falls: int = 0
    stills: int = 0


class Sighting(Struct):
    """A finding that has not lasted long enough to be an incident."""

    since_ms: int
    predates: bool  # it was there at the check's very first run


class Span(Struct, array_like=True):
    """A stretch of time in which a check's verdict stayed the same."""

    since: int
    until: int
    verdict: Verdict


class Track(Struct, omit_defaults=True):
    """One check's latest run, and what it has seen lately."""

    target: str
    settings: str = ""  # a hash of them
    result: Result | None = None
    ran_ms: int | None = None
    due_ms: int = 0
    memory: str | None = None
    sightings: dict[str, Sighting] = {}  # by kind of finding, as are the next two
    blips: dict[str, list[int]] = {}  # sightings that went away again
    openings: dict[str, list[int]] = {}
    unknown_since_ms: int | None = None
    trend: Trend | None = None
    spans: list[Span] = []


class Incident(Struct, kw_only=True, omit_defaults=True):
    """All of one check's findings with one code, for as long as there is any."""

    id: str
    check: str
    code: str
    findings: list[Finding]
    count: int
    known: list[str] = []  # which of them have been counted as news
    fresh: bool = False  # there is a finding of which nobody has been told
    seen_ms: int
    opened_ms: int
    predates: bool = False
    flapping: bool = False
    clear_since_ms: int | None = None
    closed_ms: int | None = None
    outcome: Literal["recovered", "acknowledged", "removed"] | None = None
    acked_ms: int | None = None
    acked_by: str | None = None
    not_before_ms: int = 0
    level: int = 0  # the highest that has been told
    told_ms: int | None = None  # when it was last news
    next_ms: int | None = None  # its next escalation or reminder
    reminders: int = 0
    updates: int = 0
    accepted: dict[str, int] = {}  # by recipient: when a route first took a page about it

    @property
    def kind(self) -> str:
        return kind_of(self.findings[0])

    @property
    def is_event(self) -> bool:
        return all(finding.event for finding in self.findings)

    @property
    def is_cause(self) -> bool:
        return any(finding.cause for finding in self.findings)


class Notice(Struct):
    news: News
    at_ms: int


class Failure(Struct):
    since_ms: int
    error: str


class Inbox(Struct, omit_defaults=True):
    """What one recipient has yet to be told. Whatever waits here goes out as one page."""

    notices: dict[str, Notice] = {}  # by incident
    tests: list[int] = []  # routes that are due a test page
    page: str | None = None  # the id of the page that is being tried
    route: int = 0
    rounds: int = 0  # of tries in which every route failed
    failing_since_ms: int | None = None
    due_ms: int = 0
    tried_ms: int = 0
    doubts: int = 0  # tries that may have arrived
    spent_ms: int = 0  # when its allowance of pages is whole again
    errors: dict[int, Failure] = {}  # by route
    routes: str = ""  # a hash, by which new routes are known and tested
    tested_ms: int | None = None
    retested_ms: int = 0
    accepted_ms: int | None = None
    acked_ms: int | None = None


class Sent(Struct, omit_defaults=True):
    """A page. It is recorded before it is sent, so that its link works whatever becomes of it."""

    recipient: str
    at_ms: int
    title: str
    incidents: list[str] = []
    route: str = ""
    receipt: str | None = None
    acked_ms: int | None = None


class Silence(Struct):
    until_ms: int
    reason: str = ""


class Own(Struct, omit_defaults=True):
    born: str = msgspec.field(default_factory=lambda: secrets.token_hex(4))  # tells its ids apart
    alive_ms: int | None = None
    gaps: list[tuple[int, int]] = []  # when each ended, and how long it was
    last_id: int = 0
    heartbeat_ms: int | None = None
    heartbeat_error: str | None = None


class Board(Struct):
    own: Own = msgspec.field(default_factory=Own)
    tracks: dict[str, Track] = {}
    incidents: dict[str, Incident] = {}  # the open ones
    closed: dict[str, Incident] = {}
    inboxes: dict[str, Inbox] = {}
    pages: dict[str, Sent] = {}
    silences: dict[str, Silence] = {}  # by check

    def next_id(self) -> str:
        self.own.last_id += 1
        return str(self.own.last_id)

    def incident(self, incident_id: str) -> Incident | None:
        return self.incidents.get(incident_id) or self.closed.get(incident_id)

    def records(self) -> Iterator[tuple[Key, Struct]]:
        yield ("own", ""), self.own
        for kind in self.__struct_fields__[1:]:
            for name, record in getattr(self, kind).items():
                yield (kind, name), record

    @classmethod
    def load(cls, records: Mapping[Key, str]) -> Self:
        """Raises msgspec.DecodeError."""
        kinds: dict[str, dict[str, msgspec.Raw]] = {}
        for (kind, name), value in records.items():
            kinds.setdefault(kind, {})[name] = msgspec.Raw(value)
        whole = {**kinds, "own": kinds.get("own", {}).get("", {})}
        return msgspec.json.decode(msgspec.json.encode(whole), type=cls)
