"""Whether work really moves. Worked out when asked for, so it cannot go stale and stay green."""

import asyncio
import json
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence

from msgspec import Struct

from midwatch.core.clock import Clock, spoken
from midwatch.core.errors import Unavailable
from midwatch.core.rules import Rules
from midwatch.core.states import MOVING
from midwatch.core.work import BACKGROUND, Problem
from midwatch.gateway.progress import Progress
from midwatch.store.halts import EVERYTHING
from midwatch.store.journal import Entry
from midwatch.store.store import Store
from midwatch.store.views import Overview

_READ_WITHIN_S = 5
_WRITE_WITHIN_S = 10
_SEND_WITHIN_S = 15
_CHAT_WITHIN_S = 60
_PUT_OFF_S = 120
_SLOW_TURN_S = 300
_HUNG_TOGETHER = 3
_FAILURES_IN_A_ROW = 3
_FAILURES_MATTER_S = 600
_LOW_DISK_BYTES = 100_000_000
_LAG_PROBE_S = 0.5
_LAG_TOO_LONG_S = 5
_LAG_REMEMBERED_PROBES = 20


class Relayed(Struct, frozen=True):
    polled_s: float | None  # since the agent last polled; None if it never has


class Status(Struct, frozen=True):
    """`problems` stop work from moving. `attention` waits for a person while the rest goes on."""

    ready: bool
    problems: list[Problem]
    attention: list[Problem]
    overview: Overview | None
    loop_lag_s: float | None = None
    relay: dict[str, Relayed] = {}


class Health:
    def __init__(
        self,
        store: Store,
        progress: Progress,
        sources: Sequence[Callable[[], list[Problem]]],
        rules: Rules,
        clock: Clock,
    ) -> None:
        self.polls: Callable[[], Mapping[str, float | None]] = dict  # by channel, with a relay
        self._store = store
        self._progress = progress
        self._sources = sources
        self._rules = rules
        self._clock = clock
        self._lags = deque([0.0], maxlen=_LAG_REMEMBERED_PROBES)
        self._last_failure_at = clock.monotonic()
        self._failures = 0
        store.feed.listen(self._notice, own_only=True)

    async def measure_lag(self) -> None:
        while True:
            due = self._clock.monotonic() + _LAG_PROBE_S
            await self._clock.sleep(_LAG_PROBE_S)
            self._lags.append(max(self._clock.monotonic() - due, 0))

    def _notice(self, entries: Sequence[Entry]) -> None:
        for entry in entries:
            if entry.event == "message.failed" and _origin(entry) not in BACKGROUND:
                self._failures, self._last_failure_at = self._failures + 1, self._clock.monotonic()
            elif self._failures and entry.event == "message.answered" and _had_a_turn(entry):
                self._failures = 0

    async def status(self) -> Status:
        problems = [problem for source in self._sources for problem in source()]
        halts = {
            name: Problem("halted", f"{halt}. Lift that with `midwatch resume`")
            for name, halt in self._store.halts.items()
        }
        problems += [halts.pop(EVERYTHING)] if EVERYTHING in halts else []
        overview = None
        try:
            async with asyncio.timeout(_READ_WITHIN_S):
                overview = await self._store.read.overview(list(halts))
            problems += self._flow_problems(overview, explained=bool(problems))
        except (Unavailable, TimeoutError) as error:
            problems.append(Problem("store-unreadable", str(error) or "a read did not return"))
        problems += self._store_problems()
        if (lag_s := max(self._lags)) > _LAG_TOO_LONG_S:
            problems.append(Problem("loop-stalled", f"the process stood still for {spoken(lag_s)}"))
        waiting = attention(overview) if overview else []
        waiting += halts.values()
        chats = overview.running.get("chat") if overview else None
        if chats and chats.longest_s > _SLOW_TURN_S:
            detail = f"a chat has waited for its turn to end for {spoken(chats.longest_s)}"
            waiting.append(Problem("turn-slow", detail))
        if (free := self._store.condition.free_bytes) is not None and free < _LOW_DISK_BYTES:
            waiting.append(Problem("disk-low", f"the store's disk has only {free:,} bytes free"))
        relay = {channel: Relayed(polled_s) for channel, polled_s in self.polls().items()}
        return Status(not problems, problems, waiting, overview, lag_s, relay)

    def write_problems(self) -> Iterator[Problem]:
        store = self._store
        if store.failure:
            yield Problem("store-failing", f"{store.failure}. New messages are refused.")
        if (busy_s := store.busy_s) > _WRITE_WITHIN_S:
            yield Problem("store-stalled", f"a write has been under way for {spoken(busy_s)}")

    def _store_problems(self) -> Iterator[Problem]:
        store, condition = self._store, self._store.condition
        yield from self.write_problems()
        if condition.checkpoint_blocked or store.wal_is_full:
            yield Problem(
                "checkpoint-blocked",
                f"a reader is holding the database open, and its WAL has grown to "
                f"{condition.wal_bytes:,} bytes. Close that reader.",
            )

    def _flow_problems(self, overview: Overview, explained: bool) -> Iterator[Problem]:
        now = self._clock.monotonic()
        if sum(overview.messages[state] for state in MOVING) >= self._rules.turns.backlog:
            yield Problem("backlog-full", "the backlog is at its limit; new messages are refused")
        if not explained and (stall := next(self._stalls(overview), None)):
            yield Problem("turns-stalled", stall)
        if (
            self._failures >= _FAILURES_IN_A_ROW
            and now - self._last_failure_at < _FAILURES_MATTER_S
        ):
            yield Problem("messages-failing", f"the last {self._failures} messages all failed")
        for channel, line in overview.sending.items():
            if line.longest_s > _SEND_WITHIN_S:
                yield Problem(
                    "sends-stuck",
                    f"{channel}: replies to {line.count} chat(s) are waiting, the longest for "
                    f"{spoken(line.longest_s)}. {line.error or ''}".strip(),
                )

    def _stalls(self, overview: Overview) -> Iterator[str]:
        """A long turn cannot be told from a hung one; but several, while none ends, are hung."""
        for lane, line in overview.waiting.items():
            stalled_s = min(line.longest_s, self._progress.quiet_s(lane))
            if stalled_s > (_CHAT_WITHIN_S if lane == "chat" else self._rules.turns.timeout_s):
                yield f"{lane} messages wait, and no turn has ended for {spoken(stalled_s)}"
        for lane, line in overview.running.items():
            stalled_s = min(line.longest_s, self._progress.quiet_s(lane))
            if lane == "chat" and line.count >= _HUNG_TOGETHER and stalled_s > _SLOW_TURN_S:
                yield f"{line.count} turns are running, and none has ended for {spoken(stalled_s)}"
        if self._progress.timed_out:
            yield "the last turn to end ran out of time"
        for message, line in overview.put_off.items():
            if line.longest_s > _PUT_OFF_S:
                yield f"{message} has held up its chat for {spoken(line.longest_s)}: {line.error}"


def _origin(entry: Entry) -> str:
    return str(json.loads(entry.detail).get("origin", "person"))


def _had_a_turn(entry: Entry) -> bool:
    return _origin(entry) in ("person", "bot")


def attention(overview: Overview) -> list[Problem]:
    messages, listed = overview.messages, "messages list --state"
    return [
        Problem(code, f"{count:,} {what}: see `midwatch {command}`")
        for code, count, what, command in (
            ("dead-letters", messages["failed"], "failed message(s)", f"{listed} failed"),
            ("held", messages["held"], "held message(s)", f"{listed} held"),
            ("effect-unknown", overview.unknown_effects, "unknown outcome(s)", "resolve"),
            ("approval-waiting", overview.pending_approvals, "approval(s)", "approvals list"),
        )
        if count
    ] + overview.troubles
