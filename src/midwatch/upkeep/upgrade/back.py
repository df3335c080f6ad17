"""The way back from an upgrade: one that failed, was interrupted, or was kept and is regretted."""

import os
import shutil
from contextlib import ExitStack

from midwatch.core.errors import Conflict, MidwatchError, NotFound
from midwatch.core.paths import is_dir
from midwatch.upkeep import owners
from midwatch.upkeep.disk import shown
from midwatch.upkeep.snapshots.manifest import BadSnapshot
from midwatch.upkeep.snapshots.restore import Restored, restore, working_vault
from midwatch.upkeep.snapshots.take import read_back
from midwatch.upkeep.snapshots.vault import Vault
from midwatch.upkeep.upgrade import processes, record, verify
from midwatch.upkeep.upgrade.job import Caller, Job, Report, said
from midwatch.upkeep.upgrade.record import Plan


def find_desk(vault: Vault, stack: ExitStack) -> Vault:
    if not is_dir(vault.path):
        raise NotFound(f"no upgrade of {shown(vault.folder)} is recorded in {shown(vault.path)}")
    return working_vault(vault, stack)


def rollback(vault: Vault, changes: Plan, caller: Caller) -> Report:
    """Only ever the latest upgrade: asked twice, it does not go further back."""
    with ExitStack() as stack:
        desk = find_desk(vault, stack)
        if not (state := record.pending(desk) or record.last(desk)):
            raise NotFound(f"no upgrade of {shown(vault.folder)} is recorded in {shown(desk.path)}")
        state.plan = state.plan.with_changes(changes)
        job = Job(desk, state, caller)
        if state.step in ("rolled-back", "not-begun"):
            job.report.outcome = "nothing-to-undo"
            return job.reported()
        if state.step == "upgraded":
            _reopen(job)
        with job.silence():
            go_back(job)
        return job.reported()


def _reopen(job: Job) -> None:
    """A working agent is not stopped for a rollback that cannot be done."""
    if why := job.desk.unfinished():
        raise Conflict(why)
    if not job.plan.stop:
        owners.refuse_if_owned(job.folder)
    state = job.record
    with job.caller.progress() as progress:
        for vault, name in (job.vault, state.snapshot), (job.program_vault, state.program_snapshot):
            if vault and (faults := read_back(vault, vault.find(name), progress)):
                raise BadSnapshot(f"nothing was rolled back: {faults[0]}")
    # What it started has long been the user's own, and is no longer ours to end.
    state.tag, state.process = record.new_tag(), None
    verify.note_agent(job)


def go_back(job: Job) -> None:
    """If it cannot, the record stays open, and the agent is not started on half of each."""
    state = job.record
    try:
        if state.snapshot and state.step not in ("undoing", "restarting"):
            _restore(job)
            job.reach("undoing")
        if state.step in ("stopping", "undoing"):
            processes.end(state)
        if state.step == "undoing":
            job.run("undo")
        if state.step != "checking":
            _restart(job)
        job.close("rolled-back" if state.snapshot else "not-begun")
    except (Exception, KeyboardInterrupt) as error:  # noqa: BLE001 (exit 1 would say "rolled back")
        job.report.faults.append(said(error))


def _restore(job: Job) -> None:
    state = job.record
    job.caller.tell("Rolling back")
    is_cut_off = state.step == "running"
    try:
        job.reach("restoring")
    finally:  # even if the disk is full: it may be this command that is filling it
        if is_cut_off:  # and it could start the agent again, while that is being stopped
            processes.end(state)
    _make_way(job, job.vault)
    job.stop_again()
    processes.end(state)
    job.wait_for_peace()
    job.report.restored = done = _put_back(job, job.vault, state.snapshot, job.desk)
    state.set_aside = state.set_aside or done.set_aside
    job.report.notes += [
        f"{who}, must open it again, or lose what it writes" for who in job.callers
    ]
    if job.program_vault:
        record.save(job.desk, state)
        _make_way(job, job.program_vault)
        _put_back(job, job.program_vault, state.program_snapshot, job.program_vault)


def _put_back(job: Job, vault: Vault, snapshot: str, desk: Vault) -> Restored:
    with job.caller.progress() as progress:
        return restore(vault, vault.find(snapshot), progress, desk)


def _make_way(job: Job, vault: Vault) -> None:
    """The upgrade may have removed the folder itself, or put a link or a file in its place."""
    folder = vault.folder
    if folder.is_symlink() or (os.path.lexists(folder) and not is_dir(folder)):
        place = vault.path / f"displaced-{job.record.tag[:8]}"
        vault.log("displaced", to=place.name)
        shutil.move(folder, place)
        job.report.notes.append(f"what stood in place of {shown(folder)} is now {shown(place)}")
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)


def _restart(job: Job) -> None:
    """The data is sound by now, so a failure here ends the rollback all the same."""
    job.reach("restarting")
    if job.plan.start and (found := owners.owners(job.folder)):
        job.report.notes.append(f"--start was not run, since {found[0]} is there already")
        return
    try:
        job.run("start")
        verify.agent_is_back(job)
    except MidwatchError as error:
        job.report.faults.append(f"the agent may not be running: {said(error)}")
