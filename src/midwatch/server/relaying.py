"""The relay's routes, and what stands in for an agent where the gateway runs no turns."""

from typing import TYPE_CHECKING

from midwatch.core.errors import Hopeless
from midwatch.core.protocols import Agent
from midwatch.core.types import Turn
from midwatch.core.work import Answer, Job
from midwatch.gateway.intake import NO_TURNS
from midwatch.relay import wire
from midwatch.server import guard

if TYPE_CHECKING:
    from midwatch.relay.relay import Relay

_NEEDS_KEY = "Forbidden: from another machine the Bot API's root is /key/AGENT_TOKEN"


class NoTurns(Agent):
    """For messages that were still queued when the gateway became a relay, or only a meter."""

    async def run(self, turn: Turn, job: Job) -> Answer:
        raise Hopeless(NO_TURNS)


def routes(relay: "Relay", key: str) -> list[guard.Route]:
    paths = ("/bot{token}/{method}", "/file/bot{token}/{path:.+}")
    methods = ("GET", "POST")
    return guard.keyed(methods, paths, key, relay.handle, lambda _: wire.refusal(403, _NEEDS_KEY))
