"""Has the real commands write one of everything that Midwatch keeps, and packs it.

    tests/peers/offline .venv/bin/python -m tests.released.write tests/released/VERSION/kept.tar.gz

Run it for a release that changes a format, into a new folder. Never replace an earlier archive.
"""

import asyncio
import json
import os
import shutil
import signal
import subprocess
import sys
import tarfile
import time
from contextlib import closing
from functools import partial
from pathlib import Path

import aiohttp
import apsw

from midwatch.core.clock import Clock
from midwatch.meter.slate import Slate
from midwatch.store.meter.calls import Opening
from tests.gate.support import APPROVER
from tests.support import postgres
from tests.support.attaching import Machine
from tests.support.model import FakeModel, completion
from tests.support.process import COMMAND, GatewayProcess, midwatch
from tests.support.rig import HEAD
from tests.support.telegram import TOKEN, FakeTelegram
from tests.support.witness import HEAD as WITNESS_HEAD
from tests.support.witness import FakePager

ROOT = Path("/tmp/midwatch-released")  # records name their folders, and so this is in them
GATEWAY = f"""
[agent]
kind = "python"
target = "my_agent:reply"
[models.m]
upstream = "${{MODEL_URL}}"
prices."*" = {{ input = 1000, output = 2000 }}
[gate]
policy = "policy.toml"
{APPROVER}
"""
AGENT = """import midwatch

@midwatch.gated(on_error=str)
def refund(usd):
    return f"refunded {usd}"

def reply(turn):
    return refund(300) if turn.text == "refund" else f"{len(turn.history)} before: {turn.text}"
"""
POLICY = 'default = "allow"\n[[rules]]\nname = "ask"\nwhen = "true"\napproval = true\n'
WITNESS = """
checks = [
    { name = "gateway", kind = "midwatch", home = "gateway-state", every = "1s" },
    { name = "nightly", kind = "ping", key = "nightly", period = "24h" },
    { name = "weekly", kind = "ping", key = "weekly", period = "7d" },
]
recipients = [{ name = "me", url = "alertmanager+${PAGER_URL}/me" }]
"""
RELAY = f"""
channels.telegram = {{ token = "{TOKEN}", api_url = "${{TELEGRAM_URL}}", allow = [1] }}
[agent]
kind = "relay"
"""


def put(name, text):
    (path := ROOT / name).parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text, "utf-8")
    return path


async def run(*words, cwd=ROOT, codes=(0,)):
    result = await midwatch(*words, cwd=cwd, within_s=300)
    assert result.code in codes, result
    return result


async def gateway_and_witness(pager):
    folder = put("gateway/gateway.toml", HEAD + GATEWAY).parent
    put("gateway/my_agent.py", AGENT)
    put("gateway/policy.toml", POLICY)
    put("gateway/witness.toml", WITNESS_HEAD + WITNESS)
    gateway, cli = await GatewayProcess(folder).start(), partial(run, cwd=folder)
    await gateway.outcome(await gateway.submit("Grüße", "demo"))
    await gateway.outcome(await gateway.submit("refund", "shop"))
    call = {"model": "any", "messages": [{"role": "user", "content": "hello"}]}
    await gateway.call("POST", "/models/m/v1/chat/completions", json=call)
    await cli("halt", "paused", "--reason", "on purpose")
    await gateway.submit("later", "paused")

    witness = await GatewayProcess(folder).start("witness", name="witness")
    await witness.end(signal.SIGTERM)
    put("gateway/witness-state/link.key", "0" * 64)
    await witness.start("witness", name="witness")
    for path in ("nightly", "weekly/fail"):
        async with aiohttp.request("POST", f"{witness.url}/ping/{path}", data="disk full"):
            pass
    await pager.wait_for(lambda: [page for page in pager.pages() if "weekly" in page.title])
    await cli("witness", "silence", "nightly", "--for", "30d", "--reason", "moving house")
    await asyncio.sleep(3)  # for its mirror of the journal
    await witness.end(signal.SIGTERM)
    await gateway.end(signal.SIGTERM)

    put("gateway/messages.json", (await cli("messages", "list", "--json")).out)
    await cli("export", "--to", "export.jsonl")
    # As a kill leaves it, in the instant before a call is stored.
    sizes = {"request_bytes": 80, "nano": 10**9, "tokens": 20}
    names = {"id": "cut-off", "upstream": "m", "model": "any", "lane": "", "message": None}
    with closing(Slate(folder / "gateway-state")) as slate:
        slate.write(Opening(at=Clock().now_ms(), **names, **sizes), "demo")
    return next(page.link for page in pager.pages() if "weekly" in page.title)


async def on_postgres():
    folder, server = ROOT / "postgres", postgres.PostgresServer(durable=False)
    shutil.copytree(ROOT / "gateway", folder, ignore=shutil.ignore_patterns("witness*", "export*"))
    put("postgres/gateway.toml", 'database = "${DATABASE_URL}"' + HEAD + GATEWAY)
    try:
        os.environ["DATABASE_URL"] = url = server.new_database()
        await run("migrate", cwd=folder)
        dump = (postgres.programs() / "pg_dump", "--inserts", "--no-owner", url)
        lines = subprocess.check_output(dump, text=True).splitlines(keepends=True)
    finally:
        server.remove()
    put("postgres/dump.sql", "".join(line for line in lines if not line.startswith("\\")))
    (folder / "gateway-state/midwatch.db.moved").unlink()


async def relay(telegram):
    gateway = GatewayProcess(put("relay/gateway.toml", HEAD + RELAY).parent)
    await gateway.start()
    telegram.push("for the agent")
    await gateway.logged("message.queued")
    await gateway.end(signal.SIGTERM)


async def attachments(telegram):
    for agent in ("hermes", "openclaw"):
        config = getattr(machine := Machine(ROOT / agent, telegram), agent)()
        shutil.copy(config, machine.folder / "original")
        words = ("init", "--for", agent, "--home", config.parent, "--apply")
        await run(*words, cwd=machine.folder, codes=(3,))


async def snapshots():
    folder = put("notes/día 1.txt", "first\n").parent
    (folder / "latest").symlink_to("día 1.txt")
    put("notes/bin/run", "#!/bin/sh\n").chmod(0o750)
    with closing(apsw.Connection(str(folder / "state.db"))) as db:
        db.execute("CREATE TABLE chats (text); INSERT INTO chats VALUES ('hello'), ('again')")
    await run("backup", "notes")
    put("notes/día 1.txt", "second\n")
    await run("backup", "notes")
    await run("backup", "gateway/gateway.toml")


async def upgrades():
    for name in ("upgraded", "interrupted"):
        put(f"{name}/jobs.txt", "water the plants\n")
    await run("upgrade", "upgraded", "--run", "echo new > new.txt", "--undo", "touch ../undone")
    words = ("upgrade", "interrupted", "--run", "rm jobs.txt; sleep 2")
    process = subprocess.Popen([*COMMAND, *words], cwd=ROOT)
    while (ROOT / "interrupted/jobs.txt").exists():
        await asyncio.sleep(0.01)
    process.kill()


async def scratch():
    for name in ("scratch/report/draft.txt", "scratch/kept/draft.txt", "cache/pruned.txt"):
        put(name, f"{name}\n")
    await run("scratch", "keep", "scratch/kept", "--for", "36500d", "--reason", "still unread")
    for path in (ROOT / "scratch").rglob("*"):
        os.utime(path, (time.time() - 3 * 86_400,) * 2)
    await run("scratch", "adopt", "scratch")
    await run("scratch", "sweep", "scratch", "--apply")
    put("cache/there.txt", "cache/there.txt\n")
    await run("scratch", "shield", "cache")
    (ROOT / "cache/pruned.txt").unlink()
    await run("scratch", "shield", "cache")
    boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    for file in ROOT.glob(".*/time.json"):
        file.write_text(file.read_text().replace(boot, "an-earlier-boot"))


def anonymous(member):
    member.uid, member.gid, member.uname, member.gname = 0, 0, "", ""
    return None if member.name.endswith((".token", "__pycache__")) else member


async def main(archive):
    ROOT.mkdir()
    async with FakeModel() as model, FakePager(Clock()) as pager, FakeTelegram(Clock()) as telegram:
        usage = {"prompt_tokens": 10, "completion_tokens": 5}
        model.answer = lambda request, body: completion("hi", usage=usage)
        os.environ.update(MODEL_URL=model.url, PAGER_URL=pager.url, TELEGRAM_URL=telegram.url)
        link = await gateway_and_witness(pager)
        await relay(telegram)
        await attachments(telegram)
        for step in (on_postgres, snapshots, upgrades, scratch):
            await step()
    put("about.json", json.dumps({"at_ms": Clock().now_ms(), "ack": link.rpartition("/")[2]}))
    put("drill.json", (await run("drill", "midwatch", "--only", "baseline", "--json")).out)
    with tarfile.open(archive, "x:gz") as packed:
        packed.add(ROOT, ".", filter=anonymous)
    shutil.rmtree(ROOT)


if __name__ == "__main__":
    asyncio.run(main(sys.argv[1]))
