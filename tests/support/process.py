"""The real `midwatch` command, as a child process."""

import asyncio
import json
import os
import signal
import sys
from contextlib import suppress
from typing import NamedTuple

import aiohttp
import psutil

from tests.support.rig import HEAD, OPERATOR

COMMAND = (sys.executable, "-m", "midwatch")


class Result(NamedTuple):
    code: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


async def midwatch(*args, cwd, stdin=b"", env=None, within_s=60):
    pipe = asyncio.subprocess.PIPE
    process = await asyncio.create_subprocess_exec(
        *COMMAND, *args, cwd=cwd, stdin=pipe, stdout=pipe, stderr=pipe, env=os.environ | (env or {})
    )
    try:
        out, err = await asyncio.wait_for(process.communicate(stdin), within_s)
    finally:
        if process.returncode is None:
            process.kill()
    return Result(process.returncode, out.decode(), err.decode())


class GatewayProcess:
    def __init__(self, folder):
        self.folder = folder
        self.process = None
        self.lines = []
        self.witnesses = []
        self._logged = asyncio.Condition()

    def configure(self, toml, agent_source=None):
        if agent_source:
            (self.folder / "my_agent.py").write_text(agent_source)
            toml += '\n[agent]\nkind = "python"\ntarget = "my_agent:reply"\n'
        (self.folder / "gateway.toml").write_text(HEAD + toml)
        return self

    async def start(self, *args, env=None, name="gateway"):
        self.process = await asyncio.create_subprocess_exec(
            *COMMAND,
            *(args or ["gateway"]),
            cwd=self.folder,
            stdout=asyncio.subprocess.PIPE,
            stderr=asyncio.subprocess.STDOUT,
            env=os.environ | (env or {}),
            limit=1 << 20,
        )
        since = len(self.lines)
        self._reading = asyncio.create_task(self._read(self.process.stdout))
        self.url = json.loads(await self.logged(f"{name}.listening", since=since))["url"]
        children = psutil.Process(self.process.pid).children() if "up" in args else []
        self.witnesses += [child for child in children if "witness" in child.cmdline()]
        return self

    async def _read(self, output):
        while True:
            line = await output.readline()
            async with self._logged:
                self.lines.append(line.decode())
                self._logged.notify_all()
            if not line:
                return

    async def logged(self, *words, count=1, since=0, within_s=30):
        def found():
            return [line for line in self.lines[since:] if all(word in line for word in words)]

        async with asyncio.timeout(within_s), self._logged:
            await self._logged.wait_for(
                lambda: len(found()) >= count or self.lines[since:][-1:] == [""]
            )
        assert len(found()) >= count, "".join(self.lines)
        return found()[count - 1]

    async def end(self, sig=signal.SIGKILL):
        if self.process and self.process.returncode is None:
            self.process.send_signal(sig)
        for witness in self.witnesses if sig == signal.SIGKILL else ():
            with suppress(psutil.NoSuchProcess):  # it is meant to outlive a killed gateway
                witness.kill()
        return await self.exit_code() if self.process else None

    async def exit_code(self):
        await self._reading
        return await self.process.wait()

    async def cli(self, *args, **options):
        return await midwatch(*args, cwd=self.folder, **options)

    async def call(self, method, path, **options):
        headers = {"Authorization": f"Bearer {OPERATOR}"} | options.pop("headers", {})
        async with aiohttp.request(method, self.url + path, headers=headers, **options) as response:
            return response.status, await response.json()

    async def submit(self, text, conversation="c", **more):
        body = {"conversation": conversation, "text": text} | more
        status, accepted = await self.call("POST", "/v1/messages", json=body)
        assert status == 202
        return accepted["id"]

    async def outcome(self, message_id):
        return (await self.call("GET", f"/v1/messages/{message_id}?wait=60"))[1]
