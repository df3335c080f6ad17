"""The gateway's config file."""

import re
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Annotated, NamedTuple, TypeVar
from urllib.parse import urlsplit

from msgspec import Struct, field
from msgspec.structs import fields, replace

from midwatch.agents import kinds as agent_kinds
from midwatch.agents.base import AgentSettings
from midwatch.agents.hermes import HermesSettings
from midwatch.agents.openai import OpenAISettings
from midwatch.agents.openclaw import OpenClawSettings
from midwatch.channels import kinds as channel_kinds
from midwatch.channels.base import ChannelSettings
from midwatch.channels.telegram.channel import TelegramSettings
from midwatch.core import config
from midwatch.core.config import Table
from midwatch.core.paths import exists
from midwatch.core.rules import Lanes, MemoryRules, Notices, Rules, TurnRules
from midwatch.core.work import LOCAL
from midwatch.gate import policy
from midwatch.gate.policy import Policy
from midwatch.gate.settings import GateSettings
from midwatch.meter.settings import MeterSettings, Upstream
from midwatch.relay.settings import RelaySettings
from midwatch.server.background.settings import Declared, MemorySettings, Sweep, read_schedules
from midwatch.server.backups import BackupSettings
from midwatch.server.place import Place, gateway_table
from midwatch.server.sockets import Endpoint, endpoint
from midwatch.store.retention import SHORTEST_DAYS

S = TypeVar("S")

NAME = re.compile(r"[A-Za-z][\w-]{0,31}", re.ASCII)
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
    retention_s: Annotated[float, config.duration(f"{SHORTEST_DAYS}d")] = field(
        default=30 * 86_400, name="retention"
    )
    backup: BackupSettings = BackupSettings()
    sweeps: tuple[Sweep, ...] = ()
    drain_s: Annotated[float, config.duration("0s")] = field(default=25, name="drain")


class File(Process, frozen=True, kw_only=True):
    agent: Table | None = None
    agents: dict[str, Table] = field(default_factory=dict)
    schedules: tuple[Table, ...] = ()
    memory: MemorySettings | None = None
    channels: dict[str, Table] = field(default_factory=dict)
    models: dict[str, Upstream] = field(default_factory=dict)
    meter: MeterSettings = MeterSettings()
    gate: GateSettings | None = None
    turns: TurnRules = TurnRules()
    lanes: Lanes = Lanes()
    notices: Notices = Notices()


class _Remembering(Struct, frozen=True):
    turns: TurnRules = TurnRules()
    memory: Table | None = None


class Caller(NamedTuple):
    """An agent that calls a bare model itself."""

    upstream: str | None  # the one of [models] to which its calls count
    url: str


class Config(Struct, frozen=True, kw_only=True):
    process: Process
    agent: AgentSettings | RelaySettings | None
    file: Path = Path("gateway.toml")
    rules: Rules = Rules()
    channels: dict[str, ChannelSettings] = {}
    models: dict[str, Upstream] = {}
    meter: MeterSettings = MeterSettings()
    gate: tuple[GateSettings, Policy] | None = None
    agents: dict[str, AgentSettings] = {}
    scribe: OpenAISettings | None = None  # the model that keeps notes
    schedules: dict[str, Declared] = {}
    callers: dict[str, Caller] = {}  # by table


def load(
    path: Path, agent: AgentSettings | None = None, agents: Mapping[str, AgentSettings] = {}
) -> Config:
    """`agent` and `agents` take the place of the file's tables of those names."""
    table = gateway_table(path)
    file = table.parse(File)
    chosen: AgentSettings | RelaySettings | None = agent
    if chosen is None and file.agent is not None:
        chosen = read_agent(file.agent)
    if chosen is None and (file.channels or not (file.models or file.gate or file.schedules)):
        table.fail("agent", 'missing. Add an [agent] table; kind = "echo" is the simplest')
    callers: dict[str, Caller] = {}

    def metered(key: str, settings: S) -> S:
        if not isinstance(settings, OpenAISettings):
            return settings
        callers[key] = _caller(table, key, file, settings.url)
        return replace(settings, url=callers[key].url)

    scribe = metered("memory", _scribe(table, file, chosen))
    named = {name: read_named_agent(name, each) for name, each in file.agents.items()}
    named = {name: metered(f"agents.{name}", each) for name, each in {**named, **agents}.items()}
    chosen = metered("agent", chosen)
    _check_meter(table, file, has_own=bool(callers))
    channels = _channels(table, file)
    if isinstance(chosen, RelaySettings):
        _check_relay(table, file, channels)
    return Config(
        file=path,
        process=file,
        rules=Rules(turns=file.turns, lanes=file.lanes, notices=file.notices, memory=file.memory),
        agent=chosen,
        channels=channels,
        models=file.models,
        meter=file.meter,
        gate=(file.gate, _load_policy(table, file.gate, channels)) if file.gate else None,
        agents=named,
        scribe=scribe,
        schedules=read_schedules(table, file.schedules),
        callers=callers,
    )


def _channels(table: Table, file: File) -> dict[str, ChannelSettings]:
    channels = {}
    for name, channel in file.channels.items():
        channels[name] = read_channel(name, channel)
        if channels[name].needs_hooks() and file.hooks_listen is None:
            table.fail("hooks_listen", f'missing, and channels.{name} needs it. Try "0.0.0.0:8702"')
    return channels


def read_channel(name: str, table: Table) -> ChannelSettings:
    if name == LOCAL or not NAME.fullmatch(name):
        table.fail("", f"name a channel with letters, digits, - and _, and not {LOCAL!r}")
    return table.parse_kind(channel_kinds.KINDS, default=name)


def read_agent(table: Table) -> AgentSettings | RelaySettings:
    return table.parse_kind(_AGENT_KINDS)


def read_named_agent(name: str, table: Table) -> AgentSettings:
    if not NAME.fullmatch(name):
        table.fail("", "name an agent with letters, digits, - and _")
    return table.parse_kind(agent_kinds.KINDS)


def _scribe(table: Table, file: File, agent: object) -> OpenAISettings | None:
    if file.memory is None:
        return None
    if not isinstance(agent, AgentSettings) or isinstance(agent, HermesSettings | OpenClawSettings):
        table.fail("memory", "this agent keeps its own history and memory, so remove this table")
    if not file.turns.history_chars:
        table.fail("memory", "needs the history, but turns.history_chars is 0")
    return file.memory.scribe(table, agent)


def _load_policy(table: Table, gate: GateSettings, channels: Collection[str]) -> Policy:
    if not exists(gate.policy):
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


def _check_meter(table: Table, file: File, *, has_own: bool) -> None:
    if file.meter.all_caps({}) and not (file.models or has_own):
        table.fail("meter", "no model call passes through this gateway. Add a [models.NAME] table")
    for name, model in file.models.items():
        if not NAME.fullmatch(name):
            table.fail(f"models.{name}", "name an upstream with letters, digits, - and _")
        if _is_ours(model.upstream, file):
            table.fail(f"models.{name}.upstream", "is this gateway. It must be the provider")


def _caller(table: Table, key: str, file: File, url: str) -> Caller:
    """An agent is metered directly, and never through the proxy."""
    if not _is_ours(url, file):
        under = (n for n, up in file.models.items() if f"{url}/".startswith(f"{up.upstream}/"))
        return Caller(next(under, None), url)
    found = re.fullmatch(r"/models/([^/]+)(.*)", urlsplit(url).path)
    if not found or found[1] not in file.models:
        table.fail(f"{key}.url", "is this gateway, but none of its [models.NAME]")
    return Caller(found[1], file.models[found[1]].upstream + found[2])


def _is_ours(address: str, file: File) -> bool:
    url, ours = urlsplit(address), file.listen
    return bool(
        ours and url.port == ours.port and url.hostname in (ours.host, "localhost", "127.0.0.1")
    )


def _check_relay(table: Table, file: File, channels: dict[str, ChannelSettings]) -> None:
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
    return gateway_table(path).only("state", "listen").parse(Process)


def memory_rules(path: Path) -> Rules:
    """Only those by which notes are kept, which need none of its secrets."""
    file = gateway_table(path).only("turns", "memory").parse(_Remembering)
    keys = [each.encode_name for each in fields(MemoryRules)]
    memory = file.memory.only(*keys).parse(MemoryRules) if file.memory else None
    return Rules(turns=file.turns, memory=memory)


def parse_agent(values: dict[str, str], path: Path) -> AgentSettings:
    return Table(values, path, "agent.").parse_kind(agent_kinds.KINDS)
