"""A policy file: its tables, and the checks that it must pass to be loaded."""

from collections.abc import Callable, Iterator
from datetime import datetime
from fnmatch import fnmatchcase
from functools import lru_cache
from pathlib import Path
from typing import Annotated, Literal, NamedTuple

from msgspec import field

from midwatch.core import config, expressions, toml
from midwatch.core.config import Settings, Table, Text
from midwatch.core.errors import ConfigError, InvalidInput
from midwatch.core.expressions import Expression, Variables
from midwatch.store import claims
from midwatch.store.journal import digest

OF_A_CALL: Variables = {"call": object, "context": object}
OF_A_RULE: Variables = {
    **OF_A_CALL,
    "history": object,
    "user_text": str,
    "now": datetime,
    "totals": object,
}
OF_A_RESULT: Variables = {"call": object, "result": object}
# What decides a call when no rule does.
DEFAULT, EXEMPT, HALT, ONCE = OURS = ("default", "exempt", "halt", "once")
_FIELDS = ("tool", "args", "text", "together")
_NAME_CHARS = 100


def _compiled(
    variables: Variables, how: Callable[[str, Variables], Expression] = expressions.condition
) -> Callable[[object], Expression]:
    def parse(value: object) -> Expression:
        compiled = how(config.text(value), variables)
        for name in set(compiled.fields("call")) - set(_FIELDS):
            raise ValueError(f"call has no {name!r}. It has: {', '.join(_FIELDS)}")
        return compiled

    return parse


def _each(parse: Callable[[object], Expression]) -> Callable[[object], tuple[Expression, ...]]:
    return lambda value: tuple(map(parse, config.strings(value)))


def _instant(value: object) -> datetime:
    if not isinstance(value, datetime) or value.tzinfo is None:
        raise ValueError("must be a time with its zone and no quotes, such as 2026-12-01T09:00:00Z")
    if not 1 < value.year < 9999:
        raise ValueError("must be in the years 2 to 9998")
    return value


Condition = Annotated[Expression, _compiled(OF_A_RULE)]
OfACall = Annotated[Expression, _compiled(OF_A_CALL, expressions.expression)]
OfAResult = Annotated[Expression, _compiled(OF_A_RESULT, expressions.expression)]
Names = Annotated[tuple[str, ...], config.strings]


class Rule(Settings, frozen=True, kw_only=True):
    name: Text
    when: Condition | None = None
    require: Condition | None = None
    approval: bool = False
    message: Text | None = None
    shadow: bool = False

    def __post_init__(self) -> None:
        if len(self.name) > _NAME_CHARS or not self.name.isprintable() or self.name in OURS:
            raise ValueError(f"name it with up to 100 plain characters, and not {'/'.join(OURS)}")


class Total(Settings, frozen=True, kw_only=True):
    when: Annotated[Expression, _compiled(OF_A_CALL)]
    add: OfACall | None = None
    per: OfACall | None = None
    period: Literal["hour", "day", "month", "ever"] = "day"


class Claim(Settings, frozen=True, kw_only=True):
    name: Text
    values: dict[str, OfAResult] = field(default_factory=dict)

    def __post_init__(self) -> None:
        try:
            claims.check(self.name, "-", dict.fromkeys(self.values, 0), None)
        except InvalidInput as error:
            raise ValueError(str(error)) from None


class Tool(Settings, frozen=True, kw_only=True):
    key: Names = ()
    empty_ok: bool = False
    expect: Annotated[tuple[Expression, ...], _each(_compiled(OF_A_RESULT))] = ()
    schema: Table | None = None
    claim: Claim | None = None
    timeout_s: config.Seconds = field(default=1_800, name="timeout")


class Case(Settings, frozen=True, kw_only=True):
    name: Text
    tool: Text
    args: Table | None = None
    text: str | None = None
    together: Annotated[int, config.count(0, 10**9)] = 1
    user_text: str | None = None
    context: Table | None = None
    history: tuple[Table, ...] = ()
    totals: Table | None = None
    now: Annotated[datetime, _instant] | None = None
    verdict: Literal["allow", "deny", "hold"]
    rule: Text | None = None


class Tables(Settings, frozen=True, kw_only=True):
    version: Annotated[str, str] = ""
    default: Literal["allow", "deny"] = "allow"
    shadow: bool = False
    exempt: Names = ()
    rules: tuple[Rule, ...] = ()
    totals: dict[str, Total] = field(default_factory=dict)
    tools: dict[str, Tool] = field(default_factory=dict)
    cases: tuple[Case, ...] = ()


class Policy(NamedTuple):
    tables: Tables
    text: str
    hash: str

    def is_exempt(self, tool: str) -> bool:
        return any(_matches(tool, pattern) for pattern in self.tables.exempt)

    def tool(self, name: str) -> Tool:
        """By its own name, or else by the first pattern that it fits."""
        tools = self.tables.tools
        fitting = (tool for pattern, tool in tools.items() if _matches(name, pattern))
        return tools.get(name) or next(fitting, _UNDECLARED)


_UNDECLARED = Tool()


def _matches(name: str, pattern: str) -> bool:
    return name == pattern or fnmatchcase(name, pattern)


def load(path: Path) -> Policy:
    """Raises ConfigError."""
    if not (text := toml.read_text(path)).strip():
        raise ConfigError(f'{path} is empty. To allow every call, write default = "allow"')
    return parse(text, path)


@lru_cache(maxsize=16)
def parse(text: str, path: Path) -> Policy:
    """A policy must mean the same wherever it is replayed, so it reads no environment."""
    table = Table(toml.parse(text, path), path, literal=True)
    tables = table.parse(Tables)
    for where, problem in _problems(tables):
        table.fail(where, problem)
    return Policy(tables, text, digest(text))


def _conditions(tables: Tables) -> Iterator[tuple[Rule, Expression]]:
    return ((rule, each) for rule in tables.rules for each in (rule.when, rule.require) if each)


def _problems(tables: Tables) -> Iterator[tuple[str, str]]:
    names = [rule.name for rule in tables.rules]
    for rule in tables.rules:
        if names.count(rule.name) > 1:
            yield f"rules[{rule.name}]", "two rules have this name"
        if not (rule.require or rule.approval or (rule.when and tables.default == "deny")):
            yield f"rules[{rule.name}]", "it does nothing. Add `require`, or `approval = true`"
    for rule, condition in _conditions(tables):
        for name in set(condition.fields("totals")) - tables.totals.keys():
            yield f"rules[{rule.name}]", f"there is no [totals.{name}]"
    for name, tool in tables.tools.items():
        if tool.key and any(_matches(name, pattern) for pattern in tables.exempt):
            yield f"tools.{name}", "it has a key, which would be ignored, since it is exempt"
        if tool.schema and (mistake := _schema_mistake(tool.schema)):
            yield f"tools.{name}.schema", mistake
    for case in tables.cases:
        if case.rule not in (None, *names, *OURS, *(f"totals.{name}" for name in tables.totals)):
            yield f"cases[{case.name}]", f"there is no rule {case.rule!r}"


def _schema_mistake(schema: Table) -> str | None:
    from jsonschema import Draft202012Validator, SchemaError

    try:
        Draft202012Validator.check_schema(schema.values)
    except SchemaError as error:
        return f"is no JSON Schema: {error.message}"
    return None
