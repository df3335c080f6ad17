"""What an examination finds."""

from pathlib import Path
from typing import Literal, NamedTuple

Code = Literal[
    "store-corrupt",
    "store-emptied",
    "store-missing",
    "store-inconsistent",
    "store-replaced",
    "store-altered",
    "settings-invalid",
    "unfinished",
    "unknown",
]


class Finding(NamedTuple):
    code: Code
    path: Path
    detail: str
    action: str = ""
    repairable: bool = False  # worth a try; only the try can tell


class Examination(NamedTuple):
    findings: list[Finding]
    unknown: list[Finding]
    notes: list[str]
    databases: int
    settings: int

    @property
    def verdict(self) -> Literal["ok", "failing", "unknown"]:
        return "failing" if self.findings else "unknown" if self.unknown else "ok"
