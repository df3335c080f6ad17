import pytest

from midwatch.core.work import Finished, Part, Undelivered, Unfinished, Verdict
from midwatch.witness.sources.gateway.source import File
from tests.store.conftest import answer, inbound

CHAT = {"conversation": "tg:42", "channel": "tg"}


async def test_every_proper_outcome_is_in_order(home, clock):
    async with home:
        await home.accept(**CHAT)
        await home.turn(answer("one", "two"))
        await home.send(Undelivered("unknown", "timed out"))
        clock.skip(2)
        await home.send()
        await home.send()
        await home.accept("quiet")
        await home.turn(Finished(silence="nothing to say"))
        await home.accept("spam", verdict=Verdict("rejected", "a stranger"))
        await home.accept("a post", origin="post", parts=(Part("a post"),))
        await home.store.cancel(await home.accept("never mind"))
    clock.skip(3_600)
    assert await home.codes() == await home.codes(once=True) == []
    assert (home.result.value, set(home.result.coverage)) == (0, {"tg", "http"})


async def test_a_chat_that_waits_too_long_is_one_finding_until_it_is_answered(home, clock):
    async with home:
        await home.accept("where is my order?", **CHAT)
        asked_ms = clock.now_ms()
        clock.skip(100)
        await home.accept("hello?", **CHAT)
    clock.skip(199)
    assert await home.codes() == []
    clock.skip(1)
    (first,) = await home.look()
    assert (first.code, first.subject, first.since_ms) == ("unanswered", "tg:42", asked_ms)
    assert first.allowed_s == 300 and "where is my order?" in first.evidence
    clock.skip(100)
    (second,) = await home.look()
    assert second.occurrence != first.occurrence and "1 more" in second.evidence
    async with home:
        await home.store.cancel(second.occurrence)
    assert (await home.look())[0].occurrence == second.occurrence
    async with home:
        await home.turn(answer())
        await home.send()
    assert await home.codes() == []


async def test_an_undelivered_reply_shows_only_its_stranded_part(home, clock):
    async with home:
        await home.accept(**CHAT)
        await home.turn(answer("arrived", "stranded words"))
        await home.send()
        await home.send(Undelivered("refused", "connection refused"))
    clock.skip(301)
    for once in (False, True):
        (found,) = await home.look(once=once)
        assert found.code == "undelivered" and "connection refused" in found.evidence
        assert "stranded words" in found.evidence and "arrived" not in found.evidence


@pytest.mark.parametrize("remedy", ["retry", "cancel"])
async def test_dead_letters_and_held_messages_stand_until_someone_acts(home, clock, remedy):
    async with home:
        dead = await home.accept(**CHAT)
        await home.turn(Unfinished("hopeless", "the model refuses"))
        await home.send()  # the notice, whose receipt is not the reply's
        held = await home.accept(**CHAT)
        await home.turn(answer())
        await home.send(Undelivered("held", "it may have arrived"))
    for _ in range(2):
        assert await home.codes() == ["unanswered", "undelivered"]
        clock.skip(3_600)
    async with home:
        for message in (dead, held):
            await getattr(home.store, remedy)(message)
    assert await home.codes() == []


@pytest.mark.parametrize(
    "sql",
    [
        "DELETE FROM messages",
        "UPDATE messages SET state = 'answered', closed_at = 1, head_at = NULL",
    ],
)
async def test_a_message_that_is_gone_with_no_outcome_is_reported_once(home, clock, sql):
    async with home:
        await home.accept(**CHAT)
    await home.look()
    home.tamper(sql)
    clock.skip(301)
    for once in (True, False):
        (found,) = await home.look(once=once)
        assert (found.code, found.subject, found.event) == ("unanswered", "tg:42", True)
    assert await home.codes() == await home.codes() == []


async def test_answered_without_a_receipt_is_not_believed(home):
    async with home:
        await home.accept(**CHAT)
        await home.turn(answer("did it arrive?"))
        await home.send()
    home.tamper("UPDATE journal SET event = 'send.unknown' WHERE event = 'send.delivered'")
    home.rechain()
    remembered = home.watched.memory
    for _ in range(2):  # the second time, as after a witness that died before it could page
        home.watched.memory = remembered
        (found,) = await home.look()
        assert (found.code, found.event) == ("undelivered", True)
        assert "did it arrive?" in found.evidence
    assert await home.codes() == []


async def test_one_look_at_a_long_journal_still_finds_what_is_old(home, clock, monkeypatch):
    monkeypatch.setattr(File, "page_rows", 3)
    async with home:
        await home.accept("long ago", **CHAT)
        await home.turn(Unfinished("hopeless", "the model refuses"))
        for _ in range(5):
            await home.accept()
            await home.turn(answer())
    clock.skip(3_600)
    (found,) = await home.look(once=True)
    assert found.subject == "tg:42" and "long ago" in found.evidence
    assert "not verified" in home.result.coverage["journal"]


async def test_a_large_backlog_keeps_findings_and_memory_bounded(home, clock):
    async with home:
        await home.store.accept([inbound(conversation=f"chat-{n}") for n in range(1_000)])
    clock.skip(301)
    found = await home.look()
    assert len(found) == 201 and "800 more chats" in found[-1].detail
    assert len(home.watched.memory) < 10_000


async def test_a_claim_that_no_check_covers_is_noticed(home):
    async with home:
        await home.store.claim("publshed", "Published it", {}, None)
    assert await home.codes(once=True) == [] and "publshed" in home.result.advice[0]
    (found,) = await home.look()
    assert (found.code, found.subject, found.event) == ("claim-unverified", "claim publshed", True)
    assert await home.codes() == []
