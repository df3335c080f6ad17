"""Any OpenAI-compatible endpoint. It has no memory, so we send the history each time."""

import asyncio
import logging
import re

from msgspec.structs import replace

from midwatch.agents.base import AgentSettings, Surroundings
from midwatch.agents.completions import CompletionsAgent, PromptTooLong
from midwatch.agents.prompts import user_message
from midwatch.core import history
from midwatch.core.config import Text, Token, Url
from midwatch.core.errors import TurnFailed
from midwatch.core.logs import log
from midwatch.core.protocols import Agent, Labels, Metering
from midwatch.core.types import Reply, Turn
from midwatch.core.work import NO_REPLY, Answer, Job

_MOST_REMEMBERED = 10_000
_REFUSES_USAGE = re.compile(r"HTTP 4\d\d: .*(stream_options|include_usage)")


class OpenAISettings(AgentSettings, frozen=True, kw_only=True):
    url: Url
    model: Text
    api_key: Token | None = None
    system: Text | None = None

    def build(self, surroundings: Surroundings) -> Agent:
        return OpenAIAgent(self, surroundings.metering)


class OpenAIAgent(CompletionsAgent):
    wants_history = True

    def __init__(self, settings: OpenAISettings, metering: Metering | None) -> None:
        super().__init__(settings.url, settings.api_key, metering)
        self._asks_for_usage = True
        self._settings = settings
        self._fits: dict[str, int] = {}  # by conversation, where less than its history fits

    async def run(self, turn: Turn, job: Job) -> Answer:
        """A history that the model finds too long is halved until it fits."""
        limit = self._fits.pop(turn.conversation, None)
        while True:
            past = turn.history
            if limit is not None:
                past = history.tail(past, job.history_end, limit)
            try:
                answer = await self._ask(replace(turn, history=past))
            except PromptTooLong:
                if not past:
                    raise
                limit = sum(map(history.weight, past)) // 2
                log(logging.WARNING, "history.shortened", message=job.id, chars=limit)
                continue
            if limit:
                self._fits[turn.conversation] = limit
                if len(self._fits) > _MOST_REMEMBERED:
                    del self._fits[next(iter(self._fits))]
            return answer

    async def _ask(self, turn: Turn) -> Answer:
        messages = await asyncio.to_thread(self._messages, turn)  # pictures take a while to encode
        # Streamed, because a proxy cuts a connection that is silent for as long as models think.
        request: dict[str, object]
        request = {"model": self._settings.model, "messages": messages, "stream": True}
        labels = Labels(turn.conversation, turn.lane, turn.message_id)
        usage = {"stream_options": {"include_usage": True}} if self._asks_for_usage else {}
        try:
            done = await self.complete(request | usage, labels=labels)
        except TurnFailed as error:
            if not usage or not _REFUSES_USAGE.match(str(error)):
                raise
            self._asks_for_usage = False
            log(
                logging.WARNING, "usage.unknown", detail="the model's server refuses stream_options"
            )
            done = await self.complete(request, labels=labels)
        return Answer(Reply(done.text), cut_short=done.cut_short)

    def _messages(self, turn: Turn) -> list[dict[str, object]]:
        notes = turn.notes and f"Your notes from earlier in this conversation:\n{turn.notes}"
        system = "\n\n".join(filter(None, (self._settings.system, notes)))
        messages: list[dict[str, object]] = (
            [{"role": "system", "content": system}] if system else []
        )
        for past in turn.history:
            messages.append(user_message(past, direct=turn.direct))
            messages.append({"role": "assistant", "content": past.reply or NO_REPLY})
        return [*messages, user_message(turn, direct=turn.direct)]
