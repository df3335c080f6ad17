"""Long-term notes, and how far each conversation has been read for them.

A message in the maintenance lane reads one chunk. Its notes and the cursor commit with its outcome.
"""

from msgspec import Struct
from msgspec.structs import replace

from midwatch.core import history
from midwatch.core.errors import Conflict, NotFound
from midwatch.core.rules import MemoryRules
from midwatch.core.types import Exchange
from midwatch.core.work import (
    LOCAL,
    MEMORIES,
    OURS,
    Address,
    Background,
    Consolidated,
    Envelope,
    Inbound,
    Job,
)
from midwatch.store import accept, halts, rows
from midwatch.store.journal import digest
from midwatch.store.tx import Tx

_DAY_MS = 86_400_000
_SHORT_PAUSE_S = 60
_INSTRUCTION_BYTES = 1_500
_BYTES_PER_TOKEN = 3  # fewer than is usual, so that the budget errs on the safe side


class Chunk(Struct, frozen=True):
    start: int
    end: int
    total: int
    base: int
    notes: str
    exchanges: tuple[Exchange, ...]
    cost: int = 0


def tokens(text_bytes: int, rules: MemoryRules) -> int:
    """What a chunk is charged: all that is read, and room for the notes to be written anew."""
    return (_INSTRUCTION_BYTES + text_bytes + rules.notes_chars) // _BYTES_PER_TOKEN


def _rules(tx: Tx, conversation: str) -> MemoryRules | None:
    return None if conversation.startswith(OURS) else tx.rules.memory


def _latest(tx: Tx, scope: str) -> tuple[int, str]:
    return next(iter(tx.run("latest_notes", scope=scope)), (0, ""))


def shown(tx: Tx, conversation: str, history_end: int) -> str:
    """The notes for a turn. They change only where the start of its prompt changes anyway."""
    if not (rules := _rules(tx, conversation)):
        return ""
    if not history_end:
        return _latest(tx, rules.scope(conversation))[1]
    found = tx.run("shown_notes", conversation=conversation, scope=rules.scope(conversation))
    return str(found[0][1]) if found else ""


def heard(tx: Tx, conversation: str, ends: int, *, at_boundary: bool) -> int:
    """The history has grown. Gives the offset from which it must be kept, since it is unread."""
    if not (rules := _rules(tx, conversation)):
        return ends
    ((read_to,),) = tx.run(
        "memory_heard",
        conversation=conversation,
        ends=ends,
        due_at=tx.after(rules.quiet_s),
        # What is about to leave the prompt cannot wait for a long silence.
        backlog=tx.rules.turns.history_chars // 2,
        soon_at=tx.after(min(rules.quiet_s, _SHORT_PAUSE_S)),
    )
    if at_boundary:
        tx.run("show_latest_notes", conversation=conversation, scope=rules.scope(conversation))
    return int(read_to)


def start_due(tx: Tx) -> None:
    if not (rules := tx.rules.memory) or halts.EVERYTHING in tx.halts:
        return
    for (conversation,) in tx.run("memory_due", now=tx.now, halted=list(tx.halts)):
        own = MEMORIES + rules.scope(conversation).removeprefix(OURS)
        background = Background(remembers=conversation, timeout_s=rules.timeout_s)
        inbound = Inbound(
            address=Address(LOCAL, own, own),
            text=f"Consolidate {conversation}",
            origin="memory",
            envelope=Envelope(background=background),
        )
        tx.run("memory_begun", conversation=conversation, message=accept.admit(tx, inbound).id)


def begin(tx: Tx, job: Job) -> Chunk | str:
    """The next chunk, paid for before it is read; or why there is none."""
    conversation, rules = job.envelope.background.remembers, tx.rules.memory
    assert rules
    chunk = _next(tx, conversation, _size(max(job.failures, job.attempt - 1), rules), rules)
    if chunk is None:
        return "there is nothing new to read"
    said = (f"{e.sender_name}{e.text}{e.reply or ''}" for e in chunk.exchanges)
    cost = tokens(sum(len(text.encode()) + 24 for text in (chunk.notes, *said)), rules)
    today, spent = tx.now // _DAY_MS, _spent(tx)
    if spent + cost > rules.daily_tokens:
        tomorrow = {"read_to": chunk.start, "ends": chunk.total, "due_at": (today + 1) * _DAY_MS}
        tx.run("memory_read", conversation=conversation, **tomorrow)
        tx.record("memory.postponed", job.id, spent=spent)
        return f"today's {rules.daily_tokens:,} tokens are spent; it goes on tomorrow (UTC)"
    tx.run("set_fact", name="memory_spent", value=f"{today} {spent + cost}")
    return replace(chunk, cost=cost)


def refund(tx: Tx, chunk: Chunk) -> None:
    """For one that was never read."""
    left = max(_spent(tx) - chunk.cost, 0)
    tx.run("set_fact", name="memory_spent", value=f"{tx.now // _DAY_MS} {left}")


def _size(failures: int, rules: MemoryRules) -> int:
    """Each failure halves it, in case its size was the trouble. A timeout or crash is one too."""
    return max(rules.chunk_chars >> max(failures, 0), 100)


def _spent(tx: Tx) -> int:
    """A clock that is set back does not bring a fresh day."""
    found = (map(int, value.split()) for (value,) in tx.run("fact", name="memory_spent"))
    return sum(spent for day, spent in found if 0 <= day - tx.now // _DAY_MS <= 1)


def _next(tx: Tx, conversation: str, size: int, rules: MemoryRules) -> Chunk | None:
    """Whole exchanges, unless one alone is too long."""
    read_to, total, _ = next(iter(tx.run("memory_of", conversation=conversation)), (0, 0, None))
    ((begins,),) = tx.run("history_begins", conversation=conversation)
    end = first = max(read_to, begins or 0)
    exchanges: list[Exchange] = []
    for starts, ends, text, reply, sender_name in tx.run(
        "history_unread", conversation=conversation, read_to=first, until=first + size
    ):
        if exchanges and ends > first + size:
            break
        low = max(first - starts, 0)
        high = low + size
        end = ends if high >= len(text) + len(reply or "") else starts + high
        part = reply and reply[max(low - len(text), 0) : max(high - len(text), 0)]
        exchanges.append(Exchange(text[low:high], part, sender_name=sender_name))
    base, notes = _latest(tx, rules.scope(conversation))
    return Chunk(read_to, end, total, base, notes, tuple(exchanges)) if exchanges else None


def commit(tx: Tx, job: Job, done: Consolidated | None) -> bool:
    """False, with nothing changed, if the notes or the cursor are no longer those it began from."""
    if done is None:
        return True
    conversation, rules = job.envelope.background.remembers, tx.rules.memory
    assert rules
    scope, found = rules.scope(conversation), tx.run("memory_of", conversation=conversation)
    if not found or (found[0][0], _latest(tx, scope)[0]) != (done.start, done.base):
        return False
    if done.notes is not None:
        _write(tx, scope, done.base + 1, done.notes, done.why, job.id)
    _advance(tx, conversation, done.end, found[0][1])
    return True


def _advance(tx: Tx, conversation: str, read_to: int, ends: int) -> None:
    tx.run("memory_read", conversation=conversation, read_to=read_to, ends=ends, due_at=tx.now)
    cut = history.window_start(ends, tx.rules.turns.history_chars)
    tx.run("trim_history", conversation=conversation, cut=cut, ends=min(ends, read_to + 1))


def _write(tx: Tx, scope: str, version: int, text: str, why: str, message: str | None) -> int:
    seq = tx.next_number()
    tx.run("insert_notes", seq=seq, scope=scope, version=version, now=tx.now, why=why, text=text)
    tx.record("memory.written", message, scope=scope, version=version, content=digest(text))
    return seq


def revert(tx: Tx, conversation: str, version: int | None) -> int:
    """It makes a new version, so it can be undone; and that is shown from the next turn on."""
    scope = (tx.rules.memory or MemoryRules()).scope(conversation)
    latest, _ = _latest(tx, scope)
    version = latest - 1 if version is None else version
    if not latest:
        raise NotFound(f"{conversation} has no notes")
    if not 0 <= version <= latest:
        raise NotFound(f"{conversation} has versions 0 (empty) to {latest}")
    text = "".join(text for (text,) in tx.run("notes_at", scope=scope, version=version))
    seq = _write(tx, scope, latest + 1, text, f"reverted to version {version}", None)
    tx.run("show_reverted_notes", scope=scope, seq=seq)
    tx.run("show_latest_notes", conversation=conversation, scope=scope)
    return latest + 1


def skip(tx: Tx, conversation: str) -> int:
    """Pass over the chunk on which it is parked. Gives that chunk's length."""
    found, rules = tx.run("memory_of", conversation=conversation), tx.rules.memory
    last = rows.messages(tx, "rows_by_id", ids=[run for _, _, run in found if run])
    if not rules or not last or last[0].state not in ("failed", "held"):
        raise Conflict(f"the memory of {conversation} is not parked, so there is nothing to skip")
    size = _size(max(last[0].failures, last[0].attempts) - 1, rules)
    chunk = _next(tx, conversation, size, rules)
    rows.move(tx, last[0], "cancelled", "its chunk was skipped", by="operator")
    if chunk:
        tx.record("memory.skipped", last[0].id, start=chunk.start, end=chunk.end)
        _advance(tx, conversation, chunk.end, chunk.total)
    return chunk.end - chunk.start if chunk else 0
