"""What an agent on this machine uses, from its own files. Its secrets are only ever compared."""

import json
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from midwatch.core import limits
from midwatch.core.config import Seconds, Settings, Table, Text
from midwatch.core.errors import ConfigError
from midwatch.core.files import read_bounded
from midwatch.core.toml import decode_text, read_toml
from midwatch.homes import gateway, processes

RETENTION = "30d"  # a gateway's default
_SHORTEST_SECRET = 8  # anything shorter is a placeholder, and could be in a URL by chance
_SECRET_KEY = re.compile(r"(token|secret|key|password)$|^database$", re.I)
_ASSIGNED = re.compile(r"""\b(\w+)["']?[ \t]*[=:][ \t]*["']?([^\s"',]+)""")
_PASSWORD = re.compile(r"://[^/:@]*:([^/]+)@")
_IN_THE_GATEWAY = ("echo", "python", "command")


@dataclass(slots=True)
class Agent:
    pid: int | None = None
    secrets: set[str] = field(default_factory=set, repr=False)
    all_secrets: bool = False
    platforms: set[str] | None = None
    runs_there: bool = True  # the agent itself, and not only its gateway
    kept_s: float | None = None
    url: str | None = None


class _Kept(Settings, frozen=True, kw_only=True):
    retention: Seconds


class _Value(Settings, frozen=True, kw_only=True):
    value: Text


def _midwatch(home: Path, beside: Path) -> Agent:
    agent = Agent(pid=gateway.owner(home), runs_there=False)
    # Not the read token: that one is made for the witness.
    agent.secrets = {_text(home / f"{scope}.token").strip() for scope in ("operator", "agent")}
    agent.url = _text(home / "gateway.url").strip() or None
    if (file := _config_of(home, beside)) is None:
        return agent
    values = read_toml(file)
    table = Table({"retention": RETENTION} | values, file)
    with suppress(ConfigError):  # it comes from a variable that only the gateway has
        agent.kept_s = table.only("retention").parse(_Kept).retention
    secrets = [_expanded(value, file) for value in _secrets(values)]
    for secret in filter(None, secrets):
        agent.secrets |= {secret, *map(unquote, _PASSWORD.findall(secret))}
    agent.all_secrets = all(secrets)
    channels = _table(values, "channels")
    agent.platforms = {str(_table(channels, name).get("kind", name)) for name in channels}
    agent.runs_there = _table(values, "agent").get("kind") in _IN_THE_GATEWAY
    agent.url = agent.url or f"http://{values.get('listen', '127.0.0.1:8700')}"
    return agent


def _config_of(home: Path, beside: Path) -> Path | None:
    for file in sorted({*home.parent.glob("*.toml"), *beside.glob("*.toml")}):
        with suppress(ConfigError):  # some other program's, for all we know
            if (state := gateway.state_folder(file)) and state.resolve() == home.resolve():
                return file
    return None


def _table(values: Mapping[str, Any], key: str) -> Mapping[str, Any]:
    return found if isinstance(found := values.get(key), dict) else {}


def _secrets(values: Mapping[str, Any]) -> Iterator[str]:
    for key, value in values.items():
        if isinstance(value, dict):
            yield from _secrets(value)
        elif isinstance(value, str) and _SECRET_KEY.search(key) and key != "read_token":
            yield value


def _expanded(value: str, file: Path) -> str | None:
    try:
        return Table({"value": value}, file).parse(_Value).value
    except ConfigError:
        return None


def _hermes(home: Path, beside: Path) -> Agent:
    from midwatch.homes.hermes.gateway import read_gateway

    found = read_gateway(home)
    return Agent(
        pid=_living(found.pid, found.start_ticks),
        secrets=_assigned(home / ".env") | _assigned(home / "config.yaml"),
        platforms={channel.name for channel in found.channels} or None,
    )


def _openclaw(home: Path, beside: Path) -> Agent:
    from midwatch.homes.openclaw.gateway import lock

    held, file = lock(home), home / "openclaw.json"
    agent = Agent(
        pid=_living(held.pid, held.start_ticks) if held else None,
        secrets=_assigned(home / ".env") | _assigned(file),
    )
    with suppress(ValueError):  # it may be JSON5, and its platforms are then unknown
        if isinstance(values := json.loads(_text(file)), dict):
            channels = _table(values, "channels")
            on = (name for name in channels if _table(channels, name).get("enabled") is not False)
            agent.platforms = set(on) or None
    return agent


def _living(pid: int | None, start_ticks: int | None) -> int | None:
    return pid if pid and processes.look_up(pid, start_ticks).state != "gone" else None


def _assigned(file: Path) -> set[str]:
    text = re.sub(r"(?m)^\s*(#|//).*", "", _text(file))
    return {value for key, value in _ASSIGNED.findall(text) if _SECRET_KEY.search(key)}


def _text(file: Path) -> str:
    try:
        return decode_text(read_bounded(file, limits.CONFIG_BYTES), file)
    except (FileNotFoundError, PermissionError):  # as it should be, if it is another user's
        return ""


_READERS: dict[str, Callable[[Path, Path], Agent]] = {
    "midwatch": _midwatch,
    "hermes": _hermes,
    "openclaw": _openclaw,
}
KINDS = tuple(_READERS)


def read(kind: str, home: Path, beside: Path) -> Agent:
    """`beside` is another folder in which its config may be."""
    agent = _READERS[kind](home, beside)
    agent.secrets = {secret for secret in agent.secrets if len(secret) >= _SHORTEST_SECRET}
    return agent
