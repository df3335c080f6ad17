import pytest

from midwatch.core.types import Attachment, Exchange
from midwatch.core.work import Finished, Part, Undelivered, Unfinished
from tests.store.conftest import answer, inbound

DAY = 86_400


async def some_history(site):
    for number in range(3):
        await site.accept(f"message {number}")
        await site.turn(Unfinished("failed", "a first failure"))
        site.clock.skip(1)
        await site.turn(answer())


async def prune(site, keep_s=30 * DAY):
    while await site.store.prune(keep_s):
        pass


@pytest.mark.parametrize(
    ("sql", "fault"),
    [
        ("UPDATE journal SET at = at + 1 WHERE seq = 5", "entry 5 has been altered"),
        ("UPDATE journal SET detail = 'x' WHERE seq = 2", "entry 2 has been altered"),
        ("UPDATE journal SET note = 'all fine' WHERE note IS NOT NULL", "note of journal entry"),
        ("DELETE FROM journal WHERE seq = 5", "5 to 5 are missing"),
        ("DELETE FROM journal WHERE seq > 15", "not its recorded head"),
        ("DELETE FROM journal WHERE seq < 3", "1 to 2 are missing"),
        (
            "UPDATE chains SET floor_seq = 1,"
            " floor_hash = (SELECT hash FROM journal WHERE seq = 1);"
            "DELETE FROM journal WHERE seq = 1",
            "no record of retention",
        ),
        ("UPDATE messages SET text = 'other' WHERE text = 'message 1'", "text of message"),
        ("UPDATE sends SET text = 'other'", "a reply to message"),
        ("UPDATE messages SET state = 'silent', reason = 'x'", "the journal says answered"),
        ("DELETE FROM sends", "lacks a receipt"),
        (
            "DELETE FROM sends; DELETE FROM messages; DELETE FROM counters WHERE name = 'answered'",
            "no record of its removal",
        ),
    ],
)
async def test_verify_finds_tampering(site, sql, fault):
    await some_history(site)
    assert await site.faults() == []
    site.tamper(sql)
    assert fault in "; ".join(await site.faults())


async def test_retention_removes_only_what_is_closed_and_old_and_the_journal_still_verifies(site):
    file = Attachment("f", b"data")
    await site.store.accept([inbound(f"m{n}", f"c{n}", files=(file,)) for n in range(250)])
    done = Finished(parts=(Part("ok"), Part(attachment=file)), exchange=Exchange("m", "ok"))
    await site.store.settle([(job, done) for job in await site.lease(250)])
    dead_letter = await site.accept("dead", "dead", files=(file,))
    await site.turn(Unfinished("hopeless", "no"))
    await site.accept("undelivered", "tg:1", "tg")
    await site.turn(answer())
    await site.accept("waiting", "waiting")
    site.clock.skip(31 * DAY)
    await site.tend()
    await site.accept("young", "young")
    await site.turn(answer())

    await prune(site)

    assert await site.states() == ["failed", "delivering", "held", "answered"]
    assert (await site.get(dead_letter)).attachments[0].size == 4
    assert await site.store.read.history("c0", 0, 60_000) == ()
    report = await site.store.read.verify()
    assert report.faults == [] and report.entries < 20 < report.chains[0].floor_seq
    await site.open()  # and the checks at start accept a pruned store


async def test_an_album_is_kept_whole_while_its_first_message_is_a_dead_letter(site):
    await site.store.accept([inbound(caption, album="a") for caption in ("one", "two")])
    site.clock.skip(2)
    job = await site.turn(Unfinished("hopeless", "no"))
    site.clock.skip(31 * DAY)
    await prune(site)
    await site.store.retry(job.id)
    assert (await site.turn(answer())).text == "one\n\ntwo"
    site.clock.skip(31 * DAY)
    await prune(site)
    assert await site.states() == []
    assert await site.faults() == []


async def test_a_clock_that_leaps_forward_deletes_nothing_early(site):
    await site.accept()
    await site.turn(answer())
    site.clock.step_wall(365 * DAY)
    await prune(site)
    site.clock.skip(29 * DAY)
    await prune(site)
    assert await site.states() == ["answered"]
    site.clock.skip(2 * DAY)
    await prune(site)
    assert await site.states() == []


@pytest.mark.parametrize("step_s", [3_600, -3_600])
async def test_waits_keep_their_length_when_the_clock_steps(site, step_s):
    await site.accept("hi", "tg:1", "tg")
    await site.turn(answer())
    await site.send(Undelivered("limited", "slow down", 10))
    await site.accept()
    await site.turn(Unfinished("failed", "boom"))
    site.clock.step_wall(step_s)
    assert (await site.lease(), await site.sends()) == ([], [])
    site.clock.skip(10)
    assert (len(await site.lease()), len(await site.sends())) == (1, 1)
    _, entries = await site.store.read.journal("main", 0, 100)
    assert [e.detail for e in entries if e.event == "clock.gap"] == [f'{{"length_ms":{step_s}000}}']


async def test_a_clock_set_back_while_the_gateway_was_down_strands_nothing(site):
    await site.accept()
    await site.turn(Unfinished("failed", "boom"))
    await site.close()
    site.clock.step_wall(-DAY)
    await site.open()
    site.clock.skip(1)
    assert len(await site.lease()) == 1
