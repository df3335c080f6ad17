"""Asked, but never answered."""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from midwatch.core.clock import spoken
from midwatch.core.secrets import excerpt
from midwatch.homes.openclaw.queues import Inbound
from midwatch.homes.openclaw.sessions import Session, own_chat
from midwatch.witness.results import Finding
from midwatch.witness.sources.openclaw.ledger import Ledger
from midwatch.witness.sources.openclaw.memory import ABORTED, REMEMBERED_S, SETTLE_S, Agent, Turn
from midwatch.witness.sources.openclaw.reading import Reading
from midwatch.witness.sources.openclaw.telegram import Record
from midwatch.witness.sources.openclaw.visit import Visit

_KEEPS_FAILING = 3
_MOST_DROPPED = 1_000
_ENDED_BADLY = ("failed", "killed", "timeout")


class Wait(NamedTuple):
    chat: str
    asked_ms: int
    last_ms: int
    messages: int
    text: str
    why: str
    allowed_s: float | None = None  # from `asked_ms`, where it is only late


def settle(visit: Visit, agent: Agent, reading: Reading, record: Record | None) -> None:
    """Close the turns that need no answer any more, and keep no more text than is shown."""
    ledger = Ledger(agent, [], visit.now_ms)
    for turn in [*agent.turns.values(), *agent.dropped]:
        session = None if turn.dropped_ms else reading.sessions.get(turn.session)
        turn.chat = turn.chat or (session.chat if session and reading.current else "")
        turn.text, turn.failure = excerpt(turn.text), excerpt(turn.failure, 300)
        if _take_back(visit, turn, _stops_ms(turn, session, record)):
            agent.turns = {key: other for key, other in agent.turns.items() if other is not turn}
            agent.dropped = [other for other in agent.dropped if other is not turn]
        elif reading.current and not turn.dropped_ms and _is_over(visit, turn, session):
            ledger.drop(turn)
        if record and turn.looked_ms + 60_000 < visit.now_ms:
            turn.looked_ms = visit.now_ms
    kept = [turn for turn in agent.dropped if visit.now_ms - turn.dropped_ms < REMEMBERED_S * 1000]
    agent.dropped = kept[-_MOST_DROPPED:]
    if agent.finished:
        agent.finished.text = agent.finished.failure = ""


def _stops_ms(turn: Turn, session: Session | None, record: Record | None) -> list[int]:
    """/stop leaves no row in the transcript. Only Telegram's cache shows the command itself."""
    if turn.chat.startswith("telegram:"):
        return record.stops_ms(turn) if record else []
    if turn.failure == ABORTED:
        return [turn.failed_ms]
    if session and session.status == "killed" and not (session.error or turn.failure):
        return [max(session.ended_ms or 0, turn.progress_ms, *turn.again_ms)]
    return []


def _take_back(visit: Visit, turn: Turn, stops_ms: list[int]) -> bool:
    """Forget what was stopped before its answer was late. True if that was all of it."""
    for stop_ms in stops_ms:
        failed = turn.failure not in ("", ABORTED) and stop_ms > turn.failed_ms + SETTLE_S * 1000
        if failed or stop_ms >= turn.progress_ms + visit.within_s * 1000:
            return False
        if not (later := [at_ms for at_ms in turn.again_ms if at_ms > stop_ms]):
            return True
        turn.asked_ms = turn.sent_ms = later[0]
        turn.progress_ms = max(turn.progress_ms, later[0])
        turn.text, turn.reported, turn.count, turn.again_ms = "", "", len(later), later[1:]
    return False


def _is_over(visit: Visit, turn: Turn, session: Session | None) -> bool:
    if session is None:
        return visit.now_ms - turn.progress_ms > REMEMBERED_S * 1000
    return turn.told and not turn.failure and session.status == "done"


def of_turns(visit: Visit, agent: Agent, reading: Reading) -> Iterator[Wait]:
    for turn in agent.dropped:
        yield _wait(turn, turn.failure or "OpenClaw went on to something else without answering")
    for turn in agent.turns.values():
        # Where the reading stopped short, the answer may be in the next row.
        session = reading.sessions.get(turn.session)
        if reading.current and (wait := _of_open_turn(visit, turn, session)):
            yield wait


def _of_open_turn(visit: Visit, turn: Turn, session: Session | None) -> Wait | None:
    status = session.status if session else None
    ended_ms = max(turn.progress_ms, (session and session.ended_ms) or 0)
    failure = turn.failure
    if session and status in _ENDED_BADLY:
        failure = failure or f"its turn ended as {status}: {session.error or 'no reason is given'}"
    if failure and status != "running" and visit.past(ended_ms, SETTLE_S):
        turn.reported = excerpt(failure, 300)
        return _wait(turn, failure)
    if turn.reported:
        return _wait(turn, turn.reported)
    if visit.down and visit.once:
        return _wait(turn, "its turn was under way when the process stopped")
    if not visit.past(turn.progress_ms, visit.within_s):
        return None
    idle = f"its turn has shown no progress for {spoken((visit.now_ms - turn.progress_ms) / 1000)}"
    allowed_s = (turn.progress_ms - turn.asked_ms) / 1000 + visit.within_s
    return _wait(turn, f"{idle}; {failure}" if failure else idle)._replace(allowed_s=allowed_s)


def _wait(turn: Turn, why: str) -> Wait:
    return Wait(turn.chat or turn.session, turn.asked_ms, turn.sent_ms, turn.count, turn.text, why)


def of_queue(visit: Visit, inbound: list[Inbound]) -> Iterator[Wait]:
    agents = visit.memory.agents.values()
    turns = [turn for agent in agents for turn in (*agent.turns.values(), agent.finished) if turn]
    for message in inbound:
        at_ms, error = message.received_ms, excerpt(message.error)
        wait = Wait(message.chat, at_ms, at_ms, 1, message.text, "")
        tries = f"{message.attempts} tries, the last with: {error}" if error else ""
        ahead = (turn.progress_ms for turn in turns if _holds_up(turn, message))
        moved_ms = max([at_ms, *ahead])
        if message.status == "failed":
            yield wait._replace(why=f"it is a dead letter: {error or 'no reason is given'}")
        elif error and message.attempts >= _KEEPS_FAILING and visit.past(at_ms, SETTLE_S):
            yield wait._replace(why=f"its turn cannot begin, after {tries}")
        elif visit.past(moved_ms, visit.within_s):
            why = f"it is still {message.status} in the inbound queue"
            allowed_s = (moved_ms - at_ms) / 1000 + visit.within_s
            yield wait._replace(why=f"{why}, after {tries}" if tries else why, allowed_s=allowed_s)


def _holds_up(turn: Turn, message: Inbound) -> bool:
    same_session = turn.chat == message.chat or not own_chat(turn.session)
    return same_session and turn.sent_ms <= message.received_ms


def report(visit: Visit, waits: list[Wait]) -> None:
    by_chat = defaultdict(list)
    for wait in sorted(waits, key=lambda wait: wait.asked_ms):
        by_chat[wait.chat].append(wait)
    visit.result.findings += (_finding(visit, chat, found) for chat, found in by_chat.items())


def _finding(visit: Visit, chat: str, waits: list[Wait]) -> Finding:
    first, last, count = waits[0], waits[-1], sum(wait.messages for wait in waits)
    what = "a message has" if count == 1 else f"{count} messages have"
    asked = f'asked "{excerpt(last.text)}"; ' if last.text else ""
    return Finding(
        code="unanswered",
        subject=chat,
        detail=f"{what} had no answer for {spoken((visit.now_ms - first.asked_ms) / 1000)}",
        evidence=asked + last.why,
        action="Read OpenClaw's log around then, and answer them or ask them to write again.",
        since_ms=first.asked_ms,
        allowed_s=first.allowed_s,
        occurrence=f"{last.last_ms}+{count}",
    )
