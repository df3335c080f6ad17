"""Turns TOML tables into typed settings. A mistake names the file, the key and the likely fix."""

import difflib
import os
import re
import shlex
import types
from collections.abc import Callable, Collection, Iterable, Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, NoReturn, TypeVar, Union, get_args, get_origin
from urllib.parse import urlsplit

import msgspec
from msgspec import Struct

from midwatch.core.errors import ConfigError
from midwatch.core.secrets import Secret

S = TypeVar("S", bound=Struct)

_VARIABLE = re.compile(r"\$(\$?)\{([^}]*)(\}?)")  # it takes an open one too, to stay linear
_UNITS = {"ms": 0.001, "s": 1, "m": 60, "h": 3_600, "d": 86_400}
_KINDS = {str: "text in quotes", int: "a whole number", bool: "true or false"}


class Settings(Struct, frozen=True, kw_only=True):
    """One table of a config file.

    A field annotated `Annotated[T, parse]` is read by `parse`, which raises ValueError with the
    fix. `__post_init__` may do the same for a rule about several keys.
    """


class Table:
    """A table that has not been interpreted yet, and knows where it came from.

    In a `literal` one, ${NAME} is plain text.
    """

    def __init__(
        self,
        values: Mapping[str, Any],
        file: Path,
        prefix: str = "",
        top_keys: Collection[str] = (),
        *,
        literal: bool = False,
    ) -> None:
        self.values = values
        self.file = file
        self._prefix = prefix
        self._top_keys = top_keys
        self._literal = literal

    def _within(self, values: Mapping[str, Any], prefix: str) -> "Table":
        return Table(values, self.file, prefix, self._top_keys, literal=self._literal)

    def fail(self, key: str, problem: str) -> NoReturn:
        where = (self._prefix + key).rstrip(".")
        raise ConfigError(
            f"{self.file}: {where}: {problem}" if where else f"{self.file}: {problem}"
        )

    def only(self, *keys: str) -> "Table":
        values = {key: value for key, value in self.values.items() if key in keys}
        return self._within(values, self._prefix)

    def parse(self, shape: type[S]) -> S:
        fields = {field.encode_name: field for field in msgspec.structs.fields(shape)}
        if not self._prefix:
            self._top_keys = fields
        for key in self.values:
            if key not in fields:
                if key in self._top_keys:
                    self.fail(key, "belongs at the top of the file, above the first [table]")
                self.fail(key, f"unknown key. {_suggest(key, fields)}{self._if_dotted(key)}")
        found = {}
        for key, field in fields.items():
            if key in self.values:
                found[field.name] = self._read(key, self.values[key], field.type)
            elif field.required:
                example = f"a [{key}] table" if field.type is Table else f"{key} = ..."
                self.fail(key, f"missing. Add {example}")
        try:
            return shape(**found)
        except ValueError as error:
            self.fail("", str(error))

    def _if_dotted(self, key: str) -> str:
        """TOML takes `prices.gpt-4.1` for a table `1` within `gpt-4`."""
        above, _, name = self._prefix.removesuffix(".").rpartition(".")
        if not (above and isinstance(self.values[key], dict)) or name.endswith("]"):
            return ""
        return f'\nA name that holds a dot needs quotes: {above}."{name}.{key}"'

    def parse_kind(self, kinds: Mapping[str, type[S]], default: str | None = None) -> S:
        """Parse a table whose `kind` decides which keys it has."""
        kind = self._read("kind", self.values["kind"], str) if "kind" in self.values else default
        if kind is None:
            self.fail("kind", f"missing. Choose from: {', '.join(kinds)}")
        if kind not in kinds:
            self.fail("kind", f"unknown kind {kind!r}. {_suggest(kind, kinds)}")
        return self.only(*(key for key in self.values if key != "kind")).parse(kinds[kind])

    def _read(self, key: str, value: object, shape: Any) -> Any:
        try:
            return self._convert(key, value, shape)
        except ValueError as error:
            self.fail(key, str(error))
        except RuntimeError as error:  # as Path.expanduser has it
            self.fail(key, f"{error} For your own home, write ~/ with its slash.")

    def _convert(self, key: str, value: object, shape: Any) -> Any:
        origin, args = get_origin(shape), get_args(shape)
        if origin in (Union, types.UnionType):  # only ever `T | None`, and TOML has no None
            return self._convert(key, value, args[0])
        if origin is tuple:  # only ever of tables
            if not isinstance(value, list) or not all(isinstance(item, dict) for item in value):
                raise ValueError(f"must be a list of tables, each written [[{key}]]")
            return tuple(
                self._read(f"{key}[{_label(item, number)}]", item, args[0])
                for number, item in enumerate(value, 1)
            )
        if origin is dict or shape is Table or _is_settings(shape):
            if not isinstance(value, dict):
                raise ValueError(f"must be a table, written [{self._prefix}{key}]")
            table = self._within(value, f"{self._prefix}{key}.")
            if origin is dict:
                return {name: table._read(name, item, args[1]) for name, item in value.items()}
            return table if shape is Table else table.parse(shape)
        value = value if self._literal else _expand(value)
        if origin is Annotated:
            found = args[1](value)
            return self.file.absolute().parent / found if isinstance(found, Path) else found
        if origin is Literal:
            if value not in args:
                raise ValueError(f"unknown value {value!r}. {_suggest(str(value), args)}")
            return value
        if shape is Path:
            return self.file.absolute().parent / Path(_path(value)).expanduser()
        return _expect(value, shape)


def _label(table: Mapping[str, object], number: int) -> object:
    name = table.get("name")
    return name if isinstance(name, str) and re.fullmatch(r"[\w .-]{1,64}", name) else number


def _is_settings(shape: object) -> bool:
    return isinstance(shape, type) and issubclass(shape, Settings)


def _suggest(word: str, choices: Iterable[str]) -> str:
    close = difflib.get_close_matches(word.lower(), list(choices), n=1)
    if close:
        return f"Did you mean {close[0]!r}?"
    return f"Choose from: {', '.join(choices)}" if choices else "Remove it."


def variables_in(value: str) -> list[str]:
    return [name for escaped, name, closed in _VARIABLE.findall(value) if closed and not escaped]


def _expand(value: object) -> object:
    """Replace ${NAME} from the environment. $${NAME} stands for itself."""

    def replace(found: re.Match[str]) -> str:
        if not found[3]:
            return found[0]
        if found[1]:
            return found[0][1:]
        if found[2] not in os.environ:
            raise ValueError(
                f"the environment variable {found[2]} is not set. Export it, or write the value."
            )
        return os.environ[found[2]]

    if isinstance(value, list):
        return [_expand(item) for item in value]
    return _VARIABLE.sub(replace, value) if isinstance(value, str) else value


def _expect(value: object, shape: type[Any]) -> Any:
    if type(value) is not shape:
        raise ValueError(f"must be {_KINDS[shape]}")
    if isinstance(value, str) and "\0" in value:
        raise ValueError("holds a NUL character")
    return value


def text(value: object) -> str:
    if not (found := str(_expect(value, str)).strip()):
        raise ValueError("is empty. Give it a value (is its environment variable empty?)")
    return found


def _path(value: object) -> str:
    if not (path := text(value)).isprintable():
        raise ValueError("holds a control character. Write a Windows path in single quotes.")
    try:
        os.fsencode(path)
    except UnicodeEncodeError:
        raise ValueError("cannot be a file's name in this locale. Set LANG=C.UTF-8.") from None
    return path


def strings(value: object) -> tuple[str, ...]:
    if not isinstance(value, list):
        raise ValueError('must be a list, such as ["a", "b"]')
    return tuple(_expect(item, str) for item in value)


def command(value: object) -> tuple[str, ...]:
    if isinstance(value, list):
        words = strings(value)
    else:
        words = tuple(shlex.split(text(value), posix=os.name == "posix"))
        if {"|", "&&", "||", ";", ">", "<"} & set(words):
            raise ValueError('is not run by a shell. For a pipeline write ["sh", "-c", "..."]')
    if not words or not words[0]:
        raise ValueError("names no program")
    if "\u00a0" in words[0]:
        raise ValueError("holds a non-breaking space, as text from a web page may. Type it again.")
    return words


def token(value: object) -> Secret:
    found = Secret(text(value))
    if not re.fullmatch(r"[!-~]+", found):
        raise ValueError("holds a space or a non-ASCII character. Copy it again.")
    return found


def is_url(found: str, schemes: Collection[str] = ("http", "https")) -> bool:
    """urllib's own errors quote the port, which is a password where an @ is missing or late."""
    try:
        parts = urlsplit(found)
        return parts.scheme in schemes and bool(parts.hostname) and parts.port != 0
    except ValueError:
        return False


def url(value: object) -> str:
    if not is_url(found := text(value).rstrip("/")):
        raise ValueError('must be an address such as "http://127.0.0.1:8080"')
    parts = urlsplit(found)
    if parts.query or parts.fragment or re.search(r"\s", found):
        raise ValueError("must hold no space, ? or #")
    return found


def count(least: int, most: int) -> Callable[[object], int]:
    def parse(value: object) -> int:
        if isinstance(value, str) and value.strip().isdecimal():  # as ${NAME} gives it
            value = int(value)
        if not least <= (number := int(_expect(value, int))) <= most:
            raise ValueError(f"must be from {least:,} to {most:,}")
        return number

    return parse


def duration(least: str = "1s") -> Callable[[object], float]:
    def parse(value: object) -> float:
        if not _seconds(least) <= (seconds := _seconds(value)) <= _seconds("36500d"):
            raise ValueError(f'must be from "{least}" to "36500d"')
        return seconds

    return parse


def _seconds(value: object) -> float:
    piece = r"(\d+(?:\.\d+)?) ?(ms|s|m|h|d) ?"
    if not isinstance(value, str) or not re.fullmatch(f"(?:{piece})+", value.strip()):
        raise ValueError('must be a duration with its unit, such as "90s", "15m", "24h" or "30d"')
    return sum(float(number) * _UNITS[unit] for number, unit in re.findall(piece, value))


Text = Annotated[str, text]
Token = Annotated[Secret, token]
Url = Annotated[str, url]
Seconds = Annotated[float, duration()]
