"""Each test is one way in which a chat platform and a gateway lose or repeat a message."""

import asyncio
import tomllib
from collections.abc import AsyncIterator
from pathlib import Path
from typing import Literal

import pytest
import pytest_asyncio

from midwatch.channels.base import Arrival
from midwatch.channels.kinds import KINDS
from midwatch.conformance.bench import NAME, Bench
from midwatch.conformance.platform import Platform
from midwatch.core.config import Table
from midwatch.core.rules import Notices
from midwatch.core.types import Attachment, Reply
from midwatch.store.accept import BOT_HOPS

_LONG = "".join(f"第{n}段，漢字かな한글👩🏽‍🚀" * 3 + "\n" * (n % 40 == 0) for n in range(520))  # noqa: RUF001
_LOUD = (
    "@everyone @here @room <!channel> <!everyone|all> <!subteam^S1> <@&1> [x](!here) "
    '<at user_id="all"></at> <at id=all></at>\r\nBcc: victim@example.org\r\n\r\nthe end'
)


@pytest.mark.asyncio
class ChannelSuite:
    """Give it a fixture named `platform`, which yields a fresh `Platform`."""

    @pytest_asyncio.fixture
    async def bench(self, platform: Platform, tmp_path: Path) -> AsyncIterator[Bench]:
        bench = Bench(tmp_path, platform)
        try:
            await bench.start()
            yield bench
        finally:
            await bench.close()

    async def test_only_who_is_allowed_gets_a_reply_which_has_a_receipt(self, bench: Bench) -> None:
        await bench.platform.say("psst", "stranger")
        await bench.settled(1)
        await bench.platform.say("hello")
        stranger, person = await bench.settled(2)
        assert (stranger.state, person.state) == ("rejected", "answered")
        assert person.replies[0].receipt and await bench.texts() == ["re: hello"]
        assert await bench.problems() == []

    @pytest.mark.parametrize("when", ["before", "after"])
    async def test_a_crash_beside_the_commit_loses_and_repeats_nothing(
        self, bench: Bench, when: Literal["before", "after"]
    ) -> None:
        sprung = bench.trap(when)
        bench.service.parts.store.lease = _never  # type: ignore[method-assign, assignment]
        await bench.platform.say("one")
        await asyncio.wait_for(sprung.wait(), 60)
        await bench.crash()
        await bench.start()
        await bench.ends_with("one")

    async def test_what_the_store_refuses_is_offered_again(self, bench: Bench) -> None:
        sprung = bench.trap("refuse")
        await bench.platform.say("one")
        await bench.ends_with("one")
        assert sprung.is_set()

    async def test_a_redelivery_runs_no_second_turn(self, bench: Bench) -> None:
        await bench.platform.say("one")
        await bench.settled(1)
        await bench.crash()
        await bench.start()
        await bench.platform.redeliver()
        await bench.ends_with("one")
        assert len(bench.turns) == 2

    async def test_what_was_said_during_downtime_is_answered(self, bench: Bench) -> None:
        await bench.platform.say("before")
        await bench.settled(1)
        await bench.crash()
        for text in ("one", "two", "three"):
            await bench.platform.say(text)
        await bench.start()
        await bench.ends_with("before", "one", "two", "three")

    async def test_a_deaf_connection_is_a_fault_until_it_has_caught_up(self, bench: Bench) -> None:
        if not bench.platform.is_listened_to:
            assert await bench.problems() == []
            return
        await bench.crash()
        await bench.platform.cut_off(True)
        await bench.start()
        await bench.platform.say("one")
        await bench.until(bench.problems)
        assert (await bench.problems())[0].startswith("channel-down")
        await bench.platform.cut_off(False)
        await bench.settled(1)
        await bench.platform.cut_off(True)
        await bench.platform.say("two")
        await bench.platform.cut_off(False)
        await bench.ends_with("one", "two")
        await bench.until(lambda: _is_well(bench))

    async def test_a_send_whose_answer_is_lost_shows_once_or_is_marked(self, bench: Bench) -> None:
        bench.platform.fault = "lose"
        await bench.platform.say("one")
        (message,) = await bench.settled(1)
        first, *repeats = await bench.texts()
        assert (message.state, first) == ("answered", "re: one") and not bench.platform.fault
        assert len(repeats) == (0 if bench.platform.settles_unknown else 1)
        assert all(Notices().repeat in each for each in repeats)

    async def test_a_rate_limit_is_waited_out(self, bench: Bench) -> None:
        bench.platform.fault, began = "limit", bench.platform.clock.monotonic()
        await bench.platform.say("one")
        await bench.settled(1)
        assert bench.platform.clock.monotonic() - began >= bench.platform.limit_s
        await bench.ends_with("one")

    async def test_a_reply_outlasts_an_outage_with_no_second_turn(self, bench: Bench) -> None:
        async def has_failed() -> bool:
            return any(part.error for each in await bench.messages() for part in each.replies)

        bench.platform.fault = "outage"
        await bench.platform.say("one")
        await bench.until(has_failed)
        bench.platform.fault = None
        (message,) = await bench.settled(1)
        (shown,) = await bench.texts()
        assert message.state == "answered" and shown.endswith("re: one") and len(bench.turns) == 1

    async def test_a_permanent_error_is_a_dead_letter_that_can_be_retried(
        self, bench: Bench
    ) -> None:
        bench.platform.fault = "reject"
        await bench.platform.say("one")
        (message,) = await bench.settled(1)
        assert message.state == "failed" and message.replies[0].error
        bench.platform.fault = None
        await bench.service.parts.store.retry(message.id)
        assert (await bench.settled(1))[0].state == "answered"
        assert (await bench.texts()).count("re: one") == len(bench.turns) == 1

    async def test_a_long_reply_in_cjk_and_emoji_arrives_whole(self, bench: Bench) -> None:
        bench.reply = lambda _: _LONG
        await bench.platform.say("長い話を👩🏽‍🚀")
        (message,) = await bench.settled(1)
        texts = await bench.texts()
        assert (message.state, message.text.strip()) == ("answered", "長い話を👩🏽‍🚀")
        assert "".join("".join(texts).split()) == "".join(_LONG.split())
        assert sum(text.count("👩🏽‍🚀") for text in texts) == _LONG.count("👩🏽‍🚀")

    async def test_files_go_both_ways(self, bench: Bench) -> None:
        file = Attachment("résumé 1.bin", bytes(range(256)) * 9, "application/octet-stream")
        bench.reply = lambda turn: Reply("here", turn.attachments)
        await bench.platform.say("", file=file)
        assert [message.state for message in await bench.settled(1)] == ["answered"]
        back = [each for each in await bench.platform.replies() if isinstance(each, Attachment)]
        assert [(each.name, each.data) for each in back] == [(file.name, file.data)]

    async def test_the_agent_s_text_stays_text(self, bench: Bench) -> None:
        bench.reply = lambda _: _LOUD
        await bench.platform.say("shout")
        await bench.settled(1)
        assert "the end" in (await bench.texts())[0] and await bench.platform.pings() == []

    async def test_another_bot_is_not_answered_for_ever(self, bench: Bench) -> None:
        for count in range(1, BOT_HOPS + 2):
            await bench.platform.say(f"beep {count}", "bot")
        *_, last = await bench.settled(BOT_HOPS + 1)
        assert last.state in ("rejected", "silent") and len(await bench.texts()) <= BOT_HOPS

    async def test_a_preview_leaves_nothing_behind(self, bench: Bench) -> None:
        await bench.platform.say("one")
        (message,) = await bench.settled(1)
        channel = bench.service.parts.routes.channels[NAME]
        address = channel.address(message.conversation)
        handle = await channel.preview(address, "Once", None)
        if handle := await channel.preview(address, "Once upon @everyone <!here> @room", handle):
            assert [text[:9] for text in await bench.texts()] == ["re: one", "Once upon"]
            for _ in range(2):  # a restart may ask again
                await channel.retract(address, handle)
        assert await bench.platform.pings() == []
        await bench.ends_with("one")

    async def test_reading_back_finds_the_message_and_its_receipt(self, bench: Bench) -> None:
        platform, keys = bench.platform, bench.platform.read_back()
        shape = KINDS[tomllib.loads(platform.table())["kind"]].read_back
        assert (shape is None) == (keys is None)
        if shape is None or keys is None:
            return
        began_ms, reader = platform.clock.now_ms(), Table(tomllib.loads(keys), bench.file)
        await platform.say("one")
        (message,) = await bench.settled(1)
        await (reading := reader.parse(shape).build(platform.clock)).open()
        try:
            seen = await reading.since(platform.chat, began_ms - 2_000)
            asked, *answers = (each for each in seen if not isinstance(each, Arrival))
            assert await reading.since(platform.chat, began_ms + 7 * 86_400_000) == []
        finally:
            await reading.close()
        stored = await bench.service.parts.store.read.view(
            lambda db: db.run("by_keys", channel=NAME, keys=[asked.id])
        )
        assert asked.by_person and [row[1] for row in stored] == [message.id]
        receipts = [(message.replies[0].receipt, False)] * reading.sees_replies
        assert [(each.id, each.by_person and each.sender == asked.sender) for each in answers] == (
            receipts
        )

    async def test_the_witness_pages_for_a_loss_and_for_nothing_else(self, bench: Bench) -> None:
        if bench.platform.read_back() is None:
            return
        file = Attachment("a.bin", b"123", "application/octet-stream")
        bench.reply = lambda turn: Reply("here", turn.attachments)
        await bench.platform.say("psst", "stranger")
        await bench.platform.say("", file=file)
        *_, message = await bench.settled(2)
        channel = bench.service.parts.routes.channels[NAME]
        address = channel.address(message.conversation)
        if handle := await channel.preview(address, "Once", None):
            await channel.retract(address, handle)
        await bench.crash()
        assert await bench.witness() == []
        await bench.platform.say("lost")
        (found,) = await bench.witness()
        assert found.startswith("unrecorded: 1 message(s)")


async def _never(*_: object, **__: object) -> None:
    """So that no turn begins in a gateway that is about to crash."""
    await asyncio.Event().wait()


async def _is_well(bench: Bench) -> bool:
    return not await bench.problems()
