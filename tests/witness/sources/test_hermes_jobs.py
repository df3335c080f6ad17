from datetime import datetime

import pytest

from tests.support.checks import codes
from tests.witness.sources.hermes_home import Home


@pytest.fixture
def home(tmp_path, clock):
    return Home(tmp_path, clock)


async def test_a_job_is_missed_three_minutes_after_it_was_due_and_until_it_runs(home):
    home.jobs(home.job(ran=0))
    assert (await home.after(3_600 + 179)).verdict == "ok"
    [finding] = (await home.after(1)).findings
    assert (finding.code, finding.subject) == ("job-missed", "job digest")
    assert finding.since_ms == home.at(180) * 1000
    home.jobs(home.job(ran=0))
    assert (await home.watched()).verdict == "ok"


async def test_a_run_that_vanished_after_its_time_was_moved_on_is_missed(home):
    home.jobs(job := home.job(ran=3_500))
    home.run("digest", "completed", 3_500)
    await home.watched()
    await home.after(110)
    home.jobs(job | {"next_run_at": home.iso(-3_600)})
    assert codes(await home.after(180)) == ["job-missed"]
    # With no memory, a pause or an edit would look the same.
    assert (await home.watched.once()).verdict == "unknown"
    (home.path / "cron/executions.db").unlink()
    assert codes(await home.watched.once()) == ["job-missed"]


async def test_pausing_resuming_and_editing_miss_nothing(home):
    home.jobs(job := home.job())
    await home.watched()
    home.jobs(job | {"enabled": False, "state": "paused", "last_status": "error"})
    assert (await home.after(86_400)).verdict == "ok"
    home.jobs(job := job | {"next_run_at": home.iso(-3_600)})
    assert (await home.watched()).verdict == "ok"
    await home.after(3_000)
    home.jobs(job | {"schedule": {"kind": "interval", "minutes": 5}, "next_run_at": home.iso(-300)})
    assert (await home.watched()).verdict == "ok"
    assert codes(await home.after(480)) == ["job-missed"]


@pytest.mark.parametrize(
    ("last", "due"),
    [
        ("2027-02-01T09:00:20+09:00", "2027-02-02T09:00:00+09:00"),
        ("2027-03-27T09:00:20+01:00", "2027-03-28T09:00:00+02:00"),
        ("2027-10-30T09:00:20+02:00", "2027-10-31T09:00:00+01:00"),
    ],
)
async def test_a_cron_schedule_is_read_in_hermess_zone_also_when_the_clocks_change(home, last, due):
    schedule = {"kind": "cron", "expr": "0 9 * * *"}
    home.jobs(home.job(schedule=schedule, last_run_at=last, next_run_at=due))
    assert codes(await home.after(datetime.fromisoformat(due).timestamp() - home.at())) == []
    assert codes(await home.after(180)) == ["job-missed"]


async def test_a_slow_run_is_not_missed_unless_it_is_cut_short_or_never_ends(home):
    home.jobs(home.job(ran=5_000, next_run_at=home.iso(-20_000)))
    home.run("digest", "running", 1_380)
    assert (await home.watched()).verdict == "ok"
    assert "has not ended" in (await home.after(6_000)).findings[0].detail
    home.start(ago=90)
    assert "cut short" in (await home.watched.once()).findings[0].detail


@pytest.mark.parametrize(
    "bad",
    [
        "a string",
        {"id": "bad", "schedule": None},
        {"id": "bad", "schedule": {"kind": "cron", "expr": "99 * * *"}},
        {"id": "bad", "schedule": {"kind": "interval", "minutes": "often"}, "last_run_at": 7},
        {"id": "bad", "schedule": {"kind": "interval", "minutes": 1e300}},
    ],
)
async def test_one_malformed_job_hides_no_other(home, bad):
    home.write("cron/ticker_heartbeat", str(home.at()))
    home.jobs(bad, home.job("late", ran=9_000), home.job("fine"))
    assert codes(await home.watched()) == ["job-missed", "jobs-unreadable"]


@pytest.mark.parametrize("saved", ['{"jobs": [{"id"', "", "null", '{"jobs": 3}'])
async def test_a_broken_file_of_jobs_is_a_finding_that_closes_no_other(home, saved):
    home.write("cron/jobs.json", saved)
    result = await home.watched()
    assert codes(result) == ["jobs-unreadable"]
    assert "job-missed" in result.doubts[0].codes


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
async def test_jobs_saved_by_an_editor_are_read(home, encoding):
    home.jobs(home.job(last_status="error", last_error="HTTP 500"))
    file = home.path / "cron/jobs.json"
    file.write_text(file.read_text(), encoding)
    [finding] = (await home.watched()).findings
    assert (finding.code, finding.evidence) == ("job-failed", "HTTP 500")


@pytest.mark.parametrize(
    "said", [{"last_delivery_error": "502"}, {"last_status": "delivery_failed"}]
)
async def test_a_result_that_reached_nobody_is_shown(home, said):
    home.jobs(home.job(**said))
    home.write("cron/output/digest/2027-01-15_08-00-00.md", "# Job\n\n## Response\n\nSales rose")
    [finding] = (await home.watched()).findings
    assert finding.code == "job-undelivered"
    assert finding.evidence.endswith('"Sales rose"')


async def test_a_result_that_stays_queued_is_a_doubt(home):
    home.jobs(home.job(last_status="delivery_queued"))
    assert (await home.watched()).verdict == "ok"
    assert (await home.after(300)).verdict == "unknown"


async def test_a_one_off_job_is_missed_or_fails_though_hermes_then_removes_it(home):
    once = {"kind": "once", "run_at": home.iso(200)}
    home.jobs(home.job(schedule=once, last_run_at=None, next_run_at=None, last_status=None))
    assert codes(await home.watched()) == ["job-missed"]
    home.jobs()
    home.run("digest", "failed", 0, error="HTTP 500")
    assert [(f.code, f.event) for f in (await home.watched()).findings] == [("job-failed", True)]
    assert (await home.watched()).verdict == "ok"


async def test_a_damaged_record_of_runs_is_a_finding_and_hides_no_late_job(home):
    home.jobs(home.job(ran=9_000))
    home.write("cron/executions.db", "not a database")
    assert codes(await home.watched()) == ["job-missed", "jobs-unreadable"]
