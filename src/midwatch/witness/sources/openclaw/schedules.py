"""Scheduled jobs, judged by their due times and their delivery, not by their own "ok"."""

from collections.abc import Iterator

from midwatch.core.clock import spoken
from midwatch.core.secrets import excerpt
from midwatch.homes.openclaw.jobs import Job, Malformed, Run
from midwatch.homes.openclaw.tables import chat_name
from midwatch.witness.results import Finding
from midwatch.witness.sources.openclaw.visit import Visit

_LONGEST_RUN_S = 3_600  # when OpenClaw itself ends a job's turn
_SWITCHED_OFF_AFTER = 10  # failures in a row
_STATUSES = (None, "ok", "error", "skipped")
_ACTION = "See `openclaw cron runs --id {0}`, and run it again with `openclaw cron run {0}`."


def judge(visit: Visit, jobs: list[Job | Malformed], unowned: Run | None) -> None:
    """`unowned` is the latest run that does not name its job."""
    if unowned and len(jobs) == 1 and isinstance(jobs[0], Job) and not jobs[0].last_run:
        jobs, unowned = [jobs[0]._replace(last_run=unowned)], None
    found: list[Finding] = []
    for job in jobs:
        found += [_unreadable(job)] if isinstance(job, Malformed) else _of_job(visit, job)
    explained = any(finding.code in ("job-undelivered", "job-failed") for finding in found)
    if unowned and unowned.undelivered and not explained:
        found.append(_unowned(unowned))
    visit.result.findings += found


def _gave_up(job: Job) -> bool:
    failures = job.state.consecutive_errors or 0
    return not job.enabled and bool(job.state.auto_disabled or failures >= _SWITCHED_OFF_AFTER)


def _of_job(visit: Visit, job: Job) -> Iterator[Finding]:
    # OpenClaw itself switches off a one-time job after its run, and one that keeps failing.
    if job.enabled or _gave_up(job) or job.definition.schedule.kind == "at":
        yield from _of_last_run(visit, job)
    try:
        if job.enabled and (missed := _missed(visit, job)):
            yield missed
    except (ValueError, OverflowError) as error:
        yield _unreadable(Malformed(job.id, job.name, str(error)))


def _of_last_run(visit: Visit, job: Job) -> Iterator[Finding]:
    state, ran_ms = job.state, job.state.last_run_at_ms
    if state.last_run_status == "error" or _gave_up(job):
        times = state.consecutive_errors or 1
        detail = "its last run failed" if times == 1 else f"its last {times} runs failed"
        detail += "" if job.enabled else ", and it is now switched off"
        yield _finding("job-failed", job, detail, excerpt(state.last_error or ""), ran_ms)
    elif state.last_run_status == "ok" and (why := _why_undelivered(visit, job)):
        delivery = job.definition.delivery
        chat = chat_name(delivery.channel, delivery.to) if delivery else ""
        detail = f'its last run counts as "ok", but nothing reached {chat or "its recipient"}'
        if job.last_run and job.last_run.output and not state.delivery_suppression_reason:
            why += f'; the text is "{excerpt(job.last_run.output, 500)}"'
        yield _finding("job-undelivered", job, detail, why, ran_ms)
    elif state.last_run_status not in _STATUSES:
        status = excerpt(str(state.last_run_status), 40)
        visit.doubt(f"job {job.name} has a status that is not recognised: {status}", "job-failed")


def _why_undelivered(visit: Visit, job: Job) -> str:
    state, delivery, payload = job.state, job.definition.delivery, job.definition.payload
    if state.last_delivered or state.last_delivery_status == "delivered":
        return ""
    if state.delivery_suppression_reason:  # "silent" stands for NO_REPLY and for no reply alike
        blank_ms = max(
            (a.blank_runs.get(job.id, 0) for a in visit.memory.agents.values()), default=0
        )
        blank = delivery and delivery.mode != "none" and blank_ms >= (state.last_run_at_ms or 1)
        return "the model gave an empty reply" if blank else ""
    if error := state.last_delivery_error or (job.last_run and job.last_run.delivery_error):
        return excerpt(error)
    meant = delivery.mode != "none" if delivery else not (payload and payload.kind == "heartbeat")
    meant = meant and state.last_delivery_status != "not-requested"
    lost = state.last_delivery_status == "not-delivered" or state.last_delivered is False
    lost = lost or bool(job.last_run and job.last_run.undelivered)
    return "OpenClaw records it as not delivered" if meant and lost else ""


def _missed(visit: Visit, job: Job) -> Finding | None:
    state, allowed_s = job.state, visit.within_s
    due_ms = _due_ms(visit, job)
    if began_ms := state.running_at_ms or state.queued_at_ms:
        due_ms, allowed_s = began_ms, _LONGEST_RUN_S + allowed_s
    if due_ms is None or not visit.past(due_ms, allowed_s):
        return None
    ago = spoken((visit.now_ms - due_ms) / 1000)
    detail = f"a run began {ago} ago and has not ended" if began_ms else f"it was due {ago} ago"
    last_ms = state.last_run_at_ms
    ran = f"last ran {spoken((visit.now_ms - last_ms) / 1000)} ago" if last_ms else "has never run"
    return _finding("job-missed", job, detail, f"it {ran}", due_ms, allowed_s)


def _due_ms(visit: Visit, job: Job) -> int | None:
    """The earlier of OpenClaw's word and our own reckoning, where that can be trusted."""
    state, definition, stated_ms = job.state, job.definition, job.state.next_run_at_ms
    schedule = definition.schedule
    marks = (definition.created_at_ms, definition.updated_at_ms, state.schedule_activated_at_ms)
    since_ms = max(filter(None, (*marks, state.last_run_at_ms)), default=None)
    try:
        if schedule.kind == "at":
            return schedule.next_ms(state.last_run_at_ms or 0)
        own_ms = schedule.next_ms(since_ms or visit.now_ms)
    except NotImplementedError:
        visit.result.coverage[f"job {job.name}"] = "its due times are taken on OpenClaw's word"
        return stated_ms
    if own_ms is None or since_ms is None or (stated_ms and not _runs_as_reckoned(job, stated_ms)):
        return stated_ms
    return min(own_ms + schedule.spread_ms, stated_ms or 2**62)


def _runs_as_reckoned(job: Job, stated_ms: int) -> bool:
    state, definition, schedule = job.state, job.definition, job.definition.schedule
    backing_off = state.consecutive_errors or state.last_run_status == "skipped"
    if backing_off or definition.trigger or definition.pacing or not state.last_run_at_ms:
        return False
    if schedule.kind != "cron" or schedule.tz:
        return True
    # It is in OpenClaw's own time zone, which is ours only if we agree on its next run.
    return (schedule.next_ms(stated_ms - schedule.spread_ms - 1_000) or 2**62) <= stated_ms


def _unowned(run: Run) -> Finding:
    why = excerpt(run.delivery_error) or "OpenClaw records it as not delivered"
    return Finding(
        code="job-undelivered",
        subject="a job",
        detail="the result of a run, which does not name its job, reached nobody",
        evidence=f'{why}; the text is "{excerpt(run.output, 500)}"' if run.output else why,
        action="See `openclaw cron list`, and the runs of each job.",
    )


def _unreadable(job: Malformed) -> Finding:
    return Finding(
        code="jobs-unreadable",
        subject=f"job {job.name}",
        detail="its definition cannot be read, so it may never run",
        evidence=excerpt(job.why),
        action=f"Correct it with `openclaw cron edit {job.id}`, or remove it.",
    )


def _finding(
    code: str,
    job: Job,
    detail: str,
    evidence: str,
    since_ms: int | None,
    allowed_s: float | None = None,
) -> Finding:
    return Finding(
        code=code,
        subject=f"job {job.name}",
        detail=detail,
        evidence=evidence,
        action=_ACTION.format(job.id),
        since_ms=since_ms,
        allowed_s=allowed_s,
    )
