"""The `command` kind: a program's exit code and what it prints."""

import math
import shlex
from typing import Annotated

from midwatch.core import config
from midwatch.core.clock import spoken
from midwatch.core.expressions import Expression, Failed, Variables
from midwatch.core.secrets import excerpt
from midwatch.witness.checks import conditions, freshness, programs, texts
from midwatch.witness.checks.base import CannotTell, Footprint, Look
from midwatch.witness.checks.conditions import Conditions
from midwatch.witness.checks.freshness import Pin, Stamped
from midwatch.witness.checks.probe import Fault
from midwatch.witness.results import Result

_VARIABLES: Variables = {
    "exit_code": int,
    "stdout": str,
    "stderr": str,
    "value": object,
    "json": object,
}


class CommandCheck(Stamped, frozen=True, kw_only=True):
    command: Annotated[tuple[str, ...], config.command]
    at: Annotated[Expression, conditions.picker(_VARIABLES)] | None = None
    expect: Annotated[Conditions, conditions.parser(_VARIABLES)] = ()

    def __post_init__(self) -> None:
        freshness.needs_fresh(self, self.at)

    @property
    def subject(self) -> str:
        """Its arguments are left out, since any of them may be a password."""
        return f"{shlex.quote(self.command[0])} ({self.name})"

    def footprint(self) -> Footprint:
        watches_a_number = "value" in conditions.names(*self.expect) and not self.fresh_s
        return Footprint(
            target=self.subject,
            deadline_s=self.fresh_s or 0,
            bounded=not watches_a_number or conditions.caps(self.expect),
        )

    async def observe(self, look: Look, result: Result) -> None:
        ran = await programs.run(self.command, self.patience_s, folder=look.base)
        if ran.code is None:
            detail = f"it did not finish within {spoken(self.patience_s)}, and was ended"
            raise Fault("no-answer", detail, ran.last_words)
        ending = f"exit code {ran.code}" if ran.code >= 0 else f"signal {-ran.code}"
        if ran.code and "exit_code" not in conditions.names(*self.expect):
            raise Fault("command-failed", f"it ended with {ending}", ran.last_words)
        values = self._read(ran)
        result.summary = ending
        if isinstance(number := values.get("value"), int | float):
            result.value, result.summary = float(number), f"the value is {number}"
        await conditions.judge_aside(self.expect, values, look, self.subject, result)
        if self.at:
            self.judge_pick(self.at, values, look.recall(Pin), look, result)
        elif self.fresh_s:
            self.judge_stamp(ran.stdout, look.recall(Pin), look, result)

    def _read(self, ran: programs.Ran) -> dict[str, object]:
        wanted = conditions.names(*self.expect, self.at)
        if ran.cut & (wanted | ({"stdout"} if wanted & {"value", "json"} else set())):
            raise CannotTell(f"it prints more than {programs.OUTPUT_BYTES:,} bytes")
        values: dict[str, object] = {
            "exit_code": ran.code,
            "stdout": ran.stdout.strip(),
            "stderr": ran.stderr.strip(),
        }
        if "value" in wanted:
            values["value"] = _number(ran.stdout)
        if "json" in wanted:
            values["json"] = texts.required_json(ran.stdout)
        return values


def _number(text: str) -> int | float | Failed:
    try:
        if math.isfinite(number := float(text)):
            return int(text) if text.strip().lstrip("+-").isdecimal() else number
    except ValueError:
        pass
    return Failed(f"it printed {excerpt(text, 80) or 'nothing'}, which is no number")
