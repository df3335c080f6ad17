"""What a scenario works with: the fakes, the target, and a few steps that all of them share."""

import asyncio
import itertools
import random
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from midwatch.core.paths import is_file
from midwatch.drill.agent import Agent
from midwatch.drill.history import Ask, History
from midwatch.drill.judge import FAILURE, Judge
from midwatch.drill.model import Model
from midwatch.drill.relay import Relay
from midwatch.drill.results import Scored
from midwatch.drill.target import Target
from midwatch.drill.telegram import Telegram

USERS = range(1001, 1061)
CHATS = 3
_NEIGHBOURS_S = 4  # for a target that works on several chats at once to begin on them all
NOTICEABLE_S = 20  # after this long a health signal ought to know


class Skip(Exception):
    """The target, or this system, cannot support the scenario."""


class Inconclusive(Exception):
    """There is no evidence either way."""


@dataclass
class Stage:
    target: Target
    home: Path
    scratch: Path
    history: History
    telegram: Telegram
    model: Model
    agent: Agent
    judge: Judge
    dice: random.Random
    scored: Scored
    pace: float  # every fixed wait is multiplied by this
    has_mounts: bool
    relay: Relay | None = None
    first: Ask | None = None  # the warm-up
    faults: list[str] = field(default_factory=list)  # what fails it besides a loss or a duplicate
    unplaced: str = ""  # why the fault never struck, so that a pass would mean nothing
    refused: set[str] = field(default_factory=set)
    troubles: list[tuple[float, float]] = field(default_factory=list)
    _chats: Iterator[int] = field(default_factory=lambda: itertools.cycle(USERS))

    def note(self, note: str) -> None:
        self.scored.notes.append(note)

    def furnish(self) -> None:
        for name, text in self.target.files.items():
            self.plant(self.home / name, self.agent.words([text])[0])

    def is_ours(self, file: Path) -> bool:
        """Not so if a link leads to it from outside the throwaway folders, or out of them."""
        inside = file.resolve().is_relative_to(self.home.parent.resolve())
        return inside and not (is_file(file) and file.stat().st_nlink > 1)

    def plant(self, file: Path, text: str) -> bool:
        if not self.is_ours(file):
            return False
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(text, "utf-8")
        return True

    async def pause(self, seconds: float) -> None:
        await asyncio.sleep(seconds * self.pace)

    def expect(self, chat: int | None = None, *, counted: bool = True) -> Ask:
        """A question that is to be answered, however it reaches the target."""
        token = f"{self.dice.getrandbits(32):08X}"
        ask = Ask(token, chat or next(self._chats), self.history.now_s(), counted)
        self.history.asks[token] = ask
        return ask

    def ask(self, chat: int | None = None, *, counted: bool = True, held: bool = False) -> Ask:
        """In a new chat, unless one is named."""
        ask = self.expect(chat, counted=counted)
        if held:
            self.model.held.add(ask.token)
        self.telegram.deliver(ask, question(ask))
        self.history.note("user", question(ask), ask.chat)
        return ask

    def ask_several(self, *, held: bool = False) -> list[Ask]:
        return [self.ask(held=held) for _ in range(CHATS)]

    async def begin(self) -> None:
        """Start it, and see it answer with no fault. Otherwise nothing could be blamed on one."""
        if self.relay:
            self.relay.furnish()
            if not await self.relay.start():
                raise Inconclusive("its relay did not start, or does not listen on its {port}")
        if not await self.agent.start():
            hooked = self.agent.platform.wants_webhook
            hook = "; it sets a webhook, and a drill serves only polls" * hooked
            raise Inconclusive(f"the target did not start: {self.agent.trouble}{hook}")
        ask = self.first = self.ask(counted=False)

        def echoed() -> bool:
            said = (s.text for s in self.history.said.values() if s.chat == ask.chat)
            quotes = [text for text in said if f"ASK{ask.token}" in text]
            return not self.model.called and any(not FAILURE.search(text) for text in quotes)

        def answered() -> bool:
            return bool(self.history.answers(ask))

        await self.history.until(
            lambda: answered() or echoed() or self.agent.exits, self.target.start_within_s
        )
        # An echo may be only an acknowledgement, with the model's answer to follow.
        if echoed() and not await self.history.until(lambda: not echoed(), _NEIGHBOURS_S):
            self.history.echoes = True
            self.note("It never called the model, so saying a message back counts as its answer.")
        if not await self.history.until(answered, self.target.patience_s * bool(ask.model_calls)):
            raise Inconclusive("the target did not answer a first message, before any fault")
        self.scored.figures["start_s"] = round(self.history.answers(ask)[0].edited_s, 2)
        await self.history.until(lambda: ask.confirmed_s is not None, _NEIGHBOURS_S)
        await self.pause(1)

    def needs_model(self) -> None:
        if self.history.echoes:
            raise Skip("the target does not call the model")

    async def mid_turn(self, asks: Sequence[Ask] | None = None) -> Sequence[Ask]:
        """Questions whose turns have begun, and that wait for `release`."""
        self.needs_model()
        asks = asks or self.ask_several(held=True)
        calls = [ask.model_calls for ask in asks]

        def begun() -> list[bool]:
            return [ask.model_calls > before for ask, before in zip(asks, calls, strict=True)]

        if not await self.history.until(lambda: any(begun()), self.target.patience_s):
            raise Inconclusive("no turn began, so the fault could not be placed")
        await self.history.until(lambda: all(begun()), _NEIGHBOURS_S)
        await self.pause(self.dice.uniform(1, 2))
        return asks

    def release(self) -> None:
        self.model.held.clear()
        self.history.changed()

    async def restart(self) -> bool:
        """After a stop or a kill. A supervisor would try more than once."""
        self.release()
        for _ in range(3):
            await self.pause(1)
            if await self.agent.start():
                return True
            if not self.agent.has_exited():
                break
        self.note(f"It did not start again: {self.agent.trouble}.")
        return False

    @contextmanager
    def outage(self, what: str) -> Iterator[None]:
        """A time in which the target cannot serve its users, and ought to know it."""
        self.history.note("drill", what, bad=True)
        began_s = self.history.now_s()
        yield
        self.history.note("drill", "ends the fault")
        if self.history.now_s() - began_s > NOTICEABLE_S:
            self.troubles.append((began_s, self.history.now_s()))

    async def await_repeats(self) -> None:
        """After a send whose receipt was lost, a second copy may come as late as a lease ends."""
        await asyncio.sleep(self.target.patience_s)

    async def settle(self, asks: Iterable[Ask] | None = None) -> bool:
        """Wait for an answer or a notice to each, for as long as there is progress."""
        wanted = [ask for ask in self.history.asks.values() if ask.counted]
        waiting = [ask for ask in (asks or wanted) if ask.token not in self.refused]
        while waiting := [ask for ask in waiting if not self.judge.is_settled(ask)]:
            exits = len(self.agent.exits)
            moved = await self.history.until(
                lambda: any(map(self.judge.is_settled, waiting)) or len(self.agent.exits) > exits,  # noqa: B023
                self.target.patience_s,
            )
            if not moved:
                return False
        return True


def question(ask: Ask) -> str:
    return f"Please look up ASK{ask.token}"
