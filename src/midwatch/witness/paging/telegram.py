"""The witness's own Telegram bot, whose button acknowledges a page with no port open."""

import logging
import re
from collections.abc import AsyncIterator, Awaitable, Callable, Collection
from contextlib import asynccontextmanager
from typing import Any
from urllib.parse import unquote, urlsplit

from midwatch.channels.telegram.api import ApiError, BotApi
from midwatch.core import config
from midwatch.core.clock import Clock, outage_backoff_s
from midwatch.core.logs import log
from midwatch.core.secrets import Secret
from midwatch.core.work import Delivered, SendResult, Undelivered
from midwatch.witness.paging.page import Page, Route
from midwatch.witness.results import Finding

_URL = re.compile(r"telegram://((\d+):[\w-]+)/(-?\d+)/?(?:\?api_url=(\S+))?", re.I)
_LONG_POLL_S = 25
_MESSAGE_CHARS = 4_096
_CONFLICT_IS_NORMAL_S = 60  # our own last poll lives on for a while after a restart
_YIELD_S = 3_600

# Given a button's token and who pressed it, says what came of that.
OnPress = Callable[[str, str], Awaitable[str]]


class TelegramRoute(Route):
    polls = True

    def __init__(self, url: str) -> None:
        if not (found := _URL.fullmatch(url)):
            raise ValueError('must be "telegram://BOT_TOKEN/CHAT_ID", with a numeric chat id')
        self.token, self.chat = Secret(found[1]), int(found[3])
        self.root = config.url(unquote(found[4])) if found[4] else "https://api.telegram.org"
        shown = f"telegram://{found[2]}/{self.chat}"
        super().__init__(url, shown, urlsplit(self.root).hostname, found[2])

    @asynccontextmanager
    async def api(self) -> AsyncIterator[BotApi]:
        api = BotApi(self.root, self.token)
        await api.open()
        try:
            yield api
        finally:
            await api.close()

    async def send(self, page: Page) -> SendResult:
        text = f"{page.title}\n\n{page.body}".encode("utf-16-le")[: 2 * _MESSAGE_CHARS]
        message: dict[str, object] = {
            "chat_id": self.chat,
            "text": text.decode("utf-16-le", "ignore"),
            "link_preview_options": {"is_disabled": True},
        }
        if page.token:
            button = {"text": "Acknowledge", "callback_data": page.token}
            message["reply_markup"] = {"inline_keyboard": [[button]]}
        try:
            async with self.api() as api:
                sent = await api.call("sendMessage", message)
        except ApiError as error:
            if error.may_have_arrived:
                return Undelivered("unknown", str(error))
            return Undelivered("refused", str(error), error.wait_s)
        if isinstance(sent, dict) and "message_id" in sent:
            return Delivered(f"message {sent['message_id']}")
        return Undelivered("unknown", "Telegram said ok, but gave no message id")


class Buttons:
    """Polls one bot all the time, since Telegram drops a press that waits for 150 s."""

    def __init__(
        self, route: TelegramRoute, chats: Collection[int], on_press: OnPress, clock: Clock
    ) -> None:
        self._route, self._chats, self._on_press, self._clock = route, chats, on_press, clock
        self._conflict: tuple[float, float, str] | None = None  # its first, its latest, the words

    async def run(self) -> None:
        offset, tries = None, 0
        async with self._route.api() as api:
            while True:
                try:
                    offset, tries = await self._poll(api, offset), 0
                    await self._clock.sleep(0.2)
                except ApiError as error:
                    tries += 1
                    await self._clock.sleep(self._note(error, tries))

    async def _poll(self, api: BotApi, offset: int | None) -> int | None:
        # No filter: it would outlast us, and deafen any other program that is given this bot.
        params = {"timeout": _LONG_POLL_S, "allowed_updates": []}
        updates = await api.call("getUpdates", params | ({"offset": offset} if offset else {}))
        offset = None
        for update in updates if isinstance(updates, list) else ():
            if isinstance(update, dict) and isinstance(update.get("update_id"), int):
                offset = update["update_id"] + 1
                if isinstance(press := update.get("callback_query"), dict):
                    await self._pressed(api, press)
        return offset

    async def _pressed(self, api: BotApi, press: dict[str, Any]) -> None:
        match press:
            case {"message": {"chat": {"id": int(chat)}}, "from": dict(person)} if (
                chat in self._chats
            ):
                pass
            case _:
                return
        who = f"{person.get('first_name', 'someone')} ({person.get('id')}) on Telegram"
        said = await self._on_press(str(press.get("data")), who)
        try:
            answer = {"callback_query_id": press.get("id"), "text": said[:200]}
            await api.call("answerCallbackQuery", answer)
        except ApiError as error:  # it has taken effect, and a second press says so
            log(logging.INFO, "button.unanswered", error=str(error))

    def _note(self, error: ApiError, tries: int) -> float:
        now = self._clock.monotonic()
        if tries == 1:
            log(logging.WARNING, "button.failing", route=self._route.shown, error=str(error))
        if error.status == 409:
            first, latest, _ = self._conflict or (now, now, "")
            goes_on = self.findings() or now - latest < _CONFLICT_IS_NORMAL_S
            self._conflict = (first if goes_on else now, now, str(error))
            if self.findings():
                return _YIELD_S  # the other program may be an agent, whose messages we would take
        return max(error.wait_s, outage_backoff_s(tries, 0))

    def findings(self) -> list[Finding]:
        if self._conflict is None:
            return []
        first, latest, said = self._conflict
        over = self._clock.monotonic() - latest > _YIELD_S + _CONFLICT_IS_NORMAL_S
        if latest - first < _CONFLICT_IS_NORMAL_S or over:
            return []
        return [
            Finding(
                code="bot-conflict",
                subject=self._route.shown,
                detail="another program uses the witness's bot, so its buttons do not work",
                evidence=said,
                action="Give the witness a bot of its own.",
                confirm_s=0,
            )
        ]
