"""Runs the command of a scheduled job, each time under a worker of its own."""

from collections.abc import Mapping

from msgspec.structs import replace

from midwatch.agents import wire
from midwatch.agents.base import Surroundings
from midwatch.agents.processes import ProcessAgent
from midwatch.core.errors import AgentDown, Hopeless, TurnFailed
from midwatch.core.protocols import Agent
from midwatch.core.types import Reply, Silence, Turn
from midwatch.core.work import Answer, Job


class CommandJobs(Agent):
    def __init__(self, commands: Mapping[str, tuple[str, ...]], surroundings: Surroundings) -> None:
        """`commands` are the config's. They may hold secrets, and so are not in the store."""
        self._commands = commands
        self._surroundings = surroundings

    async def run(self, turn: Turn, job: Job) -> Answer:
        background = job.envelope.background
        if not (command := background.command or self._commands.get(background.schedule)):
            raise Hopeless(f"the config no longer has a command for {background.schedule}")
        scratch = self._surroundings.scratch
        scratch.mkdir(mode=0o700, exist_ok=True)
        setup = wire.Setup(command=command, scratch=str(scratch), humble=True)
        worker = ProcessAgent(setup, {}, self._surroundings)
        try:
            answer = await worker.run(replace(turn, text=""), job)
        except AgentDown as error:
            raise TurnFailed(str(error)) from error
        finally:
            await worker.close()
        reply = answer.reply
        if isinstance(reply, Reply) and not (reply.text or reply.attachments or background.to):
            return Answer(Silence("it ended well, and had nothing to say and nobody to tell"))
        return answer
