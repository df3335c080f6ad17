"""The config's [roles] table: what cannot be detected."""

from collections.abc import Iterator, Mapping
from typing import Annotated

from msgspec import field

from midwatch.core import config
from midwatch.core.config import Seconds, Settings, Table, Text
from midwatch.witness.checks.base import Check, Name


def _labels(value: object) -> tuple[str, ...]:
    if not isinstance(value, str | list):
        raise ValueError('must be a name in quotes, or a list such as ["a", "b"]')
    return tuple(map(config.text, [value] if isinstance(value, str) else config.strings(value)))


Labels = Annotated[tuple[str, ...], _labels]


class Uses(Settings, frozen=True, kw_only=True):
    """What one role runs on, under names of the user's choosing. An empty list means none."""

    process: Labels | None = None
    host: Labels | None = None
    disk: Labels | None = None
    credential: Labels | None = None
    queue: Labels | None = None
    channel: Labels | None = None

    def __post_init__(self) -> None:
        if self.host == ():  # it would pass for being on another host than every other role
            raise ValueError("`host` cannot be empty. Name it, or leave it out")


class OfCheck(Settings, frozen=True, kw_only=True):
    produce: Uses = Uses()
    record: Uses = Uses()
    evidence_kept_s: Seconds | None = field(default=None, name="evidence_kept")
    confirmed_by: Name | None = None


class Told(Settings, frozen=True, kw_only=True):
    produce: Uses = Uses()
    record: Uses = Uses()
    alert: Uses = Uses()
    handle: Uses = Uses()
    checks: dict[str, OfCheck] = field(default_factory=dict)
    records_kept_s: Seconds | None = field(default=None, name="records_kept")
    evidence_kept_s: Seconds | None = field(default=None, name="evidence_kept")
    approves: Labels | None = None
    stops: Labels | None = None
    records: Labels | None = None
    watched_by: Text | None = None

    def of(self, check: str) -> OfCheck:
        return self.checks.get(check) or OfCheck()


def parse(table: Table | None, checks: Mapping[str, Check]) -> Told:
    """Raises ConfigError."""
    if table is None:
        return Told()
    told = table.parse(Told)
    for key, fault in _faults(told, checks):
        table.fail(key, fault)
    return told


def _faults(told: Told, checks: Mapping[str, Check]) -> Iterator[tuple[str, str]]:
    for name, about in told.checks.items():
        if name not in checks:
            yield f"checks.{name}", f"there is no check named {name!r}"
        if other := about.confirmed_by:
            key = f"checks.{name}.confirmed_by"
            if other not in checks:
                yield key, f"there is no check named {other!r}"
            elif rests_on_claim(checks[other]):
                yield key, f"{other!r} rests on a claim itself, and so can confirm nothing"


def rests_on_claim(check: Check) -> bool:
    return (check.basis or check.rests_on) == "claim"
