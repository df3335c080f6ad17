"""A reader's machine: a running gateway and witness, a stopped Hermes, and files to work on."""

import asyncio
import gzip
import json
import os
import re
import shutil
import signal
import sys
from pathlib import Path

import aiohttp

from midwatch.core.clock import Clock
from tests.docs.pages import ROOT
from tests.gate.support import APPROVER, REFUNDS
from tests.radar.rows import issue
from tests.support import openclaw
from tests.support.attaching import Machine
from tests.support.clock import SimulatedClock
from tests.support.rig import AGENT, OPERATOR, telegram_table
from tests.witness.sources import hermes_home

_KEY = "a-long-key-for-the-nightly-job"
_AGENT = """
import time

def reply(turn):
    time.sleep(600 if turn.text == "slow" else 0)
    return "done"

def remember(notes, exchanges):
    return f"{notes}\\nThey said {exchanges[-1].text}.".strip()
"""
_GATEWAY = """
memory = { function = "my_agent:remember", quiet = "1s" }
gate.policy = "policy.toml"
"""
_WITNESS = f"""
listen = "127.0.0.1:0"
trial = true
[[checks]]
name = "hermes"
kind = "file"
path = "policy.toml"
[[checks]]
name = "nightly"
kind = "ping"
key = "{_KEY}"
period = "24h"
"""
_RUNS = [{"reward": 1, "messages": [{"role": "user", "content": "Hello"}]}]
_ISSUES = [issue(1, 0, 2), issue(2, 3)]
_STAND_INS = ("bin/hermes", "venv/bin/pip", "work/backup.sh", "work/disk-report.sh")


class Sandbox:
    def __init__(self, gateway, telegram, model, github):
        self.home, self._gateway = gateway.folder, gateway
        self._telegram, self._model = telegram, model
        gateway.folder = self.work = self.home / "work"
        own = ("HERMES", "OPENCLAW", "TELEGRAM", "XDG_")
        self._env = {name: os.environ[name] for name in os.environ if not name.startswith(own)}
        path = (self.home / "bin", Path(sys.executable).parent, os.environ["PATH"])
        self._env |= {"HOME": str(self.home), "PATH": os.pathsep.join(map(str, path))}
        self._env["GITHUB_API_URL"] = github.url
        github.add(*_ISSUES)

    async def prepare(self):
        self._furnish()
        gateway = await self._gateway.start("up", env=self._env)
        self._telegram.push("hello", chat=12345)
        await gateway.logged("memory.written")
        slow = await gateway.submit("slow")
        job = {"name": "digest", "every": "1d", "prompt": "Any news?", "to": "demo"}
        await gateway.call("POST", "/v1/schedules", json=job)
        ask = {"tool": "refund", "args": {"order": "A", "amount": 1}, "conversation": "demo"}
        _, call = await gateway.call(
            "POST", "/v1/decisions", json=ask | {"context": {"sender": "7"}}
        )
        await gateway.call("POST", f"/v1/decisions/{call['id']}/result", json={"unknown": "cut"})
        self._env |= {
            "MIDWATCH_URL": gateway.url,
            "MIDWATCH_AGENT_TOKEN": AGENT,
            "MIDWATCH_MESSAGE_ID": slow,
            "NIGHTLY_KEY": _KEY,
        }
        witness = (self.work / "witness-state/witness.url").read_text().strip()
        async with aiohttp.request("GET", f"{witness}/ping/{_KEY}", raise_for_status=True):
            (self.work / "gateway-state/operator.token").write_text(OPERATOR)
        self._words = {
            r"(?<= )ID\b": call["id"],
            r" \[[A-Z\[\] ]+\]": "",
            "http://127.0.0.1:8700": gateway.url,
            "http://127.0.0.1:8701": witness,
            "--idle 24h": "--idle 1s",
            "http://127.0.0.1:11434": self._model.url,
            "openclaw/openclaw|NousResearch/hermes-agent": "acme/agent",
            "/srv/hermes": "~/.hermes",
        }

    def _furnish(self):
        machine = Machine(self.home, self._telegram)
        for name in _STAND_INS:
            machine.write(name, "#!/bin/sh\necho done\n").chmod(0o755)
        hermes = hermes_home.Home(self.home, Clock())
        for column in ("input_tokens", "output_tokens"):
            hermes.sql(f"ALTER TABLE sessions ADD {column} INTEGER")
        hermes.kill()
        hermes.path.rename(self.home / ".hermes")
        openclaw.Home(self.home, SimulatedClock()).path.rename(self.home / ".openclaw")
        machine.hermes()
        machine.write(".curlrc", "fail")
        for name in (".hermes/cache/scratch/draft", "agent/tmp/report/draft"):
            machine.write(name, "work")
        for name, text in {
            "policy.toml": REFUNDS,
            "new.toml": REFUNDS,
            "witness.toml": _WITNESS,
            "runs.json": json.dumps(_RUNS),
            "issues.json": json.dumps(_ISSUES),
            "earlier.json": json.dumps(_ISSUES[:1]),
        }.items():
            machine.write(f"work/{name}", text)
        (self.work / "runs.json.gz").write_bytes(gzip.compress(json.dumps(_RUNS).encode()))
        shutil.copytree(ROOT / "examples/policies", self.work / "examples/policies")
        self._gateway.configure(_GATEWAY + APPROVER + telegram_table(self._telegram), _AGENT)

    async def run(self, command, folder):
        """Its exit code and its output. One that serves is stopped once it is up."""
        for old, new in self._words.items():
            command = re.sub(old, new, command)
        process = await asyncio.create_subprocess_exec(
            *("bash", "-ec", command),
            cwd=folder,
            env=self._env,
            stdin=asyncio.subprocess.DEVNULL,
            stdout=asyncio.subprocess.PIPE,
            stderr=asyncio.subprocess.STDOUT,
            limit=1 << 20,
        )
        output = ""
        try:
            async with asyncio.timeout(90):
                async for line in process.stdout:
                    output += line.decode()
                    if line.startswith(b"Midwatch is up"):
                        process.send_signal(signal.SIGTERM)
                return await process.wait(), output
        finally:
            if process.returncode is None:
                process.kill()

    def spare_folder(self, name):
        """For `up`, on ports of its own."""
        (folder := self.home / name).mkdir(exist_ok=True)
        (folder / "my_agent.py").write_text(_AGENT)
        (folder / "gateway.toml").write_text('listen = "127.0.0.1:0"\nagent.kind = "echo"\n')
        (folder / "witness.toml").write_text(_WITNESS)
        return folder
