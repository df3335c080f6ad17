"""Random fault schedules. The seed decides the work, the faults and every delay."""

import asyncio
import random
from typing import NamedTuple

from tests.proofs import world as worlds
from tests.proofs.world import DEATHS

_STORMY_S = 8
_MOST_DEATHS = 3


class Fault(NamedTuple):
    name: str
    boundary: str
    chance: float
    may_last: bool = False


FAULTS = (
    *(
        Fault(death, boundary, chance)
        for death in DEATHS
        for boundary, chance in (
            ("write", 0.0004),
            ("sync", 0.01),
            ("before commit", 0.004),
            ("after commit", 0.006),
            ("confirm", 0.02),
            ("acknowledge", 0.03),
            ("turn", 0.02),
            ("before send", 0.02),
            ("after send", 0.03),
        )
    ),
    Fault("read error", "read", 0.003, True),
    Fault("write error", "write", 0.002, True),
    Fault("disk full", "write", 0.002, True),
    Fault("sync error", "sync", 0.04, True),
    Fault("sync error, writes forgotten", "sync", 0.04),
    Fault("unknown commit, not stored", "before commit", 0.05),
    Fault("unknown commit, stored", "after commit", 0.1),
    Fault("redelivery", "confirm", 0.3),
    Fault("request repeated", "acknowledge", 0.3),
    Fault("poll fails", "poll", 0.1, True),
    Fault("download fails", "download", 0.4),
    Fault("connection refused", "before send", 0.1, True),
    Fault("send 502", "before send", 0.1),
    Fault("rate limit", "before send", 0.1),
    Fault("part rejected", "before send", 0.1),
    Fault("chat blocked", "before send", 0.05),
    Fault("receipt lost", "after send", 0.2),
    Fault("agent down", "agent", 0.1, True),
    Fault("agent fails", "turn", 0.3, True),
    Fault("agent crashes", "turn", 0.2),
    Fault("agent hangs", "turn", 0.1),
    Fault("empty reply", "turn", 0.1),
)
EVERYTHING = {fault.name for fault in FAULTS} | {
    *(f"unsynced writes {fate}" for fate in ("dropped", "torn", "reordered")),
    *("operator retry", "operator cancel", "/stop", "orderly restart", "slow thread"),
    *("clock step forwards", "clock step backwards"),
}


class Schedule:
    """Each has only some of the faults: all at once would hide the states that need a calm."""

    def __init__(self, seed):
        self.random = dice = random.Random(seed)
        self.on_unknown = dice.choice(["resend", "resend", "hold"])
        self.backlog = dice.choice([3, 100, 100])
        share = dice.choice([0.2, 0.4, 0.6])
        self._faults = {}
        for fault in FAULTS:
            if dice.random() < share:
                self._faults.setdefault(fault.boundary, []).append(fault)
        self._slow = dice.choice([0, 0.02])
        self._lasts_until = {}
        self._deaths = 0
        self._follow_up = 0  # a second death comes after this many more syncs
        self._world = None

    def delay_s(self):
        if (luck := self.random.random()) < self._slow and self._world:
            self._world.record.struck["slow thread"] += 1
            return self.random.uniform(0.02, 0.2)
        return 0.001 if luck < 0.7 else luck * 0.004  # equal delays make things coincide

    def reply(self, name):
        choice = self.random.choice
        return choice([0, 0.01, 0.2, 1.5]), choice([0, 1, 1, 1, 1, 2, 3]), choice(range(10)) == 0

    def fault_at(self, boundary, subject):
        if not self._world:
            return None
        if boundary == "sync" and self._follow_up:
            self._follow_up -= 1
            if not self._follow_up:
                return self._death("power loss")
        for fault in self._faults.get(boundary, ()):
            now = self._world.clock.monotonic()
            if fault.may_last and now < self._lasts_until.get(fault, 0):
                return fault.name
            if self.random.random() < fault.chance:
                if fault.name in DEATHS:
                    return self._death(fault.name)
                self._lasts_until[fault] = now + self.random.choice([0, 0, 1, 6])
                return fault.name
        return None

    def _death(self, name):
        """Recovery is where the hard cases are, so a kill is often followed by a power loss."""
        self._deaths += 1
        if name == "kill" and self.random.random() < 0.3:
            self._follow_up = self.random.randint(1, 4)
        return name if self._deaths <= _MOST_DEATHS else None

    async def drive(self, world):
        dice = self.random
        if dice.random() < 0.9:  # otherwise faults strike while the store is being made
            await world.life.serving.wait()
        self._world = world
        async with asyncio.TaskGroup() as people:
            moments = [dice.uniform(0, _STORMY_S - 3) for _ in range(dice.randint(2, 5))]
            for _ in range(dice.randint(5, 11)):
                people.create_task(self._write(dice.choice(moments) + dice.choice([0, 0.01, 0.1])))
            for _ in range(dice.randint(0, 4)):
                people.create_task(self._meddle(dice.choice(moments) + dice.uniform(0, 3)))
            await asyncio.sleep(_STORMY_S)
            self._world = None

    async def _write(self, after_s):
        world, dice = self._world, self.random
        await asyncio.sleep(after_s)
        chat, choice = dice.choice([1, 1, 2]), dice.random()
        if choice < 0.6:
            world.platform.write(chat, file=dice.random() < 0.1)
        elif choice < 0.65:
            world.record.strike("/stop")
            world.platform.write(chat, stop=True)
        elif choice < 0.75:
            await world.people.post(chat, dice.randint(1, 2))
        else:
            await world.people.call("caller")

    async def _meddle(self, after_s):
        world, dice = self._world, self.random
        await asyncio.sleep(after_s)
        if (choice := dice.random()) < 0.15:
            step_s = dice.choice([-2 * 86_400, -3_600, -3, 3, 3_600, 2 * 86_400])
            world.clock.stepped_s += step_s
            world.record.days_passed |= step_s > 86_400
            world.record.strike(f"clock step {'forwards' if step_s > 0 else 'backwards'}")
        elif choice < 0.22:
            if world.life.serving.is_set():
                world.record.strike("orderly restart")
                world.life.service.stop()
        elif stuck := [m for m in await world.people.look() if m["state"] != "answered"]:
            message = dice.choice(stuck)
            waits = message["state"] in ("failed", "held") and dice.random() < 0.8
            await world.people.operate("retry" if waits else "cancel", message)


def simulate(seed):
    return worlds.run(Schedule(seed))


def explain(seed, breaches):
    lines = [f"seed {seed}: {rule}: {what}" for rule, what in breaches]
    return "\n".join([*lines, f"Replay it with: python -m benchmarks.simulate --replay {seed}"])
