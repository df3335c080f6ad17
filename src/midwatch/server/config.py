"""The gateway's config file."""

import re
from pathlib import Path
from typing import Annotated
from urllib.parse import urlsplit

from msgspec import Struct, field

from midwatch.agents import kinds as agent_kinds
from midwatch.agents.base import AgentSettings
from midwatch.channels import kinds as channel_kinds
from midwatch.channels.base import ChannelSettings
from midwatch.channels.telegram.channel import TelegramSettings
from midwatch.core import config
from midwatch.core.config import Table
from midwatch.core.rules import Lanes, Notices, Rules, TurnRules
from midwatch.core.toml import read_toml
from midwatch.core.work import LOCAL
from midwatch.relay.settings import RelaySettings
from midwatch.server.backups import BackupSettings
from midwatch.server.place import Place
from midwatch.server.sockets import Endpoint, endpoint

_AGENT_KINDS: dict[str, type[AgentSettings | RelaySettings]] = {
    **agent_kinds.KINDS,
    "relay": RelaySettings,
}


class Process(Place, frozen=True, kw_only=True):
    """The keys at the top of the file."""

    listen: Annotated[Endpoint, endpoint] | None = Endpoint("127.0.0.1", 8700)
    hooks_listen: Annotated[Endpoint, endpoint] | None = None
    hosts: Annotated[tuple[str, ...], config.strings] = ()
    # A stored message is also what recognises its repeats, which platforms send for up to 75 h.
    retention_s: Annotated[float, config.duration("4d")] = field(
        default=30 * 86_400, name="retention"
    )
    backup: BackupSettings = BackupSettings()
    drain_s: Annotated[float, config.duration("0s")] = field(default=25, name="drain")


class _File(Process, frozen=True, kw_only=True):
    agent: Table | None = None
    channels: dict[str, Table] = field(default_factory=dict)
    turns: TurnRules = TurnRules()
    lanes: Lanes = Lanes()
    notices: Notices = Notices()


class Config(Struct, frozen=True, kw_only=True):
    process: Process
    agent: AgentSettings | RelaySettings
    file: Path = Path("gateway.toml")
    rules: Rules = Rules()
    channels: dict[str, ChannelSettings] = {}


def load(path: Path, agent: AgentSettings | None = None) -> Config:
    """`agent` takes the place of the file's [agent] table."""
    table = Table({"state": Place().state.name} | read_toml(path), path)
    file = table.parse(_File)
    chosen: AgentSettings | RelaySettings | None = agent
    if chosen is None:
        if file.agent is None:
            table.fail("agent", 'missing. Add an [agent] table; kind = "echo" is the simplest')
        chosen = file.agent.parse_kind(_AGENT_KINDS)
    channels = {}
    for name, channel in file.channels.items():
        if name == LOCAL or not re.fullmatch(r"[A-Za-z][\w-]{0,31}", name, re.ASCII):
            channel.fail("", f"name a channel with letters, digits, - and _, and not {LOCAL!r}")
        channels[name] = channel.parse_kind(channel_kinds.KINDS, default=name)
        if channels[name].needs_hooks() and file.hooks_listen is None:
            table.fail("hooks_listen", f'missing, and channels.{name} needs it. Try "0.0.0.0:8702"')
    if isinstance(chosen, RelaySettings):
        _check_relay(table, file, channels)
    rules = Rules(turns=file.turns, lanes=file.lanes, notices=file.notices)
    return Config(file=path, process=file, rules=rules, agent=chosen, channels=channels)


def _check_relay(table: Table, file: _File, channels: dict[str, ChannelSettings]) -> None:
    bots = {name: each for name, each in channels.items() if isinstance(each, TelegramSettings)}
    if not bots:
        table.fail("channels", "a relay needs a [channels.telegram] table, with the agent's token")
    if len({bot.token for bot in bots.values()}) < len(bots):
        table.fail("channels", "two of them have the same token")
    for name, bot in bots.items():
        url, ours = urlsplit(bot.api_url), file.listen
        if ours and url.port == ours.port and url.hostname in (ours.host, "localhost", "127.0.0.1"):
            table.fail(f"channels.{name}.api_url", "is this relay. It must be Telegram's address")


def outline(path: Path) -> Process:
    """Only where it keeps its state and listens, which needs none of its secrets."""
    table = Table({"state": Place().state.name} | read_toml(path), path)
    return table.only("state", "listen").parse(Process)


def parse_agent(values: dict[str, str], path: Path) -> AgentSettings:
    return Table(values, path, "agent.").parse_kind(agent_kinds.KINDS)
