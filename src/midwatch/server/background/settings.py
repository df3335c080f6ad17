"""The config's `[[schedules]]`, `[[sweeps]]` and `[memory]`."""

import shlex
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated

from msgspec import Struct, field
from msgspec.structs import replace

from midwatch.agents.openai import OpenAISettings
from midwatch.agents.processes import Target
from midwatch.core import config, limits, schedules
from midwatch.core.config import Seconds, Settings, Table, Text, Token, Url
from midwatch.core.errors import ConfigError, InvalidInput
from midwatch.core.rules import MemoryRules
from midwatch.core.schedules import Plan, Schedule
from midwatch.core.work import Address
from midwatch.gateway.intake import NO_TURNS
from midwatch.gateway.routing import Routes
from midwatch.store.background import memory

_MOST_BYTES_PER_CHAR = 4


class Sweep(Settings, frozen=True, kw_only=True):
    folder: Path
    idle_s: Seconds = field(default=86_400, name="idle")
    every_s: Annotated[float, config.duration("1m")] = field(default=3_600, name="every")


class MemorySettings(MemoryRules, frozen=True, kw_only=True):
    function: Target | None = None
    check: Target | None = None
    url: Url | None = None
    model: Text | None = None
    api_key: Token | None = None

    def __post_init__(self) -> None:
        if self.function and (self.url or self.model or self.api_key):
            raise ValueError("give either `function`, or a model with `url` and `model`")
        least = memory.tokens(_MOST_BYTES_PER_CHAR * (self.chunk_chars + self.notes_chars), self)
        if self.daily_tokens < least:
            raise ValueError(f"one chunk can take {least:,} tokens. Raise daily_tokens to that")
        members = [name for group in self.shared.values() for name in set(group)]
        if twice := sorted({name for name in members if members.count(name) > 1}):
            raise ValueError(f"{twice[0]} is in two of the `shared` groups")

    def scribe(self, table: Table, agent: object) -> OpenAISettings | None:
        """The model that keeps the notes. The agent's key goes nowhere but to the agent's URL."""
        if self.function:
            return None
        if self.url and self.model:
            return OpenAISettings(url=self.url, model=self.model, api_key=self.api_key)
        if self.url or not isinstance(agent, OpenAISettings):
            table.fail("memory", 'give `url` and `model`, or function = "module:function"')
        key = self.api_key or agent.api_key
        return OpenAISettings(url=agent.url, model=self.model or agent.model, api_key=key)


class _Named(Settings, frozen=True):
    name: Text


class Declared(Struct, frozen=True):
    """One of `[[schedules]]`, or else why it cannot be used."""

    wish: Schedule | str
    written: str = ""  # its command, before any ${NAME} is replaced by what may be a secret


def read_schedules(top: Table, tables: Sequence[Table]) -> dict[str, Declared]:
    """A job that has a name can be reported under it, and need not stop the others."""
    if len(tables) > limits.SCHEDULES:
        top.fail("schedules", f"there can be at most {limits.SCHEDULES:,}")
    found: dict[str, Declared] = {}
    for table in tables:
        name = table.only("name").parse(_Named).name
        if not schedules.is_name(name):
            table.fail("name", schedules.NAME_RULE)
        if name in found:
            table.fail("name", "two schedules have this name")
        try:
            wish, words = replace(table.parse(Schedule), name=name), table.values.get("command", "")
            found[name] = Declared(wish, words if isinstance(words, str) else shlex.join(words))
        except ConfigError as error:
            found[name] = Declared(str(error).partition(f"schedules[{name}].")[2] or str(error))
    return found


def plan_for(wish: Schedule, routes: Routes, *, takes_turns: bool) -> Plan:
    def destination(to: str) -> Address:
        return routes.destination(to.strip())

    schedules.check_name(wish.name)
    if wish.prompt is not None and not takes_turns:
        raise InvalidInput(f"prompt: {NO_TURNS}")
    return schedules.plan(wish, destination)


def plans(
    declared: Mapping[str, Declared], routes: Routes, *, takes_turns: bool
) -> dict[str, Plan | str]:
    def one(job: Declared) -> Plan | str:
        if isinstance(job.wish, str):
            return job.wish
        try:
            plan = plan_for(job.wish, routes, takes_turns=takes_turns)
        except InvalidInput as error:
            return str(error)
        envelope = replace(plan.envelope, background=replace(plan.envelope.background, command=()))
        return replace(plan, text=job.written or plan.text, envelope=envelope)

    return {name: one(job) for name, job in declared.items()}


def commands(declared: Mapping[str, Declared]) -> dict[str, tuple[str, ...]]:
    wishes = (job.wish for job in declared.values() if isinstance(job.wish, Schedule))
    return {wish.name: wish.command for wish in wishes if wish.command}
