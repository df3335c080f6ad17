"""Runs a program for a check: no input, no terminal, bounded output, and nothing left running."""

import asyncio
import os
import signal
import subprocess
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from midwatch.core.secrets import excerpt, redact
from midwatch.witness.checks import texts
from midwatch.witness.checks.base import CannotTell

OUTPUT_BYTES = 1024 * 1024
_LAST_OUTPUT_S = 0.5  # a child that left the group may hold the pipes open for ever

groups: set[int] = set()  # of the programs that are running now


class Ran(NamedTuple):
    code: int | None  # None if it ran out of time; minus the signal's number if one ended it
    stdout: str
    stderr: str
    cut: frozenset[str]  # which of "stdout" and "stderr" passed the limit

    @property
    def last_words(self) -> str:
        """The end of what it said, which is where programs put the reason."""
        return excerpt(redact((self.stderr.strip() or self.stdout.strip())[-8_000:])[-300:], 300)


class _Listener(asyncio.SubprocessProtocol):
    def __init__(self, limit_bytes: int) -> None:
        self.output = {1: bytearray(), 2: bytearray()}
        self.exited, self.closed = asyncio.Event(), asyncio.Event()
        self._limit_bytes = limit_bytes

    def pipe_data_received(self, fd: int, data: bytes) -> None:
        if len(self.output[fd]) <= self._limit_bytes:
            self.output[fd] += data

    def process_exited(self) -> None:
        self.exited.set()

    def connection_lost(self, exc: Exception | None) -> None:
        self.closed.set()


async def run(
    words: Sequence[str],
    within_s: float,
    *,
    folder: Path | None = None,
    env: Mapping[str, str] | None = None,
    limit_bytes: int = OUTPUT_BYTES,
) -> Ran:
    """Raises CannotTell if it cannot be started."""
    starting = asyncio.create_task(
        asyncio.get_running_loop().subprocess_exec(
            lambda: _Listener(limit_bytes),
            *words,
            stdin=subprocess.DEVNULL,
            cwd=folder,
            env=env,
            start_new_session=True,
        )
    )
    try:
        process, heard = await asyncio.shield(starting)
    except asyncio.CancelledError:  # left to itself, asyncio would end it and not its children
        with suppress(OSError):
            await _end(*await starting)
        raise
    except OSError as error:
        raise CannotTell(f"{words[0]} cannot be run: {error.strerror}") from None
    groups.add(process.get_pid())
    try:
        await _wait(heard.exited, within_s)
        code = process.get_returncode()
    finally:
        await _end(process, heard)
    streams = {"stdout": heard.output[1], "stderr": heard.output[2]}
    stdout, stderr = (texts.decode(bytes(data[:limit_bytes])) for data in streams.values())
    cut = frozenset(name for name, data in streams.items() if len(data) > limit_bytes)
    return Ran(code, stdout, stderr, cut)


async def _end(process: asyncio.SubprocessTransport, heard: _Listener) -> None:
    try:
        if os.name == "posix":
            with suppress(ProcessLookupError, PermissionError):  # all gone; or, on macOS, zombies
                os.killpg(process.get_pid(), signal.SIGKILL)
        await _wait(heard.closed, _LAST_OUTPUT_S)
    finally:
        groups.discard(process.get_pid())
        process.close()


async def _wait(event: asyncio.Event, at_most_s: float) -> None:
    with suppress(TimeoutError):
        async with asyncio.timeout(at_most_s):
            await event.wait()
