"""Homes that hold something unusual, which must neither pass for healthy nor hide anything."""

import pytest

from midwatch.witness.sources.hermes import reading
from tests.support.checks import codes
from tests.witness.sources.hermes_home import INDEXES, TABLES, Home
from tests.witness.sources.test_hermes_chats import STOP, unanswered


@pytest.fixture(params=[INDEXES, ""], ids=["indexed", "unindexed"])
def home(request, tmp_path, clock):
    return Home(tmp_path, clock, TABLES.replace(" NOT NULL, user_id", ", user_id") + request.param)


@pytest.mark.parametrize(
    "change",
    [
        "INSERT INTO messages (session_id, role, content, timestamp, finish_reason)"
        " VALUES ('s1', 'assistant', 'HTTP 500', 1, 'error')",
        "UPDATE sessions SET end_reason = 'compression'",
        "DELETE FROM sessions",
        "UPDATE sessions SET source = NULL",
        "UPDATE sessions SET user_id = CAST(x'ff' AS TEXT)",
    ],
)
async def test_a_waiting_question_is_found_whatever_surrounds_it(home, change):
    home.say(home.session(1), "user", "Hi", ago=900)
    home.sql(change)
    assert len(await unanswered(home)) == 1


async def test_a_stop_that_comes_late_pardons_nothing(home):
    home.say(home.session(1), "user", "Hi", ago=9_000)
    home.log("gateway.log", STOP)
    assert await unanswered(home) == ["telegram:1"]


async def test_an_unknown_role_is_a_doubt(home):
    home.say(home.session(1), "human", "Hi", ago=900)
    assert (await home.watched()).verdict == "unknown"


@pytest.mark.parametrize("kept", ["", "s0"])
async def test_deleting_all_or_most_of_a_store_is_reported_once(home, kept):
    for chat in range(8):
        home.exchange(home.session(chat, f"s{chat}"))
    await home.watched()
    home.sql("DELETE FROM messages WHERE session_id <> ?", kept)
    assert codes(await home.watched()) == ["store-shrunk"]
    assert (await home.watched()).verdict == "ok"


async def test_a_hermes_that_cannot_store_is_reported_until_it_does(home):
    home.log("agent.log", "INFO inbound message: WARNING append_message failed")
    assert (await home.watched()).verdict == "ok"
    home.log("errors.log", "WARNING run_agent: Session DB append_message failed: readonly")
    assert codes(await home.after(5)) == codes(await home.after(5)) == ["store-corrupt"]
    home.exchange(home.session(1))
    assert (await home.watched()).verdict == (await home.watched.once()).verdict == "ok"


async def test_an_epoch_for_a_start_time_is_no_death_and_a_future_heartbeat_is_a_doubt(home):
    home.write("gateway.pid", {"pid": home.pid, "start_time": int(home.at()) * 1000})
    assert (await home.watched()).verdict == "ok"
    home.clock.step_wall(-86_400)
    assert (await home.watched()).verdict == "unknown"


async def test_only_the_newest_turns_are_followed_and_older_ones_as_those_end(home, monkeypatch):
    monkeypatch.setattr(reading, "MOST_TURNS", 2)
    for chat in (1, 2, 3):
        home.say(home.session(chat), "user", "Hi", ago=900)
    result = await home.watched()
    assert [f.subject for f in result.findings] == ["telegram:2", "telegram:3"] and result.doubts
    home.exchange("s3")
    assert await unanswered(home) == ["telegram:1", "telegram:2"]
