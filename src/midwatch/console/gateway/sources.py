"""The parts of a running gateway that its pages use."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from midwatch.gateway.health import Health
from midwatch.gateway.intake import Intake
from midwatch.store.store import Store

if TYPE_CHECKING:
    from midwatch.gate.gate import Gate


@dataclass(frozen=True)
class Sources:
    store: Store
    intake: Intake
    health: Health
    gate: "Gate | None"
