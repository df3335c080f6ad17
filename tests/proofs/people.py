"""The API's callers and the operator. They believe only answers that a living gateway gave."""

import asyncio

import msgspec

from midwatch.core.errors import Conflict, Unavailable
from midwatch.core.states import MESSAGE_STATES
from tests.proofs.agent import in_parts
from tests.proofs.record import labels, name_of


class People:
    def __init__(self, world):
        self._world = world
        self._record = world.record

    async def _try(self, request):
        """Raises Unavailable where an HTTP client would get a 503 or no answer."""
        life = self._world.life
        await life.serving.wait()
        if not life.is_over:
            answer = await request(life.service.parts)
            if not life.is_over:
                return answer
        raise Unavailable("no answer")

    async def insist(self, request):
        while True:
            try:
                return await self._try(request)
            except Unavailable:
                await asyncio.sleep(0.5)

    async def call(self, conversation):
        ask = self._record.ask("call", conversation)
        options = {"key": ask.name, "attachments": (), "sender": "", "bot": False, "lane": "chat"}
        await self._hand_in(ask, lambda p: p.intake.submit(conversation, ask.name, **options))

    async def post(self, chat, parts):
        ask = self._record.ask("post", f"telegram:{chat}")
        reply = in_parts(labels(ask.name, 0, parts))
        options = {"key": ask.name, "attachments": reply.attachments}
        await self._hand_in(ask, lambda p: p.intake.post(ask.conversation, reply.text, **options))

    async def _hand_in(self, ask, request):
        while True:
            self._record.accept(ask, (await self.insist(request)).id)
            if self._world.at("acknowledge") != "request repeated":
                return

    async def look(self):
        page = await self.insist(lambda parts: parts.store.read.page(MESSAGE_STATES, 0, 1_000))
        messages = msgspec.json.decode(msgspec.json.encode(page))
        for message in messages:
            self._record.see(message)
        return messages

    async def operate(self, action, message):
        """Tries once. With no answer it may have happened, so the oracle must allow for it."""
        ask = self._record.asks[name_of(message)]
        count = {"retry": "retries", "cancel": "cancels"}[action]
        setattr(ask, count, getattr(ask, count) + 1)
        self._record.note(f"{ask.name} {action} asked for")
        try:
            await self._try(lambda parts: getattr(parts.store, action)(message["id"]))
        except Conflict:
            setattr(ask, count, getattr(ask, count) - 1)
        except Unavailable as error:
            self._record.note(f"{ask.name} {action}: {self._world.told(error)}")
        else:
            self._record.strike(f"operator {action}")

    async def see_it_out(self, within_s):
        """Waits until nothing moves, retrying what is held. Returns the messages as they end."""
        world = self._world
        end = world.clock.monotonic() + within_s
        while True:
            messages = await self.look()
            parts = [part for m in messages for part in m["notices"]]
            states = {each["state"] for each in messages + parts}
            moving = states & {"queued", "running", "delivering", "held", "pending", "sending"}
            if not moving and not world.platform.pending and not await self._sends_wait():
                return await self.look()
            if world.clock.monotonic() > end:
                return messages
            for message in messages:
                if message["state"] == "held":
                    await self.operate("retry", message)
            await asyncio.sleep(2)

    async def _sends_wait(self):
        return (await self.insist(lambda parts: parts.store.read.overview())).sending
