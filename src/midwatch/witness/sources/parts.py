"""Keeping one part of a source, or one code, from drowning out the others."""

import logging
import traceback
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager

from msgspec.structs import replace

from midwatch.core.errors import MidwatchError, describe
from midwatch.core.logs import log
from midwatch.witness.results import Finding, Result

MOST_OF_A_CODE = 200


@contextmanager
def contained(result: Result, *codes: str) -> Iterator[None]:
    """Whatever goes wrong inside becomes a doubt of `codes`, and the other findings stand."""
    try:
        yield
    except Exception as error:  # noqa: BLE001 (a bug in one part must not hide a dead process)
        doubt(result, error, *codes)


def doubt(result: Result, error: Exception, *codes: str) -> None:
    if isinstance(error, OSError | MidwatchError):
        result.doubt(describe(error), *codes)
        return
    log(logging.ERROR, "check.crashed", traceback="".join(traceback.format_exception(error)))
    result.doubt(f"a part of the check itself failed: {describe(error)}", *codes)


def capped(findings: list[Finding], home: object) -> list[Finding]:
    """The newest of each code, then one that counts the rest."""
    by_code = defaultdict(list)
    for finding in findings:
        by_code[finding.code].append(finding)
    for same in by_code.values():
        if len(same) > MOST_OF_A_CODE:
            same.sort(key=lambda finding: -(finding.since_ms or 0))
            rest = same[MOST_OF_A_CODE:]
            same[MOST_OF_A_CODE:] = [
                replace(
                    rest[-1],
                    subject=f"others in {home}",
                    detail=f"{len(rest):,} older ones are not listed",
                    evidence=", ".join(finding.subject for finding in rest[:100]),
                    occurrence="",
                )
            ]
    return [finding for same in by_code.values() for finding in same]
