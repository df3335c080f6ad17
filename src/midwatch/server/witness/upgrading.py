"""The witness as an upgrade needs it: silent for a while, and asked for its opinion."""

import asyncio
from pathlib import Path

from midwatch.core.clock import Clock
from midwatch.core.secrets import recordable
from midwatch.server.witness import config, control
from midwatch.witness.actions import Hush
from midwatch.witness.escalation import EVERY_CHECK
from midwatch.witness.keeper import read_board
from midwatch.witness.once import check_once

_REASON = "midwatch upgrade"


class Bystander:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._is_silenced = False
        self._theirs: tuple[int, str] = (0, "")  # a person's own silence, which ours replaces

    def silence(self, for_s: float) -> None:
        now_ms = Clock().now_ms()
        if for_s:
            board = read_board(config.locate(self._path).state)
            if board and (found := board.silences.get(EVERY_CHECK)) and found.reason != _REASON:
                self._theirs = (found.until_ms, found.reason)
        theirs_s = max(self._theirs[0] - now_ms, 0) / 1000
        if for_s > theirs_s:
            self._hush(for_s, _REASON)
            self._is_silenced = True
        elif self._is_silenced:
            self._hush(theirs_s, self._theirs[1])

    def _hush(self, for_s: float, reason: str) -> None:
        asyncio.run(control.act(self._path, Hush(EVERY_CHECK, for_s, reason)))

    def troubles(self) -> dict[str, str]:
        plan = config.load(self._path, checks_only=True).plan
        report = asyncio.run(check_once(plan.checks, plan.base, read_board(plan.state), Clock()))
        found = [(each.check, each.code, each.detail) for each in report.findings]
        found += [(each.check, "unknown", each.detail) for each in report.unknown]
        return {
            f"{check} {code}": recordable(f"{check}: {code} ({detail})", 200)
            for check, code, detail in found
        }
