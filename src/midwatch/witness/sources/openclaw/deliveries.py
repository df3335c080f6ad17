"""Answered, but never delivered.

OpenClaw gives a reply up after one 5xx, and erases the text and chat from its queue. The session
keeps them only until its next turn. So each reply is followed here until something settles it.
"""

from bisect import bisect_right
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
    visit: Visit, sessions: dict[str, Session], outbound: list[Outbound], record: Record | None
) -> None:
    """`outbound` holds no send of a job that still exists: those are the job's findings."""
    memory = visit.memory
    for reply in memory.replies:
        if reply.question and record:
            reply.chat = record.asker(reply.question)
        reply.question = None
    memory.replies = list({(r.session, r.at_ms, r.id): r for r in memory.replies[::-1]}.values())
    memory.replies.sort(key=lambda reply: reply.at_ms)
    traces.take(visit, sessions.values())
    sends = {send.id: send for send in outbound}
    failed = sorted((s for s in outbound if s.status == "failed"), key=lambda send: send.at_ms)
    stranded, kept, accounted = [], [], set[str]()
    for reply in memory.replies:
        settled_ms = _settled_ms(reply, record)
        if settled_ms is None or settled_ms > reply.at_ms:
            _claim(reply, failed, outbound, settled_ms)
        accounted.update(reply.sends)
        if settled_ms is not None and reply.state not in ("", "delivered"):
            traces.overrule(visit, reply)
        if settled_ms is None and visit.now_ms - reply.noticed_ms < REMEMBERED_S * 1000:
            kept.append(reply)
    memory.replies = kept[-_MOST_REPLIES:]
    for reply in kept:
        reply.text = excerpt(reply.text, _TEXT_CHARS)
        if record and reply.looked_ms + 60_000 < visit.now_ms:
            reply.looked_ms = visit.now_ms
        if found := _of_reply(visit, reply, [sends[id] for id in reply.sends if id in sends]):
            stranded.append(found)
    _report(visit, [*stranded, *_of_queue(visit, outbound, accounted)])


def _settled_ms(reply: Reply, record: Record | None) -> int | None:
    """When it arrived; its own time if it needs no more following; None while it does."""
    if record and (receipt := record.receipt(reply)):
        return receipt.at_ms
    if reply.state:
        return reply.at_ms if reply.state == "delivered" else None
    if record is None or reply.sends:
        return None
    covered = reply.expects_receipt and (reply.looked_ms or record.would_hold(reply))
    return None if covered and not record.anything_sent(reply) else reply.at_ms


def _claim(
    reply: Reply, failed: list[Outbound], every: list[Outbound], until_ms: int | None
) -> None:
    """Find its send, where its session no longer says. A failed one has only its time to go by."""
    if reply.sends or not every:
        return
    end_ms = until_ms or reply.at_ms + _RETRYING_MS
    start = bisect_right(failed, reply.at_ms - 1, key=lambda send: send.at_ms)
    waiting = (send for send in every if send.chat == reply.chat)
    near = (s for s in (*waiting, *failed[start : start + 1]) if reply.at_ms <= s.at_ms <= end_ms)
    if send := next(near, None):
        reply.sends = [send.id]
        if send in failed:
            failed.remove(send)


def _of_reply(visit: Visit, reply: Reply, sends: list[Outbound]) -> Stranded | None:
    found = Stranded(reply.chat or reply.session, reply.at_ms, reply.text, "")
    error = next((f": {excerpt(send.error)}" for send in sends if send.error), "")
    if any(send.status == "failed" for send in sends):
        return found._replace(why=f"its send failed, and OpenClaw will not try again{error}")
    failing = reply.state in traces.GIVEN_UP or any(send.tries >= _KEEPS_FAILING for send in sends)
    if failing and visit.past(reply.at_ms, SETTLE_S):
        return found._replace(why=f"OpenClaw could not confirm its send{error}")
    if (reply.state or reply.looked_ms) and visit.past(reply.at_ms, visit.within_s):
        why = f"it is still waiting to be sent{error}" if reply.state or sends else ""
        return found._replace(why=why or "there is no receipt for it", allowed_s=visit.within_s)
    return None


def _of_queue(visit: Visit, outbound: list[Outbound], accounted: set[str]) -> Iterator[Stranded]:
    """Sends that belong to no reply that we know: the agent's own, or one long overwritten."""
    memory, remembered = visit.memory, {}
    newest_ms = memory.failed_ms
    for send in (send for send in outbound if send.id not in accounted):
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
    visit.report(_finding(visit, chat, found) for chat, found in by_chat.items())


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
