"""Finds as many of a file's mistakes as it can in one go. It starts nothing, and only reads."""

import os
import pkgutil
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from midwatch.core.clock import Clock
from midwatch.core.config import Table, variables_in
from midwatch.core.errors import ConfigError, MidwatchError
from midwatch.core.secrets import redact
from midwatch.core.toml import read_toml
from midwatch.core.work import Address
from midwatch.gateway.routing import Routes
from midwatch.server.kinds import Kind

if TYPE_CHECKING:
    from midwatch.server.background.settings import Declared

_SHORTEST_SECRET = 6


def mistakes(kind: Kind, path: Path, values: Mapping[str, object]) -> list[str]:
    """Each once, and with nothing that the file takes from the environment."""
    found = _Mistakes()
    with found.noted():
        pkgutil.resolve_name(f"midwatch.{kind.reader}")(path)
    said = [str(error) for error in found.errors]
    for name in variables(values):
        if len(value := os.environ.get(name, "").strip()) >= _SHORTEST_SECRET:
            said = [each.replace(value, f"${{{name}}}") for each in said]
    return list(dict.fromkeys(map(redact, said)))


def variables(value: object) -> Iterator[str]:
    if isinstance(value, str):
        yield from variables_in(value)
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from variables(item)


class _Mistakes:
    def __init__(self) -> None:
        self.errors: list[Exception] = []

    @contextmanager
    def noted(self) -> Iterator[None]:
        try:
            yield
        except* (MidwatchError, OSError) as group:
            self.errors += group.exceptions

    def raise_any(self, table: Table) -> None:
        """With the unset variables that lie behind a table's first mistake."""
        if not self.errors:
            return
        said = " ".join(map(str, self.errors))
        for name in variables(table.values):
            if name not in os.environ and f"variable {name} " not in said:
                with self.noted():
                    table.fail("", f"the environment variable {name} is not set")
        raise ExceptionGroup(str(table.file), self.errors)


class _Anywhere(Routes):
    """For a config whose channels are not known."""

    def destination(self, conversation: str) -> Address:
        return self.address(conversation)


def gateway(path: Path) -> None:
    from midwatch.agents.base import AgentSettings
    from midwatch.server import config
    from midwatch.server.background.settings import read_schedules
    from midwatch.server.place import gateway_table

    table, found = gateway_table(path), _Mistakes()
    for key in table.values:
        with found.noted():
            part = table.only(key).parse(config.File)
            for name, each in part.channels.items():
                with found.noted():
                    config.read_channel(name, each)
            for name, each in part.agents.items():
                with found.noted():
                    config.read_named_agent(name, each)
            if part.agent:
                config.read_agent(part.agent)
            found.errors += _broken(path, read_schedules(table, part.schedules), _Anywhere({}))
            part.store()  # which says so if its driver is missing
    with found.noted():
        loaded = config.load(path)
        routes = Routes({name: each.build(name, Clock()) for name, each in loaded.channels.items()})
        takes_turns = isinstance(loaded.agent, AgentSettings)
        found.errors += _broken(path, loaded.schedules, routes, takes_turns=takes_turns)
    found.raise_any(table)


def _broken(
    path: Path, declared: "Mapping[str, Declared]", routes: Routes, *, takes_turns: bool = True
) -> Iterable[ConfigError]:
    """A gateway would start with these, and only then report them."""
    from midwatch.server.background.settings import plans

    for name, plan in plans(declared, routes, takes_turns=takes_turns).items():
        if isinstance(plan, str):
            yield ConfigError(f"{path}: schedules[{name}]: {plan}")


def witness(path: Path) -> None:
    from midwatch.server.witness import config
    from midwatch.witness.checks.kinds import KINDS

    table, found = Table(read_toml(path), path), _Mistakes()
    for key in table.values:
        with found.noted():
            for each in table.only(key).parse(config.File).checks:
                with found.noted():
                    each.parse_kind(KINDS)
    with found.noted():
        config.load_to_run(path, trial=False)
    found.raise_any(table)
