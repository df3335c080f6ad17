"""What a running gateway offers to its HTTP API and to an embedding program."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from midwatch.core.clock import Clock
from midwatch.core.protocols import Inbox
from midwatch.core.types import Message
from midwatch.gateway.desk import Desk
from midwatch.gateway.health import Health
from midwatch.gateway.intake import Intake
from midwatch.gateway.routing import Routes
from midwatch.server.events import EventLog
from midwatch.store.store import Store

if TYPE_CHECKING:
    from midwatch.gate.gate import Gate
    from midwatch.relay.relay import Relay
    from midwatch.server.metering import MeterPaths


@dataclass
class Parts:
    store: Store
    intake: Intake
    routes: Routes
    health: Health
    events: EventLog
    clock: Clock
    desks: Mapping[str, Desk]  # of the turns under way, by message
    inboxes: dict[str, Inbox] = field(default_factory=dict)
    relay: "Relay | None" = None
    metered: "MeterPaths | None" = None
    gate: "Gate | None" = None
    stopping: bool = False  # nothing more will move, so nobody should wait for it

    async def wait(self, message_id: str) -> Message:
        """The message once it has an outcome or is held, or as it stands when the gateway stops."""
        with self.store.feed.watch("message", message_id) as changed:
            while not (message := await self.store.read.at_rest(message_id)):
                if self.stopping:
                    return await self.store.read.message(message_id)
                await changed.wait()
                changed.clear()
            return message
