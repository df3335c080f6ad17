"""One run of one system, in a process of its own: the workload, its meters and its checks.

A system answers `warm_up()`, then `burst()` inside `timed()`, then each of `singles()` in turn.
"""

import json
import os
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from importlib import import_module
from typing import NamedTuple

from benchmarks.speed import syncs, usage
from benchmarks.speed.report import percentiles

SENDERS = 100
REPLY = "ok"
_WARM_UP = 5
_SQLITE_FULL = 2


class Message(NamedTuple):
    conversation: str
    text: str
    key: str


@dataclass
class Trial:
    system: str
    folder: str
    messages: int
    samples: int = 0  # of latency
    conversations: int = SENDERS
    first: int = 0  # the number of the first conversation
    database: str | None = None  # PostgreSQL's address
    options: dict[str, int] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.figures: dict[str, float] = {
            "messages": self.messages,
            "samples": self.samples,
            "misordered": 0,
        }
        self.settings: dict[str, str] = {}
        self.total = _WARM_UP + self.messages + self.samples
        self.turns = 0
        self._latest: dict[str, str] = {}
        self._server: int | None = None

    def _message(self, conversation: str, number: int) -> Message:
        return Message(conversation, f"message {number:07}", f"{self.first}/{number}")

    def warm_up(self) -> list[Message]:
        return [self._message("warm", self.messages + n) for n in range(_WARM_UP)]

    def burst(self, sender: int = 0, senders: int = 1) -> Iterator[Message]:
        """One sender's share. `senders` must divide the number of conversations."""
        for number in range(sender, self.messages, senders):
            yield self._message(f"c{self.first + number % self.conversations}", number)

    def singles(self) -> Iterator[Message]:
        """Times each until the next is asked for."""
        seconds, before = [], syncs.so_far()
        for n in range(self.samples):
            message = self._message(f"c{n % SENDERS}", _WARM_UP + self.messages + n)
            time.sleep(0.002 + n % 7 / 1000)  # or it would fall into step with a poller
            began = time.perf_counter()
            yield message
            seconds.append(time.perf_counter() - began)
        if seconds:
            each = (syncs.so_far() - before) / self.samples
            require(not each < 2, f"{each} syncs cannot hold a message and then its reply")
            self.figures |= percentiles(seconds) | {"syncs_alone": each}

    def agent(self, conversation: str, text: str) -> str:
        self.turns += 1
        self.figures["misordered"] += text < self._latest.get(conversation, "")
        self._latest[conversation] = text
        return REPLY

    @contextmanager
    def timed(self) -> Iterator[None]:
        before, began = self._meters(), time.perf_counter()
        yield
        self.figures["rate"] = self.messages / (time.perf_counter() - began)
        for name, value in self._meters().items():
            self.figures[name] = (value - before[name]) / self.messages
        self.figures["peak_mb"] = usage.own_peak_mb()

    def _meters(self) -> dict[str, float]:
        server = usage.cpu_s(self._server) if self._server else 0
        return {
            "cpu_ms": 1000 * (usage.cpu_s(os.getpid()) + server),
            "server_ms": 1000 * server,
            "syncs": syncs.so_far(),
        }

    def on_sqlite(self, version: str, journal_mode: str, synchronous: int) -> None:
        """Give what the system's own connection says."""
        require(synchronous >= _SQLITE_FULL, f"synchronous is {synchronous}")
        self.settings["store"] = f"SQLite {version}, {journal_mode}, synchronous={synchronous}"

    POSTGRES = """
        SELECT current_setting('server_version'), current_setting('fsync'),
            current_setting('synchronous_commit'), current_setting('wal_sync_method'),
            split_part(pg_read_file('postmaster.pid'), chr(10), 1)
    """

    def on_postgres(self, version: str, fsync: str, commit: str, method: str, pid: str) -> None:
        """Give the row that `POSTGRES` gets on the system's own connection."""
        found = f"fsync={fsync}, synchronous_commit={commit}, {method}"
        require(fsync == commit == "on" and method in ("fsync", "fdatasync"), found)
        self.settings["store"] = f"PostgreSQL {version.split()[0]}, {found}"
        self._server = int(pid)

    def check_stored(self, replies: int) -> None:
        require(
            replies == self.turns == self.total,
            f"{self.total} messages had {self.turns} turns and {replies} stored replies",
        )


def require(holds: bool, otherwise: str) -> None:
    if not holds:
        raise RuntimeError(otherwise)


if __name__ == "__main__":
    trial = Trial(**json.loads(sys.argv[1]))
    import_module(f"benchmarks.speed.systems.{trial.system}").run(trial)
    print(json.dumps([trial.figures, trial.settings]))
