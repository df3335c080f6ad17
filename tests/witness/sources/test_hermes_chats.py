import itertools
import os
from datetime import UTC, datetime

import pytest

from tests.support.checks import codes
from tests.witness.sources.hermes_home import INDEXES, LEDGER, TABLES, Home, found

STOP = (
    "INFO gateway.run: Invalidated run generation for agent:main:telegram:dm:1 → 2 (stop_command)"
)


@pytest.fixture(params=["indexed", "unindexed"])
def home(request, tmp_path, clock):
    return Home(tmp_path, clock, TABLES + (INDEXES if request.param == "indexed" else ""))


async def unanswered(home):
    """The witness and a first look must agree."""
    results = await home.watched(), await home.watched.once()
    assert [result.doubts for result in results] == [[], []]
    following, first = ([f.subject for f in found(result, "unanswered")] for result in results)
    assert following == first
    return first


async def test_a_question_is_reported_from_its_deadline_until_it_is_answered(home):
    await home.watched()
    home.say(session := home.session(12345), "user", "Where is my order?")
    assert (await home.after(299)).verdict == "ok"
    [finding] = (await home.after(1)).findings
    assert (finding.code, finding.subject) == ("unanswered", "telegram:12345")
    assert "Where is my order?" in finding.evidence
    assert (finding.since_ms, finding.allowed_s) == (home.at(300) * 1000, 300)
    assert codes(await home.after(86_400)) == ["unanswered"]
    home.exchange(session)
    assert (await home.watched()).verdict == "ok"


async def test_asking_again_hides_nothing_and_pages_only_when_that_is_late_too(home):
    home.say(session := home.session(1), "user", "Hello?", ago=400)
    [first] = (await home.watched()).findings
    home.say(session, "user", "Anyone?")
    assert (await home.after(5)).findings[0].occurrence == first.occurrence
    [second] = (await home.after(300)).findings
    assert second.occurrence != first.occurrence
    assert (second.since_ms, "Anyone?" in second.evidence) == (first.since_ms, True)


async def test_a_long_turn_is_late_only_once_it_and_its_sub_agents_stand_still(home):
    home.say(session := home.session(1), "user", "Research this", ago=3_000)
    home.call(session, "delegate_task", ago=200)
    assert await unanswered(home) == []
    home.say(home.session(None, "child", "subagent", parent_session_id=session), "tool", "ok")
    await home.after(250)
    assert await unanswered(home) == []
    await home.after(50)
    assert await unanswered(home) == ["telegram:1"]


async def test_a_person_gets_an_hour_to_answer_what_hermes_asks_back(home):
    home.say(session := home.session(1), "user", "Book it", ago=3_000)
    home.call(session, "clarify", ago=3_000)
    assert await unanswered(home) == []
    assert codes(await home.after(900)) == ["unanswered"]


async def test_an_empty_model_reply_is_no_answer_though_its_notice_was_delivered(home):
    home.exchange(home.session(1), answer="(empty)")
    home.reply(1, "delivered", "⚠️ No reply: the model returned empty content")
    assert await unanswered(home) == ["telegram:1"]


async def test_what_nobody_expects_an_answer_to_is_not_reported(home):
    chats = itertools.count(1)
    await home.watched()
    home.exchange(home.session(next(chats)), 9_000, answer="NO_REPLY")
    for said in (
        "/reset",
        "/model@bot x",
        "[Cron delivery: digest]\nNews",
        "[CONTEXT SUMMARY]",
        "",
    ):
        home.exchange(session := home.session(next(chats)), 9_000)
        home.say(session, "user", said, 9_000)
    home.say(home.session(-100), "user", "chatter", 9_000, observed=1)
    home.say(merged := home.session(next(chats)), "user", "one", 9_000)
    home.exchange(merged, 9_000)
    home.say(home.session(next(chats)), "user", "undone", 9_000, active=0)
    for source in ("cli", "cron", "subagent"):
        home.say(home.session(None, source, source), "user", "work", 9_000)
    home.say(home.session(None, "old-child", parent_session_id=merged), "user", "work", 9_000)
    assert await unanswered(home) == []


@pytest.mark.parametrize("said", ["/var/log is full", "[urgent] help", b"caf\xe9"])
async def test_odd_questions_are_questions_even_under_later_chatter(home, said):
    home.say(session := home.session(-100), "user", said, 9_000)
    home.sql("UPDATE messages SET content = CAST(content AS TEXT)")
    for _ in range(45):
        home.say(session, "user", "chatter", observed=1)
    assert await unanswered(home) == ["telegram:-100"]


async def test_stop_takes_back_only_what_was_asked_before_it(home):
    home.say(session := home.session(1), "user", "Never mind this", ago=9_000)
    home.log("gateway.log", STOP, ago=8_990)
    (home.path / "logs/gateway.log").rename(home.path / "logs/gateway.log.1")
    assert await unanswered(home) == []
    home.say(session, "user", "But this", ago=400)
    assert await unanswered(home) == ["telegram:1"]
    assert "Never mind" not in (await home.watched()).findings[0].evidence


async def test_stop_is_understood_in_a_log_of_another_time_zone(home):
    home.say(home.session(1), "user", "Never mind", ago=9_000)
    written = home.at(8_990)
    there = datetime.fromtimestamp(written - 11.5 * 3_600, UTC)
    home.write("logs/gateway.log", f"{there:%F %T},000 {STOP}\n")
    os.utime(home.path / "logs/gateway.log", (written, written))
    assert await unanswered(home) == []


async def test_an_api_turn_is_reported_unless_its_caller_hung_up(home):
    for name in ("left", "lost"):
        home.say(home.session(None, name, "api_server"), "user", "Hi", ago=900)
    line = "INFO [left] agent.conversation_loop: Turn ended: reason=interrupted_during_api_call"
    home.log("agent.log", line, ago=890)
    assert await unanswered(home) == ["api_server:lost"]


async def test_a_reset_cancels_a_running_turn_but_does_not_answer_a_lost_one(home):
    for chat, reset_ago in ((1, 8_990), (2, 100)):
        home.say(session := home.session(chat), "user", "Hi", ago=9_000)
        home.end(session, "session_reset", reset_ago)
    assert await unanswered(home) == ["telegram:2"]
    home.exchange(home.session(2, "next"))
    assert await unanswered(home) == []


async def test_a_turn_is_followed_into_its_compressed_session(home):
    home.say(parent := home.session(1), "user", "Hi", ago=900)
    await home.watched()
    home.end(parent, "compression")
    home.say(child := home.session(None, "child", parent_session_id=parent), "user", "Hi", 900)
    assert await unanswered(home) == ["telegram:1"]
    home.say(child, "assistant", "Hello")
    assert await unanswered(home) == []


async def test_work_that_a_killed_process_dropped_is_reported_at_once_and_until_resumed(home):
    home.say(session := home.session(1), "user", "Hi", ago=3)
    home.reply(2, "attempting", ago=3)
    home.kill()
    assert codes(await home.watched()) == ["process-dead", "unanswered", "undelivered"]
    home.start()
    assert "unanswered" in codes(await home.watched())
    home.say(session, "user", "")
    assert "unanswered" not in codes(await home.watched())


async def test_work_from_before_a_restart_is_reported_once_it_was_not_resumed(home):
    home.say(home.session(1), "user", "Hi", ago=130)
    home.start()
    assert codes(await home.after(59)) == []
    home.state(busy=1)
    assert codes(await home.after(2)) == []
    home.state(busy=0)
    assert codes(await home.watched()) == ["unanswered"]


async def test_a_reply_is_followed_as_its_ledger_row_changes_in_place(home):
    home.reply(7, "attempting", "Your refund is on its way")
    assert (await home.watched()).verdict == "ok"
    home.sql("UPDATE delivery_obligations SET state = 'failed', last_error = 'Bad Gateway'")
    [first] = (await home.after(5)).findings
    assert (first.code, first.subject) == ("undelivered", "telegram:7")
    assert "Your refund is on its way" in first.detail
    assert "Bad Gateway" in first.evidence
    home.reply(7, "abandoned")
    [second] = (await home.watched()).findings
    assert second.occurrence != first.occurrence
    home.sql("UPDATE delivery_obligations SET state = 'delivered'")
    assert (await home.watched()).verdict == "ok"


async def test_a_stuck_reply_is_not_forgotten_under_many_later_ones(home):
    home.reply(7, "pending")
    await home.watched()
    many = "WITH n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 900) SELECT 'delivered'"
    home.sql(f"INSERT INTO delivery_obligations (state) {many} FROM n")
    await home.watched()
    assert codes(await home.after(300)) == ["undelivered"]


async def test_a_reply_in_an_unknown_state_is_a_doubt(home):
    home.reply(7, "parked")
    assert [doubt.codes for doubt in (await home.watched()).doubts] == [("undelivered",)]


async def test_delivery_without_a_receipt_is_not_covered_and_not_undelivered(home):
    home.exchange(home.session(1), ago=9_000)
    home.exchange(home.session(None, "api", "api_server"), ago=9_000)
    home.sql(LEDGER)
    streamed = await home.watched()
    assert streamed.verdict == "ok"
    assert "not covered" in streamed.coverage["telegram"]
    home.reply(1, "delivered")
    coverage = (await home.watched()).coverage
    assert "not covered" not in coverage["telegram"]
    assert "not covered" in coverage["api_server"]


def crowd(home, chats):
    """One question in each chat, answered in all but every hundredth."""
    numbers = f"WITH n(i) AS (SELECT 0 UNION ALL SELECT i + 1 FROM n WHERE i < {chats - 1})"
    home.sql(f"""{numbers} INSERT INTO sessions (id, source, chat_id)
        SELECT i, 'telegram', i FROM n;
        INSERT INTO messages (session_id, role, content, timestamp)
        SELECT id, 'user', 'Hi', 1e9 + id FROM sessions;
        INSERT INTO messages (session_id, role, content, timestamp)
        SELECT id, 'assistant', 'Hello', 1e9 FROM sessions WHERE id % 100""")


async def test_a_past_too_long_for_one_run_is_a_doubt_until_later_runs_have_read_it(home, clock):
    crowd(home, 15_000)
    clock.monotonic = itertools.count(step=10).__next__
    result = await home.watched()
    assert [doubt.codes for doubt in result.doubts] == [("unanswered",)]
    home.exchange("0")
    home.say("1", "user", "And this?", ago=900)
    while result.doubts:
        assert all(f.subject.endswith(("00", ":1")) for f in result.findings)
        result = await home.watched()
    chats = {int(finding.subject.partition(":")[2]) for finding in result.findings}
    assert chats == {1, *range(100, 15_000, 100)}


async def test_a_flood_is_counted_not_listed(home):
    crowd(home, 25_000)
    findings = (await home.watched()).findings
    assert (len(findings), findings[-1].detail) == (201, "50 older ones are not listed")
