"""The witness's view of a Slack chat."""

from midwatch.channels.base import Arrival, ReadBackSettings
from midwatch.channels.slack import history, messages, names
from midwatch.channels.slack.api import SLACK, Api, Json
from midwatch.channels.slack.sender import is_preview
from midwatch.core import config
from midwatch.core.clock import Clock
from midwatch.core.protocols import ReadBack
from midwatch.core.work import Seen


class SlackReadBackSettings(ReadBackSettings, frozen=True, kw_only=True):
    token: config.Token
    api_url: config.Url = SLACK
    threads_within: config.Seconds = 30 * 86_400

    def url(self) -> str:
        return self.api_url

    def build(self, clock: Clock) -> ReadBack:
        return SlackReadBack(self)


class SlackReadBack(ReadBack):
    def __init__(self, settings: SlackReadBackSettings) -> None:
        self._api = Api(settings.api_url, settings.token)
        self._threads_within_us = round(settings.threads_within * 1_000_000)

    async def open(self) -> None:
        await self._api.open()

    async def close(self) -> None:
        await self._api.close()

    async def since(self, chat: str, since_ms: int) -> list[Seen]:
        call, after_us = self._api.call, since_ms * 1000 - 1
        pages = history.top_level(call, chat, max(after_us - self._threads_within_us, 0))
        tops = [each async for page in pages for each in page]
        found = await history.with_replies(call, chat, tops, after_us)
        return [
            _seen(chat, each)
            for each in found
            if messages.is_joining(each) or (messages.is_written(each) and not is_preview(each))
        ]


def _seen(chat: str, message: Json) -> Seen:
    key, at_ms = names.message_id(chat, message["ts"]), history.time_of(message) // 1000
    if messages.is_joining(message):
        return Arrival(id=key, at_ms=at_ms, sender=messages.sender(message))
    return Seen(
        id=key,
        at_ms=at_ms,
        sender=messages.sender(message),
        by_person=not messages.is_by_bot(message),
        thread=messages.thread_of(message) or "",
        mentions=messages.mentions(message),
    )
