"""The upgrade itself. Whatever goes wrong in it, the way back is taken."""

from collections.abc import Callable
from contextlib import ExitStack

from midwatch.core.errors import Conflict, InvalidInput, NotFound
from midwatch.upkeep import owners
from midwatch.upkeep.disk import shown
from midwatch.upkeep.snapshots.restore import working_vault
from midwatch.upkeep.snapshots.take import take
from midwatch.upkeep.snapshots.vault import Vault
from midwatch.upkeep.upgrade import back, precheck, processes, record, verify
from midwatch.upkeep.upgrade.job import Caller, Job, Report, said
from midwatch.upkeep.upgrade.record import Plan, Record, Step


def upgrade(vault: Vault, plan: Plan, caller: Caller) -> Report:
    precheck.usage(vault, plan)
    with ExitStack() as stack:
        desk = working_vault(vault, stack)
        if why := desk.unfinished() or vault.unfinished():
            raise Conflict(why)
        precheck.idle(vault.folder, plan)
        job = Job(
            desk, Record(folder=str(vault.folder), kept_in=str(vault.path), plan=plan), caller
        )
        verify.note_agent(job)
        job.record.known_troubles = list(job.witness.troubles()) if job.witness else []
        with job.silence():
            _go_on(job)
        return job.reported()


def resume(vault: Vault, changes: Plan, caller: Caller) -> Report:
    """It goes on from the folder as it now is, since an agent may have worked there meanwhile."""
    with ExitStack() as stack:
        desk = back.find_desk(vault, stack)
        if not (state := record.pending(desk)):
            raise NotFound(f"no upgrade of {shown(vault.folder)} is unfinished")
        if state.step not in _STEPS:
            raise Conflict("it was being rolled back. Finish that with `midwatch rollback`")
        if changes.program not in ("", state.plan.program):
            raise InvalidInput("--program cannot be changed once an upgrade has begun")
        if state.step == "running" and (left := processes.left_running(state)):
            raise Conflict(
                f"its command is still at work, as {processes.named(left)}. "
                "Wait for that, or end it with `midwatch rollback`"
            )
        state.plan = state.plan.with_changes(changes)
        job = Job(desk, state, caller)
        job.was_unattended = state.step not in ("checking", "stopping")
        with job.silence():
            if state.step != "checking":
                job.stop_again()
                processes.end(state)
                job.wait_for_peace()
            _go_on(job, is_stopped=state.step != "checking")
        return job.reported()


def _go_on(job: Job, *, is_stopped: bool = False) -> None:
    steps = list(_STEPS)
    try:
        for step in steps[steps.index(job.record.step) :]:
            job.reach(step)
            if step == "stopping" and not is_stopped:
                job.run("stop")
            _STEPS[step](job)
    except (Exception, KeyboardInterrupt) as error:  # noqa: BLE001 (a fault of our own, too)
        job.report.failure = said(error)
        back.go_back(job)
    else:
        job.close("upgraded")


def _snapshot(job: Job) -> None:
    job.wait_for_peace()
    job.caller.tell("Taking a snapshot")
    with job.caller.progress() as progress:
        snapshot = take(job.vault, "before-upgrade", progress=progress)
        precheck.refuse_damage(job, snapshot.damaged)
        if job.program_vault:
            job.record.program_snapshot = take(
                job.program_vault, "before-upgrade", progress=progress
            ).id
    job.report.notes += snapshot.notes
    job.record.snapshot = snapshot.id  # which is written down with the next step


def _run(job: Job) -> None:
    job.run("run")
    if left := processes.left_running(job.record):
        job.report.notes.append(f"--run has left {processes.named(left)} running")


def _compare(job: Job) -> None:
    """Before the agent is started, so that it never works on what is about to be refused."""
    verify.content(job, live=job.was_unattended or bool(owners.owners(job.folder)))


def _start_and_verify(job: Job) -> None:
    """Many programs migrate only when they first start, so the content is compared again."""
    job.run("start")
    verify.agent_is_back(job)
    job.run("verify")
    verify.witness_is_content(job)
    if job.plan.start or job.plan.verify or job.witness:
        verify.content(
            job, live=bool(job.plan.start or job.was_unattended or owners.owners(job.folder))
        )


_STEPS: dict[Step, Callable[[Job], None]] = {
    "checking": precheck.space_and_integrity,
    "stopping": _snapshot,
    "running": _run,
    "comparing": _compare,
    "starting": _start_and_verify,
}
