"""The witness's view of a chat."""

from midwatch.channels.base import ReadBackSettings
from midwatch.channels.feishu.api import Api, ApiError
from midwatch.channels.feishu.history import History
from midwatch.channels.feishu.settings import FEISHU, ApiUrl, AppId
from midwatch.core import config
from midwatch.core.clock import Clock
from midwatch.core.errors import Unavailable, describe
from midwatch.core.protocols import ReadBack
from midwatch.core.work import Seen

_LOOK_BACK = 500  # earlier messages on which a thread may have begun


class FeishuReadBackSettings(ReadBackSettings, frozen=True, kw_only=True):
    app_id: AppId
    app_secret: config.Token
    api_url: ApiUrl = FEISHU

    def url(self) -> str:
        return self.api_url

    def build(self, clock: Clock) -> ReadBack:
        return FeishuReadBack(Api(self.api_url, self.app_id, self.app_secret, clock), clock)


class FeishuReadBack(ReadBack):
    def __init__(self, api: Api, clock: Clock) -> None:
        self._api = api
        self._history = History(api, clock)

    async def open(self) -> None:
        await self._api.web.open()

    async def close(self) -> None:
        await self._api.web.close()

    async def since(self, chat: str, since_ms: int) -> list[Seen]:
        try:
            found = await self._history.since(chat, since_ms, _LOOK_BACK)
        except ApiError as error:
            if error.needs_operator and error.code:
                scopes = "im:message:readonly and im:message.group_msg"
                raise Unavailable(f"{error}. Reading back needs the scopes {scopes}") from None
            raise
        if found.odd:
            raise Unavailable(f"a message in {chat} cannot be read: {describe(found.odd[0][1])}")
        return [
            Seen(
                id=said.id,
                at_ms=said.at_ms,
                sender=said.sender,
                by_person=said.by_person and not said.is_notice,
                thread=said.root,
                mentions=frozenset(each.id for each in said.mentions),
            )
            for said in found.oldest_first()
            if said.kind != "system"  # a recalled reply stays: its receipt was good
        ]
