import asyncio
import random

import pytest

from midwatch import AgentDown, Attachment, Reply, Silence
from midwatch.core.errors import CommitUnknown
from midwatch.store import operate, rows
from midwatch.store.sqlite import SqliteConnection
from tests.support.rig import failing, for_ever, notices, replies


async def test_conversations_run_side_by_side_and_each_in_its_own_order(rig, clock):
    async def reply(turn):
        await clock.sleep(10)
        return turn.text

    rig.reply = reply
    await rig.start("")
    for number in range(3):
        await asyncio.gather(*(rig.submit(str(number), f"c{n}") for n in range(16)))
    await rig.until_states(*["answered"] * 48, within_s=30)
    assert [turn.text for turn in rig.turns if turn.conversation == "c7"] == ["0", "1", "2"]


async def test_a_message_sent_during_a_ten_minute_turn_runs_afterwards_on_its_first_attempt(
    rig, clock
):
    async def reply(turn):
        await clock.sleep(600 if turn.text == "long" else 0)
        return "done"

    rig.reply = reply
    await rig.start("")
    await rig.submit("long")
    second = await rig.submit("second", key="k")
    await clock.run(590)
    assert await rig.submit("second", key="k") == second  # seen, and not thereby finished
    assert await rig.states() == ["running", "queued"]
    first, second = await rig.until_states("answered", "answered")
    assert (first.attempts, second.attempts) == (1, 1)
    assert [len(first.notices), len(second.notices)] == [1, 0]


async def test_a_full_lane_does_not_starve_chat(rig, clock):
    rig.reply = lambda turn: "hi" if turn.lane == "chat" else for_ever()
    await rig.start("[lanes]\nscheduled = 2")
    for number in range(30):
        await rig.submit("job", f"job{number}", lane="scheduled")
    assert replies(await rig.outcome(await rig.submit("hello"), within_s=0)) == ["hi"]
    assert (await rig.states()).count("running") == 2


async def test_three_failures_make_a_dead_letter_that_can_be_replayed_once_repaired(rig, caplog):
    rig.reply = failing
    await rig.start("")
    message_id = await rig.submit("the payload", key="k")
    dead = await rig.outcome(message_id, within_s=30)
    assert (dead.state, dead.text, dead.replies) == ("failed", "the payload", ())
    assert [turn.attempt for turn in rig.turns] == [1, 2, 3]
    assert "the handler is broken" in dead.reason
    assert message_id in notices(dead)[0] and "broken" not in notices(dead)[0]
    assert any(r.levelname == "ERROR" and message_id in r.message for r in caplog.records)
    assert [p.code for p in (await rig.parts.health.status()).attention] == ["dead-letters"]

    rig.reply = lambda turn: f"now: {turn.text}"
    await rig.store.retry(message_id)
    assert replies(await rig.outcome(message_id)) == ["now: the payload"]


@pytest.mark.parametrize(
    ("returned", "state", "said"),
    [
        ("NO_REPLY", "silent", "NO_REPLY"),
        (" NO_REPLY\n", "silent", "NO_REPLY"),
        (Silence("nothing is new"), "silent", "nothing is new"),
        ("I could say NO_REPLY here.", "answered", None),
        (Reply(attachments=[Attachment("a.txt", b"a")]), "answered", None),
        ("a\0b\ud83d", "answered", None),
        ("", "failed", "empty"),
        (" \n", "failed", "empty"),
        (None, "failed", "Silence"),
        ({"text": "hi"}, "failed", "dict"),
        (Reply("see", ["/tmp/file"]), "failed", "midwatch.Attachment"),
        pytest.param("x" * 2_000_000, "failed", "the limit is", id="huge"),
    ],
)
async def test_only_declared_silence_is_silence(rig, returned, state, said):
    rig.reply = lambda turn: returned
    await rig.start("")
    message = await rig.ask("hello")
    assert message.state == state
    assert said is None or said in message.reason
    assert len(message.notices) == (state == "failed")


async def test_policy_can_require_a_reply_in_direct_chat_and_still_allow_a_quiet_heartbeat(rig):
    rig.reply = lambda turn: "NO_REPLY"
    await rig.start("[turns]\nrequire_reply = true")
    assert (await rig.ask("hello")).state == "failed"
    assert (await rig.ask("heartbeat", "beat", lane="scheduled")).state == "silent"


@pytest.mark.parametrize("error", [asyncio.CancelledError(), SystemExit(1), TimeoutError()])
async def test_no_exception_can_leave_a_turn_without_a_result(rig, error):
    def reply(turn):
        raise error

    rig.reply = reply
    await rig.start("")
    assert type(error).__name__ in (await rig.ask("hello")).reason


async def test_a_turn_that_never_ends_times_out(rig):
    rig.reply = for_ever
    await rig.start('[turns]\ntimeout = "10s"')
    message = await rig.ask("hello")
    assert (message.state, message.attempts, message.reason) == (
        "failed",
        3,
        "no reply within 10 s",
    )


@pytest.mark.parametrize(
    "disturb",
    [
        pytest.param(lambda clock: clock.step_wall(3_600), id="clock forward"),
        pytest.param(lambda clock: clock.step_wall(-3_600), id="clock back"),
        pytest.param(lambda clock: clock.skip(3_600), id="frozen"),
    ],
)
async def test_sleep_or_a_clock_step_kills_no_turn(rig, clock, disturb):
    finish = asyncio.Event()

    async def reply(turn):
        await finish.wait()
        return "done"

    rig.reply = reply
    await rig.start('[turns]\ntimeout = "60s"')
    message_id = await rig.submit("hello")
    await clock.run(5)
    disturb(clock)
    await clock.run(30)
    finish.set()
    message = await rig.outcome(message_id)
    assert (message.state, message.attempts) == ("answered", 1)
    assert await rig.problems() == []


async def test_while_the_agent_is_down_messages_wait_and_each_sender_is_told_once(rig, clock):
    def down(turn):
        raise AgentDown("the model is loading")

    rig.reply = down
    await rig.start('[notices]\nwaiting = "Un instant ({id})"')
    ids = [await rig.submit("one"), await rig.submit("two"), await rig.submit("other", "d")]
    await clock.run(300)
    assert "agent-down" in await rig.problems()
    waiting = await rig.all()
    assert {(m.state, m.attempts) for m in waiting} == {("queued", 0)}
    assert [notices(m) for m in waiting] == [
        [f"Un instant ({ids[0]})"],
        [],
        [f"Un instant ({ids[2]})"],
    ]

    rig.reply = lambda turn: "back"
    await rig.until_states(*["answered"] * 3, within_s=70)
    assert await rig.problems() == []


async def test_week_old_work_is_held_at_start_with_no_turn_until_a_person_says_so(rig, clock):
    rig.reply = for_ever
    await rig.start("")
    message_id = await rig.submit("a result from last week")
    await clock.settle()
    await rig.crash()
    clock.skip(7 * 86_400)
    rig.turns.clear()
    rig.reply = lambda turn: "done"
    await rig.start()
    assert (await rig.outcome(message_id)).state == "held"
    assert rig.turns == []
    await rig.store.retry(message_id)
    assert (await rig.outcome(message_id)).state == "answered"


async def test_a_gateway_that_keeps_dying_in_its_turns_slows_down_but_still_takes_messages(
    rig, clock
):
    rig.reply = for_ever
    await rig.start("[turns]\nattempts = 100")
    for number in range(8):
        await rig.submit("hello", f"c{number}")
        await clock.until(lambda n=number: f"c{n}" in {turn.conversation for turn in rig.turns})
        await rig.crash()
        rig.turns.clear()
        await rig.start()
    await rig.submit("new", "new")
    await clock.run(30)
    assert (rig.turns, await rig.problems()) == ([], ["crash-loop"])
    await clock.until(lambda: rig.turns, within_s=3)


async def test_cancelling_a_running_message_stops_its_turn_and_frees_the_conversation(rig, clock):
    stopped = asyncio.Event()

    async def reply(turn):
        try:
            return await for_ever() if turn.text == "stuck" else "next"
        finally:
            stopped.set()

    rig.reply = reply
    await rig.start("")
    stuck = await rig.submit("stuck")
    await rig.submit("after")
    await clock.settle()
    await rig.store.cancel(stuck)
    await stopped.wait()
    await rig.until_states("cancelled", "answered", within_s=0)


async def test_draining_finishes_turns_under_way_and_leaves_the_rest_for_the_next_start(rig, clock):
    async def reply(turn):
        await clock.sleep(10 if turn.text != "slow" else 1_000)
        return "done"

    rig.reply = reply
    await rig.start("")
    await asyncio.gather(rig.submit("quick"), rig.submit("waiting"), rig.submit("slow", "d"))
    await clock.run(1)
    await rig.stop()
    assert [turn.text for turn in rig.turns] == ["quick", "slow"]
    rig.reply = lambda turn: "done"
    await rig.start()
    after = await rig.until_states(*["answered"] * 3)
    assert [message.attempts for message in after] == [1, 1, 2]


async def test_history_only_grows_between_cuts_stays_bounded_and_ignores_restarts(rig):
    await rig.start("[turns]\nhistory_chars = 4000")
    for number in range(60):
        await rig.ask(f"message {number}")
        if number % 7 == 0:
            await rig.stop()
            await rig.start()
    seen = [[past.text for past in turn.history] for turn in rig.turns]
    cuts = [n for n in range(1, 60) if seen[n] != [*seen[n - 1], f"message {n - 1}"]]
    assert 3 <= len(cuts) <= 6
    assert all(seen[n][-1] == f"message {n - 1}" for n in range(1, 60))
    assert max(map(len, seen)) <= 20 and min(map(len, seen[10:])) >= 7
    assert rig.turns[1].history[0].reply == "re: message 0"


async def test_a_failed_turn_leaves_no_trace_in_the_history(rig):
    await rig.start("")
    await rig.ask("one")
    rig.reply = failing
    await rig.ask("two")
    rig.reply = lambda turn: "fine"
    await rig.ask("three")
    await rig.ask("elsewhere", "d")
    assert [[past.text for past in turn.history] for turn in rig.turns[-2:]] == [["one"], []]


async def test_a_cancellation_whose_commit_was_unknown_still_ends_the_turn(rig, clock, monkeypatch):
    running, beside, commit = [], [], SqliteConnection._commit

    async def reply(turn):
        beside.extend(running)
        running.append(turn.text)
        try:
            await for_ever()
        finally:
            running.remove(turn.text)

    def doubtful(self):
        monkeypatch.undo()
        commit(self)
        raise CommitUnknown("an I/O error, after the commit")

    rig.reply = reply
    await rig.start("")
    first = await rig.submit("first")
    await rig.submit("second")
    await clock.run(4.5)  # so that the next commit, which recovers, is the dispatcher's own lease
    monkeypatch.setattr(SqliteConnection, "_commit", doubtful)
    with pytest.raises(CommitUnknown):
        await rig.store.cancel(first)
    await clock.run(10)
    assert (running, beside) == (["second"], [])


async def test_a_message_that_can_run_at_once_is_stored_and_counted_in_one_commit(rig):
    await rig.start("")
    await rig.outcome(await rig.submit("first"))
    commits = []
    rig.parts.store.feed.listen(lambda entries: commits.append([e.event for e in entries]))
    await rig.outcome(await rig.submit("second"))
    assert commits == [
        ["message.queued", "message.running"],
        ["send.delivered", "message.answered"],
    ]


async def test_a_retry_runs_at_once_though_its_commit_also_holds_a_notice_about_it(rig, clock):
    def retry_and_tell(tx):
        operate.retry(tx, failed.id)
        rows.tell(tx, *rows.messages(tx, "rows_by_id", ids=[failed.id]), "Still waiting")

    rig.reply = failing
    await rig.start("turns.attempts = 1")
    failed, rig.reply = await rig.ask("hello"), lambda turn: "mended"
    await rig.store.transact(retry_and_tell)
    await clock.settle()
    assert await rig.states() == ["answered"]


@pytest.mark.parametrize("seed", range(2))
async def test_however_arrivals_fall_among_commits_each_runs_once_in_order_with_no_wait(
    rig, clock, seed
):
    chance = random.Random(seed)

    async def dawdle():
        for _ in range(chance.randrange(8)):
            await asyncio.sleep(0)

    async def reply(turn):
        await dawdle()
        return "done"

    async def write(conversation):
        for number in range(20):
            await dawdle()
            copies = range(chance.randint(1, 2))
            key = f"{conversation}{number}"
            await asyncio.gather(*(rig.submit(str(number), conversation, key=key) for _ in copies))

    rig.reply = reply
    await rig.start("lanes.chat = 2")
    await asyncio.gather(*map(write, "abcd"))
    await clock.settle()
    assert await rig.states() == ["answered"] * 80
    for name in "abcd":
        ran = [(turn.text, turn.attempt) for turn in rig.turns if turn.conversation == name]
        assert ran == [(str(number), 1) for number in range(20)]
