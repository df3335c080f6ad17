"""Running one check once, so that whatever goes wrong in it becomes its result."""

import asyncio
import logging
import traceback

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from midwatch.core.clock import spoken
from midwatch.core.errors import MidwatchError, describe
from midwatch.core.logs import log
from midwatch.core.secrets import recordable
from midwatch.witness.checks.base import Check, Look, NoPath
from midwatch.witness.results import Doubt, Finding, Result

_EVIDENCE_CHARS = 2_000


class Seen(Struct, frozen=True):
    result: Result
    memory: bytes | None  # what the next run recalls
    no_path: NoPath | None = None  # then `result` blames the other side, which may be unjust


async def look_at(check: Check, look: Look) -> Seen:
    """Never raises. Texts come back without secrets, bounded, and every finding has its basis."""
    memory, no_path = look.stored, None
    try:
        async with asyncio.timeout(check.timeout_s) as limit:
            result = await check.run(look)
        if look.memory is not None:
            memory = msgspec.json.encode(look.memory)
    except NoPath as error:
        result, no_path = Result(findings=[_unreachable(check, error)]), error
    except (MidwatchError, OSError) as error:
        late = f"the check did not finish within {spoken(check.timeout_s)}"
        result = Result(doubts=[Doubt(late if limit.expired() else describe(error))])
    except Exception as error:  # noqa: BLE001 (a bug in one check must not end the others)
        log(logging.ERROR, "check.crashed", check=check.name, traceback=traceback.format_exc())
        result = Result(doubts=[Doubt(f"the check itself failed: {describe(error)}")])
    return Seen(_cleaned(result, check), memory, no_path)


def _unreachable(check: Check, error: NoPath) -> Finding:
    return Finding(
        code="unreachable",
        subject=check.footprint().target,
        detail="its machine cannot be reached",
        evidence=str(error),
        action="Check that machine, its name and its network.",
        basis="evidence",
        cause=True,
    )


def _cleaned(result: Result, check: Check) -> Result:
    findings = [
        replace(
            finding,
            subject=recordable(finding.subject),
            detail=recordable(finding.detail),
            evidence=recordable(finding.evidence, _EVIDENCE_CHARS),
            action=recordable(finding.action),
            basis=finding.basis or check.basis or check.rests_on,
        )
        for finding in result.findings
    ]
    return replace(
        result,
        findings=findings,
        doubts=[replace(doubt, detail=recordable(doubt.detail)) for doubt in result.doubts],
        advice=[recordable(advice) for advice in result.advice],
        coverage={recordable(part): recordable(text) for part, text in result.coverage.items()},
        summary=recordable(result.summary),
    )
