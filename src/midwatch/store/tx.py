"""One write transaction: its instant, its counters, and the journal entries that it adds."""

from collections import Counter
from collections.abc import Mapping
from functools import cached_property

import msgspec
from msgspec.structs import asdict

from midwatch.core.rules import Rules
from midwatch.store import journal
from midwatch.store.database import Connection, Row
from midwatch.store.halts import Halts

_encode = msgspec.json.Encoder().encode
# Writes that may wait for the next read, and then go in bulk. This order suits any mixture of
# them: owners before what they own, and a line's next head only once the last has stepped down.
_DEFERRABLE = (
    "insert_message",
    "insert_file",
    "insert_send",
    "save_message",
    "save_send",
    "promote_message",
    "promote_send",
    "append_history",
    "trim_history",
    "insert_lease",
    "append_entry",
    "set_head",
    "set_counter",
)


class Tx:
    """Counters and the chain's head are read afresh each time, so a commit whose outcome is
    unknown can leave nothing stale in memory."""

    def __init__(self, db: Connection, now: int, rules: Rules) -> None:
        self.db = db
        self.now = now
        self.rules = rules
        self.node = ""  # the one that is writing, where several share the store
        self.began = (0.0, 0)  # by its monotonic and wall clocks, before it asked to begin
        self._deferred: dict[str, list[Mapping[str, object]]] = {}
        self._before = dict(db.run("counters"))
        self.counters: Counter[str] = Counter(self._before)
        self.chain = journal.chain(db)
        self.entries: list[journal.Entry] = []
        self.conversations: set[str] = set()  # those in which something changed

    def run(self, query: str, /, **params: object) -> list[Row]:
        self._flush()
        return self.db.run(query, **params)

    @property
    def flushed(self) -> Connection:
        """For a reader that must see what has been written so far."""
        self._flush()
        return self.db

    @cached_property
    def halts(self) -> Halts:
        return self.db.halts()

    def defer(self, query: str, params: Mapping[str, object]) -> None:
        self._deferred.setdefault(query, []).append(params)

    def _flush(self) -> None:
        if self._deferred:
            with self.db.together():
                for query in sorted(self._deferred, key=_DEFERRABLE.index):
                    self.db.run_many(query, self._deferred.pop(query))

    def hold(self, token: object) -> None:
        """Note whose lease it is."""
        if self.node:
            self.defer("insert_lease", {"token": str(token), "node": self.node})

    def held_by_others(self, node: str) -> frozenset[str]:
        return frozenset(token for (token,) in self.run("leases_of_others", node=node))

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
        head = self.entries[-1] if self.entries else None
        node, now = self.chain.node, self.now
        seq = (head.seq if head else self.chain.head_seq) + 1
        previous = head.hash if head else self.chain.head_hash
        link = journal.link(previous, node, seq, now, event, message, text)
        self.entries.append(journal.Entry(node, seq, now, event, message, text, link, note))

    def finish(self) -> None:
        if self.entries:
            self._deferred["append_entry"] = list(map(asdict, self.entries))
            self.db.announce()
            self.defer("set_head", asdict(self.entries[-1]))
        for name, value in self.counters.items():
            if value != self._before.get(name, 0):
                self.defer("set_counter", {"name": name, "value": value})
        self._flush()
