"""What is drilled: how to start it, and which further commands it has."""

import difflib
import re
from collections.abc import Mapping
from pathlib import Path, PurePosixPath
from typing import Annotated, NamedTuple

from msgspec import field

from midwatch.core import config
from midwatch.core.config import Seconds, Settings, Table, Text
from midwatch.core.errors import ConfigError
from midwatch.core.toml import read_toml

BUILT_IN = Path(__file__).parent / "targets"
PLACEHOLDERS = (
    "telegram_url",
    "telegram_token",
    "model_url",
    "home",
    "port",
    "users",
    "python",
    "now",
    "chat",
    "text",
    "backup",
)
_PLACEHOLDER = re.compile(r"(?<!\$)\{([a-z_]+)\}")

Command = Annotated[tuple[str, ...], config.command]


def _pattern(value: object) -> str:
    try:
        re.compile(text := config.text(value))
    except re.error as error:
        raise ValueError(f"is not a regular expression ({error})") from None
    return text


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

    def __post_init__(self) -> None:
        for name in (*self.files, *self.stores):
            path = PurePosixPath(name.replace("\\", "/"))
            if path.is_absolute() or ".." in path.parts or ":" in name or not path.parts:
                raise ValueError(f"{name!r} must be a path inside the throwaway home")
        if self.health and not re.match(r"http://(127\.0\.0\.1|localhost)[:/]", self.health):
            raise ValueError('health must be such as "http://127.0.0.1:{port}/health"')
        for text in (*self.start, *self.env.values(), self.health or ""):
            for name in set(_PLACEHOLDER.findall(text)) - set(PLACEHOLDERS):
                if text == f"{{{name}}}" or difflib.get_close_matches(name, PLACEHOLDERS, 1, 0.85):
                    raise ValueError(f"{{{name}}} is not one of: {', '.join(PLACEHOLDERS)}")


class Named(NamedTuple):
    name: str
    file: Path
    target: Target


def load(given: str) -> Named:
    """A built-in target is a file like any other, and gets no other treatment."""
    built_in = {file.stem: file for file in BUILT_IN.glob("*.toml")}
    file = built_in.get(given) or Path(given).expanduser()
    if not file.exists():
        raise ConfigError(f"{given} is not a file, nor one of: {', '.join(sorted(built_in))}")
    return Named(given, file.absolute(), read(file))


def read(file: Path) -> Target:
    return Table(read_toml(file), file).parse(Target)


def fill(text: str, values: Mapping[str, object]) -> str:
    """Other braces stay, so that a value can hold JSON or a program."""
    return _PLACEHOLDER.sub(lambda found: str(values.get(found[1], found[0])), text)
