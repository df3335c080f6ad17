"""Putting the relay in front of an agent that is already set up, and taking it away again."""

import importlib
from pathlib import Path
from typing import Literal

from midwatch.core.errors import ConfigError
from midwatch.core.limits import storable
from midwatch.homes.wiring import Wiring

Agent = Literal["hermes", "openclaw"]
NAMES: dict[Agent, str] = {"hermes": "Hermes", "openclaw": "OpenClaw"}


def read(agent: Agent, home: Path | None) -> Wiring:
    found: Wiring = importlib.import_module(f"midwatch.homes.{agent}.wiring").read(home)
    if any(storable(str(path)) != str(path) for path in (found.home, found.home.resolve())):
        raise ConfigError(
            f"the path of {NAMES[agent]}'s home is not UTF-8, so no config can name it. Rename it."
        )
    return found
