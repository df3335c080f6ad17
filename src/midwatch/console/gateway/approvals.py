"""Tool calls: those that wait for a yes, those whose outcome is unknown, and the latest."""

from typing import NamedTuple

from midwatch.console.gateway.sources import Sources
from midwatch.console.visits import Page, Visit
from midwatch.core.errors import Denied, InvalidInput, NotFound
from midwatch.core.work import Consent
from midwatch.gate import records
from midwatch.gate.approvers import hides, shown
from midwatch.gate.gate import Gate
from midwatch.gate.records import Why
from midwatch.store.database import Connection

_MOST = 20


class ToolCall(NamedTuple):
    """The model wrote its tool and arguments, so they are shown with nothing invisible."""

    why: Why

    @property
    def tool(self) -> str:
        return shown(self.why.tool)[1:-1]

    @property
    def args(self) -> str:
        return shown(self.why.args)

    @property
    def hides(self) -> bool:
        return hides([self.why.tool, self.why.args])


def unknown(db: Connection) -> list[ToolCall]:
    return list(map(ToolCall, records.unknown(db, _MOST)))


async def show(sources: Sources, visit: Visit) -> Page:
    read = sources.store.read
    waiting = await read.view(records.pending, read.now_ms(), _MOST + 1)
    return Page(
        "gateway/approvals",
        has_gate=sources.gate is not None,
        waiting=list(map(ToolCall, waiting[:_MOST])),
        more_wait=len(waiting) > _MOST,
        latest=list(map(ToolCall, reversed(await read.view(records.latest, _MOST)))),
    )


async def answer(sources: Sources, visit: Visit) -> str:
    gate = _gate(sources)
    if not (approver := gate.settings.holder_of(visit.text("key"))):
        raise Denied("that is not an approver's key. The gateway's own tokens approve nothing")
    approval = await gate.answer(Consent(visit.text("id"), _yes(visit), approver, "console"))
    return f"{approval.tool} is {approval.state}, by {approver}."


async def resolve(sources: Sources, visit: Visit) -> str:
    await _gate(sources).resolve(visit.text("id"), done=(done := _yes(visit)))
    return "That call will not be run again." if done else "That call may now be run again."


def _yes(visit: Visit) -> bool:
    if visit.text("answer") not in ("yes", "no"):
        raise InvalidInput("answer must be yes or no")
    return visit.text("answer") == "yes"


def _gate(sources: Sources) -> Gate:
    if sources.gate is None:
        raise NotFound("this gateway has no [gate]")
    return sources.gate
