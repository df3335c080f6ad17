"""What every channel is built from."""

import asyncio
import random
import sys

import pytest

from midwatch import Attachment, ConfigError, Reply, Unavailable
from midwatch.channels import Address, Hearing, Inbound, Refused, kinds, split_markdown
from midwatch.channels.splitting import units
from midwatch.core import limits
from midwatch.core.rules import REPEAT_MARK_CHARS
from midwatch.store import cursors
from tests.store.conftest import inbound, site, url  # noqa: F401
from tests.support.rig import for_ever


async def test_a_cursor_moves_only_if_all_that_it_passes_is_stored(site):  # noqa: F811
    async def keep(at, *keys):
        batch = [inbound(key=key) for key in keys]
        await site.store.transact(cursors.accept_and_move, batch, "ch", {"at": at})
        return await site.store.transact(cursors.of, "ch")

    await site.open(backlog=2)
    assert await keep("1", "a") == await keep("3", "b", "c") == {"at": "1"}
    assert await keep(None, "a", "b") == {}


async def test_a_message_past_the_limits_is_stored_with_a_note_of_what_is_missing(rig, board):
    await rig.start('[channels.board]\nallow = ["*"]')
    files = tuple(Attachment("a\nb\ud800", b"x") for _ in range(12))
    address, text = Address("board", "board:hall", "board:hall"), "\0" + "x" * limits.TEXT_CHARS
    (stored,) = await rig.parts.inboxes["board"].keep(
        [Inbound(address=address, text=text, sender="a\0", files=files)]
    )
    message = await rig.get(stored.id)
    assert "1 more characters" in message.text and "2 more attached" in message.text
    assert [file.name for file in message.attachments] == ["a b\ufffd"] * 10


async def test_a_kind_that_cannot_be_loaded_says_why(rig, board, monkeypatch):
    (rig.folder / "site" / "needy.py").write_text("import its_library")
    monkeypatch.setitem(kinds.BUILT_IN, "needy", "needy:Settings")
    for kind, cause in [
        ("needy", r'its_library.*pip install "\.\[needy\]"'),
        ("faulty", "is no ChannelSettings"),
        ("bord", "Did you mean 'board'"),
    ]:
        with pytest.raises(ConfigError, match=cause):
            await rig.start(f"[channels.{kind}]")
    assert "needy" not in sys.modules


@pytest.fixture
async def listening(clock):
    def begin(listen):
        async def counted():
            hearing.began.append(clock.monotonic())
            await listen(hearing)

        hearing = Hearing("ch", clock, 60)
        hearing.began = []
        tasks.append(asyncio.create_task(hearing.keep(counted)))
        return hearing

    tasks = []
    yield begin
    tasks[0].cancel()
    await asyncio.wait(tasks)


async def test_a_connection_that_is_open_but_silent_is_replaced_and_reported(listening, clock):
    async def deaf(hearing):
        if len(hearing.began) == 1:
            hearing.heard()
        await for_ever()

    hearing = listening(deaf)
    await clock.run(59)
    assert hearing.problems() == []
    await clock.run(15)
    assert len(hearing.began) == 2 and "silent for 60 s" in hearing.problems()[0].detail


@pytest.mark.parametrize(
    ("error", "code", "most"),
    [
        (Unavailable("down"), "channel-down", 80),
        (KeyError("a bug"), "channel-down", 80),
        (Refused("bad token"), "channel-refused", 13),
    ],
)
async def test_failures_are_reported_and_backed_off(listening, clock, error, code, most):
    async def failing(hearing):
        raise error

    hearing = listening(failing)
    await clock.run(3_600)
    assert [problem.code for problem in hearing.problems()] == [code]
    assert 10 < len(hearing.began) <= most


def test_any_reply_is_split_into_parts_that_fit_and_lose_nothing():
    chance, pieces = random.Random(4), ["word ", "漢字", "👩🏽‍🚀", "\n", "\n\n", "é", "x" * 900]
    for _ in range(40):
        text = "a" + "".join(chance.choices(pieces, k=chance.randrange(60)))
        parts = [part.text for part in split_markdown(Reply(text), 600)]
        assert all(0 < units(part) < 600 - REPEAT_MARK_CHARS for part in parts)
        assert "".join("".join(parts).split()) == "".join(text.split())
        assert sum(part.count("👩🏽‍🚀") for part in parts) == text.count("👩🏽‍🚀")


def test_a_code_block_is_closed_at_a_cut_and_opened_after_it():
    text = "Look:\n```python\n" + "    print(1)\n" * 100 + "```\nDone."
    first, *middle, last = (part.text for part in split_markdown(Reply(text), 600))
    assert first.endswith("\n```") and last.endswith("```\nDone.") and middle
    assert all(part.startswith("```python\n    print") for part in (*middle, last))


@pytest.mark.parametrize("moves", [{}, {"at": "1"}])
async def test_what_catching_up_finds_after_months_is_held(rig, board, clock, moves):
    await rig.start('[channels.board]\nallow = ["*"]')
    address, at_ms = Address("board", "board:hall", "board:hall"), clock.now_ms() - 90 * 86_400_000
    old = Inbound(address=address, text="hi", sent_at_ms=at_ms)
    await rig.parts.inboxes["board"].keep([old], moves)
    await rig.until_states("held")


async def test_one_run_s_trouble_is_not_reported_in_the_next(clock):
    async def refused():
        raise Refused("check token")

    hearing = Hearing("ch", clock, 60)
    task = asyncio.create_task(hearing.keep(refused))
    await clock.run(0)
    assert hearing.problems()
    task.cancel()
    await asyncio.wait([task])
    assert hearing.problems() == []
