"""The `python` and `command` agents. Both run in worker processes."""

import asyncio
import logging
import os
import re
import shutil
from typing import Annotated

from msgspec import field

from midwatch.agents import wire
from midwatch.agents.base import AgentSettings, Surroundings
from midwatch.agents.pool import Pool
from midwatch.core import config
from midwatch.core.errors import AgentCrashed, AgentDown, ConfigError
from midwatch.core.logs import log
from midwatch.core.paths import exists
from midwatch.core.protocols import Agent
from midwatch.core.secrets import Secret
from midwatch.core.types import Turn
from midwatch.core.work import Answer, Job

_FIRST_LOAD_S = 10
_SECRET_NAME = re.compile("KEY|TOKEN|SECRET|PASS|CREDENTIAL", re.I)
_SECRET_SHAPE = re.compile(r"(?=.*[0-9])[\w+=-]{24,}")
TARGET = re.compile(r"(?:\./)?(\w[\w./-]*?)(?:\.py)?:([\w.]+)")


def _target(value: object) -> str:
    if not (found := TARGET.fullmatch(config.text(value))):
        raise ValueError('must be "module:function", such as "my_agent:reply" for my_agent.py')
    return f"{found[1].replace('/', '.')}:{found[2]}"


Target = Annotated[str, _target]


class PythonSettings(AgentSettings, frozen=True, kw_only=True):
    target: Target
    env: dict[str, str] = field(default_factory=dict)

    def build(self, surroundings: Surroundings) -> Agent:
        return ProcessAgent(wire.Setup(target=self.target), self.env, surroundings)


class CommandSettings(AgentSettings, frozen=True, kw_only=True):
    command: Annotated[tuple[str, ...], config.command]
    env: dict[str, str] = field(default_factory=dict)

    def build(self, surroundings: Surroundings) -> Agent:
        program, folder = self.command[0], surroundings.config_file.absolute().parent
        search_path = {**surroundings.environment, **self.env}.get("PATH")
        has_folder = os.sep in program or "/" in program
        if not shutil.which(folder / program if has_folder else program, path=search_path):
            beside = exists(folder / program) and not has_folder
            raise ConfigError(
                f"{surroundings.config_file}: {surroundings.table}.command: {program!r} is not a "
                "program that can "
                + (f"be found. Write ./{program}" if beside else "be run. Check its path and mode.")
            )
        setup = wire.Setup(command=self.command, scratch=str(surroundings.scratch))
        return ProcessAgent(setup, self.env, surroundings)


class ProcessAgent(Agent):
    wants_history = True

    def __init__(
        self, setup: wire.Setup, env: dict[str, str], surroundings: Surroundings, key: str = ""
    ) -> None:
        for name, value in env.items():
            if _SECRET_NAME.search(name) or _SECRET_SHAPE.fullmatch(value):
                Secret(value)
        self._surroundings = surroundings
        self._key = key or f"{surroundings.table}.{'target' if setup.target else 'command'}"
        folder = surroundings.config_file.absolute().parent
        self._pool = Pool(setup, folder, {**surroundings.environment, **env}, surroundings.clock)

    async def open(self) -> None:
        await asyncio.to_thread(self._empty_scratch)
        try:
            async with asyncio.timeout(_FIRST_LOAD_S):
                await self._pool.check()
        except TimeoutError:
            log(logging.WARNING, "agent.slow_to_load", detail="intake starts without waiting")
        except AgentDown as error:
            raise ConfigError(f"{self._surroundings.config_file}: {self._key}: {error}") from None

    def _empty_scratch(self, message: str = "") -> None:
        scratch = self._surroundings.scratch
        scratch.mkdir(mode=0o700, exist_ok=True)
        for leftover in scratch.glob(f"tmp{message}*"):  # of turns that were killed
            shutil.rmtree(leftover, ignore_errors=True)

    async def check(self) -> None:
        await self._pool.check()

    async def run(self, turn: Turn, job: Job) -> Answer:
        try:
            return Answer(await self._pool.run(turn))
        except (AgentCrashed, asyncio.CancelledError):
            await asyncio.to_thread(self._empty_scratch, turn.message_id)
            raise

    async def close(self) -> None:
        await self._pool.close()
