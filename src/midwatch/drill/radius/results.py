"""What a run found. These shapes are public: `--json` prints them, and the record keeps them."""

import os
from datetime import datetime
from pathlib import Path
from typing import BinaryIO, Literal

import msgspec
from msgspec import Struct

from midwatch.core.errors import InvalidInput

Role = Literal["gateway", "recorder", "witness", "route"]
ROLES: tuple[Role, ...] = ("gateway", "recorder", "witness", "route")
Verdict = Literal["pass", "fail", "unknown", "skipped"]


class Inconclusive(Exception):
    """Whatever happens next would say nothing about the stack."""


class Limits(Struct, frozen=True, kw_only=True):
    page_s: float
    ack_s: float | None = None
    recovery_s: float = 300  # for the stack to be well again


class Figures(Struct):
    role: Role
    verdict: Verdict = "unknown"
    page_s: float | None = None  # both count from the stop
    ack_s: float | None = None
    page: str | None = None  # what it was about
    reason: str = ""


class Report(Struct, kw_only=True):
    verdict: Verdict = "unknown"
    stack: Literal["throwaway", "live"]
    file: str | None
    at: datetime
    seconds: float = 0
    limits: Limits
    ack_simulated: bool
    roles: list[Figures]
    not_restored: list[str] = []
    doubts: list[str] = []
    interrupted: bool = False

    def conclude(self) -> None:
        verdicts = {each.verdict for each in self.roles} - {"skipped"}
        if self.not_restored or "fail" in verdicts:
            self.verdict = "fail"
        elif verdicts == {"pass"} and not self.doubts:
            self.verdict = "pass"

    @property
    def exit_code(self) -> int:
        if self.interrupted and not self.not_restored:
            return 130
        return {"pass": 0, "fail": 1}.get(self.verdict, 3)


def open_record(path: Path) -> BinaryIO:
    """Before the drill, so that nothing is stopped for figures that could not be kept."""
    try:
        return path.open("a+b")
    except OSError as error:
        raise InvalidInput(
            f"{path} cannot be written: {error.strerror or error}. Name another with --record"
        ) from None


def append(records: BinaryIO, report: Report) -> None:
    line = msgspec.json.encode(report) + b"\n"
    if size := records.seek(0, os.SEEK_END):
        records.seek(size - 1)
        if records.read(1) != b"\n":  # a torn last line must not spoil this one
            line = b"\n" + line
    records.write(line)
