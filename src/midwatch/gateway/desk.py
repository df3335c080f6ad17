"""Takes down a turn's errands. They are checked at once, and happen when the turn is recorded."""

import asyncio
import threading
from collections.abc import Collection

from msgspec.structs import asdict, replace

from midwatch.core import config, limits, schedules
from midwatch.core.errands import Delegate, Errand, FollowUp, SetSchedule, Unschedule
from midwatch.core.errors import Conflict, Denied, InvalidInput
from midwatch.core.schedules import Appointment, Plan, Schedule
from midwatch.core.timing import Timing, written
from midwatch.core.work import Address, Delegation, Job, callback_envelope
from midwatch.store.background import views
from midwatch.store.reader import Reader

_FOLLOW_UP_LATE_S = 86_400


class Desk:
    """One attempt's. It may be called from any thread, and `take` never waits for the store."""

    __slots__ = ("_agents", "_job", "_lock", "_loop", "_reader", "_taken")

    def __init__(self, job: Job, agents: Collection[str], reader: Reader) -> None:
        self._job = job
        self._agents = agents
        self._reader = reader
        self._loop = asyncio.get_running_loop()
        self._lock = threading.Lock()
        self._taken: list[tuple[Errand, Delegation | Appointment, str]] | None = []

    def close(self) -> tuple[Delegation | Appointment, ...]:
        with self._lock:
            taken, self._taken = self._taken, None
        return tuple(checked for _, checked, _ in taken) if taken else ()

    def take(self, errand: Errand) -> str:
        """Gives a confirmation that a model can read. The same errand twice in a row is one."""
        with self._lock:
            if self._taken is None:
                raise Conflict("the turn that asks for this has ended")
            for earlier, _, said in (
                self._taken if isinstance(errand, Delegate) else self._taken[-1:]
            ):
                if earlier == errand:
                    return said
            if not isinstance(errand, Unschedule):
                self._check_bounds(sum(not isinstance(e, Unschedule) for e, _, _ in self._taken))
            checked, said = self._check(errand, self._names())
            self._taken.append((errand, checked, said))
            return said

    def result(self, message: str) -> str:
        if asyncio._get_running_loop() is self._loop:
            raise InvalidInput("read_result blocks. Call it through asyncio.to_thread")
        reading = self._reader.view(lambda db: views.result(db, limits.storable(message)))
        return asyncio.run_coroutine_threadsafe(reading, self._loop).result()

    def _check_bounds(self, count: int) -> None:
        if count >= limits.FAN_OUT:
            raise Denied(f"one turn can start at most {limits.FAN_OUT} tasks and schedules")
        if self._job.hops + count >= limits.HOPS:
            raise Denied(
                f"{limits.HOPS} tasks and follow-ups have come of one message, which is the limit. "
                "Finish with what you have."
            )

    def _names(self) -> set[str]:
        names = set(self._job.schedules)
        for _, each, _ in self._taken or ():
            if isinstance(each, Appointment):
                (names.add if each.plan else names.discard)(each.name)
        return names

    def _check(self, errand: Errand, names: set[str]) -> tuple[Delegation | Appointment, str]:
        if isinstance(errand, Delegate):
            return self._delegation(errand), f"{errand.agent} will begin when this turn ends."
        if self._job.envelope.background.depth:
            raise Denied("a delegated task can set no schedule or follow-up; its parent can")
        if isinstance(errand, Unschedule):
            if errand.name not in names:
                listed = ", ".join(sorted(names)) or "none"
                raise InvalidInput(f"no schedule is named {errand.name!r}. There are: {listed}")
            return Appointment(errand.name, None), f"{errand.name} will not run again."
        if isinstance(errand, FollowUp):
            name = f"follow-up {self._job.id[-6:]}-{len(self._taken or ())}"
            plan = self._follow_up(errand)
        else:
            name, plan = errand.name, self._schedule(errand)
        if len(names | {name}) > limits.OWN_SCHEDULES:
            raise Denied(f"a conversation can have {limits.OWN_SCHEDULES} schedules. Remove one")
        if (first := plan.timing.following(now := self._reader.now_ms())) is None:
            raise InvalidInput(f"at: that time has passed. It is now {written(now)}")
        return Appointment(name, plan), f"{name} is set, and is next due at {written(first)}."

    def _delegation(self, errand: Delegate) -> Delegation:
        if errand.agent not in self._agents:
            listed = ", ".join(self._agents) or "none; the config needs an [agents.NAME] table"
            raise InvalidInput(f"there is no agent {errand.agent[:64]!r}. There are: {listed}")
        if self._job.envelope.background.depth >= limits.DEPTH:
            raise Denied(f"tasks can be handed on {limits.DEPTH} times. Do this one yourself.")
        _check_text("task", errand.task)
        timeout_s = schedules.read("timeout", config.duration(), errand.timeout)
        return Delegation(errand.agent, errand.task, timeout_s)

    def _follow_up(self, errand: FollowUp) -> Plan:
        _check_text("text", errand.text)
        after_s = schedules.read("after", config.duration(), errand.after)
        return Plan(
            timing=Timing(at_ms=self._reader.now_ms() + round(1000 * after_s)),
            origin="callback",
            address=self._job.address,
            text=f"[A follow-up that you set yourself:]\n{errand.text}",
            envelope=callback_envelope(self._job),
            sender=self._job.sender,
            late_s=_FOLLOW_UP_LATE_S,
        )

    def _schedule(self, errand: SetSchedule) -> Plan:
        schedules.check_name(errand.name)
        job, ours = self._job, callback_envelope(self._job).background
        to = Address(job.address.channel, ours.to or job.address.conversation, job.address.chat)
        name = schedules.own_name(to.conversation, errand.name)
        wish = replace(Schedule(**asdict(errand)), name=name, to=to.conversation)
        plan = schedules.plan(wish, lambda _: to, shortest="1m")
        # A one-off that sets the next one-off is a chain like any other, and counts as one.
        root = ours.root if wish.at else ""
        background = replace(plan.envelope.background, root=root, tell=ours.tell)
        envelope = replace(plan.envelope, direct=job.envelope.direct, background=background)
        return replace(plan, envelope=envelope, sender=job.sender)


def _check_text(field: str, text: str) -> None:
    limits.check_text(field, text, limits.TEXT_CHARS)
    if not text.strip():
        raise InvalidInput(f"{field} is empty")
