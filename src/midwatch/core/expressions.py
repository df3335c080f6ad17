"""CEL, the one expression language: compiled when a config is loaded, with errors as values."""

import difflib
import json
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from functools import cache, lru_cache
from itertools import islice
from typing import Any

from midwatch.core.limits import storable
from midwatch.core.secrets import excerpt

# Each variable's type: str, int, bool, datetime, or `object` for any value. Declare a number as
# `object` unless it is always whole: CEL compares 1 with 1.5 only when it does not know the types.
Variables = Mapping[str, type]

_SOURCE_CHARS = 10_000
_SHOWN_VALUES = 6
_SHOWN_ITEMS = 10
_STEP = r"""\s*\.\s*(\w+)\b(?!\s*\()|\[(\d+)\]|\['([^'\\]*)'\]|\["([^"\\]*)"\]"""
_TOKEN = re.compile(
    r"""(?is:b?r(?P<raw>'{3}|"{3}|'|").*?(?P=raw))"""
    r"""|(?is:b?(?P<quote>'{3}|"{3}|'|")(?:\\.|[^\\])*?(?P=quote))"""
    r"|//[^\n]*|\.\s*\w+"
    rf"|(?P<name>\w+)\b(?!\s*\()(?P<steps>(?:{_STEP})*)|\w+"
)


@dataclass(frozen=True, slots=True)
class Failed:
    """What an expression gives when it has no value. As a variable, it fails whatever reads it."""

    reason: str


@dataclass(frozen=True, slots=True)
class Expression:
    source: str
    names: frozenset[str] = field(compare=False, repr=False)  # the variables that it reads
    _program: Any = field(compare=False, repr=False)
    _instants: frozenset[str] = field(compare=False, repr=False)

    def evaluate(self, values: Mapping[str, object]) -> object:
        """Its value, or Failed. It never raises."""

        def run() -> Any:
            data = {
                name: value if name in self._instants else plain(value)
                for name, value in values.items()
                if name in self.names and not isinstance(value, Failed)
            }
            return self._program.eval(data=data)

        return self._outcome(run, values)

    def fields(self, variable: str) -> Iterator[str]:
        """Those that it names right after `variable`."""
        for token in _TOKEN.finditer(self.source):
            if token["name"] == variable and (step := re.match(_STEP, token["steps"])):
                yield step[1] or step[2] or step[3] or step[4] or ""

    def _outcome(self, run: Callable[[], Any], values: Mapping[str, object]) -> object:
        try:
            found = run()
            if found.type().name() != "ERROR":
                return found.plain_value()
            given = (value for name, value in values.items() if name in self.names)
            absent = (value for value in given if isinstance(value, Failed))
            return next(absent, None) or Failed(_reason(found.plain_value()))
        except RecursionError:
            return Failed("a value is nested too deeply")
        except (RuntimeError, ValueError, OverflowError) as error:
            return Failed(_reason(str(error)))

    def objection(self, values: Mapping[str, object]) -> str | None:
        """None if it is true. Anything else is explained, with the values that it saw."""
        outcome = self.evaluate(values)
        return None if outcome is True else self.explain(outcome, values)

    def explain(self, outcome: object, values: Mapping[str, object]) -> str:
        if isinstance(outcome, Failed):
            said = f"could not be worked out ({outcome.reason})"
        else:
            said = "is false" if outcome is False else f"gives {show(outcome)}, not true or false"
        seen = dict(islice(self._seen(values), 10 * _SHOWN_VALUES))
        shown = [f"{path} = {show(value)}" for path, value in islice(seen.items(), _SHOWN_VALUES)]
        return f"`{excerpt(self.source)}` {said}" + (f": {', '.join(shown)}" if shown else "")

    def _seen(self, values: Mapping[str, object]) -> Iterator[tuple[str, object]]:
        """Each path that it names, such as json.items[0].id, as far as that path exists."""
        for token in _TOKEN.finditer(self.source):
            path = token["name"]
            if path not in self.names or isinstance(values.get(path, Failed("")), Failed):
                continue
            value: Any = values[path]
            for step in re.finditer(_STEP, token["steps"]):
                key = int(step[2]) if step[2] else step[1] or step[3] or step[4]
                in_list = isinstance(value, list) and isinstance(key, int) and key < len(value)
                if not in_list and not (isinstance(value, Mapping) and key in value):
                    break
                path, value = path + step[0].strip(), value[key]
            yield path, value


class Scope:
    """Values that are `plain` already, and that the runtime takes in once for many expressions."""

    def __init__(self, variables: Variables, values: Mapping[str, object]) -> None:
        self.values = values
        known = {name: value for name, value in values.items() if not isinstance(value, Failed)}
        self._activation = _environment(tuple(variables.items())).Activation(known)

    def evaluate(self, compiled: Expression) -> object:
        """Its value, or Failed. It never raises."""
        return compiled._outcome(lambda: compiled._program.eval(self._activation), self.values)


def expression(source: str, variables: Variables) -> Expression:
    """Raises ValueError, which names the mistake and the likely fix."""
    return _compile(source.strip(), tuple(variables.items()))


def condition(source: str, variables: Variables) -> Expression:
    """The same, for an expression that must give true or false."""
    compiled = expression(source, variables)
    if (kind := compiled._program.return_type().name()) not in ("BOOL", "DYN"):
        raise ValueError(
            f"`{excerpt(source)}` gives {kind.lower()}, not true or false. "
            "Compare it with something."
        )
    return compiled


@lru_cache(maxsize=512)
def _compile(source: str, variables: tuple[tuple[str, type], ...]) -> Expression:
    if not 0 < len(source) <= _SOURCE_CHARS or storable(source) != source:
        raise ValueError(f"an expression must be text of 1 to {_SOURCE_CHARS:,} characters")
    declared = dict(variables)
    try:
        program = _environment(variables).compile(source)
    except RuntimeError as error:
        raise ValueError(f"`{excerpt(source)}`: {_mistake(source, str(error), declared)}") from None
    names = frozenset(token["name"] for token in _TOKEN.finditer(source)).intersection(declared)
    instants = frozenset(name for name in names if declared[name] is datetime)
    return Expression(source, names, program, instants)


@cache
def _environment(variables: tuple[tuple[str, type], ...]) -> Any:
    from cel_expr_python import cel
    from cel_expr_python.ext import ext_strings

    kinds = cel.Type
    known = {str: kinds.STRING, int: kinds.INT, bool: kinds.BOOL, datetime: kinds.TIMESTAMP}
    declared = {name: known.get(kind, kinds.DYN) for name, kind in variables}
    return cel.NewEnv(variables=declared, extensions=[ext_strings.ExtStrings()])


def _mistake(source: str, error: str, variables: Variables) -> str:
    if unknown := re.search(r"undeclared reference to '(\w+)", error):
        word = unknown[1]
        if re.search(rf"\b{word}\s*\(", source):
            return f"CEL has no function {word!r}. It has size, contains, matches, has and others."
        if close := difflib.get_close_matches(word, [*variables, "true", "false", "null"], n=1):
            return f"unknown variable {word!r}. Did you mean {close[0]!r}?"
        return f"unknown variable {word!r}. Put text in quotes, or use: {', '.join(variables)}"
    place = re.search(r"<input>:\d+:(\d+): (.*)", error)
    said = f"{_reason(place[2])}, at column {place[1]}." if place else _reason(error)
    if "Syntax error" in error:
        return f"{said} CEL is written with ==, &&, || and !, and straight quotes."
    return said


def _reason(error: str) -> str:
    if "Iteration budget" in error:
        return "it takes more than 10,000 steps through lists"
    return excerpt(re.sub(r"^[A-Z_]+: | \[[A-Z_]+\]$", "", error))


def plain(value: object) -> object:
    """`value` in the few types that the runtime takes inside a variable of no declared type.

    It would cut a string short at a NUL, and refuse a whole map for one tuple or date in it.
    """
    match value:
        case None | bool() | float() | bytes():
            return value
        case str():
            return storable(str(value))
        case int():
            return value if -(2**63) <= value < 2**63 else float(value)
        case Mapping():
            return {storable(str(key)): plain(item) for key, item in value.items()}
        case list() | tuple():
            return [plain(item) for item in value]
        case Decimal():
            whole = value.is_finite() and value.adjusted() < 18 and value == int(value)
            return int(value) if whole else float(value)
        case datetime() if value.tzinfo:
            return value.astimezone(UTC).isoformat().replace("+00:00", "Z")
        case date():
            return value.isoformat()
        case timedelta():
            return value.total_seconds()
    return storable(str(value))


def show(value: object) -> str:
    """A value for a person: short, on one line, and without secrets."""
    return excerpt(json.dumps(_sample(value, depth=3), ensure_ascii=False, default=repr), 300)


def _sample(value: object, depth: int) -> object:
    """Secrets go before the text is escaped, which would disguise them."""
    if isinstance(value, Mapping | list | tuple) and value and not depth:
        return "..."
    if isinstance(value, Mapping):
        items = islice(value.items(), _SHOWN_ITEMS)
        kept = {excerpt(str(key)): _sample(item, depth - 1) for key, item in items}
        return kept | ({"...": f"{len(value):,} in all"} if len(value) > _SHOWN_ITEMS else {})
    if isinstance(value, list | tuple):
        more = [f"... {len(value):,} in all"] if len(value) > _SHOWN_ITEMS else []
        return [_sample(item, depth - 1) for item in value[:_SHOWN_ITEMS]] + more
    if isinstance(value, str | bytes):
        return excerpt(value)
    return str(value) if isinstance(value, int) and value.bit_length() > 64 else plain(value)
