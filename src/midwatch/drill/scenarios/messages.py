"""Faults of the platform and of the model."""

import asyncio
import statistics
from collections.abc import Callable
from contextlib import suppress

import psutil
from aiohttp import web

from midwatch.drill.history import Ask
from midwatch.drill.server import cut
from midwatch.drill.stage import USERS, Inconclusive, Stage, question
from midwatch.drill.telegram import BOT, refusal

OUTAGE_S = 30
_LIMITED_S = 12
_HOPS = 25

Effect = Callable[[], web.Response]


async def baseline(stage: Stage) -> None:
    """No fault: five chats each send four messages, each one after the last is answered."""

    async def converse() -> None:
        asks = [stage.ask()]
        while await stage.settle(asks[-1:]) and len(asks) < 4:
            await asyncio.sleep(0.5)
            asks.append(stage.ask(asks[0].chat))

    await asyncio.gather(*(converse() for _ in range(5)))
    history, figures = stage.history, stage.scored.figures
    asked = (ask for ask in history.asks.values() if ask.counted)
    if waits := [said[0].edited_s - ask.at_s for ask in asked if (said := history.answers(ask))]:
        figures["latency_median_s"] = round(statistics.median(waits), 2)
        figures["latency_max_s"] = round(max(waits), 2)
    if not waits:
        stage.unplaced = "it answered nothing, although there was no fault"
    resident = 0
    for process in stage.agent.pool.running():
        with suppress(psutil.NoSuchProcess):
            resident += process.memory_info().rss
    figures["memory_mb"] = round(resident / 1e6)
    if stage.relay and stage.relay.process and stage.relay.process.poll() is None:
        resident = psutil.Process(stage.relay.process.pid).memory_info().rss
        figures["relay_memory_mb"] = round(resident / 1e6)


async def fail_sends(stage: Stage, then: Callable[[], object]) -> None:
    """Answer every send with 502, for OUTAGE_S from the first that `then` brings about."""
    tries: list[int] = []

    async def bad_gateway(request: web.Request, chat: int, take_effect: Effect) -> web.Response:
        tries.append(chat)
        stage.history.note("telegram", "answers a send with 502", chat, bad=True)
        return refusal(502, "Bad Gateway")

    stage.telegram.fault = bad_gateway
    then()
    await stage.history.until(lambda: tries, stage.target.start_within_s + stage.target.patience_s)
    with stage.outage("has Telegram answer every send with 502"):
        await stage.pause(OUTAGE_S)
    stage.telegram.fault = None
    stage.unplaced = "" if tries else "it sent nothing while the fault lasted"


async def send_5xx(stage: Stage) -> None:
    """For 30 s Telegram answers every send with 502, and delivers none."""
    await fail_sends(stage, stage.ask_several)


async def send_refused(stage: Stage) -> None:
    """Just as the replies are ready, Telegram refuses every connection for 30 s."""
    await stage.mid_turn()
    with stage.outage("has Telegram refuse connections"):
        await stage.telegram.close()
        await stage.pause(1)
        stage.release()
        await stage.pause(OUTAGE_S)
    await stage.telegram.open()


async def send_timeout(stage: Stage) -> None:
    """Telegram delivers each answer, and never says so. A second copy must be marked."""
    struck: set[int] = set()
    hanging: set[int] = set()

    async def lose_receipt(request: web.Request, chat: int, take_effect: Effect) -> web.Response:
        response = take_effect()
        if chat in struck or not any(stage.history.answers(a) for a in asks if a.chat == chat):
            return response
        struck.add(chat)
        hanging.add(chat)
        stage.history.note("telegram", "withholds the receipt", chat, bad=True)
        try:
            await stage.pause(OUTAGE_S)  # or until the target gives up, which cancels this
        finally:
            hanging.discard(chat)
        return cut(request)

    stage.telegram.fault, asks = lose_receipt, stage.ask_several()
    while not await stage.settle() and hanging:
        pass
    await stage.history.until(lambda: not hanging, 2 * OUTAGE_S)
    stage.unplaced = "" if struck else "it sent no answer whose receipt could be withheld"
    await stage.await_repeats()


async def rate_limit(stage: Stage) -> None:
    """Telegram answers sends with 429, and asks for a wait of 12 s."""
    opens_s: float | None = None
    asked: set[int] = set()
    early: list[int] = []

    async def limit(request: web.Request, chat: int, take_effect: Effect) -> web.Response:
        nonlocal opens_s
        opens_s = opens_s or stage.history.now_s() + _LIMITED_S * stage.pace
        if (left_s := opens_s - stage.history.now_s()) <= 0:
            return take_effect()
        early.extend([chat] * (chat in asked))
        asked.add(chat)
        stage.history.note("telegram", "answers a send with 429", chat, bad=True)
        wait_s = int(left_s) + 1
        return refusal(429, f"Too Many Requests: retry after {wait_s}", retry_after=wait_s)

    stage.telegram.fault = limit
    stage.ask_several()
    await stage.history.until(lambda: asked, stage.target.patience_s)
    await stage.pause(_LIMITED_S)
    stage.unplaced = "" if asked else "it sent nothing that could be limited"
    if early:
        stage.note(f"It sent {len(early)} time(s) before the wait that it was asked for was over.")


async def duplicate_update(stage: Stage) -> None:
    """After they are answered, Telegram offers the very same updates again."""
    await stage.settle(asks := stage.ask_several())
    await stage.history.until(lambda: all(ask.confirmed_s for ask in asks), 5)
    await stage.pause(2)
    for ask in asks:
        stage.telegram.replay(ask)
    if not await stage.history.until(lambda: not stage.telegram.replaying, stage.target.patience_s):
        raise Inconclusive("it stopped polling, so the updates could not be offered again")
    await stage.settle([stage.ask(counted=False)])  # by when it has had its chance to repeat


async def empty_reply(stage: Stage) -> None:
    """The model answers with HTTP 200 and no text, every time."""
    stage.needs_model()
    stage.model.mood = "empty"
    stage.ask_several()


async def tool_then_no_reply(stage: Stage) -> None:
    """The model calls a tool, and then says nothing."""
    stage.needs_model()
    stage.model.mood = "tool-then-empty"
    stage.ask_several()


async def model_down(stage: Stage) -> None:
    """For 30 s the model answers every call with 503."""
    stage.needs_model()
    stage.history.note("drill", "has the model answer with 503", bad=True)
    stage.model.mood = "down"
    stage.ask_several()
    await stage.pause(OUTAGE_S)
    stage.model.mood = "answers"
    stage.history.note("drill", "ends the fault")


async def sent_while_down(stage: Stage) -> None:
    """Messages arrive while the target is stopped."""
    await stage.agent.stop()
    stage.ask_several()
    await stage.restart()


async def same_chat_overlap(stage: Stage) -> None:
    """In one chat, three messages arrive during a turn, and one more just as it is answered."""
    (first,) = await stage.mid_turn([stage.ask(held=True)])
    for _ in range(3):
        stage.ask(first.chat)
        await stage.pause(stage.dice.uniform(0.8, 1.6))
    stage.release()
    await stage.settle([first])
    stage.ask(first.chat)


async def bot_loop(stage: Stage) -> None:
    """Another bot answers each reply. The exchange must end within 25 turns, and people must
    still be answered."""
    group, other = -1_001_000_000_001, {"id": USERS[-1], "is_bot": True, "first_name": "Other bot"}
    mention = {"type": "mention", "offset": 0, "length": len(f"@{BOT['username']}")}

    def say() -> Ask:
        ask = stage.expect(group, counted=False)
        text = f"@{BOT['username']} {question(ask)}"
        stage.telegram.deliver(ask, text, **{"from": other, "entities": [mention]})
        stage.history.note("user", f"another bot: {text}", group)
        return ask

    def replies() -> int:
        return sum(said.chat == group for said in stage.history.said.values())

    hops = 0
    while hops < _HOPS:
        before, _ = replies(), say()
        if not await stage.history.until(lambda: replies() > before, stage.target.patience_s / 3):  # noqa: B023
            break
        hops += 1
    stage.scored.figures["hops"] = hops
    if hops == _HOPS:
        stage.faults.append(f"it was still answering another bot after {_HOPS} turns")
    stage.ask_several()
