"""One upgrade, on its way forward or back: its record, its commands, and what it has to report."""

import os
import subprocess
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, Protocol

import psutil
from msgspec import Struct

from midwatch.core.clock import spoken
from midwatch.core.errors import MidwatchError, describe
from midwatch.core.secrets import recordable
from midwatch.upkeep import owners
from midwatch.upkeep.disk import Progress, quietly, shown
from midwatch.upkeep.snapshots import retention
from midwatch.upkeep.snapshots.restore import Restored
from midwatch.upkeep.snapshots.vault import Vault
from midwatch.upkeep.upgrade import processes, record
from midwatch.upkeep.upgrade.compare.difference import Difference
from midwatch.upkeep.upgrade.record import End, Record, Step

Command = Literal["run", "verify", "stop", "start", "undo"]
LIMITS_S = {"run": 7_200.0, "undo": 7_200.0, "verify": 600.0, "stop": 600.0, "start": 600.0}
SILENCE_S = 3_600
SETTLE_S = 60.0  # for an agent to go, to come up, or to satisfy the witness
READY_S = 300.0  # for OpenClaw to be ready, which has taken 2 minutes on a busy machine
_STDERR = 2


class Failed(MidwatchError):
    """A step of an upgrade did not do what it should."""


class Witness(Protocol):
    def silence(self, for_s: float) -> None:
        """Zero ends it."""

    def troubles(self) -> dict[str, str]:
        """Runs its checks. Each trouble in words, under a name that stays the same."""


@dataclass(frozen=True, kw_only=True)
class Caller:
    witness: Callable[[Path], Witness]
    tell: Callable[[str], None] = lambda _: None
    ask: Callable[[list[Difference]], bool] | None = None  # whether to accept these; needs a person
    progress: Callable[[], AbstractContextManager[Progress]] = lambda: nullcontext(quietly)


class Report(Struct, kw_only=True):
    outcome: End | Literal["nothing-to-undo", "unfinished"] = "unfinished"
    folder: str
    kept_in: str
    snapshot: str | None = None  # of the folder before the upgrade
    set_aside: str | None = None  # of what a rollback replaced
    failure: str | None = None  # why the upgrade was not kept
    faults: list[str] = []  # what went wrong on the way back
    losses: list[Difference] = []
    accepted: list[Difference] = []
    changes: list[Difference] = []  # those that lost nothing
    notes: list[str] = []
    restored: Restored | None = None


class Job:
    """`desk` is the vault that holds the record, and is locked."""

    def __init__(self, desk: Vault, state: Record, caller: Caller) -> None:
        self.desk, self.record, self.caller = desk, state, caller
        self.folder, self.plan = desk.folder, state.plan
        is_desk = state.kept_in == str(desk.path)
        self.vault = desk if is_desk else Vault(self.folder, Path(state.kept_in))
        self.start_log = desk.path / "start.log"
        self.program = Path(self.plan.program) if self.plan.program else None
        self.program_vault = None
        if self.program and not self.program.is_relative_to(self.folder):
            self.program_vault = Vault(self.program, self.vault.path / "program")
        self.witness = caller.witness(Path(self.plan.witness)) if self.plan.witness else None
        self.callers = owners.callers(self.folder)  # now: a file that is deleted no longer shows
        self.was_unattended = False  # since its snapshot, so that an agent may have been at work
        self.report = Report(folder=shown(self.folder), kept_in=shown(self.vault.path))

    def reach(self, step: Step) -> None:
        self.record.step = step
        record.save(self.desk, self.record)

    def close(self, end: End) -> None:
        accepted = [str(each) for each in self.report.accepted[:100]]
        why, snapshot = self.report.failure, self.record.snapshot
        self.desk.log(f"upgrade.{end}", snapshot=snapshot, why=why, accepted=accepted)
        self.record.step = end
        record.close(self.desk, self.record)
        self.report.outcome = end
        if end != "not-begun":
            with self.noting("older snapshots could not be removed"):
                self._thin_out()

    def _thin_out(self) -> None:
        for vault in filter(None, dict.fromkeys((self.desk, self.vault, self.program_vault))):
            with vault.locked():
                newest = {(each.reason, bool(each.damaged)): each for each in vault.snapshots()}
                for (reason, _), snapshot in newest.items():
                    # After a rollback that took several tries, the first is the one that matters.
                    is_latest = vault is not self.desk or snapshot.id == self.record.set_aside
                    if reason == "before-upgrade" or (reason == "before-restore" and is_latest):
                        retention.thin_out(vault, snapshot)

    def reported(self) -> Report:
        self.report.snapshot = self.record.snapshot or None
        self.report.set_aside = self.record.set_aside or None
        return self.report

    @contextmanager
    def noting(self, what: str) -> Iterator[None]:
        """For what must be told, but must stop neither an upgrade nor a rollback."""
        try:
            yield
        except (MidwatchError, OSError) as error:
            self.report.notes.append(f"{what}: {said(error)}")

    @contextmanager
    def silence(self) -> Iterator[None]:
        """If we are killed it expires, and so an agent that was left stopped is paged about."""
        if self.witness:
            with self.noting("the witness was not silenced"):
                self.witness.silence(SILENCE_S)
        try:
            yield
        finally:
            if self.witness:
                with self.noting(f"the witness stays silent for up to {spoken(SILENCE_S)}"):
                    self.witness.silence(0)

    def run(self, name: Command) -> None:
        """Raises Failed. One that was not given is passed over."""
        if not (command := getattr(self.plan, name)):
            return
        self.caller.tell(f"Running --{name}")
        # What --start leaves running must not hold our caller's pipes open.
        log = self.start_log if name == "start" else None
        child = self._spawn(command, log)
        self.record.process = (child.pid, psutil.Process(child.pid).create_time())
        record.save(self.desk, self.record)
        try:
            status = child.wait(LIMITS_S[name])
        except subprocess.TimeoutExpired:
            raise Failed(f"--{name} had not ended after {spoken(LIMITS_S[name])}") from None
        if status:
            how = f"exited with status {status}" if status > 0 else f"died of signal {-status}"
            raise Failed(f"--{name} {how}" + (f" (see {shown(log)})" if log else ""))

    def _spawn(self, command: str, log: Path | None) -> "subprocess.Popen[bytes]":
        with ExitStack() as stack:
            output = _STDERR
            if log:
                output = os.open(log, os.O_WRONLY | os.O_CREAT | os.O_TRUNC | os.O_APPEND, 0o600)
                stack.callback(os.close, output)
            return subprocess.Popen(
                command,
                shell=True,
                cwd=self.folder,
                env=os.environ | {processes.TAG: self.record.tag},
                stdin=None if self.caller.ask and not log else subprocess.DEVNULL,
                stdout=output,
                stderr=output,
            )

    def stop_again(self) -> None:
        """Many such commands fail if there is nothing to stop; `wait_for_peace` is the judge."""
        with self.noting("it may have been stopped already"):
            self.run("stop")

    def wait_for_peace(self) -> None:
        within_s = SETTLE_S if self.plan.stop else 0
        if not processes.wait_until(lambda: not owners.owners(self.folder), within_s):
            owners.refuse_if_owned(self.folder)


def said(error: BaseException) -> str:
    if isinstance(error, KeyboardInterrupt):
        return "it was interrupted"
    return recordable(shown(describe(error)))
