"""Worker processes, one turn each, so that a crash or a timeout costs no other message anything."""

import asyncio
import logging
import os
import signal
import sys
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Self

import msgspec

from midwatch.agents import wire
from midwatch.core.clock import Clock
from midwatch.core.errors import AgentCrashed, AgentDown, TurnFailed
from midwatch.core.logs import log
from midwatch.core.types import Reply, Silence, Turn

_STARTING_AT_ONCE = 4
_LOAD_WITHIN_S = 300
_IDLE_S = 300
_EXIT_WITHIN_S = 2
_OUTPUT_LINE_BYTES = 16_384


class _Process:
    def __init__(self, process: asyncio.subprocess.Process) -> None:
        assert process.stdin and process.stdout and process.stderr
        self.idle_since = 0.0
        self._process = process
        self._to, self._from = process.stdin, process.stdout
        self._logging = asyncio.create_task(self._log_output(process.stderr))

    @classmethod
    async def start(cls, folder: Path, environment: Mapping[str, str]) -> Self:
        process = await asyncio.create_subprocess_exec(
            *(sys.executable, "-P", "-u", "-m", "midwatch.agents.worker"),
            stdin=asyncio.subprocess.PIPE,
            stdout=asyncio.subprocess.PIPE,
            stderr=asyncio.subprocess.PIPE,
            cwd=folder,
            env=environment,
            start_new_session=True,  # Ctrl-C is for the gateway, which drains; and see `kill`
        )
        return cls(process)

    @property
    def alive(self) -> bool:
        return self._process.returncode is None and not self._from.at_eof()

    async def ask(self, message: wire.Setup | Turn) -> wire.Report:
        try:
            self._to.write(wire.frame(message))
            (size,) = wire.LENGTH.unpack(await self._from.readexactly(wire.LENGTH.size))
            return msgspec.msgpack.decode(await self._from.readexactly(size), type=wire.Report)
        except asyncio.IncompleteReadError:
            await self.kill()
            status = self._process.returncode or 0
            how = (
                f"was killed by signal {-status}" if status < 0 else f"exited with status {status}"
            )
            raise AgentCrashed(f"the agent's worker process {how}") from None
        except BaseException:
            await self.kill()
            raise

    async def kill(self) -> None:
        """End it in the midst of its work, along with whatever that work started."""
        with suppress(ProcessLookupError, PermissionError):  # nothing of the group is left
            if sys.platform == "win32":
                self._process.kill()
            else:
                os.killpg(self._process.pid, signal.SIGKILL)
        await self.retire()

    async def retire(self) -> None:
        self._to.close()
        try:
            async with asyncio.timeout(_EXIT_WITHIN_S):
                await self._logging
                await self._process.wait()
        except TimeoutError:  # something that it started lives on, and holds its output open
            if self._process.returncode is None:
                self._process.kill()

    async def _log_output(self, output: asyncio.StreamReader) -> None:
        rest = b""
        while True:
            chunk = await output.read(_OUTPUT_LINE_BYTES)
            lines, _, rest = (rest + chunk).rpartition(b"\n")
            if not chunk or len(rest) > _OUTPUT_LINE_BYTES:
                lines, rest = lines + b"\n" + rest, b""
            if text := lines.decode(errors="replace").strip():
                log(logging.INFO, "agent.output", pid=self._process.pid, text=text)
            if not chunk:
                return


class Pool:
    """Grows with the number of turns at once, which the lanes bound, and shrinks to one."""

    def __init__(
        self, setup: wire.Setup, folder: Path, environment: Mapping[str, str], clock: Clock
    ) -> None:
        self._setup = setup
        self._folder = folder
        self._environment = environment
        self._clock = clock
        self._idle: list[_Process] = []
        self._starting = asyncio.Semaphore(_STARTING_AT_ONCE)
        self._broken = True  # until a worker has loaded the agent

    async def check(self) -> None:
        """Raise AgentDown while the agent's code cannot be loaded."""
        if self._broken:
            self._rest(await self._start())
        while len(self._idle) > 1 and self._clock.monotonic() - self._idle[0].idle_since > _IDLE_S:
            await self._idle.pop(0).retire()

    async def run(self, turn: Turn) -> Reply | Silence:
        while True:
            worker = await self._take()
            report = await worker.ask(turn)
            if report.status != "stale":
                break
            await worker.retire()
        self._rest(worker)
        if reply := report.reply or report.silence:
            return reply
        raise (AgentDown if report.status == "down" else TurnFailed)(report.error)

    async def close(self) -> None:
        idle, self._idle = self._idle, []
        await asyncio.gather(*(worker.retire() for worker in idle))

    def _rest(self, worker: _Process) -> None:
        worker.idle_since = self._clock.monotonic()
        self._idle.append(worker)

    async def _take(self) -> _Process:
        if worker := await self._take_idle():
            return worker
        async with self._starting:
            return await self._take_idle() or await self._start()

    async def _take_idle(self) -> _Process | None:
        while self._idle:
            if (worker := self._idle.pop()).alive:
                return worker
            await worker.retire()
        return None

    async def _start(self) -> _Process:
        try:
            async with asyncio.timeout(_LOAD_WITHIN_S):
                worker = await _Process.start(self._folder, self._environment)
                report = await worker.ask(self._setup)
        except TimeoutError:
            error = f"it was still loading after {_LOAD_WITHIN_S} s"
        except (OSError, AgentCrashed) as failure:
            error = str(failure)
        else:
            if report.status == "ok":
                self._broken = False
                return worker
            error = report.error
            await worker.retire()
        self._broken = True
        raise AgentDown(f"the agent cannot be loaded: {error}")
