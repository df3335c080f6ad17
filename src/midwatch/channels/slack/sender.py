"""One try at one part, and finding out afterwards whether it arrived."""

from typing import Literal

from midwatch.channels.base import first_try_ms
from midwatch.channels.slack import files, history, messages, names, rich_text
from midwatch.channels.slack.api import GONE, Api, Json, SlackError
from midwatch.channels.web import CallFailed
from midwatch.core.clock import Clock
from midwatch.core.types import Attachment
from midwatch.core.work import Address, Delivered, Send, SendResult, Undelivered

_REPLY, _PREVIEW = "midwatch_reply", "midwatch_preview"
_REST_S = 1
_LANDS_WITHIN_S = 10  # Slack may still be at work on a call whose line was cut
_SKEW_MS = 300_000  # between Slack's clock and ours
_SHARE_WAITS_S = (0, 1, 1, 2, 4, 8, 15, 30)  # Slack scans a file before it shows it
_MOST_UPLOADS = 1_000


def is_preview(message: Json) -> bool:
    return (message.get("metadata") or {}).get("event_type") == _PREVIEW


def _key_of(message: Json) -> object:
    return ((message.get("metadata") or {}).get("event_payload") or {}).get("key")


class Sender:
    def __init__(self, api: Api, clock: Clock) -> None:
        self._api = api
        self._clock = clock
        self._uploads: dict[str, str] = {}  # file ids by send key: a file takes no metadata

    async def send(self, send: Send, mark: str | None) -> SendResult:
        chat, _ = names.parse(send.address.conversation)
        try:
            if send.part.attachment:
                ts = await self._share(send, send.part.attachment, mark)
            else:
                ts = await self._write(send, mark)
        except CallFailed as error:
            return Undelivered(error.kind, f"Slack: {error}", error.wait_s)
        if not ts:
            return Undelivered("unknown", "Slack said ok, but named no message")
        return Delivered(names.message_id(chat, ts), _REST_S)

    async def _write(self, send: Send, mark: str | None) -> str | None:
        text = f"{mark}\n{send.part.text}" if mark else send.part.text
        metadata = {"event_type": _REPLY, "event_payload": {"key": send.key}}
        if send.part.layout and (styled := rich_text.styled(text)):
            try:
                return await self._post(send.address, styled, metadata)
            except SlackError as error:
                if error.kind != "rejected":  # only then is it certain that nothing was posted
                    raise
        return await self._post(send.address, rich_text.plain(text), metadata)

    async def _post(self, address: Address, content: Json, metadata: Json) -> str | None:
        chat, thread = names.parse(address.conversation)
        posted = await self._api.call(
            "chat.postMessage",
            channel=chat,
            thread_ts=thread,
            metadata=metadata,
            unfurl_links=False,
            unfurl_media=False,
            **content,
        )
        return posted["ts"] if names.micros(posted.get("ts")) else None

    async def _share(self, send: Send, file: Attachment, mark: str | None) -> str | None:
        chat, thread = names.parse(send.address.conversation)
        file_id = self._uploads[send.key] = await files.upload(self._api, file)
        if len(self._uploads) > _MOST_UPLOADS:
            del self._uploads[next(iter(self._uploads))]
        await self._api.call(
            "files.completeUploadExternal",
            files=[{"id": file_id, "title": file.name}],
            channel_id=chat,
            thread_ts=thread,
            initial_comment=mark and rich_text.escape(mark),
        )
        try:
            return await self._await_share(file_id, chat)
        except SlackError as error:
            raise CallFailed("unknown", str(error), error.wait_s) from None

    async def _await_share(self, file_id: str, chat: str) -> str | None:
        """An "ok" comes before the file shows, and at times though it never will."""
        for wait_s in _SHARE_WAITS_S:
            await self._clock.sleep(wait_s)
            if ts := await files.shared_as(self._api, file_id, chat):
                return ts
        return None

    async def resolve(self, send: Send) -> Delivered | Literal["safe", "unknown"]:
        try:
            if send.part.attachment:
                return await self._find_file(send)
            if isinstance(found := await self._find_text(send), Delivered):
                return found
            await self._clock.sleep(_LANDS_WITHIN_S)
            return await self._find_text(send)
        except SlackError as error:
            if error.kind in ("rejected", "unreachable") or error.code == "missing_scope":
                return "unknown"  # asking again would not help
            raise

    async def _find_file(self, send: Send) -> Delivered | Literal["unknown"]:
        chat, file_id = names.parse(send.address.conversation)[0], self._uploads.get(send.key)
        ts = file_id and await self._await_share(file_id, chat)
        return Delivered(names.message_id(chat, ts), _REST_S) if ts else "unknown"

    async def _find_text(self, send: Send) -> Delivered | Literal["safe", "unknown"]:
        chat, thread = names.parse(send.address.conversation)
        me, after_us = await self._api.me(), (first_try_ms(send) - _SKEW_MS) * 1000
        if thread:
            found = await history.replies(self._api.call, chat, thread, after_us)
        else:
            pages = history.top_level(self._api.call, chat, after_us)
            found = [each async for page in pages for each in page]
        ours = [each for each in found if me.wrote(each) and each.get("ts") != thread]
        for message in ours:
            if _key_of(message) == send.key:
                return Delivered(names.message_id(chat, message["ts"]), _REST_S)
        # Slack drops metadata that it dislikes and posts all the same, so any of these may be it.
        texts = (each for each in ours if messages.is_written(each) and not each.get("files"))
        return "safe" if all(_key_of(each) or is_preview(each) for each in texts) else "unknown"

    async def preview(self, address: Address, text: str, ts: str | None) -> str | None:
        while rich_text.size(text) > rich_text.TEXT_UNITS:
            text = text[: len(text) // 2]
        content = rich_text.plain(text)
        if ts is None:
            return await self._post(address, content, {"event_type": _PREVIEW, "event_payload": {}})
        chat, _ = names.parse(address.conversation)
        await self._api.call("chat.update", channel=chat, ts=ts, parse="none", text=content["text"])
        return ts

    async def retract(self, address: Address, ts: str) -> None:
        try:
            await self._api.call("chat.delete", channel=names.parse(address.conversation)[0], ts=ts)
        except SlackError as error:
            if error.code not in ("message_not_found", *GONE):
                raise
