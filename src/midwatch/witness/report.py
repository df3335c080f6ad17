"""What `check` and `witness status` say. These shapes are public, as `--json` prints them."""

from collections.abc import Iterable
from datetime import datetime

from msgspec import Struct

from midwatch.core.clock import instant
from midwatch.witness.checks.base import Check
from midwatch.witness.checks.kinds import kind_of
from midwatch.witness.results import Basis, Finding, Result, Verdict, worst

_LATEST_MS = 253_402_300_000_000


class Found(Struct, frozen=True, kw_only=True):
    check: str
    code: str
    subject: str
    detail: str
    since: datetime | None
    evidence: str
    action: str
    basis: Basis


class Remark(Struct, frozen=True):
    check: str
    detail: str


class Checked(Struct, frozen=True, kw_only=True):
    name: str
    kind: str
    target: str
    verdict: Verdict
    basis: Basis
    summary: str
    coverage: dict[str, str]
    ran_at: datetime | None = None
    quiet: str | None = None  # why it pages nobody now


class Report(Struct, kw_only=True):
    verdict: Verdict = "unknown"
    findings: list[Found] = []
    unknown: list[Remark] = []
    advice: list[Remark] = []
    checks: list[Checked] = []

    def add(self, checked: Checked, result: Result) -> None:
        name = checked.name
        self.checks.append(checked)
        self.findings += found(name, result.findings)
        self.unknown += [Remark(name, doubt.detail) for doubt in result.doubts]
        self.advice += [Remark(name, advice) for advice in result.advice]

    def conclude(self) -> None:
        doubts: list[Verdict] = ["unknown"] if self.unknown else []
        failures: list[Verdict] = ["failing"] if self.findings else []
        self.verdict = worst([*(check.verdict for check in self.checks), *doubts, *failures])


def checked(check: Check, result: Result) -> Checked:
    return Checked(
        name=check.name,
        kind=kind_of(check),
        target=check.footprint().target,
        verdict=result.verdict,
        basis=check.basis or check.rests_on,
        summary=result.summary,
        coverage=result.coverage,
    )


def found(check: str, findings: Iterable[Finding]) -> list[Found]:
    return [
        Found(
            check=check,
            code=finding.code,
            subject=finding.subject,
            # Whole in itself, for a program that reads no other field.
            detail=f"{finding.detail} ({finding.evidence})" if finding.evidence else finding.detail,
            since=at(finding.since_ms),
            evidence=finding.evidence,
            action=finding.action,
            basis=finding.basis or "evidence",
        )
        for finding in sorted(findings, key=lambda finding: not finding.cause)
    ]


def at(ms: int | None) -> datetime | None:
    return instant(ms) if ms is not None and 0 <= ms < _LATEST_MS else None
