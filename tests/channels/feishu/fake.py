"""Feishu's pushes, over a long connection or to a webhook, and the people in its chats."""

import asyncio
import itertools
import json
import os
import re
from base64 import b64encode
from contextlib import suppress
from hashlib import sha256

import aiohttp
from aiohttp import web
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes

from midwatch import Attachment
from midwatch.channels.feishu.frames import Frame, headers
from midwatch.conformance import Platform
from tests.channels.feishu.rest import APP, DIRECT, SECRET, Rest, error, ok

KEY, TOKEN = "encrypt-key-1", "verification-token-1"
RETRIES_S = (15, 300, 3_600, 21_600)
PART_BYTES = 4_000


def sealed(event, key=KEY):
    plain, iv = json.dumps(event).encode(), os.urandom(16)
    pad = 16 - len(plain) % 16
    sealer = Cipher(algorithms.AES(sha256(key.encode()).digest()), modes.CBC(iv)).encryptor()
    data = iv + sealer.update(plain + bytes([pad]) * pad) + sealer.finalize()
    return json.dumps({"encrypt": b64encode(data).decode()})


def signed(body, at_s, key=KEY):
    return {
        "X-Lark-Request-Timestamp": str(at_s),
        "X-Lark-Request-Nonce": "77",
        "X-Lark-Signature": sha256(f"{at_s}77{key}{body}".encode()).hexdigest(),
    }


class FakeFeishu(Rest, Platform):
    chat = DIRECT

    def __init__(self, clock, events="connection"):
        super().__init__(clock)
        self.events, self.is_listened_to = events, events == "connection"
        self.is_pushing = self.is_ponging = True
        self.sockets, self.pings_got, self.acked = [], 0, []
        self._numbers, self._answers, self._tasks = itertools.count(1), {}, set()
        self._said = []

    async def __aexit__(self, *_):
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)
        await super().__aexit__()

    def read_back(self):
        return f'app_id = "{APP}"\napp_secret = "{SECRET}"\napi_url = "{self.url}"\n'

    def table(self):
        keys = f'kind = "feishu"\n{self.read_back()}allow = ["ou_person", "ou_bot"]\n'
        hook = f'events = "webhook"\nencrypt_key = "{KEY}"\nverification_token = "{TOKEN}"\n'
        return keys + hook * (self.events == "webhook")

    async def say(self, text, by="person", file=None):
        if file:
            self.files[key := f"file_{len(self.files)}"] = (file.name, file.data)
            self.write({"file_key": key, "file_name": file.name}, kind="file")
        else:
            self.write(text, by=by)

    def write(self, content, chat=DIRECT, *, by="person", kind="text", **more):
        sender = {"id": f"ou_{by}", "id_type": "open_id", "sender_type": "user"}
        if by == "bot":
            sender = {"id": "cli_other", "open_bot_id": "ou_bot", "sender_type": "app"}
        item = self.add(
            chat, sender, kind, {"text": content} if kind == "text" else content, **more
        )
        if self.is_pushing and kind != "system":
            self._said.append(item)
            self.push(self.event(item))
        return item["message_id"]

    def event(self, item):
        """Each has an id of its own, even for the same message."""
        kept = ("message_id", "chat_id", "create_time", "parent_id", "root_id", "thread_id")
        message = {key: item[key] for key in kept if key in item} | {
            "chat_type": "p2p" if item["chat_id"].startswith(DIRECT) else "group",
            "message_type": item["msg_type"],
            "content": item["body"]["content"],
            "mentions": [each | {"id": {"open_id": each["id"]}} for each in item["mentions"]],
        }
        bot = item["sender"].get("open_bot_id")
        who = {"open_id": bot or item["sender"]["id"]}
        sender = {"sender_id": who, "sender_type": "bot" if bot else "user"}
        header = {"event_id": f"e{next(self._numbers)}", "token": TOKEN, "app_id": APP}
        header["event_type"] = "im.message.receive_v1"
        return {"schema": "2.0", "header": header, "event": {"sender": sender, "message": message}}

    def push(self, event):
        self._tasks.add(asyncio.create_task(self._deliver(event)))

    async def _deliver(self, event):
        for wait_s in (*RETRIES_S, 0):
            with suppress(aiohttp.ClientError, ConnectionError):
                if await (self._frame(event) if self.is_listened_to else self._call(event)):
                    return self.acked.append(event)
            await self.clock.sleep(wait_s)
        return None

    async def _call(self, event):
        signature = signed(body := sealed(event), self.clock.now_ms() // 1000)
        async with aiohttp.request("POST", self.hook_url, headers=signature, data=body) as got:
            return got.status == 200

    async def _frame(self, event):
        if not self.sockets:
            return False
        data, name = json.dumps(event, ensure_ascii=False).encode(), str(next(self._numbers))
        parts = [data[at : at + PART_BYTES] for at in range(0, len(data), PART_BYTES)]
        self._answers[name] = answered = asyncio.Event()
        for seq, part in reversed(list(enumerate(parts))):
            said = {"type": "event", "message_id": name, "trace_id": name}
            said |= {"sum": str(len(parts)), "seq": str(seq)}
            await self.sockets[-1].send_bytes(_frame(1, said, part))
        await self.clock.wait(answered, 3)
        return self._answers.pop(name) is True

    async def handle(self, request):
        if request.path == "/callback/ws/endpoint":
            if await request.json() != {"AppID": APP, "AppSecret": self.secret}:
                return error(1000040345, "app_id or app_secret is invalid", 200)
            url = f"ws://127.0.0.1:{self.port}/ws?device_id=1&service_id=7&ticket=the-ticket"
            waits = {"ReconnectCount": -1, "ReconnectInterval": 120, "ReconnectNonce": 30}
            return ok(URL=url, ClientConfig={"PingInterval": 120, **waits})
        if request.path == "/ws" and "/ws" not in self.broken:
            return await self._serve(request)
        return await super().handle(request)

    async def _serve(self, request):
        await (socket := web.WebSocketResponse()).prepare(request)
        self.sockets.append(socket)
        try:
            async for message in socket:
                said = headers(frame := Frame.FromString(message.data))
                assert frame.HasField("seq_id") and frame.HasField("log_id") and frame.service == 7
                if said["type"] == "ping":
                    self.pings_got += 1
                    if self.is_ponging:
                        await socket.send_bytes(_frame(0, {"type": "pong"}, b""))
                elif answered := self._answers.get(said["message_id"]):
                    assert json.loads(frame.payload) == {"code": 200} and "biz_rt" in said
                    self._answers[said["message_id"]] = True
                    answered.set()
        finally:
            self.sockets.remove(socket)
        return socket

    async def redeliver(self):
        for item in self._said:
            self.push(self.event(item))

    async def replies(self):
        return [self.shown(item) for item in self.ours()]

    def shown(self, item):
        content = json.loads(item["body"]["content"])
        if item["msg_type"] == "interactive":
            return content["body"]["elements"][0]["content"]
        if item["msg_type"] == "text":
            return content["text"]
        name, data = self.files[content[f"{item['msg_type']}_key"]]
        return Attachment(name or "image", data)

    async def pings(self):
        texts = (each for each in await self.replies() if isinstance(each, str))
        return [found for text in texts for found in re.findall(r"<\s*at\s[^>]*>", text, re.I)]

    async def cut_off(self, is_cut):
        await (self.stop() if is_cut else self.start())


def _frame(method, said, payload):
    pairs = [{"key": key, "value": value} for key, value in said.items()]
    frame = Frame(seq_id=1, log_id=2, service=7, method=method, headers=pairs, payload=payload)
    return frame.SerializeToString()
