"""Says back what it was told: enough to see the gateway work."""

from midwatch.agents.base import AgentSettings, Surroundings
from midwatch.agents.function import FunctionAgent
from midwatch.core.protocols import Agent
from midwatch.core.types import Reply, Turn


class EchoSettings(AgentSettings, frozen=True, kw_only=True):
    def build(self, surroundings: Surroundings) -> Agent:
        return FunctionAgent(_echo, {}, wants_history=False)


async def _echo(turn: Turn) -> Reply:
    return Reply(turn.text, turn.attachments)
