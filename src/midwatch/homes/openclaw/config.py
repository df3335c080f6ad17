"""openclaw.json as OpenClaw sees it: with its `$include`s, and its variables."""

import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

from midwatch.core.errors import ConfigError, NotFound
from midwatch.core.paths import exists, is_file
from midwatch.homes import documents, openclaw
from midwatch.homes.documents import mapping
from midwatch.homes.documents.spans import Key
from midwatch.homes.wiring import Change, text

_INCLUDE = "$include"
_DEEPEST = 10
_VARIABLE = re.compile(r"\$(\$?)\{([A-Z_][A-Z0-9_]*)\}")


class Unset(ConfigError):
    """A value needs a variable that only OpenClaw's own process has."""


def _of_channels(key: Key) -> bool:
    deepest = 4 if key[1:3] == ("telegram", "accounts") else 2
    return key[:1] in ((), ("channels",), ("env",), ("proxy",)) and len(key) <= deepest


class Config:
    def __init__(
        self, named: Path | None, concerns_us: Callable[[Key], bool] = _of_channels
    ) -> None:
        self._concerns_us = concerns_us
        self.home, self.path = _find(named)
        self._files: dict[Path, dict[str, Any]] = {}
        self.data = mapping(self._whole(self.path, self._file(self.path), 0))
        self.dotenv = documents.read(self.home / ".env", "env")
        block = mapping(self.data, "env") | mapping(self.data, "env", "vars")
        own = {name: value for name, value in block.items() if isinstance(value, str)}
        if self.home == Path.home() / ".openclaw":
            own |= documents.read(Path.home() / ".config/openclaw/gateway.env", "env").data
        self.env: dict[str, str] = own | self.dotenv.data | os.environ

    def expand(self, value: object) -> str:
        return _VARIABLE.sub(lambda m: m[0][1:] if m[1] else self.variable(m[2]), text(value))

    def variable(self, name: str) -> str:
        if not (value := text(self.env.get(name))):
            raise Unset(f"{name} is set neither in {self.dotenv.path} nor in this shell. Export it")
        return value

    def change(self, key: Key, value: str) -> Change:
        """In the file that owns the key. Beside an `$include` it would work too, but OpenClaw
        could then no longer save that part of its own config."""
        file, start, depth = self.path, 0, 0
        node = self._file(file)
        while depth < len(key):
            if key[depth] in node or not (included := _included(file, node)):
                node, depth = mapping(node, key[depth]), depth + 1
                continue
            wholes = {
                each: self._whole(each, self._file(each), 0, key[:depth]) for each in included
            }
            owners = [each for each in included if key[depth] in wholes[each]]
            file, start = (owners or included)[-1], depth
            node = self._file(file)
        return Change(file, "json5", key[start:], value)

    def _file(self, path: Path) -> dict[str, Any]:
        if path not in self._files:
            if not exists(path):
                raise ConfigError(f"{self.path} includes {path}, which does not exist")
            self._files[path] = documents.read(path, "json5").data
        return self._files[path]

    def _whole(self, file: Path, node: Any, depth: int, key: Key = ()) -> Any:
        """Only the parts that concern us are followed: another's include may hold anything."""
        if not isinstance(node, dict) or not self._concerns_us(key):
            return node
        if depth > _DEEPEST:
            raise ConfigError(f"{file}: {_INCLUDE} goes round in a circle, or over {_DEEPEST} deep")
        whole: Any = {}
        for other in _included(file, node):
            whole = _merged(whole, self._whole(other, self._file(other), depth + 1, key))
        own = {k: self._whole(file, v, depth, (*key, k)) for k, v in node.items() if k != _INCLUDE}
        return _merged(whole, own)


def _included(file: Path, node: dict[str, Any]) -> list[Path]:
    named = node.get(_INCLUDE, [])
    names = named if isinstance(named, list) else [named]
    if not all(isinstance(name, str) and "\0" not in name for name in names):
        raise ConfigError(f"{file}: {_INCLUDE} must be a path, or a list of paths")
    return [Path(os.path.normpath(file.parent / name)) for name in names]


def _merged(under: Any, over: Any) -> Any:
    if isinstance(under, list) and isinstance(over, list):
        return under + over
    if isinstance(under, dict) and isinstance(over, dict):
        return under | {key: _merged(under.get(key), value) for key, value in over.items()}
    return over


def _find(named: Path | None) -> tuple[Path, Path]:
    """The state folder, and the config."""
    if named:
        home = named.expanduser().absolute()
        home = home / ".openclaw" if is_file(home / ".openclaw/openclaw.json") else home
    else:
        home, found = openclaw.places()[0], openclaw.usual_homes()
        if len(found) == 1 and not text(os.environ.get("OPENCLAW_STATE_DIR")):
            home = found[0]
    path = home / "openclaw.json"
    if (elsewhere := text(os.environ.get("OPENCLAW_CONFIG_PATH"))) and not (named and exists(path)):
        path = Path(elsewhere).expanduser().absolute()
    if not exists(path):
        raise NotFound(f"{path} does not exist. Name OpenClaw's state folder with --home.")
    return home, path
