"""The worker process: loads the user's code, then takes one turn at a time."""

import importlib
import os
import queue
import signal
import sys
import threading
import traceback
from collections.abc import Awaitable, Callable
from functools import cache, partial
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO

import msgspec

from midwatch.agents import target, wire
from midwatch.agents.returns import as_reply
from midwatch.core import limits
from midwatch.core.errors import AgentDown, MidwatchError, TurnFailed, describe
from midwatch.core.priority import stand_back
from midwatch.core.types import Reply, Silence, Turn
from midwatch.core.work import check_attachments

if TYPE_CHECKING:
    import asyncio

_TAKES = {"agent": ("turn",), "memory": ("notes", "exchanges"), "check": ("old", "new")}


class Worker:
    def __init__(self) -> None:
        self._frames: queue.SimpleQueue[bytes | None] = queue.SimpleQueue()
        self._busy = True
        self._source: tuple[Path, int] | None = None
        self._in, self._out = _take_standard_streams()

    def serve(self) -> None:
        threading.Thread(target=self._listen, daemon=True).start()
        setup = msgspec.msgpack.decode(self._frames.get() or b"", type=wire.Setup)
        try:
            function = self._load(setup)
        except BaseException as error:  # noqa: BLE001 (reported to the gateway)
            self._report(_failure(error))
            return
        self._report(wire.Report("ok"))
        while (frame := self._frames.get()) is not None:
            if self._source and self._source[1] != _modified(self._source[0]):
                self._report(wire.Report("stale"))
                return
            self._report(_take_turn(function, msgspec.msgpack.decode(frame, type=Turn)))

    def _listen(self) -> None:
        while size := _read(self._in, wire.LENGTH.size):
            if not (frame := _read(self._in, wire.LENGTH.unpack(size)[0])):
                break
            self._busy = True
            self._frames.put(frame)
        # The gateway is gone. It will offer the message again, so this turn must not go on.
        if self._busy:
            if sys.platform != "win32":
                os.killpg(os.getpid(), signal.SIGKILL)
            os._exit(1)
        self._frames.put(None)
        threading.Event().wait(5)  # time for the user's atexit handlers, but not for a stuck thread
        os._exit(0)

    def _report(self, report: wire.Report) -> None:
        self._busy = False
        data = memoryview(wire.frame(report))
        while data:
            data = data[self._out.write(data) :]

    def _load(self, setup: wire.Setup) -> Callable[[Turn], object]:
        if setup.humble:
            stand_back(0)
        if setup.target is None:
            from midwatch.agents.command import run_command

            return partial(run_command, setup.command, Path(setup.scratch))
        module_name, _, attribute = setup.target.partition(":")
        module = target.load_module(module_name)
        if file := getattr(module, "__file__", None):
            self._source = (Path(file), _modified(Path(file)))
        function = target.function_in(module, attribute, _TAKES[setup.role])
        if setup.role == "memory":
            return lambda turn: function(turn.notes, turn.history)
        return partial(_check, function) if setup.role == "check" else function


def _check(function: Callable[[str, str], object], turn: Turn) -> Silence:
    objection = function(turn.notes, turn.text)
    if isinstance(objection, Awaitable):
        objection = _loop().run_until_complete(_awaited(objection))
    if objection not in (None, True, ""):
        raise TurnFailed(f"memory.check refused the notes: {objection}")
    return Silence("accepted")


def _take_standard_streams() -> tuple[BinaryIO, BinaryIO]:
    """Keep the pipes for ourselves, so that the user's print() and input() cannot disturb them."""
    pipes = os.fdopen(os.dup(0), "rb", buffering=0), os.fdopen(os.dup(1), "wb", buffering=0)
    nothing = os.open(os.devnull, os.O_RDWR)
    os.dup2(nothing, 0)
    os.dup2(2, 1)

    def let_go() -> None:  # a forked child that kept them open would hide this worker's death
        for pipe in pipes:
            os.dup2(nothing, pipe.fileno(), inheritable=False)

    if sys.platform != "win32":
        os.register_at_fork(after_in_child=let_go)
    return pipes


def _read(pipe: BinaryIO, size: int) -> bytes:
    """All of it, or nothing if the pipe closes first."""
    data = bytearray()
    while len(data) < size:
        if not (chunk := pipe.read(min(size - len(data), 1 << 20))):
            return b""
        data += chunk
    return bytes(data)


def _modified(path: Path) -> int:
    try:
        return path.stat().st_mtime_ns
    except (FileNotFoundError, NotADirectoryError):
        return 0


def _take_turn(function: Callable[[Turn], object], turn: Turn) -> wire.Report:
    # For gated tools, on whichever thread or in whichever child they run.
    os.environ.update(
        MIDWATCH_MESSAGE_ID=turn.message_id,
        MIDWATCH_ATTEMPT=str(turn.attempt),
        MIDWATCH_CONVERSATION=turn.conversation,
    )
    try:
        returned = function(turn)
        if isinstance(returned, Awaitable):
            returned = _loop().run_until_complete(_awaited(returned))
        reply = as_reply(returned)
        if isinstance(reply, Silence):
            return wire.Report("ok", silence=Silence(_plain(reply.reason)))
        files = tuple(reply.attachments)
        check_attachments(files)
        text = _plain(reply.text)
        limits.check_text("the reply", text, limits.REPLY_CHARS)
        return wire.Report("ok", reply=Reply(text, files))
    except BaseException as error:  # noqa: BLE001 (reported to the gateway)
        return _failure(error)


def _plain(text: str) -> str:
    return limits.storable("".join((text, "")))  # the encoder refuses a subclass of str


@cache
def _loop() -> "asyncio.AbstractEventLoop":
    """One loop for the worker's life, since async clients are tied to the loop they began on."""
    import asyncio

    asyncio.set_event_loop(loop := asyncio.new_event_loop())
    return loop


async def _awaited(pending: Awaitable[object]) -> object:
    return await pending


def _failure(error: BaseException) -> wire.Report:
    text = limits.storable(describe(error)[:10_000])
    if not isinstance(error, MidwatchError):
        report = traceback.TracebackException.from_exception(error)
        report.stack[:] = [frame for frame in report.stack if not _is_machinery(frame.filename)]
        sys.stderr.write("".join(report.format()))  # at once, so that it is one line of the log
        if own := [frame for frame in report.stack if _is_users(Path(frame.filename))]:
            text += f" ({Path(own[-1].filename).relative_to(Path.cwd())}, line {own[-1].lineno})"
    if isinstance(error, ModuleNotFoundError):
        text += f". Install it for {sys.executable}, which runs the agent"
    return wire.Report("down" if isinstance(error, AgentDown) else "failed", text)


def _is_machinery(file: str) -> bool:
    return file in (__file__, target.__file__, importlib.__file__) or "<frozen importlib" in file


def _is_users(file: Path) -> bool:
    """Their virtual environment, and even Python or Midwatch, may lie in their folder too."""
    others = (Path(os.__file__).parent, Path(__file__).parents[1])
    is_library = "site-packages" in file.parts or any(map(file.is_relative_to, others))
    return file.is_relative_to(Path.cwd()) and not is_library


if __name__ == "__main__":
    Worker().serve()
