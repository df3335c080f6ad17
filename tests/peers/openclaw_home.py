"""A real OpenClaw with its own Telegram channel and default settings, and a witness's eye on it."""

import asyncio
import json
import shutil
from contextlib import suppress

import psutil
from aiohttp import web

from midwatch.core.clock import Clock
from tests.peers.story import WITHIN_S, Peer
from tests.peers.test_openclaw import SWITCHES, offline_home
from tests.support.checks import Watched
from tests.support.model import chunk, stream
from tests.support.telegram import BOT, TOKEN, FakeTelegram

GROUP = -100
PORT = 18789


class EchoingTelegram(FakeTelegram):
    """Returns the whole message that was sent, as Telegram does: OpenClaw keeps it as a receipt."""

    async def _perform(self, call):
        result = await super()._perform(call)
        if call.method == "editMessageText":
            result = {"message_id": int(call.params["message_id"])}
            self.sent.append(call)
        elif call.method != "sendMessage" or not isinstance(result, dict):
            return result
        chat = {"id": call.chat, "type": "private" if call.chat > 0 else "supergroup"}
        date = self.clock.now_ms() // 1000
        return result | {"from": BOT, "chat": chat, "date": date, "text": call.text}


class Home:
    def __init__(self, folder, telegram, model):
        self.path, self.telegram, self.model = folder / "openclaw", telegram, model
        offline_home(self.path, model)
        config = json.loads((self.path / "openclaw.json").read_text())
        channel = {
            "enabled": True,
            "botToken": TOKEN,
            "apiRoot": telegram.url,
            "allowFrom": [str(chat) for chat in range(1, 30)],
            "groups": {"*": {"requireMention": True}},
            "groupAllowFrom": ["1"],
        }
        config["channels"] = {"telegram": channel}
        (self.path / "openclaw.json").write_text(json.dumps(config))
        self._env = {"OPENCLAW_STATE_DIR": str(self.path), **dict.fromkeys(SWITCHES, "1")}
        self.peer = Peer([shutil.which("openclaw"), "gateway", "run"], self.path, self._env)
        self.reply, self.slowly, self.thinking = "", False, asyncio.Event()
        self.thinking.set()
        model.answer = self._answer
        self.watched = self.watcher()
        self.seen = []  # every finding so far
        self.latest = None

    def watcher(self, more="", path=None):
        table = f'kind = "openclaw"\nhome = "{path or self.path}"\n{more}'
        return Watched(self.path.parent, Clock(), table)

    async def _answer(self, request, body):
        await self.thinking.wait()
        if not self.slowly:
            return self.reply or stream(chunk(""), chunk(finish="stop"), "[DONE]")
        response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
        await response.prepare(request)
        for event in [*(chunk(f"{word} ") for word in self.reply.split()), chunk(finish="stop")]:
            await response.write(f"data: {json.dumps(event)}\n\n".encode())
            await asyncio.sleep(0.1)
        await response.write(b"data: [DONE]\n\n")
        return response

    async def look(self):
        self.latest = await self.watched()
        self.seen += self.latest.findings
        return self.latest

    async def watch_until(self, condition, within_s=WITHIN_S):
        """Returns how long that took."""
        began = Clock().monotonic()
        while await self.look() and not condition():
            assert Clock().monotonic() - began < within_s, self.latest
            await asyncio.sleep(1)
        return Clock().monotonic() - began

    async def watch_for(self, seconds):
        end = Clock().monotonic() + seconds
        await self.watch_until(lambda: Clock().monotonic() > end)

    def finding(self, code, subject=""):
        found = (f for f in self.latest.findings if f.code == code and f.subject.endswith(subject))
        return next(found, None)

    async def finds(self, fault, code, subject="", within_s=WITHIN_S):
        took_s = await self.watch_until(lambda: self.finding(code, subject), within_s)
        found = self.finding(code, subject)
        print(f"{fault}: {code} after {took_s:.0f} s: {found.detail} ({found.evidence[:150]})")
        return found

    def say(self, text, chat, reply=None, **fields):
        self.reply = self.reply if reply is None else reply
        if first := next((w for w in text.split()[:1] if w[0] in "/@"), None):
            kind = "bot_command" if first[0] == "/" else "mention"
            fields["entities"] = [{"type": kind, "offset": 0, "length": len(first)}]
        self.telegram.push(text, chat=chat, **fields)

    async def converse(self, text, chat, reply=None, **fields):
        before = len(self.telegram.texts(chat))
        self.say(text, chat, reply, **fields)
        await self.watch_until(lambda: len(self.telegram.texts(chat)) > before)
        await self.watch_for(1)

    async def begin_turn(self, text, chat, reply):
        self.thinking.clear()
        calls = len(self.model.requests)
        self.say(text, chat, reply)
        await self.watch_until(lambda: len(self.model.requests) > calls)

    async def command(self, *words):
        process = await asyncio.create_subprocess_exec(
            "openclaw", *words, env=self.peer._env, stdout=asyncio.subprocess.PIPE
        )
        out, _ = await process.communicate()
        return out.decode()

    def pid(self):
        for lock in self.path.glob("tmp/*/gateway.state.lock"):
            with suppress(ValueError, FileNotFoundError):
                return json.loads(lock.read_text())["pid"]
        return None

    def gateway(self):
        ours = psutil.Process(self.peer._process.pid)
        return next(p for p in (ours, *ours.children(recursive=True)) if p.pid == self.pid())

    async def stop(self):
        self.gateway().terminate()
        await self.peer._process.wait()
