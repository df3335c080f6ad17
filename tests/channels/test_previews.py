import asyncio
import json

import pytest
from aiohttp import web

from midwatch import Unavailable
from tests.support.model import chunk
from tests.support.rig import Rig, telegram_table


@pytest.fixture
def agent(model):
    """Its model streams whatever is put in `model.words`, up to a None."""

    async def stream(request, body):
        await (response := web.StreamResponse()).prepare(request)
        while (word := await model.words.get()) is not None:
            await response.write(f"data: {json.dumps(chunk(word))}\n\n".encode())
        await response.write(f"data: {json.dumps(chunk(finish='stop'))}\n\n".encode())
        return response

    model.words, model.answer = asyncio.Queue(), stream
    return f'[agent]\nkind = "openai"\nurl = "{model.url}/v1"\nmodel = "m"\n'


@pytest.fixture
def begin(rig, clock, board, model, agent):
    async def begin(word, more=""):
        await rig.start(f'{agent}[channels.board]\nallow = ["*"]\n{more}')
        board.post("Tell me a story")
        model.words.put_nowait(word)
        await clock.run(8)

    return begin


async def test_a_preview_grows_and_only_the_final_text_stays(begin, rig, clock, board, model):
    await begin("Once")
    assert board.shown() == ["Once …"]
    model.words.put_nowait(" upon")
    await clock.run(2)
    assert board.shown() == ["Once upon …"] and await rig.states() == ["running"]
    model.words.put_nowait(None)
    (message,) = await rig.until_states("answered")
    assert board.shown() == ["Once upon"] and message.replies[0].receipt == board.posts[-1].id


@pytest.mark.parametrize(("word", "more"), [("NO_", ""), ("Once", "preview = false")])
async def test_none_shows_for_a_silence_or_when_turned_off(begin, rig, board, word, more):
    await begin(word, more)
    assert board.shown() == [] and await rig.states() == ["running"]


async def test_one_that_a_crash_leaves_is_removed_once_that_is_possible(begin, rig, clock, board):
    await begin("Once")
    board.error = Unavailable("down")
    await rig.crash()
    await rig.start()
    await clock.run(1)
    assert board.shown() == ["Once …"]
    board.error = None
    await clock.run(3)
    assert board.shown() == []


async def test_one_that_a_dead_node_leaves_is_removed_by_another(
    rig, clock, board, model, agent, postgres_server
):
    toml = f'database = "{postgres_server.new_database()}"\n{agent}[channels.board]\nallow = ["*"]'
    await rig.start(toml)
    board.post("Tell me a story")
    model.words.put_nowait("Once")
    await clock.until(board.shown)
    (folder := rig.folder / "other").mkdir()
    other = Rig(folder, clock)
    try:
        await other.start(toml)
        board.error = Unavailable("down")  # or the dying node may yet remove it itself
        await rig.crash()
        board.error = None
        assert board.shown() == ["Once …"]
        await clock.until(lambda: not board.shown(), within_s=12)
    finally:
        await other.close()


async def test_one_that_fails_costs_the_reply_nothing(begin, rig, clock, board, model, monkeypatch):
    monkeypatch.setattr("tests.channels.board.BoardChannel.preview", None)
    await begin("Once")
    model.words.put_nowait(None)
    await rig.until_states("answered")
    assert board.shown() == ["Once"]


async def test_telegram_shows_a_draft_in_a_private_chat_alone(rig, clock, telegram, model, agent):
    await rig.start(agent + telegram_table(telegram))
    for chat in (1, -5):
        telegram.push("Tell me a story", chat=chat)
        await clock.run(1)
    for word in ("Once", "Once"):  # one for each waiting turn
        model.words.put_nowait(word)
        await clock.run(0)
    await clock.run(4)
    assert [(call.chat, call.text) for call in telegram.tries("sendMessageDraft")] == [
        (1, "Once …")
    ]
    assert telegram.sent == []
