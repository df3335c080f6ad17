"""Removing old closed messages, claims, model calls and journal entries. Open work stays,
and so do dead letters."""

from itertools import takewhile

from midwatch.store import journal
from midwatch.store.accept import id_prefix
from midwatch.store.gate import decisions
from midwatch.store.meter import calls
from midwatch.store.tx import Tx

SHORTEST_DAYS = 4
_MESSAGES = 200  # in one transaction, during which intake waits
_ENTRIES = 2_000


def prune(tx: Tx, keep_s: float, decisions_s: float | None) -> bool:
    """Remove one batch, recording it in the same transaction. True if there may be more.

    With no gate in the config, its decisions are left alone.
    """
    if decisions_s is not None and decisions.prune(tx, _cutoff(tx, decisions_s)):
        return True
    cutoff = _cutoff(tx, keep_s)
    removed = _prune_messages(tx, cutoff) or _prune_claims(tx, cutoff) or calls.prune(tx, cutoff)
    # Entries go last, so that the journal still shows each message up to its removal.
    return removed or _prune_entries(tx, cutoff)


def _cutoff(tx: Tx, keep_s: float) -> int:
    """Time that the clock skipped does not count, so a step forwards deletes nothing early."""
    cutoff = tx.after(-keep_s)
    for at, length_ms in tx.run("gaps_latest_first"):
        if at > cutoff and length_ms > 0:
            cutoff -= length_ms
    return cutoff


def _prune_messages(tx: Tx, cutoff: int) -> bool:
    found = tx.run("prunable", id_before=id_prefix(cutoff), cutoff=cutoff, limit=_MESSAGES)
    if not found:
        return False
    found += tx.run("merged_into_any", ids=[message for message, _, _ in found])
    ids = [message for message, _, _ in found]
    tx.record("store.pruned", messages=ids)
    for table in ("updates", "calls", "aliases", "sends", "files", "messages"):
        tx.run(f"prune_{table}", ids=ids)
    tx.counters.subtract(state for _, state, _ in found)
    # A history that was spared for being unread has no message of its own left to go with.
    spared = {conversation for (conversation,) in tx.run("memories_last_read_by", ids=ids)}
    for conversation in spared | {conversation for _, _, conversation in found}:
        unread = {"remembers": int(tx.rules.memory is not None)}
        tx.run("prune_history", conversation=conversation, cutoff=cutoff, **unread)
        tx.run("prune_memories", conversation=conversation)
    return True


def _prune_claims(tx: Tx, cutoff: int) -> bool:
    found = tx.run("prunable_claims", id_before=id_prefix(cutoff), limit=_MESSAGES)
    if ids := [claim for (claim,) in found]:
        tx.record("claims.pruned", claims=ids)
        tx.run("prune_claims", ids=ids)
    return bool(ids)


def _prune_entries(tx: Tx, cutoff: int) -> bool:
    node = tx.chain.node
    oldest = journal.entries_after(tx.db, node, tx.chain.floor_seq, _ENTRIES)
    old = list(takewhile(lambda entry: entry.at < cutoff, oldest))
    if not old:
        return False
    tx.record("journal.pruned", floor_seq=old[-1].seq, floor_hash=old[-1].hash)
    tx.run("prune_entries", node=node, seq=old[-1].seq)
    tx.run("set_floor", node=node, seq=old[-1].seq, hash=old[-1].hash)
    tx.run("prune_hops", cutoff=cutoff)
    tx.run("prune_gaps", cutoff=cutoff)
    tx.run("prune_pauses", cutoff=cutoff)
    tx.run("prune_served_chats", cutoff=cutoff)
    return len(old) == _ENTRIES
