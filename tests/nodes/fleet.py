"""Three real gateways on one PostgreSQL, under load and through faults, with the drill's fakes."""

import asyncio
import itertools
import json
import random
import signal
import time
from contextlib import AsyncExitStack

import psycopg

from midwatch.drill.history import Ask, History
from midwatch.drill.judge import Judge
from midwatch.drill.model import Model
from midwatch.drill.results import Scored
from midwatch.drill.telegram import TOKEN, Telegram
from tests.nodes.wire import Wire
from tests.support.postgres import PostgresServer
from tests.support.process import GatewayProcess

_CHATS = 40
_EVERY_S = 0.12
_MOST_WAITING = 60  # or on a busy machine the backlog, and so the test, would grow without end
_WITHIN_S = 60


class Fleet:
    def __init__(self, folder, seed):
        self.folder, self.random, self.history = folder, random.Random(seed), History()
        self._answered = 0
        self.takeovers = {}  # by fault: the seconds until another node had its work
        self.repeats = {}  # by fault: the turns that were run again

    async def run(self):
        async with AsyncExitStack() as stack:
            await self._set_up(stack)
            load = asyncio.create_task(self._load())
            stack.callback(load.cancel)
            for fault in (
                self.lose_commits,
                self.restart_database,
                self.kill,
                self.freeze,
                self.cut,
            ):
                await self._caught_up()
                before = self._repeated()
                await fault()
                await self._caught_up()
                self.repeats[fault.__name__] = self._repeated() - before
            load.cancel()
            await self._caught_up()
            await self._until(
                lambda: not self._ask("SELECT 1 FROM messages WHERE closed_at IS NULL")
            )
            self.verified = await self.nodes[0].cli("journal", "verify")
            self.outcomes = self._ask(
                "SELECT message, count(*) FROM journal WHERE event = 'message.answered' GROUP BY 1"
            )
            assert [node.process.returncode for node in self.nodes] == [None] * 3
        self.scored = Scored(name="fleet", verdict="unknown")
        Judge(self.history, None, None).score(self.scored, ())
        return self

    async def _set_up(self, stack):
        self.server = await asyncio.to_thread(PostgresServer, durable=False)
        stack.callback(self.server.remove)
        self.database = self.server.new_database()
        self._connect()
        stack.callback(lambda: self._db.close())
        self.telegram, self.model = Telegram(self.history, 1), Model(self.history)
        self.model.piece_s = 0.1
        for fake in (self.telegram, self.model):
            await fake.open()
            stack.push_async_callback(fake.close)
        self.nodes = []
        for number in range(3):
            (folder := self.folder / f"node{number}").mkdir()
            node = GatewayProcess(folder)
            node.wire = await stack.enter_async_context(Wire(self.database))
            stack.push_async_callback(node.end)
            self.nodes.append(node.configure(self._config(node.wire.url)))
        await asyncio.gather(*(node.start() for node in self.nodes))

    def _config(self, database):
        return (
            f'database = "{database}"\n[lanes]\nchat = 16\n[turns]\nhistory_chars = 1000\n'
            f'[agent]\nkind = "openai"\nurl = "{self.model.url}/v1"\nmodel = "m"\n'
            f'[channels.telegram]\ntoken = "{TOKEN}"\napi_url = "{self.telegram.url}"\n'
            'allow = ["*"]'
        )

    async def _load(self):
        for number in itertools.count():
            ask = Ask(f"{number:08X}", self.random.randint(1, _CHATS), self.history.now_s())
            self.history.asks[ask.token] = ask
            self.telegram.deliver(ask, f"ASK{ask.token}")
            await asyncio.sleep(_EVERY_S)
            while len(self.history.asks) - len(self.history.said) >= _MOST_WAITING:
                await asyncio.sleep(_EVERY_S)

    def _ask(self, sql):
        return self._db.execute(sql).fetchall()

    def _connect(self):
        options = "-c search_path=midwatch"
        self._db = psycopg.connect(self.database, autocommit=True, options=options)

    async def _until(self, condition):
        """Not at every event: this loop also carries the gateways' lines to the database."""
        deadline = time.monotonic() + _WITHIN_S
        while not condition():
            assert time.monotonic() < deadline, [node.lines[-5:] for node in self.nodes]
            await asyncio.sleep(0.1)

    async def _caught_up(self):
        """Whatever has been said by now, and a little more."""
        count = len(self.history.asks)
        await self.history.until(lambda: len(self.history.asks) > count + 5, 1)
        for ask in list(self.history.asks.values())[self._answered :]:
            await self._until(lambda ask=ask: self.history.answers(ask))
            self._answered += 1

    def _repeated(self):
        return sum(ask.model_calls - 1 for ask in self.history.asks.values() if ask.model_calls)

    def _id(self, node):
        return (node.folder / "gateway-state" / "node.id").read_text().strip()

    async def _busy_owner(self):
        """The one that polls Telegram, caught with a turn under way."""
        ((owner,),) = self._ask("SELECT node FROM leases WHERE token = 'channel:telegram'")
        busy = f"SELECT 1 FROM messages JOIN leases ON token = fence::text WHERE node = '{owner}'"
        await self._until(lambda: self._ask(busy))
        return next(node for node in self.nodes if self._id(node) == owner)

    async def _taken_over(self, fault, node):
        began, name = time.monotonic(), json.dumps(self._id(node))
        lost = f"SELECT 1 FROM journal WHERE event = 'node.lost' AND strpos(detail, '{name}') > 0"
        before = len(self._ask(lost))
        await self._until(lambda: len(self._ask(lost)) > before)
        self.takeovers[fault] = time.monotonic() - began

    async def lose_commits(self):
        for step in (b"message.queued", b"message.running", b"send.sending", b"send.delivered"):
            before = sum(node.wire.lost for node in self.nodes)
            for node in self.nodes:
                node.wire.lose_commit = step
            await self._until(lambda before=before: sum(n.wire.lost for n in self.nodes) > before)
        for node in self.nodes:
            node.wire.lose_commit = None

    async def restart_database(self):
        """It stays away for longer than a lease."""
        self._db.close()
        await asyncio.to_thread(self.server.stop)
        back_at_s = self.history.now_s() + 11
        await self._until(lambda: self.history.now_s() > back_at_s)
        await asyncio.to_thread(self.server.start)
        self._connect()

    async def kill(self):
        await (node := await self._busy_owner()).end()
        await self._taken_over("kill", node)
        await node.start()
        await (node := self.random.choice(self.nodes)).end()
        await node.start()  # in its own folder, it need not wait for the lease

    async def freeze(self):
        (node := await self._busy_owner()).process.send_signal(signal.SIGSTOP)
        await self._taken_over("freeze", node)
        await self._caught_up()
        since = len(node.lines)
        node.process.send_signal(signal.SIGCONT)
        await node.logged("node.rejoined", since=since)

    async def cut(self):
        (node := await self._busy_owner()).wire.flowing.clear()
        await self._taken_over("cut", node)
        await self._caught_up()
        since = len(node.lines)
        node.wire.flowing.set()
        await node.logged("node.rejoined", since=since)
