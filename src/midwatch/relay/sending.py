"""The agent's side of a send: Telegram's own reply if that comes in time, and otherwise ours."""

import asyncio
import json
import logging
import secrets
from collections import deque
from collections.abc import Sequence

from aiohttp import web

from midwatch.channels.base import address
from midwatch.channels.telegram.api import ApiError, Response
from midwatch.channels.telegram.channel import Telegram
from midwatch.core import limits
from midwatch.core.clock import Clock
from midwatch.core.errors import CommitUnknown, Unavailable
from midwatch.core.logs import log
from midwatch.core.work import RELAYED, Address, Delivered, Send, SendResult, Undelivered
from midwatch.relay import ids, wire, wording
from midwatch.relay.call import Call, number, ticket_of
from midwatch.relay.sender import Caller, CallSender, receipt
from midwatch.relay.settings import RelaySettings
from midwatch.store.journal import digest
from midwatch.store.relay.calls import Alias, Post
from midwatch.store.store import Store

_REPLY_WITHIN_S = 4  # python-telegram-bot gives up after 5
_UPLOAD_WITHIN_S = 15  # Hermes after 20; and only the real reply has the file's id
_MOST_UNRECORDED = 1_000


class Sending:
    def __init__(
        self, name: str, telegram: Telegram, settings: RelaySettings, store: Store, clock: Clock
    ) -> None:
        self.sender = CallSender(telegram, store)
        self.closed = False  # the outbox has stopped
        self._name = name
        self._api, self._receiver = telegram.api, telegram.receiver
        self._settings = settings
        self._store = store
        self._clock = clock
        self._attended: set[str] = set()
        self._unrecorded: deque[Post] = deque()
        self._to_record = asyncio.Event()

    async def handle(self, call: Call) -> web.Response:
        """What makes, edits or deletes a message is stored; so is whatever must wait for one."""
        aliases = await ids.aliases_in(call, self._store.read)
        waits = any(alias.real is None for alias in aliases)
        if (
            self.closed
            or not call.chat_id
            or not (call.creates or call.edits or call.deletes or waits)
        ):
            return self._reply(await self.pass_on(call, aliases), aliases)
        ticket = secrets.token_hex(12)
        post = await asyncio.to_thread(self._post, call, ticket) if call.uploads else None
        self._attended.add(ticket)
        try:
            return await self._send(call, post or self._post(call, ticket), aliases)
        finally:
            self._attended.discard(ticket)
            self.sender.callers.pop(ticket, None)

    async def _send(self, call: Call, post: Post, aliases: Sequence[Alias]) -> web.Response:
        caller = self.sender.callers[post.key] = Caller()
        try:
            stored = await self._store.relay.record(post, frozenset(self._attended))
        except Unavailable as error:
            return self._reply(await self._bypass(call, post, aliases, error), aliases)
        if stored.in_turn:
            await self._clock.wait(
                caller.settled, _UPLOAD_WITHIN_S if call.uploads else _REPLY_WITHIN_S
            )
        if caller.response:
            return self._reply(caller.response, aliases)
        del self.sender.callers[post.key]
        given = await self._store.relay.take_over(stored.id, call.count)
        return wire.ok(ids.stand_in(call, given, self._receiver.me, self._clock.now_ms()))

    def _post(self, call: Call, ticket: str) -> Post:
        assert call.chat_id
        topic = max(number(call.params.get("message_thread_id")) or 0, 0)
        place = address(self._name, call.chat_id, topic)
        text = limits.storable(wording.plain_text(call))[: limits.TEXT_CHARS]
        files = tuple(file for _, file in call.uploads)
        content = [call.name, call.params, *(digest(file.data) for file in files)]
        target = number(call.params.get("message_id"))
        says = call.creates or (call.edits and call.name != "editmessagereplymarkup")
        return Post(
            key=ticket,
            address=Address(self._name + RELAYED, place.conversation, place.chat),
            text=text or f"[{call.method}]",
            layout=call.layout(ticket),
            files=files,
            digest=digest(json.dumps(content, sort_keys=True)),
            answers=says and not self._settings.is_notice(text),
            changes=None if call.creates else f"{call.name} {target if call.edits else ticket}",
            target=target,
        )

    async def settle(self, send: Send, result: SendResult) -> None:
        ticket = ticket_of(send.part.layout or "")
        caller = self.sender.callers.get(ticket)
        replied = ticket in self.sender.made or bool(caller and caller.response)
        await self._store.persist(lambda _: self._store.relay.settle(send, result, replied), None)
        self.sender.made.pop(ticket, None)
        if caller:
            caller.settled.set()

    async def pass_on(self, call: Call, aliases: Sequence[Alias] = ()) -> Response:
        if (real := ids.for_telegram(call, aliases)) is None:
            raise ApiError("the message that it names has not been delivered yet")
        return await self._api.exchange(
            real.method, real.params, real.uploads, as_form=real.as_form
        )

    def _reply(self, response: Response, aliases: Sequence[Alias]) -> web.Response:
        if not aliases or response.status != 200:
            return wire.unchanged(response)
        ids.for_agent(result := response.result(), self._name, aliases)
        return wire.ok(result)

    async def _bypass(
        self, call: Call, post: Post, aliases: Sequence[Alias], cause: Unavailable
    ) -> Response:
        """With no store to promise anything, the agent is left as it would be without a relay.

        The call is recorded once that is possible, or its message would seem unanswered.
        """
        log(logging.WARNING, "relay.bypassed", method=call.method, error=str(cause))
        made = self.sender.made[post.key] = asyncio.get_running_loop().create_future()
        result: SendResult = Undelivered("rejected", "the agent was left to try again itself")
        try:
            response = await self.pass_on(call, aliases)
            if response.status == 200:
                result = Delivered(receipt(call, response.result()))
            return response
        finally:
            made.set_result(result)
            if isinstance(result, Delivered) and len(self._unrecorded) < _MOST_UNRECORDED:
                self._unrecorded.append(post.without_files())
                self._to_record.set()
            elif not isinstance(cause, CommitUnknown):
                del self.sender.made[post.key]

    async def record_late(self) -> None:
        while True:
            await self._to_record.wait()
            self._to_record.clear()
            while self._unrecorded:
                try:
                    await self._store.relay.record(self._unrecorded[0], None)
                except Unavailable:  # the store or the backlog, which both report themselves
                    await self._clock.sleep(1)
                else:
                    self._unrecorded.popleft()
