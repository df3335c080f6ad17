"""All that the fakes have seen. A verdict rests on this, and on nothing that the target says."""

import asyncio
import re
import time
from collections.abc import Callable
from dataclasses import dataclass

from midwatch.core.secrets import excerpt
from midwatch.drill.results import Actor, Event

# Letters and digits only, so that no markup or escaping can change them.
QUESTION = re.compile(r"ASK([0-9A-F]{8})")
ANSWER = re.compile(r"REPLY([0-9A-F]{8})")
_MOST_EVENTS = 600
_LOOK_AGAIN_S = 0.1


@dataclass
class Ask:
    token: str
    chat: int
    at_s: float
    counted: bool = True  # a warm-up is not, nor what a bot says
    served_s: float | None = None  # when the target was first given it
    confirmed_s: float | None = None  # when the platform let go of it
    model_calls: int = 0
    model_failed_s: float | None = None


@dataclass
class Said:
    """A message of the target's, as its chat shows it now."""

    chat: int
    text: str
    at_s: float
    edited_s: float


class History:
    def __init__(self) -> None:
        self.asks: dict[str, Ask] = {}
        self.said: dict[int, Said] = {}  # by message id
        self.events: list[Event] = []
        self.echoes = False  # the target uses no model, and says a question back as its answer
        self._began = time.monotonic()
        self._changed = asyncio.Event()

    def now_s(self) -> float:
        return round(time.monotonic() - self._began, 3)

    def note(self, actor: Actor, what: str, chat: int | None = None, *, bad: bool = False) -> None:
        if len(self.events) < _MOST_EVENTS or actor == "drill":
            self.events.append(Event(self.now_s(), actor, excerpt(what, 300), chat, bad))
        self.changed()

    def changed(self) -> None:
        self._changed.set()
        self._changed = asyncio.Event()

    async def until(self, condition: Callable[[], object], within_s: float) -> bool:
        deadline = time.monotonic() + within_s
        while not condition():
            if time.monotonic() >= deadline:
                return False
            timer = asyncio.get_running_loop().call_later(_LOOK_AGAIN_S, self.changed)
            await self._changed.wait()
            timer.cancel()
        return True

    def answers(self, ask: Ask) -> list[Said]:
        """In its own chat: an answer that went to someone else is none."""
        mark = f"{'ASK' if self.echoes else 'REPLY'}{ask.token}"
        return [said for said in self.said.values() if said.chat == ask.chat and mark in said.text]
