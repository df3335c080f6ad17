"""What an agent on this machine uses, from its own files. Its secrets are only ever compared."""

import os
import re
from collections.abc import Callable, Iterator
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
from midwatch.homes import documents, gateway, processes
from midwatch.homes.documents import mapping
from midwatch.homes.documents.formats import FormatName

RETENTION = "30d"  # a gateway's default
_SHORTEST_SECRET = 8  # anything shorter is a placeholder, and could be in a URL by chance
_SECRET_KEY = re.compile(r"(token|secret|key|password)$|^database$", re.I)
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
    channels = mapping(values, "channels")
    agent.platforms = {str(mapping(channels, name).get("kind", name)) for name in channels}
    agent.runs_there = mapping(values, "agent").get("kind") in _IN_THE_GATEWAY
    agent.url = agent.url or f"http://{values.get('listen', '127.0.0.1:8700')}"
    return agent


def _config_of(home: Path, beside: Path) -> Path | None:
    for file in sorted({*home.parent.glob("*.toml"), *beside.glob("*.toml")}):
        with suppress(ConfigError):  # some other program's, for all we know
            if (state := gateway.state_folder(file)) and state.resolve() == home.resolve():
                return file
    return None


def _secrets(values: object) -> Iterator[str]:
    if isinstance(values, list):
        values = dict(enumerate(values))
    for key, value in mapping(values).items():
        if isinstance(value, str) and _SECRET_KEY.search(str(key)) and key != "read_token":
            yield value
        elif isinstance(value, dict | list):
            yield from _secrets(value)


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
        secrets={*_secrets([_data(home / ".env", "env"), _data(home / "config.yaml", "yaml")])},
        platforms={channel.name for channel in found.channels} or None,
    )


def _openclaw(home: Path, beside: Path) -> Agent:
    from midwatch.homes.openclaw.gateway import lock

    held, values = lock(home), _data(home / "openclaw.json", "json5")
    channels = mapping(values, "channels")
    on = {name for name in channels if mapping(channels, name).get("enabled") is not False}
    return Agent(
        pid=_living(held.pid, held.start_ticks) if held else None,
        secrets={*_secrets([_data(home / ".env", "env"), values])},
        platforms=on if on and "$include" not in on else None,
    )


def _living(pid: int | None, start_ticks: int | None) -> int | None:
    return pid if pid and processes.look_up(pid, start_ticks).state != "gone" else None


def _data(file: Path, format: FormatName) -> dict[str, Any]:
    """Nothing where it is closed to us: as it should be, if it is another user's."""
    return documents.read(file, format).data if os.access(file, os.R_OK) else {}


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
