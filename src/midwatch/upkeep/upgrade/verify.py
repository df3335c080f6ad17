"""Whether an upgrade may be kept. Each of these raises Failed if not."""

from pathlib import Path

from midwatch.core.clock import spoken
from midwatch.homes.openclaw import gateway as openclaw
from midwatch.upkeep import layouts
from midwatch.upkeep.disk import shown
from midwatch.upkeep.upgrade import job as jobs
from midwatch.upkeep.upgrade.compare.folders import compare
from midwatch.upkeep.upgrade.job import Failed, Job
from midwatch.upkeep.upgrade.processes import wait_until


def content(job: Job, *, live: bool) -> None:
    job.caller.tell("Comparing it with the snapshot")
    report, before = job.report, job.vault.find(job.record.snapshot)
    with job.caller.progress() as progress:
        found = compare(job.vault, before, program=job.program, live=live, progress=progress)
    agreed = {each.where: each.count for each in report.accepted}  # and no more than that
    losses = [each for each in found if each.is_loss]
    report.changes = [each for each in found if not each.is_loss]
    report.losses = [
        each
        for each in losses
        if each.count > agreed.get(each.where, 0) and not each.is_named_by(job.plan.accept)
    ]
    if report.losses and job.caller.ask and job.caller.ask(report.losses):
        report.losses = []
    refused = set(report.losses)
    report.accepted = [each for each in losses if each not in refused]
    if refused:
        raise Failed(f"it lost or changed content, in {len(refused):,} place(s)")


def note_agent(job: Job) -> None:
    """What is asked of it after --start is only what it did before."""
    job.record.had_agent, job.record.was_ready = _has_agent(job), _is_ready(job)


def agent_is_back(job: Job) -> None:
    if not (job.plan.start and job.record.had_agent):
        return
    see = f"(see {shown(job.start_log)})"
    is_back = wait_until(lambda: _has_agent(job), jobs.SETTLE_S)
    if job.record.was_ready:
        job.caller.tell("Waiting for OpenClaw to be ready")
        if not wait_until(lambda: _is_ready(job) or not _may_get_ready(job), jobs.READY_S):
            waited = spoken(jobs.READY_S)
            raise Failed(f"OpenClaw was ready before, and is not {waited} after --start {see}")
        is_back = _has_agent(job)
    if not is_back:
        raise Failed(f"the agent was running before, and is not after --start {see}")


def _has_agent(job: Job) -> bool:
    return any(map(layouts.running, layouts.homes_in(job.folder)))


def _openclaws(job: Job) -> list[Path]:
    return [home.path for home in layouts.homes_in(job.folder) if home.kind == "openclaw"]


def _is_ready(job: Job) -> bool:
    return any(map(openclaw.is_ready, _openclaws(job)))


def _may_get_ready(job: Job) -> bool:
    return _has_agent(job) or any(openclaw.launching(at, jobs.READY_S) for at in _openclaws(job))


def witness_is_content(job: Job) -> None:
    """What was wrong before is not the upgrade's doing. A check that cannot tell is no pass."""
    if not (witness := job.witness):
        return
    job.caller.tell("Running the witness's checks")
    fresh: list[str] = []

    def is_content() -> bool:
        found = witness.troubles().items()
        fresh[:] = [what for name, what in found if name not in job.record.known_troubles]
        return not fresh

    if not wait_until(is_content, jobs.SETTLE_S):
        raise Failed(f"the witness now finds: {'; '.join(fresh[:5])}")
