"""A check's `fresh`: the instant that it watches may be no older than this."""

from collections.abc import Mapping
from datetime import UTC, datetime, tzinfo
from typing import Annotated

import msgspec
from msgspec import Struct

from midwatch.core.clock import instant, spoken
from midwatch.core.config import Seconds
from midwatch.core.expressions import Expression, Failed, show
from midwatch.witness.checks import conditions, instants
from midwatch.witness.checks.base import Look
from midwatch.witness.checks.probe import Fault, Probe
from midwatch.witness.results import Finding, Result

SKEW_MS = 300_000  # how far another machine's clock may run ahead of ours
_ZONES: dict[str, tzinfo | None] = {"UTC": UTC, "this machine's zone": None}


class Pin(Struct, omit_defaults=True):
    """How an instant with no zone has been read so far."""

    zone: str = ""
    value: str = ""
    at_ms: int = 0


class Dated(Probe, frozen=True, kw_only=True):
    fresh_s: Seconds | None = msgspec.field(default=None, name="fresh")

    def judge_age(self, at_ms: int, what: str, seen: str, look: Look, result: Result) -> None:
        """Add `stale` or `bad-instant`, or ask to be run again when the deadline falls."""
        assert self.fresh_s
        age_s = (look.clock.now_ms() - at_ms) / 1000
        evidence = f"{seen}, which is {instant(at_ms):%Y-%m-%d %H:%M:%S} UTC"
        if age_s * 1000 < -SKEW_MS:
            detail = f"{what} lies {spoken(-age_s)} in the future, which would hide a stop"
            result.findings.append(Fault("bad-instant", detail, evidence).finding(self.subject))
            return
        result.value = max(age_s, 0)
        result.summary = f"{what} is {spoken(result.value)} old"
        if age_s <= self.fresh_s:
            result.again_s = self.fresh_s - age_s + 0.05
            return
        result.findings.append(
            Finding(
                code="stale",
                subject=self.subject,
                detail=f"{result.summary}, which is past the {spoken(self.fresh_s)} allowed",
                evidence=evidence,
                action="Find out why whatever writes it has stopped.",
                since_ms=at_ms,
                allowed_s=self.fresh_s,
            )
        )


class Stamped(Dated, frozen=True, kw_only=True):
    """For an instant that someone else stored, in any form."""

    timezone: Annotated[tzinfo, instants.zone] | None = None

    def judge_stamp(
        self, value: object, pin: Pin, look: Look, result: Result, written_ms: int | None = None
    ) -> None:
        """`written_ms` is when the file that holds it last changed, if that is known."""
        found = instants.parse(value)
        if found is None:
            said = value.reason if isinstance(value, Failed) else f"it is {show(value)}"
            fault = Fault("bad-instant", f"`fresh` needs an instant, but {said}", said)
            result.findings.append(fault.finding(self.subject))
            return
        seen = f"the value is {show(value)}"
        if found.tzinfo:
            (at_ms,) = instants.readings_ms(found, None)
        else:
            at_ms = self._place(found, pin, look.clock.now_ms(), written_ms)
            if pin.zone and not self.timezone:
                seen += f", read in {pin.zone} (set `timezone` if that is wrong)"
        self.judge_age(at_ms, "its latest time", seen, look, result)

    def judge_pick(
        self, at: Expression, values: Mapping[str, object], pin: Pin, look: Look, result: Result
    ) -> None:
        self.judge_stamp(at.evaluate(conditions.scope(values, look)), pin, look, result)

    def _place(self, naive: datetime, pin: Pin, now_ms: int, written_ms: int | None) -> int:
        """A value keeps its first reading: another would come due later, and look fresh then."""
        if pin.value == (value := f"{naive} {self.timezone}"):
            return pin.at_ms
        zones = {"": self.timezone} if self.timezone else _ZONES
        every = {name: instants.readings_ms(naive, zone) for name, zone in zones.items()}
        readings = {name: _latest_past(found, now_ms) for name, found in every.items()}
        if len(set(readings.values())) > 1:
            assert self.fresh_s
            at_ms = _choose(readings, pin, now_ms - round(self.fresh_s * 1000), now_ms, written_ms)
        else:
            at_ms = min(readings.values())
        if len({ms for found in every.values() for ms in found}) > 1:
            pin.value, pin.at_ms = value, at_ms
        return at_ms


def _latest_past(readings: list[int], now_ms: int) -> int:
    return max((ms for ms in readings if ms <= now_ms + SKEW_MS), default=min(readings))


def _choose(
    readings: dict[str, int], pin: Pin, oldest_ms: int, now_ms: int, written_ms: int | None
) -> int:
    """Keep to the pinned zone unless it is impossible. Pin the one zone that fits."""
    possible = {name: ms for name, ms in readings.items() if ms <= now_ms + SKEW_MS}
    if pin.zone in possible:
        return possible[pin.zone]
    if written_ms is not None:  # nothing was recorded after the file's last change
        possible = {n: ms for n, ms in possible.items() if ms <= written_ms + SKEW_MS} or possible
    fresh = {name: ms for name, ms in possible.items() if ms >= oldest_ms}
    if pin.zone and not fresh:  # a stray value from the future teaches nothing
        return readings[pin.zone]
    if len(fitting := fresh or possible) == 1:
        (pin.zone,) = fitting
    return max(fitting.values(), default=min(readings.values()))


def needs_fresh(check: Dated, at: Expression | None) -> None:
    if at and not check.fresh_s:
        raise ValueError('`at` picks the instant for `fresh`. Add fresh = "10m", or remove `at`.')
