"""The running target. The drill is its supervisor too, and starts it again if it exits."""

import asyncio
import subprocess
from collections.abc import Mapping, Sequence
from contextlib import suppress

import psutil

from midwatch.drill import processes
from midwatch.drill.history import History
from midwatch.drill.processes import Processes
from midwatch.drill.relay import Tap
from midwatch.drill.target import Target, fill
from midwatch.drill.telegram import Telegram

_RESTARTS = 3  # in a row that do not get as far as a poll
_MOST_EXITS = 40
_RESTART_AFTER_S = 2
_STOP_WITHIN_S = 40
_COMMAND_WITHIN_S = 180


class Agent:
    def __init__(
        self,
        target: Target,
        values: Mapping[str, object],
        pool: Processes,
        platform: Telegram | Tap,
        history: History,
    ) -> None:
        self.pool = pool
        self.platform = platform  # what it polls
        self.exits: list[int] = []  # those that we did not cause
        self.trouble = ""  # why it did not come up, the last time that it was started
        self._target, self._values = target, values
        self._history = history
        self._supervised = False
        self._reviving = asyncio.Lock()

    def words(self, command: Sequence[str], **more: object) -> list[str]:
        return [fill(word, {**self._values, **more}) for word in command]

    def has_exited(self) -> bool:
        """With status 0 it may only have put itself in the background."""
        status = self.pool.root.poll() if self.pool.root else 1
        return status is not None and (status != 0 or not self.pool.running())

    async def start(self) -> bool:
        """True once it polls for messages."""
        self._history.note("drill", "starts the target")
        polls = self.platform.polls
        try:
            root = self.pool.spawn(self.words(self._target.start))
        except OSError as error:
            program = self._target.start[0]
            hint = " (it is run with no shell: write the whole path, and put variables in `env`)"
            needs_shell = any(mark in program for mark in "=~$")
            self.trouble = f"{program} cannot be run: {error.strerror}{hint * needs_shell}"
            return False
        within_s = self._target.start_within_s
        await self._history.until(
            lambda: self.platform.polls > polls or self.has_exited(), within_s
        )
        self._supervised = self.platform.polls > polls
        if self._supervised:
            self._history.note("drill", "sees it polling")
        else:
            exited = f"it exited with status {root.returncode} before it polled for messages"
            late = f"it did not poll for messages within {within_s:.0f} s"
            self.trouble = exited if self.has_exited() else late
            self._history.note("drill", self.trouble, bad=True)
        return self._supervised

    def kill(self) -> None:
        """Returns only once it is dead, so it can be called in the middle of a request."""
        self._supervised = False
        while found := self.pool.running():
            processes.kill(found)
        self._history.note("drill", "kills the target (kill -9)", bad=True)

    async def stop(self) -> None:
        self._supervised = False
        self._history.note("drill", "stops the target (SIGTERM)")
        root = self.pool.root
        in_front = root is not None and root.poll() is None
        for process in self.pool.running():
            if not in_front or (root and process.pid == root.pid):
                with suppress(psutil.NoSuchProcess):
                    process.terminate()
        await self._history.until(self.has_exited, _STOP_WITHIN_S)
        if self.pool.running():
            self.kill()

    def freeze(self, *, frozen: bool) -> None:
        self._history.note("drill", "SIGSTOP" if frozen else "SIGCONT", bad=frozen)
        for process in self.pool.running():
            with suppress(psutil.NoSuchProcess):
                (process.suspend if frozen else process.resume)()

    async def supervise(self) -> None:
        while True:
            await asyncio.sleep(0.5)
            self.pool.reap()
            if self._supervised and self.pool.root and self.has_exited():
                await self.revive()

    async def revive(self) -> None:
        """Nothing happens if it is running, or has been given up."""
        async with self._reviving:
            tries = 0
            while self.pool.root and self.has_exited() and len(self.exits) < _MOST_EXITS:
                if (tries := tries + 1) > _RESTARTS:
                    return
                self._supervised = False
                self.exits.append(self.pool.root.returncode)
                self._history.note("drill", f"it exited with status {self.exits[-1]}", bad=True)
                processes.kill(self.pool.running())
                await asyncio.sleep(_RESTART_AFTER_S)
                await self.start()

    def begin(self, command: Sequence[str], **more: object) -> "subprocess.Popen[bytes]":
        """One of the target's other commands. Raises OSError."""
        return self.pool.spawn(self.words(command, **more), aside=True)

    async def run(self, command: Sequence[str], **more: object) -> int:
        """Its exit status; negative if it had to be ended. Raises OSError."""
        process = self.begin(command, **more)
        await self._history.until(lambda: process.poll() is not None, _COMMAND_WITHIN_S)
        self.pool.end(process)
        return process.returncode
