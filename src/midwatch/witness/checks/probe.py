"""What the checks of outside evidence share: a target that is read, and may fail to be."""

from midwatch.core.errors import MidwatchError
from midwatch.witness.checks.base import Check, Look
from midwatch.witness.results import Finding, Result

_ACTIONS = {
    "bad-instant": "Look at what writes it, and at its clock. If it has no zone, set `timezone`.",
    "bad-status": "Read the server's log.",
    "command-failed": "Run the command by hand, in the config's folder.",
    "empty-result": "Find out whether anything was ever written there, or what removed it.",
    "malformed": "Look at what produces it: it may have been cut off, or be an error page.",
    "missing": "Find out what removed it. If it has moved, correct the check.",
    "no-answer": "See whether it is running, and read its log.",
    "process-dead": "Read the end of its log, then start it.",
    "process-frozen": "Look for a debugger or a Ctrl-Z. Continue it with `kill -CONT`.",
    "query-failed": "Run the query by hand. What it reads may have been dropped or renamed.",
    "store-corrupt": "Stop its writer, copy the file with its -wal file, and restore a backup.",
}


class Fault(MidwatchError):
    """The target is so wrong that nothing more can be judged of it."""

    def __init__(self, code: str, detail: str, evidence: str = "") -> None:
        super().__init__(detail)
        self.code, self.evidence = code, evidence

    def finding(self, subject: str) -> Finding:
        return Finding(
            code=self.code,
            subject=subject,
            detail=str(self),
            evidence=self.evidence,
            action=_ACTIONS[self.code],
            cause=True,
        )


class Probe(Check, frozen=True, kw_only=True):
    @property
    def subject(self) -> str:
        raise NotImplementedError

    @property
    def patience_s(self) -> float:
        """Less than `timeout`, so that a silent target is a failure and not an unknown."""
        return self.timeout_s * 0.8

    async def observe(self, look: Look, result: Result) -> None:
        """Add to `result`, or raise Fault."""
        raise NotImplementedError

    async def run(self, look: Look) -> Result:
        result = Result()
        try:
            await self.observe(look, result)
        except Fault as fault:
            result.findings.append(fault.finding(self.subject))
            result.summary = str(fault)
        return result
