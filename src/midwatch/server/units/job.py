"""What a service manager must know of one process, whichever manager it is."""

import math
import os
import re
import sys
import unicodedata
from pathlib import Path
from typing import Literal, NamedTuple

from midwatch.core.errors import ConfigError
from midwatch.core.toml import read_toml
from midwatch.server import checking, kinds
from midwatch.server import config as gateway_config
from midwatch.server.place import gateway_table
from midwatch.server.witness import config as witness_config

RESTART_S = 5
_CLOSING_S = 20  # after its drain a process gives itself 15 s, and must be let say so if it fails
_WITNESS_DRAIN_S = 10


class Job(NamedTuple):
    process: Literal["gateway", "witness"]
    name: str
    config: Path
    variables: tuple[str, ...]  # that the config reads
    checked: bool  # the config was loaded whole
    stop_s: int
    user: str | None  # None in a user's own manager

    @property
    def command(self) -> tuple[str, ...]:
        # Not resolved: it is by the link's own place that Python finds its environment.
        return (sys.executable, "-P", "-m", "midwatch", self.process, "-c", str(self.config))

    @property
    def environment_file(self) -> Path:
        return self.config.with_suffix(".env")


def read(config: Path, prefix: str, *, system: bool) -> Job:
    """Raises ConfigError for a config with which the unit would only restart for ever."""
    if not re.fullmatch(r"[A-Za-z0-9][\w-]{0,63}", prefix, re.ASCII):
        raise ConfigError("--name must be up to 64 letters, digits, - and _")
    values = read_toml(config)
    config = config.parent.resolve() / config.name  # systemd refuses a path with .. in it
    for path in (str(config), sys.executable):
        if not _is_writable(path):
            raise ConfigError(f"{path!r} holds a character that a unit cannot. Rename it.")
    variables = tuple(dict.fromkeys(checking.variables(values)))
    checked = all(variable in os.environ for variable in variables)
    is_witness = kinds.is_a("witness", config, values)
    process: Literal["gateway", "witness"] = "witness" if is_witness else "gateway"
    if is_witness:
        drain_s: float = _WITNESS_DRAIN_S
        if checked or not values.get("recipients"):
            _check_witness(config, whole=checked, trial=values.get("trial") is True)
    else:
        drain_s = gateway_table(config).only("drain").parse(gateway_config.Process).drain_s
        if checked:
            gateway_config.load(config)
    stop_s, user = math.ceil(drain_s) + _CLOSING_S, _owner(config) if system else None
    return Job(process, f"{prefix}-{process}", config, variables, checked, stop_s, user)


def _check_witness(config: Path, *, whole: bool, trial: bool) -> None:
    if whole:
        witness_config.load_to_run(config, trial=False)
    elif not trial:
        raise ConfigError(f"{config}: it would refuse to start. Add a [[recipients]] table")


def search_path() -> str:
    """A manager's own PATH is bare, and would not find an agent's or a check's command."""
    folders = [each for each in os.get_exec_path() if each.startswith("/") and _is_writable(each)]
    return ":".join(dict.fromkeys(folders)) or os.defpath


def _is_writable(text: str) -> bool:
    return not any(unicodedata.category(char) in ("Cc", "Cs", "Cn") for char in text)


def _owner(config: Path) -> str:
    try:
        return config.owner()
    except KeyError:
        raise ConfigError(f"{config} belongs to no known user. Use chown on it.") from None
