"""The Slack channel: its settings, and its parts put together."""

from collections.abc import Mapping
from typing import ClassVar, Literal

from midwatch.channels import base
from midwatch.channels.base import ChannelSettings, ReadBackSettings, check_senders
from midwatch.channels.slack import files, names, rich_text
from midwatch.channels.slack.api import SLACK, Api
from midwatch.channels.slack.events_api import Hook
from midwatch.channels.slack.read_back import SlackReadBackSettings
from midwatch.channels.slack.receiver import Receiver
from midwatch.channels.slack.sender import Sender
from midwatch.channels.splitting import as_markdown, split_markdown
from midwatch.core import config
from midwatch.core.clock import Clock
from midwatch.core.protocols import Channel, Inbox
from midwatch.core.types import Reply
from midwatch.core.work import Address, Delivered, Part, Problem, Send, SendResult


class SlackSettings(ChannelSettings, frozen=True, kw_only=True):
    read_back: ClassVar[type[ReadBackSettings] | None] = SlackReadBackSettings

    token: config.Token
    app_token: config.Token | None = None
    signing_secret: config.Token | None = None
    api_url: config.Url = SLACK
    groups: Literal["mentioned", "all"] = "mentioned"

    def __post_init__(self) -> None:
        if not self.token.startswith("xoxb-"):
            raise ValueError('token must be the Bot User OAuth Token, which begins "xoxb-"')
        if (self.app_token is None) == (self.signing_secret is None):
            raise ValueError(
                "needs either app_token, for Socket Mode, or signing_secret, for the Events API, "
                "and not both"
            )
        if self.app_token and not self.app_token.startswith("xapp-"):
            raise ValueError('app_token must be an App-Level Token, which begins "xapp-"')
        wanted = 'ids such as "U0123ABCD". In Slack, open the profile and choose Copy member ID.'
        check_senders(self.allow, "[UWB][A-Z0-9]+", wanted)

    def needs_hooks(self) -> bool:
        return self.signing_secret is not None

    def build(self, name: str, clock: Clock) -> Channel:
        return Slack(name, self, clock)


class Slack(Channel):
    preview_every_s = 3

    def __init__(self, name: str, settings: SlackSettings, clock: Clock) -> None:
        self.allow, self.on_unknown = settings.allow, settings.on_unknown
        self._name = name
        self._api = Api(settings.api_url, settings.token)
        app_token, secret = settings.app_token, settings.signing_secret
        self._app = Api(settings.api_url, app_token, "app_token") if app_token else None
        self._hook = Hook(secret, clock) if secret else None
        self._receiver = Receiver(name, self._api, self._app, settings.groups, clock)
        self._sender = Sender(self._api, clock)

    async def open(self) -> None:
        await self._api.open()
        if self._app:
            await self._app.open()

    async def close(self) -> None:
        await self._api.close()
        if self._app:
            await self._app.close()

    async def receive(self, inbox: Inbox) -> None:
        await self._receiver.run(inbox)

    async def hook(
        self, headers: Mapping[str, str], body: bytes, inbox: Inbox
    ) -> int | Mapping[str, str]:
        if not self._hook:
            return 404
        return await self._hook.handle(headers, body, lambda sent: self._receiver.take(sent, inbox))

    def problems(self) -> list[Problem]:
        return self._receiver.problems()

    def address(self, conversation: str) -> Address:
        return base.address(self._name, *names.parse(conversation))

    def split(self, reply: Reply) -> tuple[Part, ...]:
        return as_markdown(split_markdown(reply, rich_text.TEXT_UNITS, rich_text.size))

    async def send(self, send: Send, mark: str | None) -> SendResult:
        return await self._sender.send(send, mark)

    async def resolve(self, send: Send) -> Delivered | Literal["safe", "unknown"]:
        return await self._sender.resolve(send)

    async def fetch(self, handle: str) -> bytes:
        return await files.download(self._api, handle)

    async def preview(self, address: Address, text: str, handle: str | None) -> str | None:
        return await self._sender.preview(address, text, handle)

    async def retract(self, address: Address, handle: str) -> None:
        await self._sender.retract(address, handle)
