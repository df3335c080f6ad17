"""What the imitations of platforms share."""

import asyncio
from contextlib import suppress
from types import SimpleNamespace

import aiohttp

from midwatch.channels import Inbound, Part
from midwatch.gateway.inbox import ChannelInbox


class Pusher:
    """Calls the gateway as a platform does: one event at a time, each until it gets a 2xx."""

    def __init__(self, clock, retry_s=2):
        self._clock, self._retry_s = clock, retry_s
        self._waiting = asyncio.Queue()
        self._task = asyncio.create_task(self._run())

    def push(self, request):
        """`request(tries)` gives the URL, headers and body of a try."""
        self._waiting.put_nowait(request)

    async def _run(self):
        while True:
            request, tries = await self._waiting.get(), 0
            while not await self._taken(*request(tries)):
                tries += 1
                await self._clock.sleep(self._retry_s)

    async def _taken(self, url, headers, body):
        with suppress(aiohttp.ClientError):
            async with aiohttp.request("POST", url, headers=headers, data=body) as response:
                return response.ok
        return False

    async def close(self):
        self._task.cancel()
        with suppress(asyncio.CancelledError):
            await self._task


async def second_inbox(rig, name):
    """As another node on the same database has it."""
    inbox = ChannelInbox(name, rig.parts.intake, rig.clock)
    await inbox.reload(SimpleNamespace(node="another", transact=rig.parts.store.transact))
    return inbox


CALL = 'With: {"run": "[ls](https://x.org/;rm) /a/*/b/* ```"}'


async def ask_approval(rig, conversation):
    """As the gate does: with parts that no channel has split."""
    address = rig.parts.routes.address(conversation)
    post = Inbound(address=address, text=CALL, origin="post", parts=(Part(CALL),))
    await rig.parts.intake.accept([post])
    await rig.until_states("answered")
