"""What is drilled: how to start it, and which further commands it has."""

import difflib
import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path, PurePosixPath
from typing import Annotated, Any, NamedTuple

from msgspec import field, to_builtins

from midwatch.core import config
from midwatch.core.config import Seconds, Settings, Table, Text
from midwatch.core.errors import ConfigError, describe
from midwatch.core.paths import exists
from midwatch.core.toml import read_toml

BUILT_IN = Path(__file__).parent / "targets"
_EVERYWHERE = (
    "telegram_url",
    "telegram_token",
    "model_url",
    "home",
    "port",
    "users",
    "python",
    "now",
)
_ONLY_IN = {"job": ("chat", "text", "soon"), "backup": ("backup",), "restore": ("backup",)}
PLACEHOLDERS = (*_EVERYWHERE, *_ONLY_IN["job"], "backup")
_PLACEHOLDER = re.compile(r"(?<!\$)\{([a-z_]+)\}")
_BRACED = re.compile(r"(?<!\$)\{([\w -]{1,30})\}")
_PROGRAMS = (".py", ".js", ".mjs", ".ts", ".sh")

Command = Annotated[tuple[str, ...], config.command]


def _pattern(value: object) -> str:
    try:
        re.compile(text := config.text(value))
    except re.error as error:
        raise ValueError(f"is not a regular expression ({error})") from None
    return text


def _check(paths: Iterable[str], health: str | None, texts: Iterable[str]) -> None:
    for name in paths:
        path = PurePosixPath(name.replace("\\", "/"))
        if path.is_absolute() or ".." in path.parts or ":" in name or not path.parts:
            raise ValueError(f"{name!r} must be a path inside the throwaway home")
    if health and not re.match(r"http://(127\.0\.0\.1|localhost)[:/]", health):
        raise ValueError('health must be such as "http://127.0.0.1:{port}/health"')
    for text in (*texts, health or ""):
        for name in set(_PLACEHOLDER.findall(text)) - set(PLACEHOLDERS):
            if text == f"{{{name}}}" or difflib.get_close_matches(name, PLACEHOLDERS, 1, 0.85):
                raise ValueError(f"{{{name}}} is not one of: {', '.join(PLACEHOLDERS)}")


class RelayTable(Settings, frozen=True, kw_only=True):
    """It has a {home} and a {port} of its own, and there serves the Bot API to the target."""

    start: Command
    files: dict[str, str] = field(default_factory=dict)
    health: config.Text | None = None

    def __post_init__(self) -> None:
        _check(self.files, self.health, self.start)


class Target(Settings, frozen=True, kw_only=True):
    start: Command
    env: dict[str, str] = field(default_factory=dict)
    files: dict[str, str] = field(default_factory=dict)  # written into the home before it starts
    health: config.Text | None = None
    version: Command | None = None
    stores: Annotated[tuple[str, ...], config.strings] = ()
    start_within_s: Seconds = field(default=60, name="start_within")
    patience_s: Seconds = field(default=40, name="patience")
    parallel: bool = True
    told: Annotated[str, _pattern] | None = None
    marked: Annotated[str, _pattern] | None = None
    skip: dict[str, Text] = field(default_factory=dict)
    job: Command | None = None
    upgrade: Command | None = None
    repair: Command | None = None
    backup: Command | None = None
    restore: Command | None = None
    relay: RelayTable | None = None

    def __post_init__(self) -> None:
        _check((*self.files, *self.stores), self.health, (*self.start, *self.env.values()))


class Named(NamedTuple):
    name: str
    file: Path
    target: Target


def load(given: str) -> Named:
    """A built-in target is a file like any other, and gets no other treatment."""
    file = _find(given, Path())
    if file.suffix in _PROGRAMS:
        raise ConfigError(
            f"{given} is a program. Name a TOML file, with `start` to run it and `env` to give it "
            "{telegram_url}, {telegram_token}, {model_url} and {home}"
        )
    return Named(given, file.absolute(), read(file)[0])


def read(file: Path) -> tuple[Target, Path]:
    """With the folder that its commands run from: that of the file which names `start`."""
    values, folder = _gather(file, ())
    return Table(values, file).parse(Target), folder


def _find(given: str, folder: Path) -> Path:
    built_in = {file.stem: file for file in BUILT_IN.glob("*.toml")}
    try:
        file = built_in.get(given) or folder / Path(given).expanduser()
        if exists(file):
            return file
        near = [given + end for end in (".toml", ".txt") if exists(Path(f"{file}{end}"))]
    except (OSError, RuntimeError) as error:  # the latter is for an unknown ~user
        raise ConfigError(f"{given} cannot be read: {describe(error)}") from None
    hint = f". Did you mean {near[0]}?" if near else ""
    raise ConfigError(f"{given} is not a file, nor one of: {', '.join(sorted(built_in))}{hint}")


def _gather(file: Path, above: tuple[Path, ...]) -> tuple[dict[str, Any], Path]:
    values = read_toml(file)
    if (name := values.pop("extends", None)) is None:
        return values, file.parent
    table, above = Table(values, file), (*above, file.resolve())
    if not isinstance(name, str) or not name:
        table.fail("extends", 'must name a built-in target or a file, as in extends = "hermes"')
    try:
        base = _find(name, file.parent)
    except ConfigError as error:
        table.fail("extends", str(error))
    if base.resolve() in above:
        table.fail("extends", f"{name} leads back to this file")
    inherited, folder = _gather(base, above)
    return _merged(inherited, values), file.parent if "start" in values else folder


def _merged(base: Any, over: Any) -> Any:
    if not (isinstance(base, dict) and isinstance(over, dict)):
        return over
    return base | {key: _merged(base.get(key), value) for key, value in over.items()}


def fill(text: str, values: Mapping[str, object]) -> str:
    """Other braces stay, so that a value can hold JSON or a program."""
    return _PLACEHOLDER.sub(lambda found: str(values.get(found[1], found[0])), text)


def slips(target: Target) -> Iterator[str]:
    """Likely mistakes. They are not refused, since a program's own braces can look the same."""
    said = {key: str(value) for key, value in to_builtins(target).items()}
    for key, text in said.items():
        filled = (*_EVERYWHERE, *_ONLY_IN.get(key, ()))
        for name in dict.fromkeys(_BRACED.findall(text)):
            near = difflib.get_close_matches(name.lower(), PLACEHOLDERS, 1, 0.75)
            if near and name not in filled:
                fix = (
                    f"Did you mean {{{near[0]}}}?"
                    if near[0] in filled
                    else "It has no value there."
                )
                yield f"In `{key}`, {{{name}}} was left as it is written. {fix}"
    if not any("{telegram_url}" in text for key, text in said.items() if key != "relay"):
        yield "Its file never gives it {telegram_url}, so it cannot find the fake Telegram."
