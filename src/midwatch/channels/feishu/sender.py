"""One try at one part, and what became of one whose answer was lost."""

import json
import logging
import re
from collections.abc import Sequence
from hashlib import sha256
from typing import Literal

import aiohttp

from midwatch.channels.base import first_try_ms
from midwatch.channels.feishu import addresses, parts
from midwatch.channels.feishu.api import MESSAGES, Api, ApiError, is_lasting
from midwatch.channels.feishu.history import History
from midwatch.channels.feishu.messages import ODD, Said
from midwatch.channels.feishu.parts import Form
from midwatch.channels.web import CallFailed
from midwatch.core.clock import Clock
from midwatch.core.logs import log
from midwatch.core.types import Attachment
from midwatch.core.work import Address, Delivered, Send, SendResult

_UUID_HOLDS_MS = 50 * 60_000  # of Feishu's hour: an upload may yet come before the send
_CLOCKS_DIFFER_MS = 300_000
_REST_S = 0.2  # five a second in a chat
_CANNOT_REPLY = (230011, 230019, 230050, 230054, 230071, 230072, 230110, 230111)
_ALREADY_GONE = (230011, 230110)
_IMAGE_TYPES = ("image/jpeg", "image/png", "image/gif", "image/webp")
_IMAGE_BYTES, _FILE_BYTES = 10 * 2**20, 30 * 2**20
_LABEL = "midwatch_"
_PREVIEW = f"{_LABEL}preview"
_LABELLED = re.compile(rf'"element_id":\s*"{_LABEL}')


class Sender:
    def __init__(self, api: Api, clock: Clock) -> None:
        self._api = api
        self._clock = clock
        self._history = History(api, clock)

    async def send(self, send: Send, mark: str | None) -> SendResult:
        uuid, where = _uuid(send), (send.address, send.reply_to)
        try:
            if file := send.part.attachment:
                forms = [await self._upload(file)]
                if mark:  # a file has no caption
                    await self._post(*where, parts.plain(mark), f"{uuid}-mark")
            else:
                forms = parts.forms(send.part, mark, _label(send))
            return Delivered(await self._post_best(*where, forms, uuid), _REST_S)
        except CallFailed as error:
            return error.undelivered()

    async def _post_best(self, to: Address, reply_to: str, forms: Sequence[Form], uuid: str) -> str:
        """All forms share the uuid, so at most one of them can ever show."""
        for form in forms[:-1]:
            try:
                return await self._post(to, reply_to, form, uuid)
            except CallFailed as error:
                if error.kind != "rejected":
                    raise
                log(logging.INFO, "send.plain", chat=to.chat, error=str(error))
        return await self._post(to, reply_to, forms[-1], uuid)

    async def _post(self, to: Address, reply_to: str, form: Form, uuid: str = "") -> str:
        """If the question has been recalled it goes to the thread, and failing that to the chat."""
        chat, root = addresses.parse(to.conversation)
        body = {"msg_type": form.kind, "content": form.content, **({"uuid": uuid} if uuid else {})}
        for target in dict.fromkeys(filter(None, (reply_to, root))):
            try:
                reply = {**body, "reply_in_thread": bool(root)}
                return _receipt(await self._api.call("POST", f"{MESSAGES}/{target}/reply", reply))
            except ApiError as error:
                if error.code not in _CANNOT_REPLY:
                    raise
        body["receive_id"] = chat
        return _receipt(await self._api.call("POST", MESSAGES, body, receive_id_type="chat_id"))

    async def _upload(self, file: Attachment) -> Form:
        if not 0 < len(file.data) <= _FILE_BYTES:
            size = f"{file.name} has {len(file.data):,} bytes"
            raise CallFailed("rejected", f"{size}, and Feishu takes from 1 byte to 30 MB")
        if file.media_type in _IMAGE_TYPES and len(file.data) <= _IMAGE_BYTES:
            try:
                return await self._upload_as("image", file, image_type="message")
            except CallFailed as error:  # an odd shape or format is still welcome as a file
                if error.kind != "rejected":
                    raise
        return await self._upload_as("file", file, file_type="stream", file_name=file.name)

    async def _upload_as(self, kind: str, file: Attachment, **fields: str) -> Form:
        def filled() -> aiohttp.FormData:
            (form := aiohttp.FormData(fields)).add_field(kind, file.data, filename=kind)
            return form

        try:
            found = await self._api.upload(f"/open-apis/im/v1/{kind}s", filled)
        except CallFailed as error:  # an upload shows nothing, whatever became of it
            raise CallFailed("refused", str(error)) if error.kind == "unknown" else error from None
        return parts.form(kind, {f"{kind}_key": found.get(f"{kind}_key")})

    async def resolve(self, send: Send) -> Delivered | Literal["safe", "unknown"]:
        if 0 <= self._clock.now_ms() - first_try_ms(send) < _UUID_HOLDS_MS:
            return "safe"
        try:
            ours = await self._ours_since_first_try(send)
        except CallFailed as error:
            if is_lasting(error):
                return "unknown"
            raise
        if found := next((said for said in ours if _is(said, send)), None):
            return Delivered(found.id)
        is_absent = all(
            said.kind == "interactive" and _LABELLED.search(said.content) for said in ours
        )
        return "safe" if is_absent else "unknown"

    async def _ours_since_first_try(self, send: Send) -> list[Said]:
        (chat, root), bot = addresses.parse(send.address.conversation), await self._api.bot()
        above = root or send.reply_to  # a reply goes into any thread that has begun on it
        thread = above and (await self._history.message(above)).thread
        since_ms = first_try_ms(send) - _CLOCKS_DIFFER_MS
        found = await self._history.since(chat, since_ms, 0, [thread] if thread else ())
        if found.odd:
            raise CallFailed("rejected", "a message in the chat cannot be read")
        return [said for said in found.oldest_first() if said.sender in bot.ids]

    async def preview(self, address: Address, text: str, handle: str | None) -> str:
        """A card, since a text can be edited only 20 times."""
        card = parts.card(text, _PREVIEW)
        if handle is None:
            return await self._post(address, "", card)
        await self._api.call("PATCH", f"{MESSAGES}/{handle}", {"content": card.content})
        return handle

    async def retract(self, handle: str) -> None:
        try:
            await self._api.call("DELETE", f"{MESSAGES}/{handle}")
        except ApiError as error:
            if error.code not in _ALREADY_GONE and error.kind != "unreachable":
                raise


def _uuid(send: Send) -> str:
    return sha256(send.key.encode()).hexdigest()[:40]


def _label(send: Send) -> str:
    return (_LABEL + _uuid(send))[:20]


def _receipt(sent: object) -> str:
    if not isinstance(sent, dict) or not isinstance(found := sent.get("message_id"), str):
        raise CallFailed("unknown", "Feishu said ok, but gave no message id")
    return found


def _is(said: Said, send: Send) -> bool:
    """The same words alone prove nothing: they may have answered another question."""
    if said.kind == "interactive":
        return _label(send) in said.content
    try:
        has_its_words = json.loads(said.content)["text"] == parts.defused(send.part.text)
    except ODD:
        return False
    return has_its_words and not said.root and said.parent == send.reply_to != ""
