"""Scheduled jobs: missed, failed, or "ok" and never delivered. Each is judged on its own."""

from datetime import datetime
from pathlib import Path

from msgspec import Struct

from midwatch.core.clock import instant, spoken
from midwatch.core.secrets import excerpt
from midwatch.homes import sqlite
from midwatch.homes.hermes import cron
from midwatch.homes.hermes.cron import Job, Run
from midwatch.homes.hermes.files import Malformed
from midwatch.witness.results import Finding, Result
from midwatch.witness.sources.hermes.chats import Patience

CODES = ("job-missed", "job-failed", "job-undelivered", "jobs-unreadable")
_LATE_S = 180  # the scheduler looks once a minute
_LONGEST_RUN_S = 2 * 3_600
_RUNNING = ("claimed", "running")


class Plan(Struct, omit_defaults=True):
    """Hermes leaves no trace of a pause or an edit, after which it rightly skips ahead."""

    schedule: str = ""
    next_ms: int | None = None
    since_ms: int = 0  # no run is owed from before this


class Jobs(Struct, omit_defaults=True):
    plans: dict[str, Plan] = {}
    gone: list[str] = []  # jobs that are no longer listed, whose one run failed


def judge(home: Path, memory: Jobs, patience: Patience, result: Result, *, once: bool) -> int:
    """Gives the number of jobs."""
    try:
        jobs = cron.read_jobs(home)
    except Malformed as error:
        result.findings.append(_unreadable(str(home / "cron/jobs.json"), str(error)))
        result.doubt("no scheduled job can be judged", *CODES[:3])
        return 0
    runs, blind = None, False
    try:
        runs = cron.read_runs(home)
    except (sqlite.Damaged, sqlite.Unreadable) as error:
        blind = True
        if isinstance(error, sqlite.Damaged):  # Hermes records a run there before it begins one
            result.findings.append(_unreadable(str(home / "cron/executions.db"), str(error)))
        result.doubt(f"the record of job runs cannot be read: {error}", *CODES[:2])
    plans = {}
    for job in jobs:
        run = (runs or {}).get(job.id)
        plan = plans[job.id] = _follow(job, memory.plans.get(job.id), patience.now_ms)
        if job.id not in memory.plans and runs is not None and (run or not job.last_run):
            _pardon(job, run, plan, patience.now_ms, result, once=once)
        _judge_outcome(home, job, patience, result)
        if job.active and job.fault:
            result.findings.append(_unreadable(_subject(job), excerpt(job.fault)))
        elif job.active and not (blind and _ms(job.next_run) > patience.now_ms):
            _judge_due(job, run, plan, patience, result)
    memory.plans = plans
    _judge_gone(runs or {}, memory, result)
    if jobs:
        result.coverage["cron"] = "runs and delivery errors; a job's last delivery is not covered "
        result.coverage["cron"] += "when Hermes removes the job with it, as it does a one-off"
    return len(jobs)


def _ms(at: datetime | None) -> int:
    return round(at.timestamp() * 1000) if at else 0


def _subject(job: Job) -> str:
    named = job.name and job.name != job.id
    return f"job {excerpt(job.name, 60)} ({job.id})" if named else f"job {job.id}"


def _follow(job: Job, was: Plan | None, now_ms: int) -> Plan:
    plan = Plan(str(job.schedule) if job.active else "paused", _ms(job.next_run) or None)
    if was is not None:
        moved_early = was.next_ms != plan.next_ms and (was.next_ms or 0) > now_ms
        plan.since_ms = now_ms if was.schedule != plan.schedule or moved_early else was.since_ms
    return plan


def _own_due_ms(job: Job, run: Run | None, plan: Plan) -> int | None:
    ran_ms = run.finished_ms or 0 if run and run.status in ("completed", "failed") else 0
    if ran_ms and isinstance(job.schedule, datetime) and ran_ms >= _ms(job.schedule):
        return None
    after_ms = max(_ms(job.last_run or job.made), ran_ms, plan.since_ms)
    return _ms(cron.due_after(job, instant(after_ms))) or None if after_ms else None


def _pardon(
    job: Job, run: Run | None, plan: Plan, now_ms: int, result: Result, *, once: bool
) -> None:
    """Before our first look, Hermes skipped ahead and recorded no attempt. It records every
    attempt within moments, so this is far more often a pause or an edit than a lost run."""
    due_ms = _own_due_ms(job, run, plan)
    attempted = run is not None and run.status not in ("completed", "failed")
    if not job.active or attempted or due_ms is None:
        return
    if due_ms + _LATE_S * 1000 < now_ms < _ms(job.next_run):
        plan.since_ms = now_ms
        if once:
            result.doubt(
                f"{_subject(job)} did not run {spoken((now_ms - due_ms) / 1000)} ago, as its "
                "schedule says; that is right only if it was paused or edited since its last run",
                "job-missed",
            )


def _judge_due(job: Job, run: Run | None, plan: Plan, patience: Patience, result: Result) -> None:
    dues = [at for at in (_own_due_ms(job, run, plan), _ms(job.next_run)) if at]
    if not dues:
        if not isinstance(job.schedule, datetime):
            result.doubt(f"{_subject(job)} has no time from which to count", "job-missed")
        return
    due_ms, allowed_s, why = min(dues), float(_LATE_S), "no run is recorded"
    if run and run.claimed_ms > max(_ms(job.last_run), plan.since_ms):
        if run.status in _RUNNING and not patience.process.dropped(run.claimed_ms):
            allowed_s = max(run.claimed_ms - due_ms, 0) / 1000 + _LONGEST_RUN_S
            why = f"its run has not ended after {spoken(_LONGEST_RUN_S)}"
        elif run.status in (*_RUNNING, "unknown"):
            allowed_s, why = 0, "its run was cut short when Hermes went down"
            due_ms = min(due_ms, run.claimed_ms)
    if patience.now_ms - due_ms >= allowed_s * 1000:
        last = f"it last ran at {job.last_run:%F %R %z}" if job.last_run else "it has never run"
        result.findings.append(
            Finding(
                code="job-missed",
                subject=_subject(job),
                detail=f"it was due {spoken((patience.now_ms - due_ms) / 1000)} ago, and {why}",
                evidence=f"due at {instant(due_ms):%F %R} UTC; {last}",
                action=f"See that the gateway is running, then: hermes cron run {job.id}",
                since_ms=due_ms,
                allowed_s=allowed_s or None,
            )
        )


def _judge_outcome(home: Path, job: Job, patience: Patience, result: Result) -> None:
    if not job.active and job.state != "completed":
        return
    since_ms = _ms(job.last_run) or None
    if "error" in (job.status, job.state):
        result.findings.append(_failed(_subject(job), job.error, since_ms))
    elif job.delivery_error or job.status == "delivery_failed":
        output = cron.last_output(home, job)
        stranded = f'; stranded in {output[0]}: "{excerpt(output[1], 500)}"' if output else ""
        error = excerpt(job.delivery_error or job.error)
        result.findings.append(
            Finding(
                code="job-undelivered",
                subject=_subject(job),
                detail="it ran, but its result reached nobody",
                evidence=f"its status is {job.status!r}, with the error: {error}{stranded}",
                action="Hermes does not send it again. Pass it on, and check the job's channel.",
                since_ms=since_ms,
            )
        )
    elif job.status == "delivery_queued":
        if patience.over(since_ms or 0):
            result.doubt(f"the result of {_subject(job)} is only queued", "job-undelivered")
    elif job.status not in ("", "ok"):
        detail = f"{_subject(job)} has the unknown status {excerpt(job.status, 40)!r}"
        result.doubt(detail, "job-failed", "job-undelivered")


def _judge_gone(runs: dict[str, Run], memory: Jobs, result: Result) -> None:
    """Hermes removes a one-off job after its run, and its error along with it."""
    gone = {
        job: run
        for job, run in runs.items()
        if job not in memory.plans and run.only and run.status in ("failed", "unknown")
    }
    for job in sorted(gone.keys() - set(memory.gone)):
        run = gone[job]
        result.findings.append(_failed(f"job {job}", run.error, run.claimed_ms, event=True))
    memory.gone = sorted(gone) if runs else memory.gone


def _failed(subject: str, error: str, since_ms: int | None, *, event: bool = False) -> Finding:
    return Finding(
        code="job-failed",
        subject=subject,
        detail="its only run failed, and it is no longer listed"
        if event
        else "its last run failed",
        evidence=excerpt(error, 500) or "Hermes recorded no reason",
        action="Read its output under cron/output, fix the cause, and run it again.",
        since_ms=since_ms,
        event=event,
    )


def _unreadable(subject: str, why: str) -> Finding:
    return Finding(
        code="jobs-unreadable",
        subject=subject,
        detail="it cannot be read, so what it schedules may never run",
        evidence=why,
        action="Correct it in the cron folder, or restore it from a backup.",
    )
