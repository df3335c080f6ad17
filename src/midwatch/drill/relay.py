"""A program between the target and Telegram. What is aimed at the target does not hit it."""

import asyncio
import json
import subprocess
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import aiohttp
from aiohttp import web

from midwatch.core import http
from midwatch.drill.history import QUESTION, Ask, History
from midwatch.drill.processes import Processes
from midwatch.drill.server import Fake, cut
from midwatch.drill.target import RelayTable, fill
from midwatch.drill.telegram import TOKEN, parameters

_PER_HOP = ("host", "connection", "content-length", "transfer-encoding", "content-encoding")
_START_WITHIN_S = 60
_RESTART_AFTER_S = 2
_LAST_POLL_S = 0.5


class Tap(Fake):
    """The target's calls pass through here unchanged. Telegram sees only the relay's polls, and
    so cannot tell when the target is up, nor when it confirms a message."""

    def __init__(self, relay_url: str, history: History) -> None:
        super().__init__()
        self.polls = 0
        self.on_confirm: Callable[[], None] | None = None
        self.wants_webhook = False
        self._relay_url, self._history = relay_url, history
        self._unconfirmed: dict[int, int | None] = {}  # each update's chat, by its id

    async def handle(self, request: web.Request) -> web.StreamResponse:
        method, body = request.path.lower().rpartition("/")[2], await request.read()
        self.wants_webhook |= method == "setwebhook"
        if method == "getupdates" and await self._note_poll(request) and self.on_confirm:
            self.on_confirm()
            # That has killed the caller, whose last words must still arrive.
            await asyncio.shield(self._pass_on(request, body, _LAST_POLL_S))
            return cut(request)
        response = await self._pass_on(request, body, None)
        if method == "getupdates" and isinstance(response.body, bytes):
            self._note_served(response.body)
        return response

    async def _note_poll(self, request: web.Request) -> bool:
        """True if it confirms something."""
        self.polls += 1
        offset = 0
        with suppress(TypeError, ValueError):  # which is for the relay to refuse
            offset = int((await parameters(request)).get("offset") or 0)
        confirmed = [each for each in self._unconfirmed if each < offset]
        for each in confirmed:
            self._history.note("drill", "sees it confirm to the relay", self._unconfirmed.pop(each))
        self._history.changed()
        return bool(confirmed)

    def _note_served(self, body: bytes) -> None:
        with suppress(KeyError, TypeError, ValueError):  # a refusal, which serves nothing
            for update in json.loads(body)["result"]:
                self._unconfirmed[update["update_id"]] = update["message"]["chat"]["id"]

    async def _pass_on(
        self, request: web.Request, body: bytes, within_s: float | None
    ) -> web.Response:
        headers = {k: v for k, v in request.headers.items() if k.lower() not in _PER_HOP}
        url, timeout = self._relay_url + request.raw_path, aiohttp.ClientTimeout(total=within_s)
        try:
            async with aiohttp.request(
                request.method,
                url,
                headers=headers,
                data=body,
                timeout=timeout,
                allow_redirects=False,
            ) as reply:
                headers = {k: v for k, v in reply.headers.items() if k.lower() not in _PER_HOP}
                return web.Response(status=reply.status, headers=headers, body=await reply.read())
        except http.FAILURES:
            return cut(request)

    async def offers(self, asks: Sequence[Ask]) -> bool:
        """Whether a target that polled now would be given all of these."""
        url = f"{self._relay_url}/bot{TOKEN}/getUpdates"
        try:
            async with aiohttp.request("GET", url, timeout=http.timeout(10)) as reply:
                return {ask.token for ask in asks} <= set(QUESTION.findall(await reply.text()))
        except http.FAILURES:
            return False


class Relay:
    def __init__(
        self, table: RelayTable, values: Mapping[str, object], pool: Processes, history: History
    ) -> None:
        self.home, self.port = Path(str(values["home"])), int(str(values["port"]))
        self.tap = Tap(f"http://127.0.0.1:{self.port}", history)
        self.health = table.health and fill(table.health, values)
        self.process: subprocess.Popen[bytes] | None = None
        self.exits: list[int] = []  # those that we did not cause
        self._table, self._values = table, values
        self._pool, self._history = pool, history
        self._supervised = False

    def furnish(self) -> None:
        for name, text in self._table.files.items():
            (file := self.home / name).parent.mkdir(parents=True, exist_ok=True)
            file.write_text(fill(text, self._values), "utf-8")

    async def start(self) -> bool:
        """True once it listens. Raises OSError."""
        self._history.note("drill", "starts the relay")
        command = [fill(word, self._values) for word in self._table.start]
        process = self.process = self._pool.spawn(command, aside=True)
        deadline_s = self._history.now_s() + _START_WITHIN_S
        while process.poll() is None and self._history.now_s() < deadline_s:
            with suppress(ConnectionError):
                (await asyncio.open_connection("127.0.0.1", self.port))[1].close()
                await self.tap.open()
                self._supervised = True
                return True
            await asyncio.sleep(0.05)
        return False

    def kill(self) -> None:
        """Returns only once it is dead, so it can be called in the middle of a request."""
        assert self.process
        self._supervised = False
        self._pool.end(self.process)
        self._history.note("drill", "kills the relay (kill -9)", bad=True)

    async def restart(self, after_s: float) -> bool:
        """Meanwhile the tap is closed, so that the target is refused as it would be without one."""
        await self.tap.close()
        await asyncio.sleep(after_s)
        return await self.start()

    async def supervise(self) -> None:
        while True:
            await asyncio.sleep(0.5)
            if self._supervised and self.process and self.process.poll() is not None:
                self.exits.append(status := self.process.returncode)
                self._history.note("drill", f"the relay exited with status {status}", bad=True)
                await self.restart(_RESTART_AFTER_S)
