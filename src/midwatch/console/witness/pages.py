"""The witness's pages: its verdict, its incidents, each check's history, and who is told."""

from collections.abc import Awaitable, Callable, Mapping
from typing import NamedTuple

from midwatch.console.passes import Role
from midwatch.console.site import Route, Site
from midwatch.console.visits import Frame, Page, Tab, Visit
from midwatch.console.witness.roles import RolesPage
from midwatch.console.witness.strips import Strip, strip
from midwatch.core.clock import Clock
from midwatch.core.errors import InvalidInput
from midwatch.witness import actions, history, status
from midwatch.witness.board import Board
from midwatch.witness.plan import OWN
from midwatch.witness.report import Checked
from midwatch.witness.roles.judge import Roles
from midwatch.witness.witness import Witness

_RANGES = {"1h": 3_600_000, "24h": 86_400_000, "7d": history.KEPT_MS}
_WORST_FIRST = ("failing", "unknown", "ok")
_PAGE = 50
_GLANCE = 10


class Row(NamedTuple):
    check: Checked
    strip: Strip
    remarks: list[str]


class Noticed(NamedTuple):
    at_ms: int
    after_s: float
    incident: str


def routes(
    witness: Witness,
    survey: Callable[[], Awaitable[Roles]],
    tokens: Mapping[Role, str],
    clock: Clock,
) -> list[Route]:
    pages = _Pages(witness, clock)
    site = Site("witness", tokens, clock, pages.frame)
    return [
        *site.routes(),
        site.page("/", pages.overview),
        site.page("/checks", pages.checks),
        site.page("/roles", RolesPage(witness, survey, clock).show),
        site.action("/incidents/{id}/ack", pages.acknowledge),
        site.action("/silences", pages.silence),
        site.action("/test-pages", pages.test),
    ]


class _Pages:
    def __init__(self, witness: Witness, clock: Clock) -> None:
        self._witness, self._clock = witness, clock

    async def frame(self) -> Frame:
        return _frame(self._witness.status())

    async def overview(self, visit: Visit) -> Page:
        found, board = self._witness.status(), self._witness.board
        live = [each for each in found.incidents if each.closed_at is None]
        covered = {(each.check, each.code) for each in live}
        length = _filled_range(board, self._clock.now_ms())
        return Page(
            "witness/overview",
            _frame(found),
            status=found,
            incidents=sorted(live, key=lambda i: (i.state != "open", bool(i.held_back))),
            unconfirmed=[f for f in found.findings if (f.check, f.code) not in covered],
            past=[each for each in found.incidents[::-1] if each.closed_at],
            own=[each.detail for each in found.advice if each.check == OWN],
            doubts=sorted(found.unknown, key=lambda each: each.check != OWN),
            own_name=OWN,
            noticed=_last_noticed(board),
            silences={name: (s.until_ms, s.reason) for name, s in board.silences.items()},
            rows=self._rows(found, 0, _GLANCE, length),
            range=length,
        )

    async def checks(self, visit: Visit) -> Page:
        length = visit.text("range") or _filled_range(self._witness.board, self._clock.now_ms())
        if length not in _RANGES:
            raise InvalidInput(f"range must be one of: {', '.join(_RANGES)}")
        found, skip = self._witness.status(), visit.number("skip")
        return Page(
            "witness/checks",
            _frame(found),
            rows=self._rows(found, skip, _PAGE, length),
            range=length,
            ranges=list(_RANGES),
            next=skip + _PAGE if len(found.checks) > skip + _PAGE else None,
        )

    def _rows(self, found: status.Status, skip: int, most: int, length: str) -> list[Row]:
        board, plan, now = self._witness.board, self._witness.plan, self._clock.now_ms()
        rows = []
        ranked = sorted(found.checks, key=lambda check: _WORST_FIRST.index(check.verdict))
        for check in ranked[skip : skip + most]:
            track = board.tracks[name := check.name]
            is_current = history.stands(track) and not status.is_late(plan.checks[name], track, now)
            drawn = strip(track.spans, now, _RANGES[length], is_current=is_current)
            remarks = [
                each.detail for each in (*found.unknown, *found.advice) if each.check == name
            ]
            rows.append(Row(check, drawn, remarks))
        return rows

    async def acknowledge(self, visit: Visit) -> str:
        return await self._act(actions.Ack((visit.text("id"),), by="the operator, in the console"))

    async def silence(self, visit: Visit) -> str:
        return await self._act(actions.Hush(visit.text("check"), visit.number("for_s")))

    async def test(self, visit: Visit) -> str:
        return await self._act(actions.Test(visit.text("recipient")))

    async def _act(self, action: actions.Action) -> str:
        return " ".join(await self._witness.act(action))


def _frame(found: status.Status) -> Frame:
    waiting = sum(incident.state == "open" for incident in found.incidents)
    tabs = [Tab("", "Status", waiting), Tab("checks", "Checks"), Tab("roles", "Roles")]
    remarks = found.findings if found.verdict == "failing" else found.unknown
    names = list(dict.fromkeys("the witness" if r.check == OWN else r.check for r in remarks))
    named = ", ".join(names[:3]) + f" and {len(names) - 3:,} more" * (len(names) > 3)
    count = len(found.checks)
    headline = {
        "ok": "Its one check passes" if count == 1 else f"All {count:,} checks pass",
        "failing": f"Something is wrong with {named}",
        "unknown": f"Cannot tell about {named}",
    }
    return Frame(found.verdict, headline[found.verdict], tabs)


def _filled_range(board: Board, now_ms: int) -> str:
    """A new witness's first minutes would be a sliver of a day."""
    firsts = (track.spans[0].since for track in board.tracks.values() if track.spans)
    return "1h" if now_ms - min(firsts, default=now_ms) < _RANGES["1h"] else "24h"


def _last_noticed(board: Board) -> Noticed | None:
    return max(
        (
            Noticed(min(incident.accepted.values()), after_s, incident.id)
            for incident in (*board.closed.values(), *board.incidents.values())
            if (after_s := status.noticed_after_s(incident)) is not None
        ),
        default=None,
    )
