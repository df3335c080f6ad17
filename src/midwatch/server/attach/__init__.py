"""Putting the relay in front of an agent that is already set up, and taking it away again."""

import importlib
from pathlib import Path
from typing import Literal

from midwatch.homes.wiring import Wiring

Agent = Literal["hermes", "openclaw"]
NAMES: dict[Agent, str] = {"hermes": "Hermes", "openclaw": "OpenClaw"}


def read(agent: Agent, home: Path | None) -> Wiring:
    found: Wiring = importlib.import_module(f"midwatch.homes.{agent}.wiring").read(home)
    return found
