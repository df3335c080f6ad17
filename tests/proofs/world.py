"""One run: the real gateway, restarted whenever it dies, among simulated surroundings.

A plan says what people do (`drive`), how the agent replies (`reply`), how long things take
(`delay_s`), and which fault strikes at each boundary (`fault_at`).
"""

import asyncio
import itertools
import logging
import random
import tempfile
from contextlib import ExitStack
from functools import cache
from pathlib import Path
from typing import NamedTuple

import pytest

from midwatch.channels.telegram import channel
from midwatch.core.errors import CommitUnknown, StoreRefused, describe
from midwatch.core.rules import Notices, Rules, TurnRules
from midwatch.server.backups import BackupSettings
from midwatch.server.config import Config, Process
from midwatch.server.service import Service
from midwatch.store import mounts
from midwatch.store.sqlite import SqliteConnection
from tests.proofs.agent import Simulated
from tests.proofs.disk import Disk
from tests.proofs.loop import Loop, LoopClock
from tests.proofs.oracle import judge
from tests.proofs.people import People
from tests.proofs.platform import Platform, Wire
from tests.proofs.record import NOTICES, REPEAT_MARK, Record
from tests.support.telegram import TOKEN

DEATHS = ("kill", "power loss")
AT_REST_WITHIN_S = 400  # of the last fault
_IN_MEMORY = "/dev/shm" if Path("/dev/shm").is_dir() else None
_mount_table = cache(mounts.mount_table)


class Result(NamedTuple):
    record: Record
    messages: list
    breaches: list


class Life:
    """One gateway process. Once it is over it still unwinds, but can reach nobody."""

    def __init__(self, world):
        self.is_over = False
        self.serving = asyncio.Event()
        self.service = self.task = None
        self._world = world

    async def at(self, boundary, subject=None):
        fault = None if self.is_over else self._world.at(boundary, subject)
        if self.is_over:
            await asyncio.Event().wait()
        return fault


class World:
    def __init__(self, root, plan, loop):
        self.plan = plan
        self.clock = LoopClock(loop)
        self.record = Record(loop.time)
        self.platform, self.people, self.life = Platform(self), People(self), Life(self)
        self._root = root
        self._folders = (root / str(number) for number in itertools.count())
        self._changes = {}
        self._next_life = asyncio.Event()
        self.disk = Disk(next(self._folders), self.at, self.record.strike, plan.random)
        self.disk.folder.mkdir()

    def at(self, boundary, subject=None):
        if not (fault := self.plan.fault_at(boundary, subject)):
            return None
        self.record.strike(fault)
        if fault not in DEATHS:
            return fault
        self.record.note(f"died at: {boundary}")
        self._end_life(power_lost=fault == "power loss")
        return None

    async def latency(self):
        await asyncio.sleep(self.plan.delay_s() * 10)

    def told(self, error):
        while isinstance(error, ExceptionGroup):
            error = error.exceptions[0]
        return describe(error).replace(str(self._root), "")

    def _end_life(self, *, power_lost):
        self.disk.die(next(self._folders), power_lost=power_lost)
        self.record.ends += 1
        for turn in self.record.turns:
            self.record.end(turn)
        life, self.life = self.life, Life(self)
        life.is_over = True
        life.serving.set()
        if life.task:
            life.task.cancel()
            self._next_life.set()

    def commit(self, connection, commit):
        """An unknown commit that did happen is what a lost reply from a server looks like."""
        changes = connection._db.total_changes()
        if self._changes.get(connection, 0) == changes:
            return commit(connection)
        self._changes[connection] = changes

        def at(boundary):
            if connection._path.parent == self.disk.folder and (fault := self.at(boundary)):
                raise CommitUnknown(fault)

        at("before commit")
        commit(connection)
        return at("after commit")

    def _config(self):
        telegram = channel.TelegramSettings(
            token=TOKEN, allow=frozenset("*"), on_unknown=self.plan.on_unknown
        )
        return Config(
            process=Process(
                state=self.disk.folder, listen=None, drain_s=1, backup=BackupSettings(enabled=False)
            ),
            agent=Simulated(world=self),
            channels={"telegram": telegram},
            rules=Rules(
                turns=TurnRules(timeout_s=3, tell_after_s=6, backlog=self.plan.backlog),
                notices=Notices(**NOTICES, repeat=REPEAT_MARK),
            ),
        )

    async def _live(self, life):
        try:
            life.service = Service(self._config(), self.clock)
            running = await life.service.start()
            life.serving.set()
            await running
        except Exception as error:  # noqa: BLE001 (the oracle hears of it)
            if not life.is_over:
                self._exited(life, error)
        if not life.is_over:
            self._end_life(power_lost=False)

    def _exited(self, life, error):
        """A failing disk may keep it from starting, or from recording its stop; nothing else."""
        self.record.note(f"the gateway exits: {self.told(error)}")
        running = life.serving.is_set() and life.service.parts.intake.is_open
        if running or not isinstance(error, StoreRefused | CommitUnknown):
            self.record.exits.append(self.told(error).partition("\n")[0])

    async def _supervise(self):
        while not self.record.exits:
            self.record.note("the gateway starts")
            self.life.task = asyncio.create_task(self._live(self.life))
            await self._next_life.wait()
            self._next_life.clear()
            await asyncio.sleep(0.5)

    async def _play(self):
        await self.plan.drive(self)
        messages = await self.people.see_it_out(AT_REST_WITHIN_S)
        report = await self.people.insist(lambda parts: parts.store.read.verify())
        return Result(self.record, messages, judge(self.record, messages, report.faults))

    async def run(self):
        play, supervisor = asyncio.create_task(self._play()), asyncio.create_task(self._supervise())
        await asyncio.wait([play, supervisor], timeout=3_600, return_when=asyncio.FIRST_COMPLETED)
        stuck = [("alive", why) for why in self.record.exits or ["it never answers"]]
        result = play.result() if play.done() else Result(self.record, [], stuck)
        self.life.is_over, self.disk.folder = True, None
        while others := sorted(asyncio.all_tasks() - {asyncio.current_task()}, key=hash):
            for task in others:
                task.cancel()
            await asyncio.gather(*others, return_exceptions=True)
        return result


def run(plan):
    with ExitStack() as stack:
        root = Path(stack.enter_context(tempfile.TemporaryDirectory(dir=_IN_MEMORY))).resolve()
        loop = Loop(plan.delay_s)
        stack.callback(loop.close)
        world = World(root, plan, loop)
        stack.callback(world.disk.remove)
        loop.set_exception_handler(lambda _, context: world.record.exits.append(str(context)))
        _connect(world, stack.enter_context(pytest.MonkeyPatch.context()))
        return loop.run_until_complete(world.run())


def _connect(world, patch):
    """Everything in which the simulated gateway differs from a real one."""
    ids, commit = random.Random(0), SqliteConnection._commit
    patch.setattr("secrets.token_hex", lambda size: ids.randbytes(size).hex())
    patch.setattr(SqliteConnection, "_commit", lambda db: world.commit(db, commit))
    patch.setattr(channel, "BotApi", lambda *_: Wire(world))
    patch.setattr(mounts, "mount_table", _mount_table)
    patch.setattr(logging.getLogger("midwatch"), "disabled", True)
