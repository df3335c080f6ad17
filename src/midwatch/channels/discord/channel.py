"""The Discord channel: its settings, and its parts put together."""

import re
from typing import Annotated, Literal

from midwatch.channels.base import NUMERIC_IDS, ChannelSettings, ReadBackSettings, check_senders
from midwatch.channels.discord import files, ids, markdown
from midwatch.channels.discord.api import Api
from midwatch.channels.discord.doubts import Doubts
from midwatch.channels.discord.read_back import DiscordReadBack
from midwatch.channels.discord.receiver import Receiver
from midwatch.channels.discord.sender import Sender
from midwatch.channels.splitting import as_markdown, split_markdown
from midwatch.core import config
from midwatch.core.clock import Clock
from midwatch.core.protocols import Channel, Inbox, ReadBack
from midwatch.core.secrets import Secret
from midwatch.core.types import Reply
from midwatch.core.work import Address, Delivered, Part, Problem, Send, SendResult

_DISCORD = "https://discord.com/api"
_LENGTH = 2_000


def _api_root(value: object) -> str:
    if re.search("/v[0-9]+$", root := config.url(value).rstrip("/")):
        raise ValueError(f'must end before the version, as "{_DISCORD}" does')
    return root


def _bot_token(value: object) -> Secret:
    if isinstance(value, str) and value.startswith("Bot "):
        raise ValueError('must be the token alone, without "Bot " before it')
    return config.token(value)


class DiscordReadBackSettings(ReadBackSettings, frozen=True, kw_only=True):
    token: Annotated[Secret, _bot_token]
    api_url: Annotated[str, _api_root] = _DISCORD
    private_threads: bool = True

    def url(self) -> str:
        return self.api_url

    def build(self, clock: Clock) -> ReadBack:
        api = Api(self.api_url, self.token, clock)
        return DiscordReadBack(api, private_threads=self.private_threads)


class DiscordSettings(ChannelSettings, frozen=True, kw_only=True):
    read_back = DiscordReadBackSettings

    token: Annotated[Secret, _bot_token]
    api_url: Annotated[str, _api_root] = _DISCORD
    groups: Literal["mentioned", "all"] = "mentioned"

    def __post_init__(self) -> None:
        check_senders(self.allow, ids.ID, NUMERIC_IDS)

    def build(self, name: str, clock: Clock) -> Channel:
        return Discord(name, self, clock)


class Discord(Channel):
    preview_every_s = 1.5

    def __init__(self, name: str, settings: DiscordSettings, clock: Clock) -> None:
        self.allow = settings.allow
        self.on_unknown = settings.on_unknown
        self._name = name
        self._groups = settings.groups
        self._clock = clock
        self._api = Api(settings.api_url, settings.token, clock)
        self._doubts = Doubts(self._api, clock)
        self._sender = Sender(self._api, self._doubts)
        self._receiver: Receiver | None = None

    async def open(self) -> None:
        await self._api.web.open()

    async def close(self) -> None:
        await self._api.web.close()

    async def receive(self, inbox: Inbox) -> None:
        self._receiver = Receiver(
            self._name, self._api, inbox, self._clock, self.allow, self._groups
        )
        try:
            await self._receiver.run()
        finally:
            self._receiver = None

    def problems(self) -> list[Problem]:
        return self._receiver.problems() if self._receiver else []

    def address(self, conversation: str) -> Address:
        return ids.parse(conversation)

    def split(self, reply: Reply) -> tuple[Part, ...]:
        rendered = Reply(markdown.render(reply.text), reply.attachments)
        return as_markdown(split_markdown(rendered, _LENGTH))

    async def send(self, send: Send, mark: str | None) -> SendResult:
        return await self._sender.send(send, mark)

    async def resolve(self, send: Send) -> Delivered | Literal["safe", "unknown"]:
        return await self._doubts.resolve(send)

    async def fetch(self, handle: str) -> bytes:
        return await files.fetch(self._api, handle)

    async def typing(self, address: Address) -> None:
        await self._api.call("POST", f"/channels/{ids.target(address)}/typing")

    async def preview(self, address: Address, text: str, handle: str | None) -> str | None:
        return await self._sender.preview(address, text, handle)

    async def retract(self, address: Address, handle: str) -> None:
        await self._sender.retract(address, handle)
