"""The gateway's config file."""

import re
from collections.abc import Collection
from pathlib import Path
from typing import Annotated
from urllib.parse import urlsplit

from msgspec import Struct, field
from msgspec.structs import replace

from midwatch.agents import kinds as agent_kinds
from midwatch.agents.base import AgentSettings
from midwatch.agents.openai import OpenAISettings
from midwatch.channels import kinds as channel_kinds
from midwatch.channels.base import ChannelSettings
from midwatch.channels.telegram.channel import TelegramSettings
from midwatch.core import config
from midwatch.core.config import Table
from midwatch.core.rules import Lanes, Notices, Rules, TurnRules
from midwatch.core.toml import read_toml
from midwatch.core.work import LOCAL
from midwatch.gate import policy
from midwatch.gate.policy import Policy
from midwatch.gate.settings import GateSettings
from midwatch.meter.settings import MeterSettings, Upstream
from midwatch.relay.settings import RelaySettings
from midwatch.server.backups import BackupSettings
from midwatch.server.place import Place
from midwatch.server.sockets import Endpoint, endpoint

_NAME = re.compile(r"[A-Za-z][\w-]{0,31}", re.ASCII)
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
    models: dict[str, Upstream] = field(default_factory=dict)
    meter: MeterSettings = MeterSettings()
    gate: GateSettings | None = None
    turns: TurnRules = TurnRules()
    lanes: Lanes = Lanes()
    notices: Notices = Notices()


class Config(Struct, frozen=True, kw_only=True):
    process: Process
    agent: AgentSettings | RelaySettings | None
    file: Path = Path("gateway.toml")
    rules: Rules = Rules()
    channels: dict[str, ChannelSettings] = {}
    models: dict[str, Upstream] = {}
    meter: MeterSettings = MeterSettings()
    gate: tuple[GateSettings, Policy] | None = None
    own_upstream: str | None = None  # the one of `models` that the agent itself calls

    @property
    def model_url(self) -> str | None:
        return self.agent.url if isinstance(self.agent, OpenAISettings) else None


def load(path: Path, agent: AgentSettings | None = None) -> Config:
    """`agent` takes the place of the file's [agent] table."""
    table = Table({"state": Place().state.name} | read_toml(path), path)
    file = table.parse(_File)
    chosen: AgentSettings | RelaySettings | None = agent
    if chosen is None and file.agent is not None:
        chosen = file.agent.parse_kind(_AGENT_KINDS)
    if chosen is None and (file.channels or not (file.models or file.gate)):
        table.fail("agent", 'missing. Add an [agent] table; kind = "echo" is the simplest')
    own_upstream = None
    if isinstance(chosen, OpenAISettings):
        own_upstream, url = _own_upstream(table, file, chosen.url)
        chosen = replace(chosen, url=url)
    _check_meter(table, file, has_own=isinstance(chosen, OpenAISettings))
    channels = {}
    for name, channel in file.channels.items():
        if name == LOCAL or not _NAME.fullmatch(name):
            channel.fail("", f"name a channel with letters, digits, - and _, and not {LOCAL!r}")
        channels[name] = channel.parse_kind(channel_kinds.KINDS, default=name)
        if channels[name].needs_hooks() and file.hooks_listen is None:
            table.fail("hooks_listen", f'missing, and channels.{name} needs it. Try "0.0.0.0:8702"')
    if isinstance(chosen, RelaySettings):
        _check_relay(table, file, channels)
    rules = Rules(turns=file.turns, lanes=file.lanes, notices=file.notices)
    return Config(
        file=path,
        process=file,
        rules=rules,
        agent=chosen,
        channels=channels,
        models=file.models,
        meter=file.meter,
        own_upstream=own_upstream,
        gate=(file.gate, _load_policy(table, file.gate, channels)) if file.gate else None,
    )


def _load_policy(table: Table, gate: GateSettings, channels: Collection[str]) -> Policy:
    if not gate.policy.exists():
        table.fail("gate.policy", f"{gate.policy} does not exist")
    loaded = policy.load(gate.policy)
    asks = (rule.name for rule in loaded.tables.rules if rule.approval and not rule.shadow)
    if not (gate.approvers or loaded.tables.shadow) and (rule := next(asks, None)):
        table.fail("gate.approvers", f"the rule {rule} needs one. Run `midwatch approvals key`")
    for name, approver in gate.approvers.items():
        if approver.chat and approver.chat.partition(":")[0] not in channels:
            table.fail(
                f"gate.approvers.{name}.chat", 'must be on a channel, as in "telegram:12345"'
            )
    return loaded


def _check_meter(table: Table, file: _File, *, has_own: bool) -> None:
    if file.meter.all_caps({}) and not (file.models or has_own):
        table.fail("meter", "no model call passes through this gateway. Add a [models.NAME] table")
    for name, model in file.models.items():
        if not _NAME.fullmatch(name):
            table.fail(f"models.{name}", "name an upstream with letters, digits, - and _")
        if _is_ours(model.upstream, file):
            table.fail(f"models.{name}.upstream", "is this gateway. It must be the provider")


def _own_upstream(table: Table, file: _File, url: str) -> tuple[str | None, str]:
    """Its name, and the URL to call. The agent is metered directly, and never through the proxy."""
    if not _is_ours(url, file):
        under = (n for n, up in file.models.items() if f"{url}/".startswith(f"{up.upstream}/"))
        return next(under, None), url
    found = re.fullmatch(r"/models/([^/]+)(.*)", urlsplit(url).path)
    if not found or found[1] not in file.models:
        table.fail("agent.url", "is this gateway, but none of its [models.NAME]")
    return found[1], file.models[found[1]].upstream + found[2]


def _is_ours(address: str, file: _File) -> bool:
    url, ours = urlsplit(address), file.listen
    return bool(
        ours and url.port == ours.port and url.hostname in (ours.host, "localhost", "127.0.0.1")
    )


def _check_relay(table: Table, file: _File, channels: dict[str, ChannelSettings]) -> None:
    bots = {name: each for name, each in channels.items() if isinstance(each, TelegramSettings)}
    if not bots:
        table.fail("channels", "a relay needs a [channels.telegram] table, with the agent's token")
    if len({bot.token for bot in bots.values()}) < len(bots):
        table.fail("channels", "two of them have the same token")
    for name, bot in bots.items():
        if _is_ours(bot.api_url, file):
            table.fail(f"channels.{name}.api_url", "is this relay. It must be Telegram's address")


def outline(path: Path) -> Process:
    """Only where it keeps its state and listens, which needs none of its secrets."""
    table = Table({"state": Place().state.name} | read_toml(path), path)
    return table.only("state", "listen").parse(Process)


def parse_agent(values: dict[str, str], path: Path) -> AgentSettings:
    return Table(values, path, "agent.").parse_kind(agent_kinds.KINDS)
