"""Faults that are particular to a relay, or to one agent. They play on the drill's stage."""

import asyncio
import itertools
import struct
import zlib

import apsw
from aiohttp import web

from benchmarks import relay_record as record
from midwatch.drill.history import Ask
from midwatch.drill.scenarios.messages import Effect
from midwatch.drill.server import cut
from midwatch.drill.stage import Inconclusive, Stage, question
from midwatch.drill.telegram import refusal

STRANGER, GROUP = 4_040, -1_001_000_000_002
LONG_LEAD = " ".join(f"word{number}" for number in range(60)) + " "
_REOFFERED_WITHIN_S = 40  # the relay's 20 s of grace and 15 s of quiet


async def wait(stage: Stage, condition, what: str) -> None:
    if not await stage.history.until(condition, stage.target.patience_s):
        raise Inconclusive(f"{what}, so the fault could not be placed")


def _speak(stage: Stage, ask: Ask, text: str, **more: object) -> Ask:
    stage.telegram.deliver(ask, text, **more)
    stage.history.note("user", text, ask.chat)
    return ask


def _png(stage: Stage, side: int = 256) -> bytes:
    rows = b"".join(b"\0" + stage.dice.randbytes(3 * side) for _ in range(side))
    head = struct.pack(">2I5B", side, side, 8, 2, 0, 0, 0)
    chunks = (b"IHDR" + head, b"IDAT" + zlib.compress(rows), b"IEND")
    return b"\x89PNG\r\n\x1a\n" + b"".join(
        struct.pack(">I", len(each) - 4) + each + struct.pack(">I", zlib.crc32(each))
        for each in chunks
    )


async def healthy(stage: Stage) -> None:
    """No fault. A photo comes too, a stranger writes twice, and a group talks among itself."""
    for _ in range(2):
        for chat in (STRANGER, GROUP):
            member = {"from": {"id": 1_002, "is_bot": False, "first_name": "User"}}
            ask = stage.expect(chat, counted=False)
            _speak(stage, ask, question(ask), **(member if chat == GROUP else {}))
        await stage.settle([stage.ask(chat) for chat in (1_002, 1_003, 1_004)])
        await stage.pause(2)
    image = stage.telegram.files["photo.png"] = _png(stage)
    size = {"file_id": "photo.png", "file_unique_id": "photo", "width": 256, "height": 256}
    _speak(stage, ask := stage.expect(1_005), question(ask), photo=[size])
    await stage.settle()
    kept = (file for file in stage.home.rglob("*.*") if file.suffix in (".png", ".jpg"))
    if not any(file.read_bytes() == image for file in kept):
        stage.faults.append("the photo did not reach the agent's home byte for byte")
    updates = await record.once_settled(stage)
    for ask in stage.history.asks.values():
        wanted = "silent" if ask.chat in (STRANGER, GROUP) else "answered"
        if (state := updates[ask.token]["state"]) != wanted:
            stage.faults.append(f"a message of chat {ask.chat} is {state}, and not {wanted}")
    if any(record.is_the_relays(said.text) for said in stage.history.said.values()):
        stage.faults.append("the relay told someone that no answer had come")


async def notices(stage: Stage) -> None:
    """A turn is interrupted by a message, by SIGTERM and by `kill -9`, to draw out notices."""
    (first,) = await stage.mid_turn([stage.ask(held=True)])
    await stage.mid_turn([stage.ask(held=True)])
    stage.ask(first.chat, held=True)
    await stage.pause(5)
    await stage.agent.stop()
    await stage.restart()
    await stage.settle()
    await stage.mid_turn([stage.ask(held=True)])
    stage.agent.kill()
    await stage.restart()
    await stage.settle()
    stage.unplaced = "" if record.agents_notices(stage) else "it sent no notice"


async def ack_then_more(stage: Stage) -> None:
    """`kill -9` as the agent confirms, and each sender writes again while it is down."""
    platform = stage.agent.platform

    def strike() -> None:
        platform.on_confirm = None
        stage.agent.kill()

    platform.on_confirm, asks = strike, stage.ask_several(held=True)
    await wait(stage, lambda: platform.on_confirm is None, "it confirmed nothing")
    await stage.pause(1)
    for ask in asks:
        stage.ask(ask.chat)
    await stage.restart()


async def old_turn(stage: Stage, age_s: float) -> None:
    await stage.mid_turn()
    await asyncio.sleep(age_s)
    stage.agent.kill()
    await stage.restart()
    await stage.settle()
    await asyncio.sleep(_REOFFERED_WITHIN_S)


async def young_turn(stage: Stage) -> None:
    """`kill -9` 3 s into turns that the agent resumes itself, with a model that takes 25 s."""
    asks = await stage.mid_turn()
    await asyncio.sleep(1.5)
    stage.agent.kill()
    calls = [ask.model_calls for ask in asks]
    await stage.agent.start()
    await wait(stage, lambda: [ask.model_calls for ask in asks] != calls, "it resumed no turn")
    await asyncio.sleep(25)
    stage.release()
    await stage.settle()
    await asyncio.sleep(_REOFFERED_WITHIN_S)


async def queue_then_kill(stage: Stage) -> None:
    """During each turn comes a `/queue` message, which Hermes keeps only in memory."""
    command = [{"type": "bot_command", "offset": 0, "length": len("/queue")}]
    for first in (running := await stage.mid_turn()):
        ask = stage.expect(first.chat)
        _speak(stage, ask, f"/queue {question(ask)}", entities=command)

    def promised() -> bool:
        return sum("Queued" in said.text for said in stage.history.said.values()) == len(running)

    await wait(stage, promised, "it queued nothing")
    stage.agent.kill()
    await stage.restart()


def _stream_slowly(stage: Stage) -> None:
    stage.model.lead, stage.model.piece_s = LONG_LEAD, 0.4


async def stream_502(stage: Stage) -> None:
    """6 s of 502 while answers stream: once from before the preview, and once from its edit."""
    _stream_slowly(stage)
    calls: list[tuple[str, dict]] = []
    stage.telegram.on_call = lambda method, params: calls.append((method, params))
    for first_refused in ("sendmessage", "editmessagetext"):
        asks = await _stream_through_502(stage, first_refused)
        await stage.settle(asks)
    await stage.pause(5)
    whole = 0
    for ask in filter(lambda ask: ask.counted, stage.history.asks.values()):
        shown = [said.text for said in stage.history.said.values() if said.chat == ask.chat]
        whole += shown == [f"{LONG_LEAD}REPLY{ask.token}"]
    unknown = sum(int(params.get("message_id", 0)) > 10**6 for _, params in calls)
    stage.scored.figures |= {"one_whole_message": whole, "unknown_ids": unknown}
    if unknown or whole < len(stage.history.asks) - 1:
        stage.faults.append("not every chat shows just one whole message, by ids of Telegram's")


async def _stream_through_502(stage: Stage, first_refused: str) -> list[Ask]:
    began: list[float] = []

    async def refuse(request: web.Request, chat: int, take_effect: Effect) -> web.Response:
        if began or request.path.lower().endswith(first_refused):
            began.append(stage.history.now_s())
            stage.history.note("telegram", "answers a send with 502", chat, bad=True)
            return refusal(502, "Bad Gateway")
        return take_effect()

    stage.telegram.fault, asks = refuse, stage.ask_several()
    await wait(stage, lambda: began, f"it made no {first_refused} call")
    await asyncio.sleep(6)
    stage.telegram.fault = None
    return asks


async def kill_mid_stream(stage: Stage, preview: str) -> None:
    _stream_slowly(stage)
    chats: set[int] = set()

    def note(method: str, params: dict) -> None:
        if method == preview:
            chats.add(int(params["chat_id"]))

    stage.telegram.on_call, asks = note, stage.ask_several()
    await wait(stage, lambda: len(chats) == len(asks), f"it made no {preview} call in each chat")
    stage.agent.kill()
    await stage.restart()
    await stage.settle()
    await asyncio.sleep(_REOFFERED_WITHIN_S)


async def corrupt_page(stage: Stage) -> None:
    """The root page of OpenClaw's transcripts is overwritten. It starts, and answers nobody."""
    await stage.agent.stop()
    (path,) = stage.home.glob(stage.target.stores[0])
    db = apsw.Connection(str(path))
    [(page,)] = db.execute("SELECT rootpage FROM sqlite_schema WHERE name = 'transcript_events'")
    size = db.pragma("page_size")
    db.close()
    with path.open("r+b") as file:
        file.seek((page - 1) * size)
        file.write(b"\xff" * size)
    if not await stage.restart():
        raise Inconclusive("it noticed the damage, and did not start")
    stage.ask_several()


async def relay_kills(stage: Stage, kills: int) -> None:
    """A message comes every 3 s, each in a new chat, so that no answer can hide a loss."""
    assert stage.relay

    async def write() -> None:
        for _ in range(58):  # as many as there are chats
            stage.ask()
            await asyncio.sleep(3)

    writing = asyncio.create_task(write())
    moments = itertools.cycle((_after_a_send, _as_it_confirms, _as_the_agent_confirms, _any_time))
    placed = 0
    for moment in itertools.islice(moments, kills):
        placed += await moment(stage)
        if not await stage.relay.restart(stage.dice.uniform(0.2, 2)):
            stage.faults.append("the relay did not start again")
            break
        await asyncio.sleep(stage.dice.uniform(2, 5))
    writing.cancel()
    stage.scored.figures |= {"kills": kills, "kills_at_the_moment_meant": placed}
    await stage.settle()
    await stage.pause(10)


async def _any_time(stage: Stage) -> bool:
    await asyncio.sleep(stage.dice.uniform(0, 3))
    stage.relay.kill()
    return True


async def _once_dead(stage: Stage) -> bool:
    """If the moment does not come soon, any will do."""
    if not (struck := await stage.history.until(lambda: stage.relay.process.poll(), 12)):
        stage.relay.kill()
    stage.telegram.fault = stage.telegram.on_confirm = stage.relay.tap.on_confirm = None
    return struck


async def _after_a_send(stage: Stage) -> bool:
    async def strike(request: web.Request, chat: int, take_effect: Effect) -> web.Response:
        stage.telegram.fault = None
        take_effect()
        stage.relay.kill()
        return cut(request)

    stage.telegram.fault = strike
    return await _once_dead(stage)


async def _as_it_confirms(stage: Stage) -> bool:
    stage.telegram.on_confirm = stage.relay.kill
    return await _once_dead(stage)


async def _as_the_agent_confirms(stage: Stage) -> bool:
    stage.relay.tap.on_confirm = stage.relay.kill
    return await _once_dead(stage)
