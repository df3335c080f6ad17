"""The relay's config: made from the agent's settings, or checked against them."""

import asyncio
import ipaddress
import json
import re
import socket
import tomllib
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlsplit

import aiohttp

from midwatch.channels import kinds
from midwatch.channels.telegram.channel import TelegramSettings
from midwatch.core import http
from midwatch.core.config import Table
from midwatch.core.errors import ConfigError
from midwatch.core.toml import read_toml
from midwatch.homes.documents import dig
from midwatch.homes.wiring import TELEGRAM, Bot, Wiring
from midwatch.server import config as configs
from midwatch.server.attach import Agent
from midwatch.server.attach.record import Record

_PORTS = range(8700, 8800, 10)  # the witness takes the one after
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


def text(path: Path, agent: Agent, wiring: Wiring, way_back: Record) -> str:
    """Raises ConfigError for whatever the gateway would refuse."""
    bots = list({bot.token: bot for bot in reversed(wiring.bots)}.values())[::-1]
    for bot in bots:
        if way_back.names(bot.root) or _is_a_relay(bot.root):
            raise ConfigError(
                f"{wiring.home} already points at a relay, {urlsplit(bot.root).netloc}, which "
                "cannot be its own upstream. Name that relay's config with -c. If it has none, "
                "put the agent's own address back, as in any copy named *.before-midwatch, or "
                "take the line out. Then run this again."
            )
    state = "gateway-state" if path.name == "gateway.toml" else f"{path.stem}-state"
    found = _HEAD.format(state=_toml(state), port=_free_port(), agent=agent)
    names: list[str] = []
    for bot in bots:
        name = "telegram" if len(bots) == 1 else _name(bot.account, names)
        names.append(name)
        found += _channel(name, bot)
    found += _backups(agent, wiring.home.resolve())
    for name, values in tomllib.loads(found)["channels"].items():
        Table(values, wiring.home, f"{name}'s ").parse_kind(kinds.KINDS, default=name)
    return found


def _backups(agent: Agent, home: Path) -> str:
    found = f"\n[backup]    # each day, beside each folder\nalso = [{_toml(str(home))}]\n"
    if agent == "hermes":
        scratch = _toml(str(home / "cache/scratch"))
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
    lines = [f"{key} = {_toml(value)}" for key, value in values.items() if value is not None]
    lines.append(f"allow = {list(bot.allow)}  # whom the agent serves; it keeps nobody out")
    return f"\n[channels.{name}]\n" + "".join(line + "\n" for line in lines)


def _toml(value: str) -> str:
    printable = "".join(char if char.isprintable() else "\ufffd" for char in value)
    return json.dumps(printable.replace("${", "$${"), ensure_ascii=False)


def _free_port() -> int:
    for port in _PORTS:
        try:
            socket.create_server(("127.0.0.1", port)).close()
        except OSError:
            continue
        return port
    with socket.create_server(("127.0.0.1", 0)) as any_port:
        return int(any_port.getsockname()[1])


def load(path: Path, wiring: Wiring) -> Relay:
    """The config may be one that a person wrote or has changed, so nothing is assumed."""
    other = "Edit it, or name another with -c."
    if dig(read_toml(path), "agent", "kind") != "relay":
        raise ConfigError(f"{path} already exists, and is not a relay's. {other}")
    config = configs.load(path)
    listen = config.process.listen
    host = listen and {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(listen.host, listen.host)
    if not (listen and listen.port and host and _is_local(host)):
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
    return Relay(root, channels)


def local_port(url: str) -> int | None:
    try:
        parts = urlsplit(url)
        return parts.port if _is_local(parts.hostname or "") else None
    except ValueError:
        return None


def _is_local(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def _is_a_relay(root: str) -> bool:
    """A Bot API server of the user's own is on loopback too, and is a proper upstream."""
    if (port := local_port(root)) is None:
        return False
    return port in _PORTS or asyncio.run(_answers_as_a_gateway(root))


async def _answers_as_a_gateway(root: str) -> bool:
    url = urlsplit(root)._replace(path="/-/healthy").geturl()
    try:
        async with aiohttp.request(
            "GET", url, timeout=http.timeout(3), allow_redirects=False
        ) as response:
            return (await http.read_body(response, 100)).strip() == b'{"alive":true}'
    except http.FAILURES:  # nothing that is running there is ours
        return False
