"""One try at one part, and what Discord's answer means for it. Previews too."""

import json
import re
from hashlib import sha256
from typing import Any

import aiohttp

from midwatch.channels.discord import ids, markdown
from midwatch.channels.discord.api import Api, ApiError, is_gone
from midwatch.channels.discord.doubts import PREVIEW_FLAG, Doubts
from midwatch.channels.splitting import is_visible
from midwatch.channels.web import TRANSFER_WITHIN_S, CallFailed
from midwatch.core.types import Attachment
from midwatch.core.work import Address, Delivered, Send, SendResult, Undelivered

_NO_PINGS = {"parse": [], "replied_user": False}
_NO_EMBEDS = 1 << 2
_CHAT_IS_CLOSED = (10003, 50001, 50007, 50278)
_NO_PERMISSION = 50013
_CANNOT_REPLY = (50035, 160002)  # to that message, or without permission to read history


class Sender:
    def __init__(self, api: Api, doubts: Doubts) -> None:
        self._api = api
        self._doubts = doubts

    async def send(self, send: Send, mark: str | None) -> SendResult:
        path = _messages(send.address)
        self._doubts.trying(send)
        try:
            sent = await self._create(path, send, mark)
        except CallFailed as error:
            return _meaning(send, error)
        if not ids.number(sent):
            return Undelivered("unknown", "Discord took the message, but gave no id for it")
        self._doubts.settled(send, sent["id"])
        return Delivered(sent["id"], self._api.rest_s("POST", path))

    async def _create(self, path: str, send: Send, mark: str | None) -> Any:
        text = send.part.text if send.part.layout else markdown.literal(send.part.text)
        body = {
            "content": "\n".join(filter(None, (mark, text))),
            "allowed_mentions": _NO_PINGS,
            "nonce": sha256(send.key.encode()).hexdigest()[:25],
            "enforce_nonce": True,
        }
        if send.reply_to:
            reply = {
                "message_reference": {"message_id": send.reply_to, "fail_if_not_exists": False}
            }
            try:
                return await self._post(path, body | reply, send.part.attachment)
            except ApiError as error:
                if error.code not in _CANNOT_REPLY:  # else nothing was sent
                    raise
        return await self._post(path, body, send.part.attachment)

    async def _post(self, path: str, body: dict[str, Any], file: Attachment | None) -> Any:
        if file is None:
            return await self._api.call("POST", path, json=body)
        form, name = aiohttp.FormData(quote_fields=False), re.sub(r'["\\/]', "_", file.name)
        payload = json.dumps(body | {"attachments": [{"id": 0, "filename": name}]})
        form.add_field("payload_json", payload, content_type="application/json")
        form.add_field("files[0]", file.data, filename=name, content_type=file.media_type)
        return await self._api.call("POST", path, data=form, within_s=TRANSFER_WITHIN_S)

    async def preview(self, address: Address, text: str, handle: str | None) -> str | None:
        if not is_visible(text):
            return handle
        body, path = {"content": text, "allowed_mentions": _NO_PINGS}, _messages(address)
        if handle:  # an edit without allowed_mentions would mention everyone named in it
            await self._api.call("PATCH", f"{path}/{ids.checked(handle)}", json=body)
            return handle
        shown = await self._api.call("POST", path, json=body | {"flags": PREVIEW_FLAG | _NO_EMBEDS})
        return str(shown["id"])

    async def retract(self, address: Address, handle: str) -> None:
        try:
            await self._api.call("DELETE", f"{_messages(address)}/{ids.checked(handle)}")
        except CallFailed as error:
            if not is_gone(error):
                raise


def _messages(address: Address) -> str:
    return f"/channels/{ids.target(address)}/messages"


def _meaning(send: Send, error: CallFailed) -> Undelivered:
    """A lost thread, or a ban on files, says nothing of the rest of the chat."""
    code = getattr(error, "code", 0)
    is_closed = code in _CHAT_IS_CLOSED or (code == _NO_PERMISSION and not send.part.attachment)
    if is_closed and send.address.conversation == send.address.chat:
        return Undelivered("unreachable", str(error))
    return error.undelivered()
