"""The way back: what each of the agent's settings was. It is written before anything changes,
and also when the lines are only printed, since a person may then make the change by hand."""

from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct

from midwatch.core.errors import ConfigError
from midwatch.core.files import read_bounded, write_private
from midwatch.homes import documents
from midwatch.homes.documents import Document, dig
from midwatch.homes.documents.formats import FormatName
from midwatch.homes.wiring import TELEGRAM, Change
from midwatch.server.attach import Agent


class Setting(Struct):
    key: tuple[str, ...]
    ours: list[str]  # more than one where the relay has moved
    was: Any  # None where it was not set
    spelling: str | None
    parents: int  # how many of the mappings above it were there already


class File(Struct):
    format: FormatName
    settings: list[Setting] = []
    kept: str | None = None  # a copy from which it differed only by our lines
    original: str | None = None  # the digests of that copy, and of what we wrote
    written: str | None = None

    def in_force(self, document: Document) -> list[Setting]:
        return [each for each in self.settings if dig(document.data, *each.key) in each.ours]


class Record(Struct):
    agent: Agent
    home: str
    files: dict[str, File] = {}

    def check_is_for(self, config: Path, agent: Agent, home: Path) -> None:
        if (agent, home.resolve()) != (self.agent, Path(self.home).resolve()):
            raise ConfigError(
                f"{config} was made for {self.agent} in {self.home}. Name another with -c."
            )

    def names(self, root: str) -> bool:
        """Whether that address is one that we put in place of another."""
        settings = [each for file in self.files.values() for each in file.settings]
        was_theirs = any(each.was in (root, f"{root}/bot") for each in settings)
        ours = {value.removesuffix("/bot") for each in settings for value in each.ours}
        return root in ours - {TELEGRAM} and not was_theirs

    def note(self, change: Change, document: Document) -> None:
        file = self.files.setdefault(str(change.file), File(change.format))
        key = change.key
        for setting in file.in_force(document):
            if setting.key == key:  # an earlier value of ours is no way back
                setting.ours = list(dict.fromkeys([*setting.ours, change.value]))
                return
        parents = sum(dig(document.data, *key[:n]) is not None for n in range(1, len(key)))
        was = Setting(
            key, [change.value], dig(document.data, *key), document.spelling(key), parents
        )
        file.settings = [*(each for each in file.settings if each.key != key), was]


def path_for(config: Path) -> Path:
    return config.with_suffix(".undo.json")


def load(config: Path) -> Record | None:
    path = path_for(config)
    try:
        return msgspec.json.decode(read_bounded(path, documents.MOST_BYTES), type=Record)
    except FileNotFoundError:
        return None
    except (ValueError, RecursionError):
        raise ConfigError(
            f"{path} is damaged. Move it away. To undo without it, put back the copy of the "
            "agent's config whose name ends in .before-midwatch."
        ) from None


def save(config: Path, record: Record) -> None:
    write_private(path_for(config), msgspec.json.format(msgspec.json.encode(record)) + b"\n")
