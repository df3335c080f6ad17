"""`midwatch check`: every check once, side by side, with nothing written anywhere."""

import asyncio
from collections.abc import Mapping
from pathlib import Path

from midwatch.core.clock import Clock
from midwatch.witness import network, report
from midwatch.witness.board import Board
from midwatch.witness.checks.base import Check, Look
from midwatch.witness.checks.kinds import kind_of
from midwatch.witness.looking import Seen, look_at
from midwatch.witness.status import with_events

_AT_ONCE = 64


async def check_once(
    checks: Mapping[str, Check], base: Path, board: Board | None, clock: Clock
) -> report.Report:
    """With the `board` of a witness that runs these checks, it also knows what that remembers."""
    board, slots = board or Board(), asyncio.Semaphore(_AT_ONCE)

    async def look(check: Check) -> Seen:
        track = board.tracks.get(check.name)
        memory = track.memory if track and track.target == identity(check) else None
        stored = None if memory is None else memory.encode()
        async with slots:
            return await look_at(
                check, Look(clock=clock, base=base, once=True, checks=checks, stored=stored)
            )

    seen = dict(zip(checks, await asyncio.gather(*map(look, checks.values())), strict=True))
    hosts = {name: host for name, check in checks.items() if (host := check.footprint().host)}
    cut_off = len(set(hosts.values())) > 1 and all(seen[name].no_path for name in hosts)
    found = report.Report()
    for name, each in seen.items():
        ours = each.no_path and (cut_off or each.no_path.ours)
        result = with_events(
            network.cut_off(each) if ours else each.result, board, name, clock.now_ms()
        )
        found.add(report.checked(checks[name], result), result)
    found.conclude()
    return found


def identity(check: Check) -> str:
    """What a check's memory is of."""
    return f"{kind_of(check)} {check.footprint().target}"
