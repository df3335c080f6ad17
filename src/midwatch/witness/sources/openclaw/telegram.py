"""What OpenClaw's cache of Telegram messages proves: who asked, who said stop, and what arrived."""

import re
from bisect import bisect_left
from collections import defaultdict

from midwatch.homes.openclaw import queues
from midwatch.homes.openclaw.events import Event
from midwatch.homes.openclaw.queues import Cached
from midwatch.witness.sources.openclaw.memory import ABORTED, Reply, Turn
from midwatch.witness.sources.openclaw.shared import Shared
from midwatch.witness.sources.openclaw.visit import MESSAGES, Visit

_SLACK_MS = 5_000  # a row can be committed this long after its time
_SENDING_MS = 60_000
_SAME_CHARS = 60
_STOP = re.compile(r"\s*(/(stop|abort|new|reset)\b|(stop|abort)\W*$)", re.I)
_NOT_WORDS = re.compile(r"\[\[[^\]]*\]\]|\]\([^)]*\)|<[^>]*>|[\W_]")


class Record:
    def __init__(self, cache: queues.Cache) -> None:
        self._whole_since_ms = cache.whole_since_ms
        self._sent: dict[str, list[Cached]] = defaultdict(list)
        self._stops: list[Cached] = []
        self._by_id = {m.reply_id: m for m in cache.messages if m.reply_id and m.last_part}
        for message in sorted(cache.messages, key=_time):
            if message.from_bot:
                self._sent[message.chat].append(message)
            elif _STOP.match(message.text):
                self._stops.append(message)

    def stops_ms(self, turn: Turn) -> list[int]:
        """By its sender; or by anyone, where chats share a session and the turn was aborted."""
        later = (stop for stop in self._stops if stop.at_ms >= turn.asked_ms)
        return [stop.at_ms for stop in later if stop.chat == turn.chat or turn.failure == ABORTED]

    def would_hold(self, reply: Reply) -> bool:
        """In a group, a final text need not be meant for sending."""
        direct = reply.chat.startswith("telegram:") and not reply.chat.startswith("telegram:-")
        return direct and self._whole_since_ms is not None and self._whole_since_ms <= reply.at_ms

    def receipt(self, reply: Reply) -> Cached | None:
        """One that names the reply, or has its text."""
        if found := self._by_id.get(reply.id):
            return found
        if not (later := self._since(reply)):
            return None
        words = _words(reply.text)
        unnamed = (message for message in later if message.last_part and not message.reply_id)
        return next((m for m in unnamed if _same(words, _words(m.text))), None)

    def anything_sent(self, reply: Reply) -> bool:
        """Around then. Hooks, prefixes and media can leave a reply unlike its transcript."""
        until_ms = min(reply.at_ms + _SENDING_MS, reply.next_ms or 2**62)
        return any(message.at_ms < until_ms for message in self._since(reply)[:1])

    def _since(self, reply: Reply) -> list[Cached]:
        sent = self._sent.get(reply.chat, [])
        return sent[bisect_left(sent, reply.asked_ms - 1_000, key=_time) :]


def name_askers(visit: Visit, events: list[Event]) -> None:
    """A long message's row is compressed, and with it the name of its chat."""
    if not (asks := [event for event in events if event.kind == "ask" and not event.chat]):
        return
    span = min(ask.sent_ms for ask in asks) - _SLACK_MS, max(ask.at_ms for ask in asks) + 1_000
    cached = visit.read(visit.shared, visit.memory.scan, lambda db: queues.between(db, *span))
    received = sorted((m for m in cached or [] if m.text and not m.from_bot), key=_time)
    for ask in asks:
        start = bisect_left(received, ask.sent_ms - _SLACK_MS, key=_time)
        end = bisect_left(received, ask.at_ms + 1_000, key=_time)
        same = [message for message in received[start:end] if message.text[:80] in ask.text]
        ask.chat = min(same, key=lambda m: abs(m.at_ms - ask.sent_ms)).chat if same else ""


def consult(visit: Visit, shared: Shared) -> Record | None:
    """None where the cache could not be read. It is not opened while nothing is unsettled."""
    memory = visit.memory
    turns = [t for agent in memory.agents.values() for t in (*agent.turns.values(), *agent.dropped)]
    since = [reply.looked_ms or reply.asked_ms for reply in memory.replies]
    since += [turn.looked_ms or turn.asked_ms for turn in turns]
    if not since or not shared.layout:
        return None if since else Record(queues.Cache([], None, 0))
    cache = visit.read(
        visit.shared,
        memory.scan,
        lambda db: queues.cache(db, min(since) - _SLACK_MS, memory.cache_rowid),
        *MESSAGES,
    )
    if cache is None:
        return None
    memory.cache_rowid = cache.last_rowid
    return Record(cache)


def _time(message: Cached) -> int:
    return message.at_ms


def _words(text: str) -> str:
    return _NOT_WORDS.sub("", text[: 5 * _SAME_CHARS]).lower()


def _same(written: str, sent: str) -> bool:
    """A short text must match whole: "ok" is in many."""
    if len(written) < _SAME_CHARS:
        return bool(written) and written == sent
    return written[:_SAME_CHARS] in sent
