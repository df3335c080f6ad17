"""Reads chats over REST. It gives all that was asked for, or raises."""

from collections.abc import AsyncIterator, Iterable
from typing import Any

from midwatch.channels.feishu.api import MESSAGES, Api, ApiError
from midwatch.channels.feishu.messages import ODD, Said, from_history
from midwatch.channels.web import CallFailed
from midwatch.core.clock import Clock

SCOPES = "im:message:readonly, im:message.group_msg and im:chat:readonly"

_MOST_PAGES = 2_000
_LONGEST_WAIT_S = 60
_AS_WRITTEN = {"card_msg_content_type": "user_card_content"}  # or else a card is a stand-in


class Found:
    def __init__(self) -> None:
        self.by_id: dict[str, Said] = {}
        self.odd: list[tuple[Any, Exception]] = []

    def oldest_first(self) -> list[Said]:
        backwards = reversed(self.by_id.values())  # so that those of one instant keep their order
        return sorted(backwards, key=lambda said: said.at_ms)


class History:
    def __init__(self, api: Api, clock: Clock, waits: int = 0) -> None:
        """It sits out a rate limit `waits` times for each page."""
        self._api = api
        self._clock = clock
        self._waits = waits

    async def groups(self) -> set[str]:
        """Feishu does not list a bot's direct chats."""
        pages = self._pages("/open-apis/im/v1/chats", page_size="100", sort_type="ByCreateTimeAsc")
        found = [each async for page in pages for each in page]
        return {each["chat_id"] for each in found if each.get("chat_status", "normal") == "normal"}

    async def message(self, message_id: str) -> Said:
        found = await self._get(f"{MESSAGES}/{message_id}", **_AS_WRITTEN)
        try:
            return from_history(found["items"][0])
        except (*ODD, IndexError):
            raise ApiError("rejected", f"Feishu did not give the message {message_id}") from None

    async def since(
        self, chat: str, since_ms: int, look_back: int = 0, threads: Iterable[str] = ()
    ) -> Found:
        """A chat's history shows only the first message of a thread, and nothing lists threads.
        So it reads `threads`, and those on the new messages or on `look_back` earlier ones."""
        found = Found()
        met = await self._read(found, "chat", chat, since_ms, look_back)
        for thread in sorted(met.union(threads)):
            try:
                await self._read(found, "thread", thread, since_ms, 0)
            except ApiError as error:
                if error.kind != "rejected" or thread in met:  # else it has been deleted
                    raise
        return found

    async def _read(
        self, found: Found, kind: str, container: str, since_ms: int, look_back: int
    ) -> set[str]:
        """Newest first, because a thread takes no range of time. Gives the threads that it met."""
        query = {"container_id_type": kind, "container_id": container, **_AS_WRITTEN}
        met, earlier = set(), 0
        pages = self._pages(MESSAGES, sort_type="ByCreateTimeDesc", page_size="50", **query)
        async for page in pages:
            for item in page:
                try:
                    said = from_history(item)
                except ODD as error:
                    if not earlier and not _is_before(item, since_ms):
                        found.odd.append((item, error))
                    continue
                if said.at_ms >= since_ms:
                    found.by_id[said.id] = said
                elif (earlier := earlier + 1) > look_back:
                    continue
                met.add(said.thread)
            if earlier >= max(look_back, 1):
                break
        return met - {""}

    async def _pages(self, path: str, **query: str) -> AsyncIterator[list[Any]]:
        for _ in range(_MOST_PAGES):
            page = await self._get(path, **query)
            yield page.get("items") or []
            if not page.get("has_more"):
                return
            if (token := page.get("page_token")) in (None, "", query.get("page_token")):
                break
            query["page_token"] = token
        raise CallFailed("unknown", "Feishu's list was cut off before its end")

    async def _get(self, path: str, **query: str) -> Any:
        for _ in range(self._waits):
            try:
                return await self._api.call("GET", path, None, **query)
            except CallFailed as error:
                if error.kind != "limited" or error.wait_s > _LONGEST_WAIT_S:
                    raise
                await self._clock.sleep(error.wait_s)
        return await self._api.call("GET", path, None, **query)


def _is_before(item: Any, since_ms: int) -> bool:
    try:
        return 0 < int(item["create_time"]) < since_ms
    except ODD:
        return False
