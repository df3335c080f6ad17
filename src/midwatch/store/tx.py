"""One write transaction: its instant, its counters, and the journal entries that it adds."""

from collections import Counter

import msgspec

from midwatch.core.rules import Rules
from midwatch.store import journal
from midwatch.store.database import Connection

_encode = msgspec.json.Encoder().encode


class Tx:
    """Counters and the chain's head are read afresh each time, so a commit whose outcome is
    unknown can leave nothing stale in memory."""

    def __init__(self, db: Connection, now: int, rules: Rules) -> None:
        self.db = db
        self.run = db.run
        self.now = now
        self.rules = rules
        self._before = dict(db.run("counters"))
        self.counters: Counter[str] = Counter(self._before)
        self.chain = journal.chain(db)
        self.entries: list[journal.Entry] = []
        self.conversations: set[str] = set()  # those in which something changed

    def next_number(self) -> int:
        self.counters["sequence"] += 1
        return self.counters["sequence"]

    def after(self, delay_s: float) -> int:
        return self.now + round(delay_s * 1000)

    def record(
        self, event: str, message: str | None = None, note: str | None = None, /, **detail: object
    ) -> None:
        if note is not None:
            detail["note"] = journal.digest(note)
        text = _encode(detail).decode()
        seq = self.chain.head_seq + len(self.entries) + 1
        previous = self.entries[-1].hash if self.entries else self.chain.head_hash
        node = self.chain.node
        link = journal.link(previous, node, seq, self.now, event, message, text)
        self.entries.append(journal.Entry(node, seq, self.now, event, message, text, link, note))

    def finish(self) -> None:
        if self.entries:
            self.db.run_many("append_entry", map(msgspec.structs.asdict, self.entries))
            last = self.entries[-1]
            self.run("set_head", node=last.node, seq=last.seq, hash=last.hash, at=last.at)
        for name, value in self.counters.items():
            if value != self._before.get(name, 0):
                self.run("set_counter", name=name, value=value)
