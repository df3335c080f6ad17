"""Homes that hold something unusual, which must neither pass for healthy nor hide anything."""

import pytest

from midwatch.witness.sources.openclaw import reading
from tests.support.openclaw import Home, found, put
from tests.witness.sources.test_openclaw_jobs import ANNOUNCE, HOURLY, ran
from tests.witness.sources.test_openclaw_messages import both

WAITING = [("unanswered", "telegram:2")]


@pytest.fixture
def home(tmp_path, clock):
    home = Home(tmp_path, clock)
    home.exchange(1)
    yield home
    home.close()


async def test_asking_again_hides_nothing(home):
    for _ in range(2):
        home.ask(2)
        home.wait(200)
    assert found(await both(home)) == WAITING


async def test_a_late_stop_pardons_nothing(home):
    home.ask(2)
    home.wait(9_000)
    home.cache(2, "/new", bot=False)
    assert found(await both(home)) == WAITING


async def test_a_question_after_a_stop_has_its_own_time(home):
    home.ask(2)
    home.cache(2, "/stop", bot=False)
    home.wait(9_000)
    home.ask(2)
    assert not (await both(home)).findings
    home.wait(301)
    assert found(await both(home)) == WAITING


async def test_bad_characters_lose_nothing(home):
    home.ask(2, "cut", channel="discord")
    home.agent.execute(
        r"UPDATE transcript_events SET event_json = replace(event_json, 'cut', '\ud83d')"
    )
    home.queue(3, "cut \ud83d", "failed")
    home.shared.execute("UPDATE channel_ingress_events SET last_error = CAST(x'ff' AS TEXT)")
    home.cache(4, "\ud83d", bot=False)
    home.wait(301)
    assert found(await both(home)) == [("unanswered", "discord:2"), ("unanswered", "telegram:3")]


async def test_an_unreadable_row_ends_no_turn_and_stays_in_doubt(home):
    home.ask(2)
    home.write("human", "of an unknown role")
    await home.watched()
    home.wait(301)
    result = await home.watched()
    assert found(result) == WAITING and result.doubts
    home.exchange(2)
    assert (await home.watched()).verdict == "ok"


async def test_one_look_reads_back_for_as_long_as_there_is_time(home, monkeypatch):
    monkeypatch.setattr(reading, "SLICE_ROWS", 7)
    monkeypatch.setattr(reading, "_ONCE_S", 60)
    home.ask(2)
    for _ in range(20):
        home.exchange(3)
    assert found(await both(home)) == WAITING


async def test_an_address_is_not_a_token_of_silence(home):
    home.ask(2)
    home.answer("It was sent from no_reply@example.com")
    home.wait(301)
    assert found(await both(home)) == [("undelivered", "telegram:2")]


@pytest.mark.parametrize(
    ("store", "change", "verdict"),
    [
        ("shared", "ALTER TABLE cron_jobs RENAME TO other", "unknown"),
        ("shared", "DROP TABLE cron_jobs", "ok"),
        ("shared", "ALTER TABLE gateway_boot_lifecycle DROP started_at_ms", "ok"),
        ("shared", "UPDATE channel_ingress_events SET status = 'dead'", "unknown"),
        ("agent", "UPDATE session_nodes SET entry_json = '{bad'", "unknown"),
    ],
)
async def test_what_is_absent_is_a_gap_and_what_is_strange_a_doubt(home, store, change, verdict):
    getattr(home, store).execute(change)
    assert [(await home.watched()).verdict for _ in range(2)] == [verdict] * 2


async def test_one_bad_row_does_not_hide_the_queue(home):
    home.queue(3, "undated", "pending")
    home.shared.execute("UPDATE channel_ingress_events SET received_at = NULL")
    home.queue(2, "hello?", "failed")
    result = await home.watched()
    assert found(result) == WAITING and result.doubts


async def test_a_job_fails_with_no_error_text(home):
    home.job("quiet", HOURLY, delivery=ANNOUNCE, **ran(home, lastDelivered=False))
    home.job("off", HOURLY, enabled=0, **ran(home, "error", consecutiveErrors=10))
    assert found(await both(home)) == [("job-failed", "job off"), ("job-undelivered", "job quiet")]


async def test_a_failed_run_that_names_no_job_is_found(home):
    run = {"summary": "stranded", "delivered": False}
    home.shared.execute("ALTER TABLE task_runs ADD status")
    put(home.shared, "task_runs", runtime="cron", status="failed", detail_json=run)
    assert found(await both(home)) == [("job-undelivered", "a job")]
