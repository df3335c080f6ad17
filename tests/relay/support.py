"""A Telegram whose chats can be looked at, and an agent that a test drives call by call."""

import asyncio
import json

import aiohttp

from tests.support.rig import telegram_table
from tests.support.telegram import BOT, TOKEN, FakeTelegram, error

FIRST_PROVISIONAL = 2_000_000_000
WRITES = ("send", "editMessage", "deleteMessage", "pin", "setMessageReaction")


def nested(value):
    return json.loads(value) if isinstance(value, str) else value


def is_write(call):
    return call.method.startswith(WRITES) and call.method != "sendChatAction"


def outage(call):
    return error(502, "Bad Gateway") if is_write(call) else None


class Chats(FakeTelegram):
    """It refuses an id that it never gave out, and markup with an odd number of stars."""

    def __init__(self, clock):
        super().__init__(clock)
        self.shown = {}  # the bot's messages, by id
        self.known = set()

    def message(self, *args, **fields):
        self.known.add((message := super().message(*args, **fields))["message_id"])
        return message

    def shows(self, chat=1):
        found = (each for each in self.shown.values() if each["chat"]["id"] == chat)
        return [each.get("text", each.get("caption", "")) for each in found]

    async def _perform(self, call):
        if not is_write(call):
            return await super()._perform(call)
        params = call.params
        quote = nested(params.get("reply_parameters")) or {}
        named = (
            params.get("message_id"),
            params.get("reply_to_message_id"),
            quote.get("message_id"),
        )
        if any(int(each) not in self.known for each in named if each):
            return error(400, "Bad Request: message not found")
        if params.get("parse_mode") and call.text.replace("\\*", "").count("*") % 2:
            return error(400, "Bad Request: can't parse entities")
        if len(call.text) > 4096:
            return error(400, "Bad Request: message is too long")
        self.sent.append(call)
        if call.method == "sendMediaGroup":
            return [self._show(call) for _ in nested(params["media"])]
        if call.method.startswith("send"):
            return self._show(call)
        if call.method == "deleteMessage":
            del self.shown[int(params["message_id"])]
        elif call.method == "editMessageText":
            message = self.shown[int(params["message_id"])]
            if message["text"] == call.text:
                return error(400, "Bad Request: message is not modified")
            message["text"] = call.text
            return message
        return True

    def _show(self, call):
        key = "text" if call.method == "sendMessage" else "caption"
        message = self.message(chat=call.chat) | {"from": BOT, key: call.text}
        if call.method == "sendPhoto":
            message["photo"] = [{"file_id": "up", "file_unique_id": "u", "width": 1, "height": 1}]
        if markup := nested(call.params.get("reply_markup")):
            message["reply_markup"] = markup
        self.shown[message["message_id"]] = message
        return message

    def press(self, message, data):
        sender = self.message(chat=message["chat"]["id"])["from"]
        query = {"id": "q1", "from": sender, "chat_instance": "c", "message": message, "data": data}
        return self.push_update(callback_query=query)


def config(telegram, agent="", channel="allow = [1]", top=""):
    return f'{top}\n[agent]\nkind = "relay"\n{agent}\n{telegram_table(telegram, channel)}'


class Agent:
    def __init__(self, rig, clock):
        self.rig, self.clock = rig, clock
        self.offset = 0
        self.got = []
        self._polling = None

    async def request(self, method, **params):
        return await self.rig.call("POST", f"/bot{TOKEN}/{method}", None, json=params)

    async def attend(self, coroutine, within_s=60):
        task = asyncio.create_task(coroutine)
        await self.clock.until(task.done, within_s)
        return task.result()

    async def call(self, method, **params):
        status, body = await self.attend(self.request(method, **params))
        assert status == 200, body
        return body["result"]

    async def say(self, text, chat=1, **more):
        return await self.call("sendMessage", chat_id=chat, text=text, **more)

    async def upload(self, method, files, **params):
        form = aiohttp.FormData(params)
        for field, data in files.items():
            form.add_field(field, data, filename=f"{field}.png", content_type="image/png")
        path = f"/bot{TOKEN}/{method}"
        return (await self.attend(self.rig.call("POST", path, None, data=form)))[1]

    async def poll(self, **params):
        await self.clock.settle()
        updates = await self.call("getUpdates", **{"offset": self.offset} | params)
        self.offset = updates[-1]["update_id"] + 1 if updates else self.offset
        return updates

    async def take(self):
        """All that waits, confirmed."""
        await self.clock.run(0.2)
        updates = await self.poll()
        assert await self.poll() == []
        return updates

    async def boot(self):
        await self.die()
        self.offset = 0
        await self.call("getMe")
        await self.call("deleteWebhook", drop_pending_updates=True)

    def listen(self):
        async def poll_for_ever():
            while True:
                _, body = await self.request("getUpdates", offset=self.offset, timeout=10)
                for update in body["result"]:
                    self.got.append(update)
                    self.offset = update["update_id"] + 1

        self._polling = asyncio.create_task(poll_for_ever())

    async def die(self):
        if task := self._polling:
            self._polling = None
            task.cancel()
            await asyncio.gather(task, return_exceptions=True)
            await self.clock.settle()

    async def type_for(self, seconds, chat=1):
        for _ in range(seconds // 10):
            await self.call("sendChatAction", chat_id=chat, action="typing")
            await self.clock.run(10)


def texts(updates):
    return [update["message"]["text"] for update in updates]


async def inbound(rig):
    return [message for message in await rig.all() if message.lane == "relay"]


async def states(rig):
    return [message.state for message in await inbound(rig)]


async def posts(rig):
    return [(each.text, each.state) for each in await rig.all() if each.origin == "post"]
