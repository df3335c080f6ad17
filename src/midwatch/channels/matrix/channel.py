"""The Matrix channel: its settings, and its parts put together."""

from typing import Literal

from midwatch.channels import base
from midwatch.channels.base import ChannelSettings, Senders, check_senders
from midwatch.channels.hearing import Hearing
from midwatch.channels.matrix import addresses, content
from midwatch.channels.matrix.api import Homeserver
from midwatch.channels.matrix.read_back import MatrixReadBackSettings
from midwatch.channels.matrix.reading import Policy
from midwatch.channels.matrix.receiver import QUIET_S, Receiver
from midwatch.channels.matrix.sender import Sender
from midwatch.core import config
from midwatch.core.clock import Clock
from midwatch.core.protocols import Channel, Inbox
from midwatch.core.types import Reply
from midwatch.core.work import Address, Delivered, Part, Problem, Send, SendResult


class MatrixSettings(ChannelSettings, frozen=True, kw_only=True):
    read_back = MatrixReadBackSettings

    api_url: config.Url
    token: config.Token
    groups: Literal["all", "mentioned"] = "mentioned"
    bots: Senders = frozenset()

    def __post_init__(self) -> None:
        for key, users in (("allow", self.allow), ("bots", self.bots)):
            check_senders(users, r"@[^:\s]+:\S+", 'whole user ids, as "@ada:example.org"', key)

    def build(self, name: str, clock: Clock) -> Channel:
        return Matrix(name, self, clock)


class Matrix(Channel):
    preview_every_s = 8  # each edit is an event, and Synapse allows an account one in 5 s

    def __init__(self, name: str, settings: MatrixSettings, clock: Clock) -> None:
        self.allow, self.on_unknown = settings.allow, settings.on_unknown
        self._policy = Policy(name, settings.allow, settings.bots, settings.groups == "mentioned")
        self._api = Homeserver(settings.api_url, settings.token)
        self._hearing = Hearing(name, clock, QUIET_S)
        self._sender = Sender(self._api, clock)
        self._clock = clock

    async def open(self) -> None:
        await self._api.open()

    async def close(self) -> None:
        await self._api.close()

    async def receive(self, inbox: Inbox) -> None:
        await self._hearing.keep(
            lambda: Receiver(self._api, self._policy, inbox, self._hearing, self._clock).listen()
        )

    def problems(self) -> list[Problem]:
        return self._hearing.problems()

    def address(self, conversation: str) -> Address:
        return base.address(self._policy.channel, *addresses.parse(conversation))

    def split(self, reply: Reply) -> tuple[Part, ...]:
        return content.split(reply)

    async def send(self, send: Send, mark: str | None) -> SendResult:
        return await self._sender.send(send, mark)

    async def resolve(self, send: Send) -> Delivered | Literal["safe", "unknown"]:
        return await self._sender.resolve(send)

    async def fetch(self, handle: str) -> bytes:
        return await self._api.download(handle)

    async def typing(self, address: Address) -> None:
        await self._sender.typing(address)

    async def preview(self, address: Address, text: str, handle: str | None) -> str | None:
        return await self._sender.preview(address, text, handle)

    async def retract(self, address: Address, handle: str) -> None:
        await self._sender.retract(address, handle)
