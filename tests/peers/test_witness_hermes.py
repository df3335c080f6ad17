"""The witness against a real Hermes Agent, on its own Telegram platform and default settings."""

import asyncio
import json
import re
import shutil
import signal
import sqlite3
import subprocess
from contextlib import closing

import pytest

from midwatch.core.clock import Clock
from tests.peers.story import Peer
from tests.peers.test_hermes import HERMES, offline_home
from tests.support.checks import Watched, codes
from tests.support.model import chunk, stream
from tests.support.process import midwatch
from tests.support.telegram import SENDS, TOKEN, FakeTelegram, error
from tests.witness.sources.hermes_home import contents, found

WITHIN_S = 120
# Neither is sent to Telegram: when that fails, Hermes's scheduler tries the real one instead.
JOBS = """
from cron.jobs import create_job, trigger_job
for name, deliver in {jobs}.items():
    trigger_job(create_job("ask-job", "every 1m", name=name, deliver=deliver)["id"])
"""

pytestmark = [pytest.mark.peers, pytest.mark.timeout(400)]


class Telegram(FakeTelegram):
    """Hermes's client posts forms, and wants whole messages back."""

    async def _updates(self, params):
        return await super()._updates({k: float(params.get(k, 0)) for k in ("offset", "timeout")})

    def _send(self, call):
        sent = super()._send(call)
        return self.message(call.text, chat=call.chat) if isinstance(sent, dict) else sent


class Later(Clock):
    def __init__(self, seconds):
        self.seconds = seconds

    def now_ms(self):
        return super().now_ms() + self.seconds * 1000


class Hermes(Peer):
    def __init__(self, folder, telegram, model):
        self.home, self.telegram, self.model = folder / "hermes", telegram, model
        offline_home(self.home, model)
        config = json.loads((self.home / "config.yaml").read_text())
        # Without an address here it looks some up. This one is reserved, and is never dialled.
        extra = {"base_url": f"{telegram.url}/bot", "fallback_ips": ["233.252.0.1"]}
        config["platforms"] = {"telegram": {"enabled": True, "extra": extra}}
        (self.home / "config.yaml").write_text(json.dumps(config))
        env = {
            "HERMES_HOME": str(self.home),
            "TELEGRAM_BOT_TOKEN": TOKEN,
            "TELEGRAM_ALLOWED_USERS": "1,2,3,4,5,6,7,8",
            "TELEGRAM_HOME_CHANNEL": "1",
            "HERMES_TELEGRAM_DISABLE_FALLBACK_IPS": "1",
        }
        super().__init__([HERMES, "gateway", "run"], self.home, env)
        self.asked = []
        self.watched = self.watch()
        model.answer = self._answer

    def watch(self, home=None, later_s=0, more=""):
        toml = f"kind = 'hermes'\nhome = '{home or self.home}'\n{more}"
        return Watched(self.home.parent, Later(later_s), toml)

    async def _answer(self, request, body):
        said = json.dumps([m["content"] for m in body["messages"] if m["role"] == "user"])
        if not body.get("tools") or not (asks := re.findall(r"ask-\w+", said)):
            return "A title"
        self.asked.append(asks[-1])
        await self.model.notify()
        if asks[-1].startswith("ask-hang"):
            await asyncio.Event().wait()
        if asks[-1] == "ask-empty":
            return stream(chunk(""), chunk(finish="stop"), "[DONE]")
        return "NO_REPLY" if asks[-1] == "ask-silent" else f"answer to {asks[-1]}"

    def schedule(self, **jobs):
        command = [HERMES.with_name("python"), "-c", JOBS.format(jobs=jobs)]
        subprocess.run(command, env=self._env, cwd=self.home, check=True)

    async def come_up(self):
        polls = len(self.telegram.tries("getUpdates"))
        await self.start()
        await self.telegram.wait_for(
            lambda: len(self.telegram.tries("getUpdates")) > polls, WITHIN_S
        )

    async def ask(self, text, chat):
        self.telegram.push(text, chat=chat)
        await self.model.wait_for(lambda: text in self.asked, WITHIN_S)

    async def answered(self, text, chat):
        def answers():
            return [text for text in self.telegram.texts(chat) if "answer to" in text]

        before = len(answers())
        self.telegram.push(text, chat=chat)
        await self.telegram.wait_for(lambda: len(answers()) > before, WITHIN_S)

    async def command(self, text, chat):
        before = len(self.telegram.texts(chat))
        entities = [{"type": "bot_command", "offset": 0, "length": len(text)}]
        self.telegram.push(text, chat=chat, entities=entities)
        await self.telegram.wait_for(lambda: len(self.telegram.texts(chat)) > before, WITHIN_S)

    async def until(self, code):
        async with asyncio.timeout(WITHIN_S):
            while code not in codes(result := await self.watched()):
                await asyncio.sleep(0.25)
        return result

    async def look_harmlessly(self):
        before = contents(self.home)
        result = await self.watched()
        await self.watched.once()
        assert contents(self.home) == before
        return result


@pytest.fixture
async def hermes(tmp_path, model):
    if not HERMES.exists():
        pytest.skip("Hermes Agent is not installed; `make test-peers` installs it")
    async with Telegram(Clock()) as telegram:
        hermes = Hermes(tmp_path, telegram, model)
        yield hermes
        await hermes.kill()


async def test_a_healthy_hermes_gives_no_finding_however_busy_or_idle(hermes):
    async def keep_watch():
        while True:
            seen.append(await hermes.watched())
            await asyncio.sleep(0.2)

    hermes.schedule(digest="local")
    await hermes.come_up()
    seen, watching = [], asyncio.create_task(keep_watch())
    try:
        await hermes.answered("ask-calm", chat=1)
        hermes.telegram.push("ask-stranger", chat=-100, sender=99)
        await hermes.ask("ask-silent", chat=2)
        await hermes.command("/status", chat=3)
        await hermes.ask("ask-hang4", chat=4)
        await hermes.command("/stop", chat=4)
        await hermes.ask("ask-hang5", chat=5)
        await hermes.command("/new", chat=5)
        await hermes.ask("ask-hang6", chat=6)
        await hermes.answered("ask-instead", chat=6)
        await asyncio.sleep(55)  # idle for longer than a heartbeat may be late
        assert not watching.done()
    finally:
        watching.cancel()
    assert [result for result in seen if result.verdict != "ok"] == []
    assert "ask-job" in hermes.asked
    assert "ask-stranger" not in hermes.asked
    assert hermes.telegram.texts(2) == []
    assert "delivery are checked" in seen[-1].coverage["telegram"]
    # No message is merely too young to be reported, and none needs the witness's memory.
    assert (await hermes.watch(more="answer_within = '30s'").once()).verdict == "ok"
    said = await midwatch("check", str(hermes.home), "--json", cwd=hermes.home.parent)
    assert (said.code, [check["kind"] for check in said.json["checks"]]) == (0, ["hermes"]), said


async def test_each_fault_of_a_running_hermes_is_found(hermes):
    hermes.schedule(digest="discord:1")
    await hermes.come_up()
    [job] = found(await hermes.until("job-undelivered"), "job-undelivered")
    assert "'ok'" in job.evidence
    assert "answer to ask-job" in job.evidence

    hermes.telegram.fault = lambda call: (
        call.method in SENDS and call.chat == 2 and error(502, "Bad Gateway")
    )
    await hermes.ask("ask-lost", chat=2)
    await hermes.ask("ask-empty", chat=3)
    [empty] = found(await hermes.until("unanswered"), "unanswered")
    assert (empty.subject, "reply was empty" in empty.evidence) == ("telegram:3", True)
    [lost] = found(await hermes.until("undelivered"), "undelivered")
    assert (lost.subject, "answer to ask-lost" in lost.evidence) == ("telegram:2", True)

    await hermes.ask("ask-hang", chat=4)
    hermes._process.send_signal(signal.SIGSTOP)
    await hermes.until("process-frozen")
    assert len(found(await hermes.look_harmlessly(), "unanswered")) == 1
    from_outside = hermes.watch(later_s=55, more="container = true")
    assert "process-dead" in codes(await from_outside())

    await hermes.kill()
    killed = await hermes.look_harmlessly()
    assert "process-dead" in codes(killed)
    assert {f.subject for f in found(killed, "unanswered")} == {"telegram:3", "telegram:4"}
    assert "job-missed" in codes(await hermes.watch(later_s=300).once())

    for _ in range(3):
        assert "crash-loop" not in codes(await hermes.watched())
        await hermes.come_up()
        await hermes.kill()
    assert "crash-loop" in codes(await hermes.watched())


def copy_store(source, target):
    with closing(sqlite3.connect(source)) as db, closing(sqlite3.connect(target)) as copy:
        db.backup(copy)


def put_store(home, data):
    for file in home.glob("state.db-*"):
        file.unlink()
    (home / "state.db").write_bytes(data)


async def test_each_way_of_losing_its_store_is_found(hermes, tmp_path):
    await hermes.come_up()
    await hermes.answered("ask-first", chat=1)
    copy_store(hermes.home / "state.db", early := tmp_path / "early.db")
    await hermes.answered("ask-second", chat=2)
    await hermes.answered("ask-third", chat=3)
    await hermes.kill()
    assert not [code for code in codes(await hermes.watched()) if code.startswith("store")]

    copy_store(hermes.home / "state.db", late := tmp_path / "late.db")
    with closing(sqlite3.connect(late)) as db:
        (page,) = db.execute("SELECT rootpage FROM sqlite_master WHERE name='messages'").fetchone()
    whole = late.read_bytes()
    for name, data in {
        "halved": whole[: len(whole) // 2],
        "header": b"\xff" * 100 + whole[100:],
        "page": whole[: (page - 1) * 4096] + b"\xff" * 4096 + whole[page * 4096 :],
        "emptied": b"",
    }.items():
        put_store(home := shutil.copytree(hermes.home, tmp_path / name), data)
        before = contents(home)
        assert "store-corrupt" in codes(await hermes.watch(home).once()), name
        assert contents(home) == before

    put_store(hermes.home, early.read_bytes())
    assert "store-shrunk" in codes(await hermes.watched())
    assert "store-shrunk" not in codes(await hermes.watched())

    put_store(hermes.home, b"")
    await asyncio.sleep(5)  # with no memory, only a session's age shows that its row is a new one
    await hermes.come_up()
    await hermes.until("store-shrunk")
    await hermes.answered("ask-again", chat=1)
    assert "store-corrupt" in codes(await hermes.watched.once())
