"""Whether settings and credentials parse, as their owners read them. No message quotes them."""

import os
from collections.abc import Callable
from pathlib import Path

from midwatch.core.errors import MidwatchError, TooLarge
from midwatch.core.paths import is_file
from midwatch.core.toml import read_toml
from midwatch.homes import documents
from midwatch.homes.hermes.files import MOST_BYTES, read_json
from midwatch.upkeep.disk import shown, sized
from midwatch.upkeep.doctor.findings import Finding
from midwatch.upkeep.layouts import Home

Parser = Callable[[Path], object]


def _yaml(file: Path) -> object:
    return documents.read(file, "yaml")


def _json5(file: Path) -> object:
    return documents.read(file, "json5")


def _env(file: Path) -> object:
    return documents.read(file, "env")


_ANYWHERE: dict[str, Parser] = {
    **dict.fromkeys(("gateway.toml", "witness.toml", "policy.toml", "config.toml"), read_toml),
    **dict.fromkeys(("config.yaml", "config.yml"), _yaml),
    **dict.fromkeys(("config.json", "settings.json"), _json5),
}
_OF_HERMES = ("auth.json", "gateway.json", "cron/jobs.json", "sessions/sessions.json")
_OF_OPENCLAW = (
    "credentials/*.json",
    "agents/*/agent/auth-profiles.json",
    "agents/*/sessions/sessions.json",
)
_BY_KIND: dict[str, dict[str, Parser]] = {
    "hermes": {"config.yaml": _yaml, ".env": _env, **dict.fromkeys(_OF_HERMES, read_json)},
    "openclaw": {
        **dict.fromkeys(("openclaw.json", "cron/jobs.json"), _json5),
        **dict.fromkeys(_OF_OPENCLAW, read_json),
        ".env": _env,
    },
}


def find(folder: Path, homes: list[Home]) -> dict[Path, Parser]:
    places = [(folder, _ANYWHERE), *((home.path, _BY_KIND.get(home.kind, {})) for home in homes)]
    return {
        file: parser
        for place, parsers in places
        for pattern, parser in parsers.items()
        for file in sorted(place.glob(pattern))
        if is_file(file)
    }


def examine(file: Path, parser: Parser) -> Finding | None:
    if not os.access(file, os.R_OK):
        return Finding("unknown", file, "this user may not read it", "Run this as its owner.")
    if file.stat().st_size > MOST_BYTES:
        return Finding("unknown", file, f"it is larger than {sized(MOST_BYTES)}")
    try:
        parser(file)
    except TooLarge as error:
        return Finding("unknown", file, shown(str(error)))
    except MidwatchError as error:
        why = str(error).removeprefix(str(file))
        return Finding("settings-invalid", file, shown(why[2:] if why[:1] == ":" else f"it{why}"))
    return None
