"""Gateways that share a PostgreSQL store: who is alive, and what becomes of a dead one's work.

Write transactions take turns under one lock, and read the database's clock. So every operation
is as it is on SQLite, the journal is one chain, and nobody has to agree with anybody.
"""

import secrets
import socket
from collections.abc import Collection
from pathlib import Path
from typing import Literal

from midwatch.core.clock import Clock
from midwatch.core.errors import ConfigError, StoreUnusable
from midwatch.core.files import write_private
from midwatch.core.paths import exists
from midwatch.core.work import Undelivered, Unfinished
from midwatch.store import journal, migrations, sends, turns
from midwatch.store.meter import calls
from midwatch.store.tx import Tx

LEASE_MS = 10_000
BEAT_S = 1
_MISSED_MS = 4_000  # a longer wait for its own beat means that the database may have been away
_STEADY_MS = 3_000  # long enough for any other that lives to have come back too
_FILE = "node.id"


class Node:
    """This process."""

    def __init__(self, folder: Path, channels: Collection[str], clock: Clock) -> None:
        """The caller has the folder's lock, which shows that the last node to use it is dead."""
        self.id = f"{socket.gethostname()[:40]}-{secrets.token_hex(4)}"
        self._wanted = channels
        self._channels: frozenset[str] = frozenset()  # those that it is to receive from
        self._clock = clock
        self._beat_at: int | None = None  # of the latest one that is known to be committed
        self._proved = (0.0, 0)  # the same, by this machine's two clocks
        self._head = (0, "")  # of the journal, at its latest commit
        self._void_to = 0  # the fences that it held before it was taken for dead
        self._pending: tuple[int, tuple[float, int], frozenset[str]] | None = None
        try:
            self._last = last_in(folder)
            write_private(folder / _FILE, self.id.encode() + b"\n")
        except OSError as error:
            raise ConfigError(f"{folder / _FILE} cannot be used: {error.strerror}") from None

    def holds(self, fence: int) -> bool:
        """Whether nobody can have taken this lease over."""
        return not self.has_lost(fence) and self._is_in_touch()

    def has_lost(self, fence: int) -> bool:
        """Whether it knows that this lease was taken over."""
        return fence <= self._void_to

    def owns(self, channel: str) -> bool:
        return channel in self._channels and self._is_in_touch()

    def _is_in_touch(self) -> bool:
        """Sleep stops one clock and a step moves the other, so both are asked."""
        since_ms = 1000 * (self._clock.monotonic() - self._proved[0])
        return max(since_ms, self._clock.now_ms() - self._proved[1]) < LEASE_MS

    def join(self, tx: Tx) -> bool:
        """Whether it joins others, and takes the place of none that died."""
        others = {node for node, _, _ in tx.run("nodes")}
        _remove(tx, self._last)
        tx.run("save_node", id=self.id, now=tx.now, steady_since=tx.now)
        tx.node = self.id
        self._beat(tx)
        return bool(others) and self._last not in others

    def attend(self, tx: Tx) -> None:
        """First in each transaction, so that one that was taken for dead knows before it acts."""
        self._pending = None
        if self._beat_at is not None:
            tx.node = self.id
            if abs(tx.now - self._beat_at) >= 900 * BEAT_S:
                self._beat(tx)

    def _check_chain(self, tx: Tx) -> None:
        """After a failover that lost commits, other nodes may have written as many again."""
        seq, known = self._head
        if seq == tx.chain.head_seq:
            found = [tx.chain.head_hash]
        else:
            found = [e.hash for e in journal.entries_after(tx.flushed, journal.NODE, seq - 1, 1)]
        if seq > tx.chain.floor_seq and found != [known]:
            raise StoreUnusable("the store has lost records while the gateway was running")

    def _beat(self, tx: Tx) -> None:
        self._check_chain(tx)
        tx.run("set_back_nodes", now=tx.now)
        found = {node: (beat_at, since) for node, beat_at, since in tx.run("nodes")}
        if self.id not in found:
            if migrations.stored_format(tx.db) > len(migrations.steps()):
                raise StoreUnusable("a newer Midwatch has migrated the store. Upgrade this one.")
            self._void_to, self._channels = tx.counters["sequence"], frozenset()
            tx.record("node.rejoined", node=self.id)
        beat_at, since = found.pop(self.id, (0, 0))
        since = since if tx.now - beat_at <= _MISSED_MS else tx.now
        tx.run("save_node", id=self.id, now=tx.now, steady_since=since)
        tx.run("remove_ended_leases", node=self.id)
        for node, (theirs, _) in found.items():
            if tx.now - theirs > LEASE_MS and tx.now - since >= _STEADY_MS:
                tx.record("node.lost", node=node, silent_ms=tx.now - theirs)
                _remove(tx, node)
                cut_off(tx, "crashed", f"the gateway {node} fell silent", holder="")
        self._pending = tx.now, tx.began, self._claim(tx)

    def _claim(self, tx: Tx) -> frozenset[str]:
        holders = {token.partition(":")[2]: node for token, node in tx.run("channel_leases")}
        wanted = set(self._wanted)
        for name in holders.keys() - wanted:
            if holders[name] == self.id:
                tx.run("remove_lease", token=f"channel:{name}")
        for name in sorted(wanted - holders.keys()):
            tx.hold(f"channel:{name}")
            tx.record("channel.owned", channel=name, node=self.id)
        return frozenset(name for name in wanted if holders.get(name, self.id) == self.id)

    def give_up_channels(self) -> None:
        """At its next beat. It has stopped receiving, and its turns may take long to drain."""
        self._wanted = ()

    def committed(self, tx: Tx) -> None:
        last = tx.entries[-1] if tx.entries else None
        self._head = (last.seq, last.hash) if last else (tx.chain.head_seq, tx.chain.head_hash)
        if self._pending:
            self._beat_at, self._proved, self._channels = self._pending

    def leave(self, tx: Tx) -> None:
        _remove(tx, self.id)
        self._beat_at = self._pending = None


def last_in(folder: Path) -> str:
    file = folder / _FILE
    return file.read_text("utf-8", "replace").strip() if exists(file) else ""


def _remove(tx: Tx, node: str) -> None:
    tx.run("remove_node", node=node)
    tx.run("remove_leases", node=node)


def cut_off(tx: Tx, kind: Literal["crashed", "timeout"], cause: str, holder: str) -> int:
    """Take back what is nobody's, or `holder`'s. Gives the number of turns.

    The attempt counts even after an orderly stop: the turn may be what asked for it.
    """
    spared = tx.held_by_others(holder)
    calls.interrupt(tx, cause, spared)
    sends.take_back(tx, 0, Undelivered("unknown", f"{cause} during this send"), spared)
    return turns.take_back(tx, 0, Unfinished(kind, f"{cause} during this turn"), spared)
