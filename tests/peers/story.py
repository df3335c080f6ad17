"""What a real agent is put through behind the gateway, judged only by what Telegram saw."""

import asyncio
import json
import os
import re
import signal
import socket
from collections import Counter
from contextlib import suppress

import psutil

from midwatch.core.rules import Notices
from tests.support.model import chunk, stream
from tests.support.rig import telegram_table
from tests.support.telegram import SENDS, error

KEY = "a-key-for-the-agent-under-test"
CHATS = (1, 2, 3, 4, 5)
WITHIN_S = 240
_TOKEN = re.compile(r"ask-[a-z]+-\d+")


class Peer:
    """The agent's own process, in a throwaway home."""

    def __init__(self, command, home, env):
        assert [name for _, name in socket.if_nameindex()] == ["lo"], (
            "run under tests/peers/offline"
        )
        self._command, self._home = command, home
        self._env = {"PATH": os.environ["PATH"], "HOME": str(home), **env}
        self._process = None

    async def start(self):
        with (self._home / "output.log").open("ab") as log:
            self._process = await asyncio.create_subprocess_exec(
                *self._command,
                cwd=self._home,
                env=self._env,
                stdin=asyncio.subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )

    async def kill(self):
        if self._process and self._process.returncode is None:
            root = psutil.Process(self._process.pid)
            for process in [root, *root.children(recursive=True)]:
                with suppress(psutil.NoSuchProcess):
                    process.kill()
            await self._process.wait()


class Story:
    def __init__(self, peer, gateway, telegram, model):
        self.peer, self.gateway, self.telegram, self.model = peer, gateway, telegram, model
        self.asked = {chat: [] for chat in CHATS}
        self.calls = Counter()  # model calls, by the question that they answered
        self.saw = {}  # every question in the model's prompt, likewise
        self.thinking = asyncio.Event()
        self.thinking.set()
        model.answer = self._answer

    async def _answer(self, request, body):
        said = [json.dumps(m["content"]) for m in body["messages"] if m["role"] == "user"]
        tokens = _TOKEN.findall(" ".join(said))
        if not body.get("tools") or not tokens:  # a title, or some other side call
            return "A title"
        self.calls[tokens[-1]] += 1
        self.saw[tokens[-1]] = set(tokens)
        await self.model.notify()
        await self.thinking.wait()
        if tokens[-1].startswith("ask-empty"):
            return stream(chunk(""), chunk(finish="stop"), "[DONE]")
        return f"answer to {tokens[-1]}"

    def ask(self, name):
        tokens = [f"ask-{name}-{chat}" for chat in CHATS]
        for chat, token in zip(CHATS, tokens, strict=True):
            self.asked[chat].append(token)
            self.telegram.push(token, chat=chat)
        return tokens

    def answers(self, chat):
        return [token for text in self.telegram.texts(chat) for token in _TOKEN.findall(text)]

    async def all_answered(self):
        def done():
            return all(set(self.asked[chat]) <= set(self.answers(chat)) for chat in CHATS)

        await self.telegram.wait_for(done, WITHIN_S)

    async def mid_turn(self, name):
        self.thinking.clear()
        tokens = self.ask(name)
        await self.model.wait_for(lambda: all(self.calls[token] for token in tokens), WITHIN_S)

    async def run(self, agent_table):
        peer, gateway, telegram = self.peer, self.gateway, self.telegram
        await peer.start()
        await gateway.configure(agent_table + telegram_table(telegram)).start()
        self.ask("calm")
        await self.all_answered()

        # Telegram answers 502 to every send for 30 s, counted from the first.
        first = len(telegram.tries())
        telegram.fault = lambda call: (
            call.method in SENDS
            and call.at < telegram.tries()[first].at + 30
            and error(502, "Bad Gateway")
        )
        self.ask("outage")
        await self.all_answered()

        await self.mid_turn("gatewaykilled")
        await gateway.end()
        self.ask("gatewaydown")
        await gateway.start()
        self.thinking.set()
        await self.all_answered()

        await self.mid_turn("agentkilled")
        await peer.kill()
        self.thinking.set()
        self.ask("agentdown")
        await gateway.logged("problem.began", "agent-down", since=len(gateway.lines))
        assert (await gateway.call("GET", "/-/ready"))[0] == 503
        await peer.start()
        await self.all_answered()

        # Telegram takes each reply, and the gateway dies before it hears so.
        telegram.fault = lambda call: call.method in SENDS and "hang"
        self.ask("receiptlost")
        await self.all_answered()
        await gateway.end()
        telegram.fault = lambda call: None
        await gateway.start()
        self.ask("last")
        await self.all_answered()

        telegram.push("ask-empty-6", chat=6)
        await telegram.wait_for(lambda: any("Sorry" in t for t in telegram.texts(6)), WITHIN_S)
        assert await gateway.end(signal.SIGTERM) == 0
        await self._judge()

    async def _judge(self):
        mark = Notices().repeat
        unmarked = Counter(
            _TOKEN.findall(" ".join(t for t in self.telegram.texts() if mark not in t))
        )
        assert max(unmarked.values()) == 1
        for chat, asked in self.asked.items():
            assert list(dict.fromkeys(self.answers(chat))) == asked
            # The agent kept this chat's history through all of it, and mixed in no other's.
            assert {asked[0], asked[-1]} <= self.saw[asked[-1]] <= set(asked)
        stored = (await self.gateway.cli("messages", "list", "--json")).json
        assert Counter(message["state"] for message in stored) == {"answered": 40, "failed": 1}
        assert (await self.gateway.cli("journal", "verify")).code == 0
        copies = Counter(token for chat in CHATS for token in self.answers(chat))
        for name in dict.fromkeys(token.split("-")[1] for token in self.asked[1]):
            tokens = [f"ask-{name}-{chat}" for chat in CHATS]
            print(
                f"{name:14} answered {sum(copies[t] > 0 for t in tokens)}/{len(tokens)},"
                f" marked repeats {sum(copies[t] - 1 for t in tokens)},"
                f" model calls {sum(self.calls[t] for t in tokens)}"
            )
        print(f"empty reply: {stored[-1]['reason']}; model calls {self.calls['ask-empty-6']}")
