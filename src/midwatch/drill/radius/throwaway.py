"""A stack of real processes on loopback, in a folder that is removed afterwards."""

import ctypes
import secrets
import signal
import socket
import subprocess
import sys
import tempfile
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path

import psutil

from midwatch.core.secrets import Secret, excerpt
from midwatch.drill import processes
from midwatch.drill.radius.inbox import Inbox, acknowledge
from midwatch.drill.radius.results import ROLES, Inconclusive, Role
from midwatch.drill.radius.stack import NotRestored
from midwatch.drill.radius.status import View
from midwatch.drill.radius.watch import Sight, Watch

_SET_PARENT_DEATH_SIGNAL = 1
_COMMANDS = {
    "gateway": ("midwatch", "gateway", "-c", "gateway.toml"),
    "recorder": ("midwatch.drill.radius.recorder", "audit.db"),
    "outside": ("midwatch", "witness", "-c", "outside.toml"),
    "witness": ("midwatch", "witness", "-c", "witness.toml"),
}
_GATEWAY = """
listen = "127.0.0.1:0"
agent = {{ kind = "echo" }}
"""
_WITNESS = """
state = "witness-state"
listen = "{witness}"
read_token = "{token}"
heartbeat = "http://{outside}/ping/{key}"
recipients = [{{ name = "on-call", url = "{first}", fallback = ["{fallback}"] }}]
"""
_OUTSIDE = """
state = "outside-state"
listen = "{outside}"
read_token = "{token}"
recipients = [{{ name = "on-call", url = "{first}", fallback = ["{fallback}"] }}]
"""
CHECKS = """
[[checks]]
name = "gateway"
kind = "midwatch"
home = "gateway-state"

[[checks]]
name = "recorder"
kind = "sql"
database = "audit.db"
query = "select max(written_at) from audit"
fresh = "30s"
every = "10s"  # only so that its recovery is seen sooner; a deadline is met whatever this is
"""
OUTSIDE_CHECKS = """
[[checks]]
name = "witness"
kind = "ping"
key = "{key}"
period = "60s"
"""


class Throwaway:
    roles: Sequence[Role] = ROLES
    witness: View
    outside: View | None

    def __init__(self, checks: str = CHECKS, outside_checks: str = OUTSIDE_CHECKS) -> None:
        self.checks: Mapping[Role, str] = {role: role for role in ROLES}
        self._configs = {
            "gateway": _GATEWAY,
            "witness": _WITNESS + checks,
            "outside": _OUTSIDE + outside_checks,
        }
        self._running: dict[str, subprocess.Popen[bytes]] = {}
        self._stopped: list[Role] = []
        self._first, self._fallback = Inbox(), Inbox()

    @asynccontextmanager
    async def opened(self) -> AsyncIterator[None]:
        async with AsyncExitStack() as undo:
            self._folder = Path(undo.enter_context(tempfile.TemporaryDirectory(prefix="radius-")))
            for inbox in (self._first, self._fallback):
                await inbox.open()
                undo.push_async_callback(inbox.close)
            self._configure(*(_reserve(undo) for _ in range(2)))
            for name in _COMMANDS:
                self._spawn(name)
                undo.callback(self._kill, name)
            yield

    def _configure(self, witness: str, outside: str) -> None:
        token = Secret(secrets.token_hex(16))
        self.witness = View(f"http://{witness}", token, direct=True)
        self.outside = View(f"http://{outside}", token, direct=True)
        values = {"witness": witness, "outside": outside, "token": token}
        values |= {"first": self._first.route, "fallback": self._fallback.route}
        values |= {"key": secrets.token_hex(16)}
        for name, text in self._configs.items():
            (self._folder / f"{name}.toml").write_text(text.format_map(values), "utf-8")

    def stopped(self) -> list[Role]:
        return list(self._stopped)

    async def stop(self, role: Role) -> None:
        if ended := self._ended():
            raise Inconclusive(ended)
        self._stopped.append(role)
        for inbox in (self._first, self._fallback):
            inbox.firing.clear()
        if role == "route":
            await self._first.close()
        else:
            self._kill(role)

    async def start(self, role: Role) -> None:
        try:
            if role == "route":
                await self._first.open()
            else:
                self._spawn(role)
        except OSError as error:
            raise NotRestored(str(error)) from None
        self._stopped.remove(role)

    async def see(self, watch: Watch, view: View) -> Sight:
        """Here the route's own end says whether a page arrived, and not the witness."""
        sight = watch.see(await view.read())
        inbox = self._fallback if watch.role == "route" else self._first
        for alert in inbox.firing:
            if watch.is_about_it(check := alert.labels["check"], code := alert.labels["alertname"]):
                if not sight.acknowledged:
                    await acknowledge(alert)
                return Sight(page=f"{check}: {code}", acknowledged=sight.acknowledged)
        return Sight(state=sight.state, doubt=None if sight.page else sight.doubt)

    def remedy(self, role: Role) -> str:
        return self._ended() or "The throwaway stack is removed."

    def _ended(self) -> str | None:
        for name, process in self._running.items():
            if process.poll() is not None:
                said = (self._folder / f"{name}.log").read_bytes()[-500:]
                return f"The {name} exited with status {process.returncode}: {excerpt(said, 500)}"
        return None

    def _spawn(self, name: str) -> None:
        with (self._folder / f"{name}.log").open("ab") as log:
            self._running[name] = subprocess.Popen(
                (sys.executable, "-m", *_COMMANDS[name]),
                cwd=self._folder,
                env=processes.environment(self._folder, self._folder),
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
                preexec_fn=_tether(),
            )

    def _kill(self, name: str) -> None:
        if (process := self._running.pop(name, None)) and process.poll() is None:
            root = psutil.Process(process.pid)
            processes.kill([root, *processes.descendants(root)])
            process.wait()


def _reserve(undo: AsyncExitStack) -> str:
    """An address that stays ours while its witness is stopped: bound, but never listening."""
    held = undo.enter_context(socket.socket())
    held.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    held.bind(("127.0.0.1", 0))
    return f"127.0.0.1:{held.getsockname()[1]}"


def _tether() -> Callable[[], object] | None:
    """Has the kernel end a child when the drill ends, even by a kill -9."""
    if sys.platform != "linux":
        return None
    prctl = ctypes.CDLL(None).prctl  # looked up here, since that is not safe after a fork
    return lambda: prctl(_SET_PARENT_DEATH_SIGNAL, ctypes.c_ulong(signal.SIGKILL))
