"""Joins what sessions say of replies on their way out to the replies that are being followed."""

from collections import defaultdict
from collections.abc import Iterable

from midwatch.homes.openclaw.sessions import Session, Trace
from midwatch.witness.sources.openclaw.memory import Reply
from midwatch.witness.sources.openclaw.visit import Visit

GIVEN_UP = ("unknown", "failed")

_ARRIVED = ("delivered", "suppressed")
_AFTER_REPLY_MS = 600_000  # a compaction can come between a reply and its send
_MOST_OVERRULED = 200


def take(visit: Visit, sessions: Iterable[Session]) -> set[int]:
    """Returns the `id` of each reply that a session still speaks of."""
    traced = set()
    by_session = defaultdict(list)
    for reply in visit.memory.replies:
        by_session[reply.session].append(reply)
    for session in sessions:
        for trace in session.traces:
            if not (found := _reply_of(trace, by_session[session.key])):
                at_ms = trace.at_ms or session.ended_ms or session.updated_ms or visit.now_ms
                found = Reply(trace.chat or session.key, session.key, "", at_ms, at_ms, 0)
                if _state(trace) == "delivered" or _is_overruled(visit, found):
                    continue
                by_session[session.key].append(found)
                visit.memory.replies.append(found)
            _take(visit, found, trace)
            traced.add(id(found))
    return traced


def overrule(visit: Visit, reply: Reply) -> None:
    """It has a receipt, though its session will go on saying otherwise."""
    visit.memory.overruled = [*visit.memory.overruled, (reply.chat, reply.at_ms)][-_MOST_OVERRULED:]


def _is_overruled(visit: Visit, reply: Reply) -> bool:
    return any(
        chat == reply.chat and _follows(reply.at_ms, at_ms)
        for chat, at_ms in visit.memory.overruled
    )


def _follows(trace_ms: int, reply_ms: int) -> bool:
    return -1_000 <= trace_ms - reply_ms < _AFTER_REPLY_MS


def _reply_of(trace: Trace, replies: list[Reply]) -> Reply | None:
    ours = [reply for reply in replies if reply.chat in (trace.chat, "")]
    if same := [reply for reply in ours if set(reply.sends) & set(trace.states)]:
        return same[0]
    if trace.at_ms is not None:
        ours = [reply for reply in ours if _follows(trace.at_ms, reply.at_ms)]
        ours = [reply for reply in ours if reply.at_ms <= trace.at_ms] or ours
    else:
        ours = [reply for reply in ours if reply.state] or ours
    if trace.text:  # a reply that has other sends is another reply
        ours = [reply for reply in ours if not (reply.state and reply.sends and trace.states)]
    return max(ours, key=lambda reply: reply.at_ms, default=None)


def _take(visit: Visit, reply: Reply, trace: Trace) -> None:
    reply.chat, reply.text = reply.chat or trace.chat, trace.text or reply.text
    reply.sends = sorted({*reply.sends, *filter(None, trace.states)})
    if reply.state != "delivered":
        reply.state = _state(trace)
    if reply.noticed_ms + 3_600_000 < visit.now_ms:  # not on every run, or memory would change
        reply.noticed_ms = visit.now_ms


def _state(trace: Trace) -> str:
    unsent = [state for state in trace.states.values() if state not in _ARRIVED]
    if trace.states and not unsent:
        return "delivered"
    return next((state for state in unsent if state in GIVEN_UP), "queued")
