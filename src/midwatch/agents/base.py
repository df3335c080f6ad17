"""What every kind of agent is built from."""

from collections.abc import Mapping
from pathlib import Path

from msgspec import Struct

from midwatch.core.clock import Clock
from midwatch.core.config import Settings
from midwatch.core.protocols import Agent, Metering


class Surroundings(Struct, frozen=True, kw_only=True):
    config_file: Path
    scratch: Path  # ours alone; emptied at each start
    environment: Mapping[str, str]  # already without the gateway's secrets
    clock: Clock
    metering: Metering | None = None  # for an agent that calls a bare model itself
    table: str = "agent"  # in the config, for error messages


class AgentSettings(Settings, frozen=True, kw_only=True):
    def build(self, surroundings: Surroundings) -> Agent:
        raise NotImplementedError
