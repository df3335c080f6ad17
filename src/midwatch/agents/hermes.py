"""Hermes Agent, through its API server. It keeps the history, so we send only the new message."""

import asyncio
import re
from base64 import b64decode
from urllib.parse import urlsplit

from midwatch.agents.base import AgentSettings, Surroundings
from midwatch.agents.completions import Completion, CompletionsAgent
from midwatch.agents.prompts import session_name, user_message, user_text
from midwatch.core.config import Token, Url
from midwatch.core.errors import Hopeless, TurnFailed
from midwatch.core.protocols import Agent
from midwatch.core.secrets import excerpt
from midwatch.core.types import Attachment, Reply, Turn
from midwatch.core.work import Answer, Job

_MOST_CHARS = 65_536  # Hermes cuts a longer message without a word
_EMPTY_MODEL_REPLY = "⚠️ No reply:"  # comes as a 200 with finish_reason "stop", and no other sign
_PICTURE = re.compile(r"!\[image\]\(data:(image/(\w+));base64,([A-Za-z0-9+/=]+)\)")


class HermesSettings(AgentSettings, frozen=True, kw_only=True):
    url: Url = "http://127.0.0.1:8642/v1"
    api_key: Token

    def build(self, surroundings: Surroundings) -> Agent:
        return HermesAgent(self.url if urlsplit(self.url).path else f"{self.url}/v1", self.api_key)


class HermesAgent(CompletionsAgent):
    async def run(self, turn: Turn, job: Job) -> Answer:
        if (size := len(user_text(turn, direct=turn.direct))) > _MOST_CHARS:
            raise Hopeless(f"the message has {size:,} characters; Hermes reads {_MOST_CHARS:,}")
        name = session_name(job)
        session = job.session or name
        headers = {
            "X-Hermes-Session-Id": session,
            "X-Hermes-Session-Key": name,
            # With the same key, a repeat joins a call whose answer we lost and costs nothing more.
            # But Hermes remembers failures too, so each one calls for a new key.
            "Idempotency-Key": f"{job.id}-{job.failures}",
        }
        # Not streamed: Hermes ignores the key on a stream.
        request = {"model": "hermes-agent", "messages": [user_message(turn, direct=turn.direct)]}
        done = await self.complete(request, headers)
        _check(done)
        followed = done.headers.get("X-Hermes-Session-Id", session)  # changes when it compresses
        reply = await asyncio.to_thread(_with_pictures, done.text)
        return Answer(reply, followed if followed != session else None, done.cut_short)


def _check(done: Completion) -> None:
    incomplete = done.headers.get("X-Hermes-Completed") == "false" and not done.cut_short
    flagged = isinstance(flags := done.body.get("hermes"), dict) and flags.get("failed")
    if incomplete or flagged or done.text.lstrip().startswith(_EMPTY_MODEL_REPLY):
        raise TurnFailed(
            f"HTTP 200, but Hermes did not complete the turn: {excerpt(done.text, 400)}"
        )


def _with_pictures(text: str) -> Reply:
    """Hermes puts pictures into the text as data URLs, which would be pages of noise in a chat."""
    pictures = [
        Attachment(f"picture-{number}.{suffix}", b64decode(data), media_type)
        for number, (media_type, suffix, data) in enumerate(_PICTURE.findall(text), 1)
    ]
    return Reply(_PICTURE.sub("", text).strip() if pictures else text, pictures)
