"""Finding the agents on this machine, and the check that suits each."""

import importlib
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from midwatch.core.config import Table
from midwatch.core.errors import NotFound
from midwatch.core.paths import exists, is_dir
from midwatch.homes import gateway
from midwatch.witness.checks.base import Check
from midwatch.witness.checks.kinds import KINDS

_MODULES = {"midwatch": "gateway", "openclaw": "openclaw", "hermes": "hermes"}


class Home(NamedTuple):
    kind: str
    path: Path


def usual() -> list[Home]:
    found = (
        Home(kind, path.resolve())
        for kind, name in _MODULES.items()
        for path in importlib.import_module(f"midwatch.homes.{name}").usual_homes()
    )
    return list(dict.fromkeys(found))


def at(path: Path) -> list[Home]:
    """`path` is an agent's home, a gateway's config, or a folder that holds one of those."""
    path = path.expanduser()
    if not exists(path):
        raise NotFound(f"{path} does not exist")
    if found := _recognised([path]):
        return found
    return _recognised([gateway.state_folder(path), path / ".hermes", path / ".openclaw"])


def _recognised(paths: Iterable[Path | None]) -> list[Home]:
    return [
        Home(kind, path.resolve())
        for path in paths
        if path and is_dir(path)
        for kind, name in _MODULES.items()
        if importlib.import_module(f"midwatch.homes.{name}").is_home(path)
    ]


def tables(homes: Iterable[Home]) -> list[dict[str, str]]:
    """As they would stand in a config."""
    found: list[dict[str, str]] = []
    for kind, path in homes:
        name, number = "gateway" if kind == "midwatch" else kind, 1
        number += sum(table["kind"] == kind for table in found)
        name += f"-{number}" if number > 1 else ""
        found.append({"name": name, "kind": kind, "home": str(path).replace("${", "$${")})
    return found


def checks(homes: Iterable[Home]) -> dict[str, Check]:
    return {t["name"]: Table(t, Path("check"), "home.").parse_kind(KINDS) for t in tables(homes)}
