"""One message, from intake to receipt, with the model calls and tool calls of its turns."""

from datetime import datetime
from typing import NamedTuple

from midwatch.console.gateway.approvals import ToolCall
from midwatch.console.gateway.sources import Sources
from midwatch.console.visits import Page, Visit
from midwatch.core.clock import instant
from midwatch.gate import records
from midwatch.store import browsing, views
from midwatch.store.browsing import Call
from midwatch.store.database import Connection
from midwatch.store.views import Step

_MOST = 200  # of each kind of event
_WORDS = {
    "message.queued": "Put back in line",
    "message.running": "Given to the agent",
    "message.delivering": "Reply stored, and on its way",
    "message.held": "Held for a person",
    "message.answered": "Answered",
    "message.silent": "Left unanswered on purpose",
    "message.merged": "Merged into another message",
    "message.rejected": "Rejected",
    "message.cancelled": "Cancelled",
    "message.failed": "Failed, and kept as a dead letter",
    "send.pending": "waits to be sent",
    "send.sending": "is being sent",
    "send.delivered": "has a receipt",
    "send.unknown": "may or may not have arrived",
    "send.dead": "could not be sent",
}
_SHOWN_APART = ("call.", "gate.")


class Moment(NamedTuple):
    at: datetime
    state: str
    words: str = ""
    note: str | None = None
    call: Call | None = None
    tool: ToolCall | None = None


async def show(sources: Sources, visit: Visit) -> Page:
    return await sources.store.read.view(_read, visit.text("id"))


def _read(db: Connection, message: str) -> Page:
    story = views.story(db, message)
    steps = [step for step in story.journal if not step.event.startswith(_SHOWN_APART)]
    calls, tools = browsing.calls_of(db, message, _MOST), records.of_message(db, message, _MOST)
    parts: dict[object, str] = {}
    moments = [_moment(step, parts) for step in steps]
    own = [Moment(instant(call.at), call.outcome, call=call) for call in calls]
    own += [Moment(why.at, why.verdict, tool=ToolCall(why)) for why in tools]
    is_cut = len(moments) > 2 * _MOST or _MOST in (len(calls), len(tools))
    moments[_MOST:-_MOST] = []
    priced = [call.nano for call in calls if call.nano is not None]
    return Page(
        "gateway/message",
        message=story,
        moments=_woven(moments, sorted(own, key=lambda each: each.at)),
        is_cut=is_cut,
        calls=len(calls),
        nano=sum(priced) if priced else None,
        is_whole_cost=len(priced) == len(calls) < _MOST,
    )


def _woven(steps: list[Moment], calls: list[Moment]) -> list[Moment]:
    """The journal keeps its order, even across a step of the clock. A call comes after the start
    of its turn and before the end, though they may all be in one millisecond."""
    woven: list[Moment] = []
    for step in steps:
        in_turn = bool(woven) and woven[-1].state == "running"
        while calls and (calls[0].at < step.at or (in_turn and calls[0].at == step.at)):
            woven.append(calls.pop(0))
        woven.append(step)
    return woven + calls


def _moment(step: Step, parts: dict[object, str]) -> Moment:
    kind, _, state = step.event.partition(".")
    words, detail, note = _WORDS.get(step.event, step.event), step.detail, step.note
    if kind == "send":
        notice = "The notice to the sender" if detail.get("notice") else ""
        number = 1 + sum(name.startswith("Reply") for name in parts.values())
        name = parts.setdefault(detail.get("send"), notice or f"Reply part {number}")
        words = f"{name} {words}"
        if receipt := detail.get("receipt"):
            note = (
                "Stored, for its client to fetch" if receipt == "stored" else f"Receipt {receipt}"
            )
    elif detail.get("new"):
        words = "Stored" if state == "queued" else f"Stored. {words}"
    elif "attempt" in detail:
        words += f", attempt {detail['attempt']}"
    elif detail.get("by") == "operator" and state != "cancelled":
        words = "Retried by the operator"
    return Moment(step.at, state, words, note)
