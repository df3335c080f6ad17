"""OpenClaw, through its OpenAI-compatible endpoint. It keeps the history, by session key."""

from urllib.parse import urlsplit

from midwatch.agents.base import AgentSettings, Surroundings
from midwatch.agents.completions import CompletionsAgent
from midwatch.agents.prompts import session_name, user_message
from midwatch.core.config import Text, Token, Url
from midwatch.core.errors import TurnFailed
from midwatch.core.protocols import Agent
from midwatch.core.types import Reply, Turn
from midwatch.core.work import Answer, Job

_NOTHING = "No response from OpenClaw."  # stands in, with a 200, for a turn that gave no text


class OpenClawSettings(AgentSettings, frozen=True, kw_only=True):
    url: Url = "http://127.0.0.1:18789/v1"
    api_key: Token
    model: Text = "openclaw"

    def build(self, surroundings: Surroundings) -> Agent:
        return OpenClawAgent(self)


class OpenClawAgent(CompletionsAgent):
    def __init__(self, settings: OpenClawSettings) -> None:
        url = settings.url
        super().__init__(url if urlsplit(url).path else f"{url}/v1", settings.api_key)
        self._model = settings.model

    async def run(self, turn: Turn, job: Job) -> Answer:
        request = {"model": self._model, "messages": [user_message(turn, direct=turn.direct)]}
        headers = {"x-openclaw-session-key": session_name(job)}
        done = await self.complete(request, headers)
        if done.text.strip() == _NOTHING:
            raise TurnFailed(f"HTTP 200, but OpenClaw had no reply: {_NOTHING}")
        return Answer(Reply(done.text), cut_short=done.cut_short)
