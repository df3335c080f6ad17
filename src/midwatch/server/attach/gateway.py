"""The relay's config: made from the agent's settings, or checked against them."""

import re
import tomllib
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlsplit

from midwatch.channels import kinds
from midwatch.channels.telegram.channel import TelegramSettings
from midwatch.core.config import Table
from midwatch.core.errors import ConfigError
from midwatch.core.toml import read_toml
from midwatch.homes.documents import dig
from midwatch.homes.models import is_loopback
from midwatch.homes.wiring import TELEGRAM, Bot, Wiring
from midwatch.server import config as configs
from midwatch.server.attach import Agent, addresses, meter
from midwatch.server.attach.files import quoted
from midwatch.server.attach.record import Record

_HEAD = """\
# Midwatch relay. Paths are relative to this file, and ${{NAME}} reads the environment.
state = {state}      # the store, and the generated API tokens
listen = "127.0.0.1:{port}"    # the agent's own config names this address

[agent]
kind = "relay"
profile = "{agent}"
"""


class Relay(NamedTuple):
    root: str  # for the agent to call
    channels: dict[str, TelegramSettings]  # the agent's bots
    upstreams: dict[str, str]  # of its [models.NAME] tables


def text(path: Path, agent: Agent, wiring: Wiring, way_back: Record) -> str:
    """Raises ConfigError for whatever the gateway would refuse."""
    bots = list({bot.token: bot for bot in reversed(wiring.bots)}.values())[::-1]
    for bot in bots:
        if way_back.names(bot.root) or addresses.is_a_gateway(bot.root):
            raise ConfigError(
                f"{wiring.home} already points at a relay, {urlsplit(bot.root).netloc}, which "
                "cannot be its own upstream. Name that relay's config with -c. If it has none, "
                "put the agent's own address back, as in any copy named *.before-midwatch, or "
                "take the line out. Then run this again."
            )
    state = "gateway-state" if path.name == "gateway.toml" else f"{path.stem}-state"
    port = addresses.free_port(but=[each.url for each in wiring.models])
    found = _HEAD.format(state=quoted(state), port=port, agent=agent)
    names: list[str] = []
    for bot in bots:
        name = "telegram" if len(bots) == 1 else _name(bot.account, names)
        names.append(name)
        found += _channel(name, bot)
    found += meter.tables(wiring.models, way_back)
    found += _backups(agent, wiring.home.resolve())
    for name, values in tomllib.loads(found)["channels"].items():
        Table(values, wiring.home, f"{name}'s ").parse_kind(kinds.KINDS, default=name)
    return found


def _backups(agent: Agent, home: Path) -> str:
    found = f"\n[backup]    # each day, beside each folder\nalso = [{quoted(str(home))}]\n"
    if agent == "hermes":
        scratch = quoted(str(home / "cache/scratch"))
        found += f"shield = [{scratch}]    # later versions delete what is idle there for a day\n"
    return found


def _name(account: str, taken: list[str]) -> str:
    name = "telegram-" + re.sub(r"[^\w-]", "-", account, flags=re.ASCII)[:20]
    name = name.removesuffix("-default")
    return f"{name}-{len(taken)}" if name in taken else name


def _channel(name: str, bot: Bot) -> str:
    values = {
        "kind": None if name == "telegram" else "telegram",
        "token": bot.token,
        "api_url": None if bot.root == TELEGRAM else bot.root,
        "proxy": bot.proxy,
    }
    lines = [f"{key} = {quoted(value)}" for key, value in values.items() if value is not None]
    lines.append(f"allow = {list(bot.allow)}  # whom the agent serves; it keeps nobody out")
    return f"\n[channels.{name}]\n" + "".join(line + "\n" for line in lines)


def missing_check(path: Path, witness: Path) -> list[str]:
    """The lines that a witness's config needs, if it watches no gateway."""
    found = read_toml(witness).get("checks")
    checks = found if isinstance(found, list) else []
    if any(dig(each, "kind") == "midwatch" for each in checks):
        return []
    state = quoted(str(configs.outline(path).state.absolute()))
    return ["[[checks]]", 'name = "relay"', 'kind = "midwatch"', f"home = {state}"]


def load(path: Path, wiring: Wiring) -> Relay:
    """The config may be one that a person wrote or has changed, so nothing is assumed."""
    other = "Edit it, name another with -c, or run this in another folder."
    if dig(read_toml(path), "agent", "kind") != "relay":
        raise ConfigError(f"{path} already exists, and is not a relay's. {other}")
    config = configs.load(path)
    listen = config.process.listen
    host = listen and {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(listen.host, listen.host)
    if not (listen and listen.port and host and is_loopback(host)):
        raise ConfigError(f'{path}: listen must be fixed and local, such as "127.0.0.1:8700"')
    root = f"http://[{host}]:{listen.port}" if ":" in host else f"http://{host}:{listen.port}"
    channels = {
        name: channel
        for name, channel in config.channels.items()
        if isinstance(channel, TelegramSettings)
        and any(channel.token == b.token for b in wiring.bots)
    }
    for bot in wiring.bots:
        if not any(channel.token == bot.token for channel in channels.values()):
            raise ConfigError(
                f"{path} already exists, and no channel in it has the token of the agent's "
                f"{bot.account!r} bot. {other}"
            )
    return Relay(root, channels, {name: each.upstream for name, each in config.models.items()})
