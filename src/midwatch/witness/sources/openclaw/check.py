"""The `openclaw` kind: one OpenClaw state folder, judged from outside."""

from pathlib import Path
from typing import ClassVar

import msgspec

from midwatch.core.config import Seconds
from midwatch.core.paths import exists
from midwatch.core.threads import in_thread
from midwatch.homes import openclaw
from midwatch.homes.openclaw.gateway import Lease
from midwatch.homes.openclaw.sessions import Session
from midwatch.witness.checks.base import CannotTell, Check, Footprint, Look
from midwatch.witness.results import Basis, Doubt, Result
from midwatch.witness.sources import liveness, storage
from midwatch.witness.sources.openclaw import (
    answers,
    deliveries,
    life,
    losses,
    reading,
    rest,
    schedules,
    shared,
    telegram,
)
from midwatch.witness.sources.openclaw.memory import Memory
from midwatch.witness.sources.openclaw.shared import Shared
from midwatch.witness.sources.openclaw.visit import JOBS, MESSAGES, Visit
from midwatch.witness.sources.parts import capped, contained

_TELEGRAM = (
    "answers; delivery by Telegram's receipts in direct chats,"
    " and in groups only the failures that OpenClaw records"
)
_OTHERS = "answers; delivery is not covered, but for the failures that OpenClaw records"


def _usual_home() -> Path:
    homes = openclaw.places()
    return next(filter(openclaw.is_home, homes), homes[0])


class OpenClawCheck(Check, frozen=True, kw_only=True):
    rests_on: ClassVar[Basis] = "claim"

    home: Path = msgspec.field(default_factory=_usual_home)
    container: bool = False
    answer_within_s: Seconds = msgspec.field(default=300, name="answer_within")
    every_s: Seconds = msgspec.field(default=5, name="every")

    def footprint(self) -> Footprint:
        return Footprint(target=str(self.home), paths=(self.home,), deadline_s=self.answer_within_s)

    async def run(self, look: Look) -> Result:
        return await in_thread(self._run, look.recall(Memory), look.clock.now_ms(), look.once)

    def _run(self, memory: Memory, now_ms: int, once: bool) -> Result:
        if not (memory.seen or memory.agents or openclaw.is_home(self.home)):
            raise CannotTell(f"{self.home} is not an OpenClaw state folder, or cannot be read")
        visit = Visit(self.home.resolve(), memory, now_ms, once, self.answer_within_s)
        result = visit.result
        files = None
        with contained(result, "disk-filling"):
            if exists(visit.home):
                storage.examine_disk(visit.home, memory.disk, now_ms, result)
        with contained(result, "store-corrupt"):
            files = rest.fingerprint(visit)
        if resting := rest.going_on(visit, files):
            result.advice, result.coverage = list(resting.advice), dict(resting.coverage)
            lease = Lease(resting.beat_ms, None, None)
            life.judge(visit, Shared(lease=lease), container=self.container)
        else:
            rest.begin(visit, files, self._read(visit))
        result.findings = capped(result.findings, visit.home)
        result.summary = f"{len(memory.agents)} agent(s); {len(memory.replies)} replies unconfirmed"
        if visit.next_ms:
            result.again_s = min(result.again_s or self.every_s, (visit.next_ms - now_ms) / 1000)
        return result

    def _read(self, visit: Visit) -> Shared:
        found, result = Shared(), visit.result
        with contained(result):
            if losses.examine_shared(visit):
                found = shared.read(visit)
            losses.compare_shared(visit, found)
        with contained(result, *liveness.CODES, "crash-loop"):
            life.judge(visit, found, container=self.container)
            life.judge_starts(visit, found.boots)
        with contained(result, *MESSAGES, "store-corrupt", "store-shrunk", "wal-growing"):
            _judge_messages(visit, found)
        with contained(result, *JOBS):
            schedules.judge(visit, found.job_list, found.unowned_run)
        if visit.once:
            _search_large_stores(visit)
        _allow_for_a_start(visit)
        _state_coverage(visit)
        return found


def _judge_messages(visit: Visit, found: Shared) -> None:
    readings = []
    for name, existed in losses.agent_stores(visit, found).items():
        path, agent = visit.home / name, visit.memory.agents[name]
        if losses.examine(visit, path, agent.scan, existed):
            readings.append((agent, reading.read(visit, found, path, agent)))
        else:
            readings.append((agent, reading.Reading({}, current=False)))
    record = telegram.consult(visit, found)
    waits, sessions = list[answers.Wait](), dict[str, Session]()
    for agent, read in readings:
        answers.settle(visit, agent, read, record)
        waits += answers.of_turns(visit, agent, read)
        sessions |= read.sessions
    answers.report(visit, [*waits, *answers.of_queue(visit, found.inbound)])
    jobs = {job.id for job in found.job_list}
    sends = [send for send in found.outbound if send.job not in jobs]
    behind = any(doubt.passing and doubt.codes == MESSAGES for doubt in visit.result.doubts)
    all_read = found.layout and not found.errors and all(read.current for _, read in readings)
    deliveries.judge(visit, sessions, [] if behind else sends, record, all_read=bool(all_read))


def _search_large_stores(visit: Visit) -> None:
    scans = {visit.home / name: agent.scan for name, agent in visit.memory.agents.items()}
    until = visit.began + storage.ONE_LOOK_S
    for path, scan in ({visit.shared: visit.memory.scan} | scans).items():
        with contained(visit.result, "store-corrupt"):
            storage.search_rest(path, scan, visit.now_ms, until, visit.result)


def _allow_for_a_start(visit: Visit) -> None:
    """What piled up while it was down is late already, and is about to be done."""
    result, back_ms = visit.result, visit.memory.process.back_ms
    if visit.down or not back_ms or visit.past(back_ms, life.STARTING_S):
        return
    late = {f.code for f in result.findings if f.allowed_s and not f.cause}
    if late:
        result.findings = [f for f in result.findings if f.cause or not f.allowed_s]
        detail = "it has just started, and is catching up"
        result.doubts.append(Doubt(detail, tuple(sorted(late)), passing=True))


def _state_coverage(visit: Visit) -> None:
    coverage = visit.result.coverage
    for agent in visit.memory.agents.values():
        for channel in agent.channels:
            receipts = channel == "telegram" and "receipts" not in coverage
            coverage[channel] = _TELEGRAM if receipts else _OTHERS
    coverage["intake"] = (
        "not covered: a message that leaves the inbound queue and never reaches a transcript"
        " looks just like a command, or one that was ignored on purpose"
    )
    coverage["web chat and HTTP API"] = "not covered: their clients see failures themselves"
