"""An agent that is a function in this very process, for programs that embed the gateway."""

import asyncio
import inspect
import logging
import threading
import traceback
from collections.abc import Mapping
from concurrent.futures import Future
from contextvars import copy_context

from midwatch.agents.base import AgentSettings, Surroundings
from midwatch.agents.returns import AgentFunction, as_reply
from midwatch.core import current
from midwatch.core.errors import AgentDown, TurnFailed, describe
from midwatch.core.logs import log
from midwatch.core.protocols import Agent
from midwatch.core.types import Turn
from midwatch.core.work import Answer, Job


class FunctionSettings(AgentSettings, frozen=True, kw_only=True):
    function: AgentFunction

    def build(self, surroundings: Surroundings) -> Agent:
        return FunctionAgent(self.function, surroundings.environment)


class FunctionAgent(Agent):
    def __init__(
        self, function: AgentFunction, environment: Mapping[str, str], *, wants_history: bool = True
    ) -> None:
        self._gateway = [environment.get(f"MIDWATCH_{name}", "") for name in ("URL", "AGENT_TOKEN")]
        self.wants_history = wants_history
        self._function = function
        self._is_async = inspect.iscoroutinefunction(function)

    async def run(self, turn: Turn, job: Job) -> Answer:
        # Each turn is a task of its own.
        current.turn.set(current.Current(job.id, job.attempt, *self._gateway))
        try:
            returned = self._function(turn) if self._is_async else await self._on_thread(turn)
            if inspect.isawaitable(returned):
                returned = await returned
        except AgentDown:
            raise
        except (Exception, SystemExit, asyncio.CancelledError) as error:
            task = asyncio.current_task()
            if task and task.cancelling():  # we asked; otherwise it is one the function let escape
                raise asyncio.CancelledError from error
            log(logging.WARNING, "agent.raised", message=job.id, traceback=traceback.format_exc())
            raise TurnFailed(describe(error)) from error
        return Answer(as_reply(returned))

    async def _on_thread(self, turn: Turn) -> object:
        """A thread of its own: one that never returns must not use up a pool or block the exit."""
        outcome: Future[object] = Future()
        outcome.set_running_or_notify_cancel()

        def call() -> None:
            try:
                outcome.set_result(self._function(turn))
            except AgentDown as error:
                outcome.set_exception(error)
            except BaseException as error:  # noqa: BLE001 (StopIteration cannot cross a future)
                failure = TurnFailed(describe(error))
                failure.__cause__ = error
                outcome.set_exception(failure)

        threading.Thread(
            target=copy_context().run, args=(call,), name="midwatch-turn", daemon=True
        ).start()
        return await asyncio.wrap_future(outcome)
