"""One try at one part, what became of a try that got no answer, and the courtesies."""

import secrets
from hashlib import sha256
from typing import Literal

from midwatch.channels.base import first_try_ms
from midwatch.channels.matrix import addresses, content, events
from midwatch.channels.matrix.api import Homeserver, Json, dig, is_final, needed, room_path
from midwatch.channels.web import CallFailed
from midwatch.core.clock import Clock
from midwatch.core.work import Address, Delivered, Send, SendResult

_SKEW_MS = 3_600_000  # between our clock and the homeserver's
_MOST_PAGES = 50
_LIMITED_FOR_S = 60
_SYNAPSE_S = 5  # between events, by default, once a burst is spent
_TYPING_MS = 6_000


def _transaction(key: str) -> str:
    return sha256(key.encode()).hexdigest()[:32]


class Sender:
    def __init__(self, api: Homeserver, clock: Clock) -> None:
        self._api, self._clock = api, clock
        self._limited_until = 0.0

    async def send(self, send: Send, mark: str | None) -> SendResult:
        room, thread = addresses.parse(send.address.conversation)
        name, part = _transaction(send.key), send.part
        common = {events.SEND_FIELD: name} | content.relation(thread, send.reply_to)
        try:
            fields = await self._prepare(room, send, mark)
            try:
                receipt = await self._put(room, name, fields | common)
            except CallFailed as error:
                if not (part.layout and error.kind == "rejected"):
                    raise
                receipt = await self._put(room, name, content.text(part.text, None, mark) | common)
        except CallFailed as error:
            return error.undelivered()
        return Delivered(receipt, _SYNAPSE_S * self._is_limited())

    async def _prepare(self, room: str, send: Send, mark: str | None) -> Json:
        part = send.part
        try:
            if part.text != content.NO_ENCRYPTION:
                await self._check_is_clear(room)
            if part.attachment:
                return content.file(part.attachment, await self._api.upload(part.attachment), mark)
        except CallFailed as error:
            if error.kind == "unknown":  # but nothing shows in the room yet
                raise CallFailed("refused", str(error), error.wait_s) from None
            raise
        return content.text(part.text, part.layout, mark)

    async def _check_is_clear(self, room: str) -> None:
        """The server would take it, and keep in the clear what the room's people think is not."""
        if await self._api.is_encrypted(room):
            raise CallFailed("rejected", "the room is encrypted, and this channel cannot encrypt")

    async def _put(self, room: str, name: str, fields: Json) -> str:
        path = room_path(room, "send", events.MESSAGE, name)
        try:
            return needed(await self._api.call("PUT", path, json=fields), "event_id")
        except CallFailed as error:
            if error.kind == "limited":
                self._limited_until = self._clock.monotonic() + error.wait_s + _LIMITED_FOR_S
            raise

    def _is_limited(self) -> bool:
        """Each server sets its own rate, and shows it only by a refusal."""
        return self._clock.monotonic() < self._limited_until

    async def resolve(self, send: Send) -> Delivered | Literal["safe", "unknown"]:
        """A transaction id holds for one device, and as long as the server likes. So the room is
        always read, and the id is left to catch only a try that is still on its way."""
        room, name = addresses.parse(send.address.conversation)[0], _transaction(send.key)
        only, token = {"types": [events.MESSAGE], "senders": [await self._api.user()]}, ""
        for _ in range(_MOST_PAGES):
            try:
                page, token = await self._api.earlier(room, only, token)
            except CallFailed as error:
                if is_final(error):
                    break
                raise
            for event in page:
                if dig(event, "content").get(events.SEND_FIELD) == name:
                    return Delivered(needed(event, "event_id"))
            if not token or events.all_before(page, first_try_ms(send) - _SKEW_MS):
                return "safe"
        return "unknown"

    async def typing(self, address: Address) -> None:
        path = room_path(addresses.parse(address.conversation)[0], "typing", await self._api.user())
        await self._api.call("PUT", path, json={"typing": True, "timeout": _TYPING_MS})

    async def preview(self, address: Address, text: str, handle: str | None) -> str | None:
        """As a notice, it rings no phone, and no bot answers it."""
        if self._is_limited():  # what is left of the rate is for replies
            return handle
        room, thread = addresses.parse(address.conversation)
        await self._check_is_clear(room)
        fields = content.text(text) | {"msgtype": "m.notice", events.PREVIEW_FIELD: True}
        if not handle:
            return await self._put(room, secrets.token_hex(16), fields | content.relation(thread))
        replaces = {"rel_type": "m.replace", "event_id": handle}
        edit = fields | {"m.new_content": fields, "m.relates_to": replaces}
        await self._put(room, secrets.token_hex(16), edit)
        return handle

    async def retract(self, address: Address, handle: str) -> None:
        room = addresses.parse(address.conversation)[0]
        path = room_path(room, "redact", handle, _transaction(handle))
        try:
            await self._api.call("PUT", path, json={})
        except CallFailed as error:
            if not is_final(error):  # else it has gone, or we have
                raise
