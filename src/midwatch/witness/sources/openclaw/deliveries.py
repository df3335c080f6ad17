"""Answered, but never delivered.

OpenClaw gives a reply up after one 5xx, and erases the text and chat from its queue. The session
keeps them only until its next turn. So each reply is followed here until something settles it.
"""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from midwatch.core.clock import spoken
from midwatch.core.secrets import excerpt
from midwatch.homes.openclaw.queues import Outbound
from midwatch.homes.openclaw.sessions import Session
from midwatch.witness.results import Finding
from midwatch.witness.sources.openclaw import traces
from midwatch.witness.sources.openclaw.memory import REMEMBERED_S, SETTLE_S, Reply
from midwatch.witness.sources.openclaw.telegram import Record
from midwatch.witness.sources.openclaw.visit import Visit

_RETRYING_MS = 1_800_000  # its five tries span 13 minutes
_KEEPS_FAILING = 3
_MOST_REPLIES = 1_000
_TEXT_CHARS = 500


class Stranded(NamedTuple):
    chat: str
    at_ms: int
    text: str
    why: str
    allowed_s: float | None = None  # where it is only late


def judge(
    visit: Visit,
    sessions: dict[str, Session],
    outbound: list[Outbound],
    record: Record | None,
    *,
    all_read: bool,
) -> None:
    """`outbound` holds no send of a job that still exists: those are the job's findings."""
    memory, sends = visit.memory, {send.id: send for send in outbound}
    unique = {(reply.session, reply.at_ms, reply.id): reply for reply in memory.replies[::-1]}
    memory.replies = sorted(unique.values(), key=lambda reply: reply.at_ms)
    traced = traces.take(visit, sessions.values())
    unclaimed = _Unclaimed(outbound, memory.replies)
    kept = []
    for reply in memory.replies:
        queued = id(reply) in traced or any(send in sends for send in reply.sends)
        if all_read and not (queued or reply.lost):  # as a send that succeeded leaves things
            reply.state, reply.sends = "", []
        if _is_unsettled(visit, reply, record, unclaimed):
            kept.append(reply)
    memory.replies = kept[-_MOST_REPLIES:]
    stranded = list(_of_queue(visit, outbound, unclaimed.ids()))
    for reply in kept:
        reply.text = excerpt(reply.text, _TEXT_CHARS)
        if found := _of_reply(visit, reply, [sends[id] for id in reply.sends if id in sends]):
            stranded.append(found)
    _report(visit, stranded)


class _Unclaimed:
    """The sends that no session names. A failed one has only its time to go by."""

    def __init__(self, outbound: list[Outbound], replies: list[Reply]) -> None:
        named = {id for reply in replies for id in reply.sends}
        self._sends = sorted((s for s in outbound if s.id not in named), key=lambda s: s.at_ms)

    def claim(self, reply: Reply, until_ms: int) -> None:
        start = bisect_left(self._sends, reply.at_ms, key=lambda send: send.at_ms)
        for index in range(start, bisect_right(self._sends, until_ms, key=lambda s: s.at_ms)):
            if self._sends[index].chat in (reply.chat, ""):
                reply.sends = [self._sends.pop(index).id]
                return

    def ids(self) -> set[str]:
        return {send.id for send in self._sends}


def _is_unsettled(visit: Visit, reply: Reply, record: Record | None, sends: _Unclaimed) -> bool:
    if record and (receipt := record.receipt(reply)):
        if not reply.sends:  # it may have failed first, and have been sent again by hand
            sends.claim(reply, min(receipt.at_ms, reply.at_ms + _RETRYING_MS))
        if reply.state not in ("", "delivered"):
            traces.overrule(visit, reply)
        return False
    if record:
        covered = reply.looked_ms or record.would_hold(reply)
        reply.expects_receipt &= bool(covered) and not record.anything_sent(reply)
        if reply.looked_ms + 60_000 < visit.now_ms:  # not on every run, or memory would change
            reply.looked_ms = visit.now_ms
    if reply.state == "delivered" or not (reply.state or reply.sends or reply.expects_receipt):
        return False
    if not reply.sends:
        sends.claim(reply, reply.at_ms + _RETRYING_MS)
    return visit.now_ms - reply.noticed_ms < REMEMBERED_S * 1000


def _of_reply(visit: Visit, reply: Reply, sends: list[Outbound]) -> Stranded | None:
    found = Stranded(reply.chat or reply.session, reply.at_ms, reply.text, "")
    error = next((f": {excerpt(send.error)}" for send in sends if send.error), "")
    if any(send.status == "failed" for send in sends):
        reply.lost = True
        return found._replace(why=f"its send failed, and OpenClaw will not try again{error}")
    failing = reply.state in traces.GIVEN_UP or any(send.tries >= _KEEPS_FAILING for send in sends)
    if (failing or reply.lost) and visit.past(reply.at_ms, SETTLE_S):
        reply.lost = not sends
        return found._replace(why=f"OpenClaw could not confirm its send{error}")
    if (reply.state or reply.looked_ms) and visit.past(reply.at_ms, visit.within_s):
        why = f"it is still waiting to be sent{error}" if reply.state or sends else ""
        return found._replace(why=why or "there is no receipt for it", allowed_s=visit.within_s)
    return None


def _of_queue(visit: Visit, outbound: list[Outbound], unclaimed: set[str]) -> Iterator[Stranded]:
    """Sends that belong to no reply that we know: the agent's own, or one long overwritten."""
    memory, remembered = visit.memory, {}
    newest_ms = memory.failed_ms
    for send in (send for send in outbound if send.id in unclaimed):
        chat = send.chat or f"a chat of {visit.home}"
        error = f": {excerpt(send.error)}" if send.error else ""
        found = Stranded(chat, send.at_ms, excerpt(send.text, _TEXT_CHARS), "")
        if send.status != "failed":
            allowed_s = SETTLE_S if send.tries >= _KEEPS_FAILING else visit.within_s
            if visit.past(send.at_ms, allowed_s):
                why = f"it is still waiting to be sent{error}"
                yield found._replace(why=why, allowed_s=allowed_s)
        elif send.id in memory.failed_sends or send.at_ms > newest_ms:
            noticed_ms = memory.failed_sends.get(send.id, visit.now_ms)
            if visit.now_ms - noticed_ms < REMEMBERED_S * 1000:
                remembered[send.id] = noticed_ms
                why = f"send {send.id} failed, and OpenClaw will not try again{error}"
                yield found._replace(why=why)
    if outbound:  # an empty list may be a store that could not be read
        memory.failed_sends = remembered
    memory.failed_ms = max([newest_ms, *(s.at_ms for s in outbound if s.status == "failed")])


def _report(visit: Visit, stranded: list[Stranded]) -> None:
    by_chat = defaultdict(list)
    for found in sorted(stranded, key=lambda found: found.at_ms):
        by_chat[found.chat].append(found)
    visit.result.findings.extend(_finding(visit, chat, found) for chat, found in by_chat.items())


def _finding(visit: Visit, chat: str, stranded: list[Stranded]) -> Finding:
    first, last = stranded[0], stranded[-1]
    texts = [found.text for found in stranded if found.text]
    age = spoken((visit.now_ms - first.at_ms) / 1000)
    what = "a reply" if len(stranded) == 1 else f"{len(stranded)} replies, the first"
    shown = f': "{excerpt(texts[-1])}"' if texts else ""
    quoted = ", ".join(f'"{text}"' for text in texts[-3:]) or "no longer on record"
    return Finding(
        code="undelivered",
        subject=chat,
        detail=f"{what} written {age} ago did not arrive, as far as can be told{shown}",
        evidence=f"{last.why}; the text is {quoted}",
        action="Look in the chat, and send the text yourself if it is not there.",
        since_ms=first.at_ms,
        allowed_s=first.allowed_s,
        occurrence=str(last.at_ms),
    )
