"""Takes updates in, by polling or by webhook, and confirms only what the store has taken."""

import hmac
import json
import logging
from collections.abc import Callable, Mapping
from typing import Any

from msgspec.structs import replace

from midwatch.channels.telegram.api import ApiError, BotApi
from midwatch.channels.telegram.updates import Bot
from midwatch.core.clock import Clock, outage_backoff_s, spoken
from midwatch.core.errors import Unavailable
from midwatch.core.logs import log
from midwatch.core.protocols import Accept
from midwatch.core.work import Accepted, Inbound, Problem

_LONG_POLL_S = 25
_SHORTEST_POLL_S = 0.1  # against a server that does not hold polls open
_WEBHOOK_CHECK_S = 60
_BLIP_S = 10
_SILENT_S = 2 * _WEBHOOK_CHECK_S
_CONFLICT_IS_NORMAL_S = 60  # our own last poll lives on for a while after a restart
_CONFLICT_OVER_S = 120
SECRET_HEADER = "X-Telegram-Bot-Api-Secret-Token"

Read = Callable[[dict[str, Any], Bot], Inbound]


class Receiver:
    def __init__(
        self, api: BotApi, bot: Bot, webhook: tuple[str, str] | None, read: Read, clock: Clock
    ) -> None:
        """`webhook` is its URL and secret. Without one, we poll."""
        # The kinds of update to ask for. An empty list undoes any filter that an earlier program
        # left on this bot, and None leaves it as it is.
        self.kinds: list[str] | None = []
        self.me: object = None  # the bot, as Telegram describes it
        self._read = read
        self._in_hand: list[dict[str, Any]] = []
        self._api = api
        self._bot = bot
        self._webhook = webhook
        self._clock = clock
        self._identified = self._is_running = False
        self._offset: int | None = None
        self._registered: dict[str, object] | None = None
        self._heard_at = clock.monotonic()
        self._trouble: tuple[float, Unavailable] | None = None  # since when, and the latest error
        self._conflicts: tuple[float, float] | None = None  # the first and latest of a run of them

    async def run(self, accept: Accept) -> None:
        self._is_running = True
        try:
            await self._run(accept)
        finally:
            self._is_running = False

    async def sound(self) -> None:
        """Bring `problems` up to date on a node that sends, while another receives."""
        if self._is_running:
            return
        try:
            await self._api.call("getMe", {})
        except ApiError as error:
            self._note(error, 1)
        else:
            self._trouble, self._heard_at = None, self._clock.monotonic()

    async def _run(self, accept: Accept) -> None:
        tries, self._offset, self._trouble = 0, None, None  # another node may have had it meanwhile
        self._heard_at = self._clock.monotonic()
        while True:
            try:
                await self._identify()
                await (self._mind_webhook(*self._webhook) if self._webhook else self._poll(accept))
            except Unavailable as error:
                tries += 1
                await self._clock.sleep(self._note(error, tries))
            else:
                tries, self._trouble, self._heard_at = 0, None, self._clock.monotonic()
                if self._webhook:
                    await self._clock.sleep(_WEBHOOK_CHECK_S)

    async def _identify(self) -> None:
        if not self._identified:
            try:
                me = await self._api.call("getMe", {})
            except ApiError as error:
                if error.status != 404 and not error.mentions("http 404"):
                    raise
                me = None  # a stand-in for Telegram may lack it; a bad token fails the next call
            self.me = me
            username = str(me.get("username", "")) if isinstance(me, dict) else ""
            self._bot, self._identified = replace(self._bot, username=username), True
            log(logging.INFO, "channel.connected", channel=self._bot.channel, bot=username)

    async def _poll(self, accept: Accept) -> None:
        began = self._clock.monotonic()
        updates = await self._get_updates()
        # An offset is sent only until Telegram has seen it. Kept for longer, it would discard
        # new updates once their numbers restart from a lower value.
        self._offset = None
        if not updates:
            await self._clock.sleep(max(began + _SHORTEST_POLL_S - self._clock.monotonic(), 0))
            return
        if not await self._take(updates, accept):
            await self._clock.sleep(_SHORTEST_POLL_S)

    async def _take(self, updates: list[dict[str, Any]], accept: Accept) -> bool:
        """Whether any was new. The store goes on with them even if this is cancelled."""
        self._in_hand = updates
        results = await accept([self._read(update, self._bot) for update in updates])
        self._in_hand = []
        for update, result in zip(updates, results, strict=True):
            if isinstance(result, Unavailable):
                raise result
            self._offset = update["update_id"] + 1
        return not all(isinstance(result, Accepted) and result.repeat for result in results)

    async def _get_updates(self) -> list[dict[str, Any]]:
        params: dict[str, object] = {"timeout": _LONG_POLL_S, **self._filter()}
        if self._trouble:  # or we would learn that it is over only when a long poll ends
            params["timeout"] = 0
        if self._offset is not None:
            params["offset"] = self._offset
        try:
            updates = await self._api.call("getUpdates", params)
        except ApiError as error:
            if error.status == 409 and error.mentions("webhook"):
                await self._api.call("deleteWebhook", {"drop_pending_updates": False})
                log(logging.WARNING, "channel.webhook_removed", channel=self._bot.channel)
            raise
        if not isinstance(updates, list) or not all(map(_is_update, updates)):
            raise ApiError("getUpdates did not return a list of updates")
        return updates

    def _filter(self) -> dict[str, object]:
        return {} if self.kinds is None else {"allowed_updates": self.kinds}

    async def confirm(self, accept: Accept) -> None:
        """After the last poll, so that whoever polls next is not given what we have taken."""
        if self._in_hand:
            await self._take(self._in_hand, accept)
        if self._offset is not None:
            await self._api.call("getUpdates", {"offset": self._offset, "limit": 1, "timeout": 0})

    async def _mind_webhook(self, url: str, secret: str) -> None:
        """Calls that never reach us leave no trace here, so ask Telegram how they are going."""
        if self._registered != self._filter():
            # One connection: Telegram's calls would otherwise overtake each other.
            params = {"url": url, "secret_token": secret, "max_connections": 1}
            await self._api.call("setWebhook", {**params, **(asked := self._filter())})
            self._registered = asked
            return
        info = await self._api.call("getWebhookInfo", {})
        if not isinstance(info, dict) or info.get("url") != url:
            self._registered = None
            raise ApiError("another program has changed or removed our webhook", status=409)
        failed_at = info.get("last_error_date")
        recent = isinstance(failed_at, int) and self._clock.now_ms() / 1000 - failed_at < 180
        if info.get("pending_update_count") and recent:
            raise ApiError(
                f"Telegram has {info['pending_update_count']} update(s) that it cannot deliver to "
                f"the webhook: {info.get('last_error_message')}"
            )

    async def hook(self, headers: Mapping[str, str], body: bytes, accept: Accept) -> int:
        if self._webhook is None:
            return 404
        offered = headers.get(SECRET_HEADER, "").encode(errors="replace")
        if not hmac.compare_digest(offered, self._webhook[1].encode()):
            return 401
        try:
            update = json.loads(body)
        except (ValueError, RecursionError):
            return 400
        if not _is_update(update):
            return 400
        await self._identify()
        (result,) = await accept([self._read(update, self._bot)])
        return 200 if isinstance(result, Accepted) else 503

    def _note(self, error: Unavailable, tries: int) -> float:
        """Returns how long to wait."""
        now = self._clock.monotonic()
        status, asked_s = (error.status, error.wait_s) if isinstance(error, ApiError) else (None, 0)
        if status == 409:
            first, latest = self._conflicts or (now, now)
            self._conflicts = (first if now - latest < _CONFLICT_OVER_S else now, now)
            self._heard_at = now
            return outage_backoff_s(tries, 0)
        if self._trouble is None:
            log(logging.WARNING, "channel.failing", channel=self._bot.channel, error=str(error))
        self._trouble = (self._trouble[0] if self._trouble else now, error)
        if not isinstance(error, ApiError):
            return 1  # our own store or backlog, and nobody to be gentle with
        return max(asked_s, outage_backoff_s(tries, now - self._trouble[0]))

    def problems(self) -> list[Problem]:
        now, name = self._clock.monotonic(), self._bot.channel
        if self._trouble:
            since, error = self._trouble
            if isinstance(error, ApiError) and error.status in (401, 404):
                detail = f"Telegram refuses the token ({error}). Check channels.{name}.token"
                return [Problem("channel-refused", f"{name}: {detail}")]
            if now - since > _BLIP_S or not self._identified:
                detail = f"nothing could be received for {spoken(now - since)}: {error}"
                return [Problem("channel-down", f"{name}: {detail}")]
        elif now - self._heard_at > _SILENT_S:
            detail = f"no answer from Telegram for {spoken(now - self._heard_at)}"
            return [Problem("channel-down", f"{name}: {detail}")]
        # Polls that succeed in between do not end a conflict: two pollers take turns to win.
        first, latest = self._conflicts or (now, now)
        if latest - first > _CONFLICT_IS_NORMAL_S and now - latest < _CONFLICT_OVER_S:
            detail = "another program uses the same bot token, and takes some of its messages"
            return [Problem("channel-conflict", f"{name}: {detail}. Stop it.")]
        return []


def _is_update(update: object) -> bool:
    found = update.get("update_id") if isinstance(update, dict) else None
    return type(found) is int and abs(found) < 2**62
