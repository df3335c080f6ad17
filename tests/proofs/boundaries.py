"""One fixed workload, run once for each of its boundaries, with a fault at just that one."""

import asyncio
import random
from collections import Counter

from tests.proofs import world as worlds
from tests.proofs.record import name_of

# In a commit: before it, with its writes not yet synced, and synced with nobody told yet.
COMMITS = ("before commit", "sync", "after commit")
SENDS = ("before send", "after send")
ACKNOWLEDGEMENTS = ("confirm", "acknowledge")
DEAD_LETTER, RETRIED = "m3", "m2"


class Workload:
    """A reply in three parts; a turn and a send that fail once; a dead letter, which the operator
    retries once its sender is told; a post in two parts; and a caller of the API.

    `strikes` is a list of (boundary, number, fault). Each counts from where the last one struck.
    """

    on_unknown = "resend"
    backlog = 100

    def __init__(self, *strikes):
        self.random = random.Random(repr(strikes))
        self.strikes = list(strikes)
        self.passed = Counter()
        self._once = {("turn", RETRIED): "agent fails", ("before send", "m4t0p2of2"): "send 502"}
        self._broken = True

    def delay_s(self):
        return 0.001

    def reply(self, name):
        return 0.05, 3 if name == "m1" else 1, name == "m1"

    def fault_at(self, boundary, subject):
        self.passed[boundary] += 1
        if self.strikes and self.strikes[0][:2] == (boundary, self.passed[boundary]):
            self.passed = Counter()
            return self.strikes.pop(0)[2]
        if (boundary, subject) == ("turn", DEAD_LETTER) and self._broken:
            return "agent fails"
        return self._once.pop((boundary, subject), None)

    async def drive(self, world):
        for chat in (1, 1, 2):
            world.platform.write(chat)
        await asyncio.gather(world.people.post(3, 2), world.people.call("caller"))
        for message in await world.people.see_it_out(worlds.AT_REST_WITHIN_S):
            if name_of(message) == DEAD_LETTER and message["state"] == "failed":
                self._broken = False
                await world.people.operate("retry", message)


def boundaries(*kinds):
    """Every (kind, number) that the workload passes when nothing else goes wrong."""
    worlds.run(plan := Workload())
    return [(kind, number + 1) for kind in kinds for number in range(plan.passed[kind])]


def breaches_with(*strikes):
    breaches = worlds.run(plan := Workload(*strikes)).breaches
    if plan.strikes and not breaches:
        breaches = [("struck", "the boundary was never reached")]
    return [f"{strikes}: {rule}: {what}" for rule, what in breaches]
