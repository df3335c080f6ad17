"""A witness's life: put it together, run it, reload its config, stop it."""

import asyncio
import logging
import signal
from collections.abc import Callable
from contextlib import AsyncExitStack
from pathlib import Path

import psutil
from msgspec.structs import replace

from midwatch.console.passes import ROLES
from midwatch.console.witness import acks, pages
from midwatch.core.clock import Clock
from midwatch.core.errors import describe
from midwatch.core.files import write_private
from midwatch.core.logs import log
from midwatch.core.secrets import recordable
from midwatch.core.threads import in_thread
from midwatch.server import guard, lifetime, sockets
from midwatch.server.place import Scope
from midwatch.server.witness import api
from midwatch.server.witness import config as configs
from midwatch.server.witness.config import Config
from midwatch.witness.keeper import Keeper
from midwatch.witness.plan import Plan
from midwatch.witness.roles.judge import Roles
from midwatch.witness.witness import Witness

_LOOK_AT_CONFIG_S = 2
_LAST_PAGES_S = 5
_FIXED = ("state", "listen", "hosts", "public_url", "api_token", "read_token")
_SCOPES: tuple[Scope, ...] = ("operator", "read")


class Service:
    witness: Witness
    url: str

    def __init__(self, path: Path, clock: Clock, *, trial: bool = False) -> None:
        self._path, self._clock, self._trial = path, clock, trial
        self._stamp = self._config_stamp()
        self._config = configs.load_to_run(path, trial=trial)
        self._stop = asyncio.Event()
        self._reload = asyncio.Event()

    def stop(self) -> None:
        self._stop.set()

    def reload(self) -> None:
        self._stamp = None
        self._reload.set()

    async def live(self, on_ready: Callable[[], None]) -> None:
        with lifetime.ungrouped():
            async with AsyncExitStack() as stack:
                keeper = await self._assemble(stack)
                await self._run(keeper, on_ready)

    async def _assemble(self, stack: AsyncExitStack) -> Keeper:
        file = self._config.file
        await asyncio.to_thread((lock := file.lock()).acquire)
        stack.callback(lock.release)
        file.address_file.unlink(missing_ok=True)
        bound = stack.enter_context(sockets.bind(file.listen, self._path, "listen"))
        self.url = sockets.url_of(bound)
        keeper = Keeper(file.state, self._clock)
        await asyncio.to_thread(keeper.open)
        stack.push_async_callback(keeper.close)
        booted_ms = round(psutil.boot_time() * 1000)
        self.witness = Witness(keeper, self._plan(self._config), self._clock, booted_ms)
        tokens = {scope: file.token(scope, generate=True) for scope in _SCOPES}
        hosts = guard.Hosts(file.names, any_address=sockets.is_exposed(bound))
        logins = {role: tokens[role] for role in ROLES}
        console = pages.routes(self.witness, self._survey, logins, self._clock)
        console += acks.routes(self.witness)
        await sockets.serve(api.app(self.witness, console, hosts, tokens), bound, stack)
        write_private(file.address_file, self.url.encode() + b"\n")
        stack.callback(file.address_file.unlink, missing_ok=True)
        return keeper

    async def _survey(self) -> Roles:
        return await self._config.roles(self.witness.board, self._clock.now_ms())

    def _plan(self, config: Config) -> Plan:
        if not config.plan.recipients:
            log(logging.WARNING, "witness.trial", detail="it has no recipient, and pages nobody")
        return replace(config.plan, public_url=config.plan.public_url or self.url)

    async def _run(self, keeper: Keeper, on_ready: Callable[[], None]) -> None:
        async with asyncio.TaskGroup() as tasks:
            saving = tasks.create_task(keeper.run())
            sending = tasks.create_task(self.witness.outbox.run())
            working = [
                tasks.create_task(job) for job in (self.witness.run(), self._follow_config())
            ]
            on_ready()
            await self._stop.wait()
            for task in working:
                task.cancel()
            self.witness.outbox.drain()
            sending.add_done_callback(lambda _: drained.set())
            await self._clock.wait(drained := asyncio.Event(), _LAST_PAGES_S)
            sending.cancel()
            await keeper.saved()
            saving.cancel()

    async def _follow_config(self) -> None:
        while True:
            await self._clock.wait(self._reload, _LOOK_AT_CONFIG_S)
            if (stamp := await in_thread(self._config_stamp)) != self._stamp:
                self._stamp = stamp
                await self._load_again()

    def _config_stamp(self) -> tuple[int, ...] | None:
        try:
            info = self._path.stat()
        except OSError:
            return ()  # loading it says why
        return info.st_ino, info.st_size, info.st_mtime_ns

    async def _load_again(self) -> None:
        try:
            config = await in_thread(lambda: configs.load_to_run(self._path, trial=self._trial))
        except Exception as error:  # noqa: BLE001 (no config may end a witness that has a good one)
            self._refuse(describe(error))
            return
        old, new = self._config.file, config.file
        if fixed := [key for key in _FIXED if getattr(old, key) != getattr(new, key)]:
            self._refuse(f"{self._path}: {', '.join(fixed)} can change only at a restart")
            return
        self._config, self.witness.own.config_error = config, None
        self.witness.adopt(self._plan(config))
        log(logging.INFO, "config.reloaded", checks=len(config.plan.checks))

    def _refuse(self, error: str) -> None:
        self.witness.own.config_error = recordable(error)
        log(logging.ERROR, "config.refused", error=error, detail="the last good one still runs")


def run(path: Path, *, trial: bool) -> None:
    """As a process of its own."""

    async def main() -> None:
        service = Service(path, Clock(), trial=trial)

        def stop() -> None:
            service.stop()
            lifetime.abandon_after("witness", _LAST_PAGES_S)

        lifetime.on_signal(signal.SIGINT, stop)
        lifetime.on_signal(signal.SIGTERM, stop)
        if hasattr(signal, "SIGHUP"):
            lifetime.on_signal(signal.SIGHUP, service.reload)
        await service.live(lambda: log(logging.INFO, "witness.listening", url=service.url))
        log(logging.INFO, "witness.stopped")

    lifetime.run("witness", main())
