import pytest

from tests.support.openclaw import Home, found, put

HOUR_MS = 3_600_000
HOURLY = {"kind": "every", "everyMs": HOUR_MS, "anchorMs": 1_607_083}
ANNOUNCE = {"mode": "announce", "channel": "telegram", "to": "11"}
NOT_DELIVERED = {"lastDelivered": False, "lastDeliveryStatus": "not-delivered"}


@pytest.fixture
def home(tmp_path, clock):
    home = Home(tmp_path, clock)
    home.exchange(1)
    yield home
    home.close()


def ran(home, status="ok", **more):
    now = home.now()
    return {"lastRunAtMs": now, "nextRunAtMs": now + HOUR_MS, "lastRunStatus": status} | more


async def test_default_and_deliberately_silent_jobs_give_no_finding(home):
    home.job("heartbeat", HOURLY, payload="heartbeat", **ran(home, "skipped"))
    home.job("memory", {"kind": "cron", "expr": "0 3 * * *"}, nextRunAtMs=home.now() + HOUR_MS)
    home.job("private", HOURLY, delivery={"mode": "none"}, **ran(home, **NOT_DELIVERED))
    silent = ran(home, deliverySuppressionReason="silent", **NOT_DELIVERED)
    home.job("silent", HOURLY, delivery=ANNOUNCE, **silent)
    home.job("paused", HOURLY, enabled=0, nextRunAtMs=1)
    home.job("done", {"kind": "at", "at": "2020-01-01T00:00:00Z"}, enabled=0, **ran(home))
    home.job("wider", {"kind": "cron", "expr": "@daily"}, nextRunAtMs=home.now() + HOUR_MS)
    assert (await home.watched()).verdict == "ok"


async def test_a_job_is_missed_once_its_time_and_the_grace_have_passed(home):
    state = ran(home)
    home.job("digest", HOURLY, **state)
    home.wait(3_600 + 298)
    result = await home.watched()
    assert not result.findings and result.again_s <= 2
    home.wait(3)
    assert found(await home.watched()) == [("job-missed", "job digest")]
    home.job("digest", HOURLY, runningAtMs=home.now(), **state)
    assert not (await home.watched()).findings
    home.wait(3_901)
    assert "has not ended" in (await home.watched()).findings[0].detail


@pytest.mark.parametrize("stated", [True, False])
async def test_due_times_are_our_own_whatever_the_scheduler_says(home, stated):
    schedule = {"kind": "cron", "expr": "30 9 * * *", "tz": "Asia/Tokyo"}
    state = ran(home)  # at 17:16 in Tokyo
    home.wait(16 * 3_600)
    home.job("digest", schedule, **state | {"nextRunAtMs": (stated and 2**42) or None})
    assert not (await home.watched()).findings
    home.wait(1_200)
    assert found(await home.watched()) == [("job-missed", "job digest")]


@pytest.mark.parametrize(
    "bad",
    [
        "{not json",
        '{"schedule": {"kind": "cron", "expr": "every tuesday"}}',
        '{"schedule": {"kind": "cron", "expr": "0 9 * * *", "tz": "Mars/Olympus"}}',
        '{"schedule": {"kind": "every", "everyMs": 0}}',
        '{"schedule": {"kind": "at", "at": "soon"}}',
    ],
)
async def test_one_malformed_job_does_not_hide_the_others(home, bad):
    put(home.shared, "cron_jobs", job_id="bad", name="bad", enabled=1, job_json=bad)
    home.job("good", HOURLY, **ran(home))
    home.wait(7_200)
    assert found(await home.watched()) == [
        ("job-missed", "job good"),
        ("jobs-unreadable", "job bad"),
    ]


async def test_a_job_that_says_ok_but_was_not_delivered_shows_its_text(home):
    state = ran(home, lastDeliveryError="502: Bad Gateway", **NOT_DELIVERED)
    home.job("digest", HOURLY, delivery=ANNOUNCE, **state)
    run = {"summary": "Three things happened", "deliveryError": "502: Bad Gateway"}
    put(home.shared, "task_runs", runtime="cron", source_id="digest", ended_at=1, detail_json=run)
    home.fail_send("cron-direct-delivery:v1:cron:digest:1:telegram:default:telegram%3A11:")
    [finding] = (await home.watched()).findings
    assert finding.code == "job-undelivered" and "telegram:11" in finding.detail
    assert "Three things happened" in finding.evidence
    home.job("digest", HOURLY, delivery=ANNOUNCE, **ran(home, lastDelivered=True))
    assert not (await home.watched()).findings


async def test_the_lost_output_of_a_job_that_deleted_itself_is_found(home):
    home.fail_send("cron-direct-delivery:v1:cron:reminder:1:telegram:default:telegram%3A11:")
    assert found(await home.watched()) == [("undelivered", "telegram:11")]


@pytest.mark.parametrize(("output", "codes"), [("", ["job-undelivered"]), ("NO_REPLY", [])])
async def test_an_empty_reply_is_told_from_silence(home, output, codes):
    state = ran(home, deliverySuppressionReason="silent", **NOT_DELIVERED)
    home.answer(output, "agent:main:cron:digest")
    home.job("digest", HOURLY, delivery=ANNOUNCE, **state)
    assert [finding.code for finding in (await home.watched()).findings] == codes


async def test_a_job_that_was_switched_off_for_failing_is_still_failing(home):
    state = ran(home, "error", lastError="no such model", consecutiveErrors=10)
    home.job("digest", HOURLY, enabled=0, autoDisabled={"reason": "failures"}, **state)
    [finding] = (await home.watched()).findings
    assert (finding.code, finding.evidence) == ("job-failed", "no such model")
    assert "switched off" in finding.detail
