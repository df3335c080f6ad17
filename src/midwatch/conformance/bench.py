"""A whole gateway with one channel, which a test can crash at a chosen moment."""

import asyncio
import socket
import tomllib
from collections.abc import Awaitable, Callable, Sequence
from pathlib import Path
from typing import Any, Literal

from midwatch.agents.function import FunctionSettings
from midwatch.conformance.platform import Platform
from midwatch.core.clock import Clock
from midwatch.core.config import Table
from midwatch.core.errors import Unavailable
from midwatch.core.states import MESSAGE_STATES, MOVING
from midwatch.core.types import Message, Reply, Turn
from midwatch.core.work import Inbound
from midwatch.server import config
from midwatch.server.service import Service
from midwatch.witness.checks.base import Look
from midwatch.witness.checks.chat import ChatCheck
from midwatch.witness.sources.gateway.check import GatewayCheck

NAME = "chat"
_WITHIN_S = 60


class _Later(Clock):
    def __init__(self, clock: Clock) -> None:
        self._at_ms = clock.now_ms() + 3_600_000

    def now_ms(self) -> int:
        return self._at_ms


class Bench:
    service: Service

    def __init__(self, folder: Path, platform: Platform) -> None:
        self.platform = platform
        self.file = folder / "gateway.toml"
        self.turns: list[Turn] = []
        self.reply: Callable[[Turn], str | Reply] = lambda turn: f"re: {turn.text.strip()}"
        self._task: asyncio.Task[None] | None = None
        self._port = socket.socket()  # bound but not listening: it keeps the port through restarts
        self._port.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        self._port.bind(("127.0.0.1", 0))
        where = f"127.0.0.1:{self._port.getsockname()[1]}"
        platform.hook_url = f"http://{where}/hooks/{NAME}"
        head = f'listen = "127.0.0.1:0"\nhooks_listen = "{where}"\nbackup.enabled = false\n'
        patient = 'turns.tell_after = "1h"\n'
        self.file.write_text(f"{head}{patient}[channels.{NAME}]\n{platform.table()}\n", "utf-8")

    async def _agent(self, turn: Turn) -> str | Reply:
        self.turns.append(turn)
        return self.reply(turn)

    async def start(self) -> None:
        loaded = config.load(self.file, FunctionSettings(function=self._agent))
        self.service = Service(loaded, self.platform.clock)
        self._task = await self.service.start()

    async def crash(self) -> None:
        if task := self._task:
            self._task = None
            task.result() if task.done() else task.cancel()
            await asyncio.wait([task])

    async def close(self) -> None:
        try:
            if self._task and not self._task.done():
                assert (await self.service.parts.store.read.verify()).faults == []
        finally:
            await self.crash()
            self._port.close()

    def trap(self, what: Literal["before", "after", "refuse"]) -> asyncio.Event:
        """Stop the next message just before or after its commit, or refuse it once."""
        intake, sprung = self.service.parts.intake, asyncio.Event()
        accept, life = intake.accept, self._task
        assert life

        async def trapped(batch: Sequence[Inbound], *more: Any) -> Any:
            is_spared = (what == "refuse") if sprung.is_set() else not batch
            if is_spared:
                return await accept(batch, *more)
            if what == "after" and not sprung.is_set():
                await accept(batch, *more)
            sprung.set()
            while what != "refuse" and not life.cancelling():
                await asyncio.wait([life], timeout=0.01)
            raise Unavailable("the store did not answer")

        intake.accept = trapped  # type: ignore[method-assign, assignment]
        return sprung

    async def messages(self) -> list[Message]:
        return await self.service.parts.store.read.page(MESSAGE_STATES, 0, 1_000)

    async def settled(self, count: int) -> list[Message]:
        """All the messages, once there are so many and none is on its way."""
        changed = asyncio.Event()
        self.service.parts.store.feed.listen(lambda _: changed.set())
        try:
            async with asyncio.timeout(_WITHIN_S):
                while True:
                    changed.clear()
                    found = await self.messages()
                    if len(found) >= count and not any(each.state in MOVING for each in found):
                        return found
                    await changed.wait()
        except TimeoutError:
            stuck = [(each.text[:40], each.state, each.reason) for each in found]
            raise AssertionError(f"wanted {count}: {stuck}; {await self.problems()}") from None

    async def until(self, condition: Callable[[], Awaitable[object]]) -> None:
        """For what gives no signal."""
        async with asyncio.timeout(_WITHIN_S):
            while not await condition():
                await self.platform.clock.sleep(0.25)

    async def problems(self) -> list[str]:
        found = self.service.parts.routes.channels[NAME].problems()
        return [f"{each.code}: {each.detail}" for each in found]

    async def witness(self) -> list[str]:
        """What `midwatch check` would find in the chat, an hour from now."""
        platform, folder = self.platform, self.file.parent
        keys = tomllib.loads(platform.read_back() or "")
        keys["kind"] = tomllib.loads(platform.table())["kind"]
        chat = {"platform": keys, "chats": [platform.chat], "gateway": "gateway", "channel": NAME}
        check = Table({"name": "chat", **chat}, self.file).parse(ChatCheck)
        gateway = GatewayCheck(name="gateway", home=folder / "gateway-state")
        look = Look(clock=_Later(platform.clock), once=True, checks={"gateway": gateway})
        result = await check.run(look)
        assert result.doubts == []
        return [f"{each.code}: {each.detail}" for each in result.findings]

    async def texts(self) -> list[str]:
        return [each.strip() for each in await self.platform.replies() if isinstance(each, str)]

    async def ends_with(self, *said: str) -> None:
        """Each was answered once, in order. A last word gives any repeat its time to show."""
        await self.settled(len(said))
        await self.platform.say("last")
        messages = await self.settled(len(said) + 1)
        assert [(m.text.strip(), m.state) for m in messages] == [
            (text, "answered") for text in (*said, "last")
        ]
        assert await self.texts() == [f"re: {text}" for text in (*said, "last")]
