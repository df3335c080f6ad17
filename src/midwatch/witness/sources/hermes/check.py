"""The `hermes` kind: one Hermes Agent home, read from outside."""

import time
from pathlib import Path
from typing import ClassVar

from msgspec import Struct, field

from midwatch.core.config import Seconds
from midwatch.core.threads import in_thread
from midwatch.homes.hermes import default_home, is_home
from midwatch.witness.checks.base import CannotTell, Check, Footprint, Look
from midwatch.witness.results import Basis, Result
from midwatch.witness.sources import liveness, storage
from midwatch.witness.sources.hermes import chats, jobs, keeping, losses, process, store
from midwatch.witness.sources.parts import MOST_OF_A_CODE, capped, contained

_READ_ONCE_FOR_S = 1.0
_READ_FOR_S = 3.0  # the process goes unwatched meanwhile; the next run reads on


class Memory(Struct, omit_defaults=True):
    pulse: liveness.Pulse = field(default_factory=liveness.Pulse)
    disk: storage.Disk = field(default_factory=storage.Disk)
    db: store.Store = field(default_factory=store.Store)
    unstored: losses.Unstored = field(default_factory=losses.Unstored)
    waiting: chats.Chats = field(default_factory=chats.Chats)
    cron: jobs.Jobs = field(default_factory=jobs.Jobs)
    kept: keeping.Keeping = field(default_factory=keeping.Keeping)


class HermesCheck(Check, frozen=True, kw_only=True):
    rests_on: ClassVar[Basis] = "claim"

    every_s: Seconds = field(default=5, name="every")
    home: Path = field(default_factory=default_home)
    container: bool = False
    answer_within_s: Seconds = field(default=300, name="answer_within")

    def footprint(self) -> Footprint:
        return Footprint(target=str(self.home), paths=(self.home,), deadline_s=process.STALE_S)

    async def run(self, look: Look) -> Result:
        return await in_thread(self._judge, look)

    def _judge(self, look: Look) -> Result:
        home, memory, result = self.home, look.recall(Memory), Result()
        if memory.db.head is None and not is_home(home):
            raise CannotTell(f"{home} is not a Hermes home, or this user may not read it")
        now_ms, gateway, count = look.clock.now_ms(), None, 0
        until = time.monotonic() + storage.ONE_LOOK_S
        with contained(result, *liveness.CODES, "crash-loop", "channel-down"):
            gateway = process.judge(home, memory.pulse, now_ms, result, container=self.container)
        patience = chats.Patience(now_ms, self.answer_within_s, gateway or process.Process())
        with contained(result, *store.CODES):
            self._judge_messages(look, patience, result, has_gateway=gateway is not None)
        with contained(result, *jobs.CODES):
            count = jobs.judge(home, memory.cron, patience, result, once=look.once)
        with contained(result, *keeping.CODES):
            keeping.judge(home, memory.kept, now_ms, result)
        with contained(result, "disk-filling"):
            storage.examine_disk(home, memory.disk, now_ms, result)
        with contained(result, "store-corrupt"):
            if look.once:
                storage.search_rest(home / "state.db", memory.db.scan, now_ms, until, result)
            stored_ms = max((sample.at_ms for sample in memory.db.samples), default=0)
            well_ms = max(stored_ms, patience.process.launched_ms)
            losses.judge_writing(home, memory.unstored, well_ms, result)
        result.findings = capped(result.findings, home)
        result.summary = (
            f"{memory.db.head.issued if memory.db.head else 0:,} messages so far; "
            f"turns open: {len(memory.db.reading.turns):,}; scheduled jobs: {count}"
        )
        return result

    def _judge_messages(
        self, look: Look, patience: chats.Patience, result: Result, *, has_gateway: bool
    ) -> None:
        memory, clock = look.recall(Memory), look.clock
        limit_s = _READ_ONCE_FOR_S if look.once else min(_READ_FOR_S, self.timeout_s / 2)
        until = clock.monotonic() + limit_s
        owed = store.examine(
            self.home,
            memory.db,
            patience.now_ms,
            result,
            has_gateway=has_gateway,
            once=look.once,
            in_time=lambda: clock.monotonic() < until,
        )
        if owed is None:
            return
        chats.judge_replies(owed, patience, result)
        chats.judge_turns(self.home, memory.db.reading.turns, memory.waiting, patience, result)
        for name in sorted({*memory.db.sources, *patience.process.channels})[:MOST_OF_A_CODE]:
            result.coverage[name] = chats.coverage(name, receipts=name in memory.db.receipts)
