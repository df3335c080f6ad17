"""The gateway inside someone's own asyncio program."""

import asyncio
import logging
from collections.abc import Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import Self

from midwatch.agents.base import AgentSettings
from midwatch.agents.function import FunctionSettings
from midwatch.agents.returns import AgentFunction
from midwatch.core.clock import Clock
from midwatch.core.errors import Unavailable, describe
from midwatch.core.logs import log
from midwatch.core.rules import Lanes, Rules
from midwatch.core.states import MOVING, Lane
from midwatch.core.types import Attachment, Message
from midwatch.server import config as configs
from midwatch.server.parts import Parts
from midwatch.server.service import Service


class Gateway:
    """Runs while its `async with` block does, and drains on leaving it.

    `agent` runs in this process: an async function on the event loop, a plain one on a thread.
    With `state`, nothing listens on the network, and `concurrency` chat turns run at once (16).
    With `config` the file decides all, but `agent`, if given, takes the place of its [agent] table.
    `agents` are those to which a turn can delegate, by name.
    """

    def __init__(
        self,
        agent: AgentFunction | None = None,
        *,
        state: str | PathLike[str] | None = None,
        config: str | PathLike[str] | None = None,
        concurrency: int | None = None,
        agents: Mapping[str, AgentFunction] | None = None,
    ) -> None:
        if not all(map(callable, [*([] if agent is None else [agent]), *(agents or {}).values()])):
            raise TypeError("agent must be a function that takes a midwatch.Turn")
        if not all(map(configs.NAME.fullmatch, agents or {})):
            raise ValueError("name each of the agents with letters, digits, - and _")
        named: dict[str, AgentSettings]
        named = {name: FunctionSettings(function=each) for name, each in (agents or {}).items()}
        settings = FunctionSettings(function=agent) if agent else None
        if config is not None and state is None and concurrency is None:
            self._config = configs.load(Path(config), settings, named)
        elif config is None and state is not None and settings is not None:
            if concurrency is not None and concurrency < 1:
                raise ValueError("concurrency must be 1 or more")
            self._config = configs.Config(
                process=configs.Process(state=Path(state).absolute(), listen=None),
                agent=settings,
                agents=named,
                rules=Rules(lanes=Lanes(chat=concurrency) if concurrency else Lanes()),
            )
        else:
            raise TypeError("write Gateway(agent, state=FOLDER, ...), or Gateway(config=FILE)")
        self._running: tuple[Service, asyncio.Task[None]] | None = None

    async def __aenter__(self) -> Self:
        if self._running:
            raise RuntimeError("this gateway is already running")
        service = Service(self._config, Clock())
        task = await service.start()
        task.add_done_callback(_report)
        self._running = service, task
        return self

    async def __aexit__(self, *_: object) -> None:
        assert self._running is not None
        service, task = self._running
        service.stop()
        try:
            await task
        finally:
            self._running = None

    def _current(self) -> tuple[Service, asyncio.Task[None]]:
        if self._running is None:
            raise Unavailable("the gateway is not running: use it inside `async with`")
        if self._running[1].done():
            self._running[1].result()
        return self._running

    @property
    def _parts(self) -> Parts:
        return self._current()[0].parts

    @property
    def url(self) -> str | None:
        """Where the HTTP API listens, if it does."""
        return self._current()[0].url

    async def submit(
        self,
        conversation: str,
        text: str,
        *,
        key: str | None = None,
        attachments: Sequence[Attachment] = (),
        sender: str = "",
        bot: bool = False,
        lane: Lane = "chat",
    ) -> str:
        """Store a message for the agent, and give its id. The same `key` gives the same id."""
        accepted = await self._parts.intake.submit(
            conversation, text, key=key, attachments=attachments, sender=sender, bot=bot, lane=lane
        )
        return accepted.id

    async def send(
        self,
        conversation: str,
        text: str,
        *,
        key: str | None = None,
        attachments: Sequence[Attachment] = (),
    ) -> str:
        """Store something to say unasked, and give its id. It is `answered` once delivered."""
        intake = self._parts.intake
        return (await intake.post(conversation, text, key=key, attachments=attachments)).id

    async def claim(
        self,
        name: str,
        text: str,
        values: Mapping[str, str | int | float | bool] | None = None,
        *,
        key: str | None = None,
    ) -> str:
        """Record that something was done, for the witness to verify, and give the claim's id."""
        return (await self._parts.store.claim(name, text, dict(values or {}), key)).id

    async def get(self, message_id: str) -> Message:
        return await self._parts.store.read.message(message_id)

    async def wait(self, message_id: str) -> Message:
        """The message, once it has an outcome or is held for a person."""
        message = await self._parts.wait(message_id)
        if message.state in MOVING:
            raise Unavailable(
                f"the gateway stopped; message {message_id} goes on at its next start"
            )
        return message

    async def file(self, file_id: int) -> Attachment:
        return await self._parts.store.read.file(file_id)

    async def retry(self, message_id: str) -> None:
        await self._parts.store.retry(message_id)

    async def cancel(self, message_id: str) -> None:
        await self._parts.store.cancel(message_id)

    async def serve_forever(self) -> None:
        """Wait until cancelled. If the gateway fails first, raise its error."""
        await asyncio.shield(self._current()[1])


def _report(task: asyncio.Task[None]) -> None:
    """The program may not call us again for hours, and must not learn of it only then."""
    if not task.cancelled() and (error := task.exception()):
        log(logging.CRITICAL, "gateway.failed", error=describe(error))
