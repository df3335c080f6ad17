"""The Telegram channel: its settings, and its parts put together."""

import hmac
import re
from collections.abc import Mapping
from typing import Annotated, Literal
from urllib.parse import urlsplit

from midwatch.channels.base import NUMERIC_IDS, ChannelSettings, address, check_senders
from midwatch.channels.telegram import addresses, parts
from midwatch.channels.telegram.api import BotApi
from midwatch.channels.telegram.receiver import Read, Receiver
from midwatch.channels.telegram.sender import Sender
from midwatch.channels.telegram.updates import Bot, read_update
from midwatch.core import config, http
from midwatch.core.clock import Clock
from midwatch.core.protocols import Channel, Inbox
from midwatch.core.secrets import Secret
from midwatch.core.types import Reply
from midwatch.core.work import Address, Part, Problem, Send, SendResult

_TELEGRAM = "https://api.telegram.org"
_TOKEN_SHAPE = 'the token from @BotFather, which looks like "123456:ABC-DEF..."'


def _bot_token(value: object) -> Secret:
    token = config.token(value)
    if not re.fullmatch(r"([0-9]{1,19}:)?[\w-]+", token):
        raise ValueError(f"must be {_TOKEN_SHAPE}")
    Secret(token.partition(":")[2])  # it may turn up in a URL with the colon escaped
    return token


def _proxy(value: object) -> str:
    if not config.is_url(proxy := config.text(value), http.PROXY_SCHEMES):
        raise ValueError('must be such as "http://127.0.0.1:3128" or "socks5://127.0.0.1:1080"')
    Secret(urlsplit(proxy).password or "")
    return proxy


class TelegramSettings(ChannelSettings, frozen=True, kw_only=True):
    token: Annotated[Secret, _bot_token]
    api_url: config.Url = _TELEGRAM
    proxy: Annotated[str, _proxy] | None = None
    webhook_url: config.Url | None = None
    groups: Literal["all", "mentioned"] = "all"

    def __post_init__(self) -> None:
        if ":" not in self.token and self.api_url == _TELEGRAM:
            raise ValueError(f"token must be {_TOKEN_SHAPE}")
        check_senders(self.allow, "-?[0-9]+", NUMERIC_IDS)

    def needs_hooks(self) -> bool:
        return self.webhook_url is not None

    def build(self, name: str, clock: Clock) -> Channel:
        return Telegram(name, self, clock)


class Telegram(Channel):
    """A bot can neither read a chat back nor give a send a key, so `unknown` stays so."""

    preview_every_s = 1.5

    def __init__(
        self, name: str, settings: TelegramSettings, clock: Clock, read: Read = read_update
    ) -> None:
        self.allow = settings.allow
        self.on_unknown = settings.on_unknown
        self._name = name
        self.api = BotApi(settings.api_url.removesuffix("/bot"), settings.token, settings.proxy)
        bot_id = int(settings.token.rpartition(":")[0] or 0)
        bot = Bot(name, bot_id, "", settings.groups == "mentioned")
        # Derived, so that it is the same after a restart and there is nothing more to configure.
        secret = Secret(hmac.new(settings.token.encode(), b"webhook", "sha256").hexdigest())
        webhook = (settings.webhook_url, secret) if settings.webhook_url else None
        self.receiver = Receiver(self.api, bot, webhook, read, clock)
        self._sender = Sender(self.api, clock, self.receiver)

    async def open(self) -> None:
        await self.api.open()

    async def close(self) -> None:
        await self.api.close()

    async def receive(self, inbox: Inbox) -> None:
        await self.receiver.run(inbox.accept)

    async def hook(self, headers: Mapping[str, str], body: bytes, inbox: Inbox) -> int:
        return await self.receiver.hook(headers, body, inbox.accept)

    def problems(self) -> list[Problem]:
        return self.receiver.problems()

    def address(self, conversation: str) -> Address:
        return address(self._name, *addresses.parse(conversation))

    def split(self, reply: Reply) -> tuple[Part, ...]:
        return parts.split(reply)

    async def send(self, send: Send, mark: str | None) -> SendResult:
        return await self._sender.send(send, mark)

    async def fetch(self, handle: str) -> bytes:
        return await self.api.download(handle)

    async def typing(self, address: Address) -> None:
        target = addresses.target(address.conversation)
        await self.api.call("sendChatAction", {**target, "action": "typing"})

    async def preview(self, address: Address, text: str, handle: str | None) -> None:
        """A draft is no message, and fades by itself. Groups have none, and too low a rate."""
        if addresses.parse(address.conversation)[0] > 0:
            target = addresses.target(address.conversation)
            await self.api.call("sendMessageDraft", {**target, "draft_id": 1, "text": text})
