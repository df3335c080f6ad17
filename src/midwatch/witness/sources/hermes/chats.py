"""For each chat: asked but never answered, and answered but never delivered."""

from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from msgspec import Struct, field
from msgspec.structs import replace

from midwatch.core.clock import spoken
from midwatch.core.secrets import excerpt
from midwatch.homes.hermes import logs
from midwatch.homes.hermes.files import Malformed
from midwatch.homes.hermes.gateway import read_routes
from midwatch.homes.hermes.ledger import Reply
from midwatch.homes.hermes.transcript import Ask, Turn
from midwatch.witness.results import Finding, Result
from midwatch.witness.sources.hermes.process import Process

API = "api_server"
_PERSON_ANSWERS_S = 3_600  # how long Hermes waits when it has asked something back
_RESUMES_S = 45  # for a supervisor to start Hermes again, and Hermes to take the turn up
_MOST_CANCELS = 500
_MOST_OF_A_CHAT = 20
_STAGES = {
    "asked": "no answer follows it",
    "resumed": "its turn was resumed after a restart, and came to nothing",
    "working": "its turn ended in the middle of the work",
    "asking": "Hermes asked something back, and never went on",
    "tool": "its turn stands at a tool call",
    "empty": "the model's reply was empty",
    "failed": "its turn ended in an error",
}
_OVER = ("empty", "failed")


class Chats(Struct, omit_defaults=True):
    stops: logs.Cursor = field(default_factory=logs.Cursor)
    interruptions: logs.Cursor = field(default_factory=logs.Cursor)
    cancelled_ms: dict[str, list[int]] = {}  # by session key, or by id for API sessions
    dropped: dict[str, int] = {}  # sessions that a process left behind, and their last row then


class Patience(NamedTuple):
    now_ms: int
    within_s: float
    process: Process

    def over(self, since_ms: int, extra_s: float = 0) -> bool:
        return self.now_ms - since_ms >= (self.within_s + extra_s) * 1000


def judge_turns(
    home: Path, turns: dict[str, Turn], chats: Chats, patience: Patience, result: Result
) -> None:
    """Turns that prove to be cancelled are taken out of `turns`."""
    if turns:
        _name(home, turns, result)
        _read_cancels(home, turns.values(), chats)
    overdue: dict[str, Finding] = {}
    dropped, unclear = {}, []
    for turn in sorted(turns.values(), key=lambda turn: turn.last_id):
        if not all(ask.at_ms for ask in turn.asks):
            unclear.append(f"a question in session {turn.session} has no readable time")
            continue
        if (wanted := _still_wanted(turn, chats, patience)) is None:
            del turns[turn.session]
            continue
        if turn.stage == "foreign":
            unclear.append(f"message {turn.last_id} has a role that is not recognised")
            continue
        # Once known, this holds while the next process starts, or is busy with other chats.
        if chats.dropped.get(turn.session) == turn.last_id or _is_dropped(turn, patience.process):
            dropped[turn.session] = turn.last_id
        if finding := _unanswered(wanted, patience, dropped=turn.session in dropped):
            if earlier := overdue.get(finding.subject):
                finding = replace(earlier, occurrence=finding.occurrence, evidence=finding.evidence)
            overdue[finding.subject] = finding
    chats.dropped = dropped
    result.findings += overdue.values()
    if unclear:
        result.doubt(unclear[0], "unanswered")


def _name(home: Path, turns: dict[str, Turn], result: Result) -> None:
    """Older layouts keep a session's chat only in sessions.json."""
    nameless = [turn for turn in turns.values() if not turn.key and not turn.chat]
    try:
        keys = {route.session: route.key for route in read_routes(home)} if nameless else {}
    except Malformed as error:
        keys = {}
        result.advice.append(f"Some chats are named by their user or session, because {error}.")
    for turn in nameless:
        key = keys.get(turn.session, "")
        turns[turn.session] = replace(turn, key=key, chat="" if key else turn.user or turn.session)


def _subject(platform: str, chat: str, key: str) -> str:
    parts = [*key.split(":"), *[""] * 5]  # agent:main:telegram:dm:12345
    return f"{platform or parts[2] or 'chat'}:{chat or parts[4] or key}"


def _read_cancels(home: Path, turns: Iterable[Turn], chats: Chats) -> None:
    cancels, new = chats.cancelled_ms, logs.stops(home, chats.stops)
    if any(turn.source == API for turn in turns):  # whose callers cancel by hanging up
        new += logs.interruptions(home, chats.interruptions)
    for name, at_ms in new:
        cancels[name] = sorted([*cancels.get(name, ()), at_ms])[-_MOST_OF_A_CHAT:]
    chats.cancelled_ms = dict(
        sorted(cancels.items(), key=lambda item: item[1][-1])[-_MOST_CANCELS:]
    )


def _was_stopped(ask: Ask, turn: Turn, stops_ms: list[int], patience: Patience) -> bool:
    # Platforms date messages in whole seconds, so one sent just after a /stop can seem older.
    after_ms = ask.at_ms + (1000 if len(turn.asks) > 1 and ask is turn.asks[-1] else 0)
    if (stop_ms := next((at for at in stops_ms if at >= after_ms), None)) is None:
        return False
    if turn.source == API or (len(stops_ms) == _MOST_OF_A_CHAT and stop_ms == stops_ms[0]):
        return True  # its caller saw for itself; or its own /stop may have been forgotten
    extra_s = _PERSON_ANSWERS_S if turn.stage == "asking" else 0
    return not patience._replace(now_ms=stop_ms).over(max(ask.at_ms, turn.moved_ms), extra_s)


def _still_wanted(turn: Turn, chats: Chats, patience: Patience) -> Turn | None:
    """Without what its sender took back, by /stop or /new, before the answer was late."""
    stops_ms = chats.cancelled_ms.get(turn.session if turn.source == API else turn.key, [])
    asks = [ask for ask in turn.asks if not _was_stopped(ask, turn, stops_ms, patience)]
    if not asks:
        return None
    left = "reset" in turn.end_reason or turn.end_reason in ("session_switch", "branched")
    if left and turn.ended_ms is not None and turn.stage not in _OVER:
        then = patience._replace(now_ms=turn.ended_ms)
        if not then.over(max(asks[0].at_ms, turn.moved_ms)):
            return None
    return replace(turn, asks=asks)


def _is_dropped(turn: Turn, process: Process) -> bool:
    # A message bears the time of its sending, so one that waited out a restart may be in hand.
    in_hand = process.busy and not process.dead
    return not in_hand and process.dropped(max(turn.asks[-1].at_ms, turn.moved_ms))


def _unanswered(turn: Turn, patience: Patience, *, dropped: bool) -> Finding | None:
    """A further question is no progress, or whoever kept asking would hide the silence."""
    first = turn.asks[0]
    moved_ms = max(first.at_ms, turn.moved_ms)
    extra_s = _PERSON_ANSWERS_S if turn.stage == "asking" else 0
    certain = dropped or turn.stage in _OVER
    if not certain and not patience.over(moved_ms, extra_s):
        return None
    hit = [ask for ask in turn.asks if certain or ask is first or patience.over(ask.at_ms)]
    why = "the process that had it is gone" if dropped else ""
    why = why if why and turn.stage not in _OVER else _STAGES[turn.stage]
    quoted = ", ".join(f'"{ask.text}"' for ask in hit[-3:])
    allowed_s = (moved_ms - first.at_ms) / 1000 + patience.within_s + extra_s
    return Finding(
        code="unanswered",
        subject=_subject(turn.source, turn.chat, turn.key),
        detail=f"asked {spoken(max(patience.now_ms - first.at_ms, 0) / 1000)} ago, never answered",
        evidence=f"{quoted}: {why} (message {hit[-1].id} of session {turn.session})",
        action="Look for that session in logs/agent.log. A new message in the chat starts a turn "
        "that sees this one too.",
        since_ms=first.at_ms,
        allowed_s=None if certain else allowed_s,
        confirm_s=_RESUMES_S if dropped else None,
        occurrence=str(hit[-1].id),
    )


def judge_replies(owed: list[Reply], patience: Patience, result: Result) -> None:
    stranded = defaultdict(list)
    unknown = set()
    for reply in owed:
        if reply.state in ("failed", "abandoned"):
            late = True
        elif reply.state in ("pending", "attempting") and reply.changed_ms is not None:
            late = patience.over(reply.changed_ms) or patience.process.dropped(reply.changed_ms)
        else:
            late = False
            unknown.add(excerpt(reply.state, 40))
        if late:
            stranded[_subject(reply.platform, reply.chat, reply.key)].append(reply)
    if unknown:
        states = ", ".join(map(repr, sorted(unknown)[:5]))
        result.doubt(f"replies in the delivery ledger cannot be judged: {states}", "undelivered")
    result.findings += (_undelivered(chat, replies) for chat, replies in stranded.items())


def _undelivered(subject: str, replies: list[Reply]) -> Finding:
    last = replies[-1]
    error = f" ({excerpt(last.error)})" if last.error else ""
    texts = ", ".join(f'"{excerpt(reply.text, 500)}"' for reply in replies[-3:])
    count = "a reply was" if len(replies) == 1 else f"{len(replies)} replies were"
    return Finding(
        code="undelivered",
        subject=subject,
        detail=f'{count} written but not delivered: "{excerpt(last.text)}"',
        evidence=f"the delivery ledger says {last.state}{error}; stranded: {texts}",
        action="Send the text yourself; all of it is in delivery_obligations in state.db. "
        "Restarting Hermes may not send it.",
        since_ms=replies[0].made_ms,
        occurrence=str(last.made_ms or last.rowid),
    )


def coverage(channel: str, *, receipts: bool) -> str:
    if channel == API:
        return "answers are checked; delivery is not covered: API turns leave no receipt"
    if receipts:
        return "answers and delivery are checked, except for streamed replies (no receipt)"
    return (
        "answers are checked; delivery is not covered: Hermes has kept no receipt "
        "(no reply yet, streaming, or an older version)"
    )
