"""The `process` kind: a process exists and is not stopped. That it does its work is not shown."""

import os
import re
import sys
from contextlib import suppress
from pathlib import Path
from typing import Annotated, NamedTuple

import psutil
from msgspec import Struct

from midwatch.core import config
from midwatch.core.clock import spoken
from midwatch.core.expressions import Variables
from midwatch.core.secrets import excerpt
from midwatch.core.threads import in_thread
from midwatch.witness.checks import conditions, disk, programs, texts
from midwatch.witness.checks.base import CannotTell, Footprint, Look
from midwatch.witness.checks.conditions import Conditions
from midwatch.witness.checks.probe import Fault, Probe
from midwatch.witness.results import Result

_VARIABLES: Variables = {"count": int, "age_s": object, "memory_bytes": object}
_PID_FILE_BYTES = 64 * 1024
_START_SLACK_S = 2  # both the boot time and some file systems are good only to the second
_STOPPED = (psutil.STATUS_STOPPED, psutil.STATUS_TRACING_STOP)
_ENDED = (psutil.STATUS_ZOMBIE, psutil.STATUS_DEAD)


def _pattern(value: object) -> re.Pattern[str]:
    try:
        return re.compile(config.text(value))
    except re.error as error:
        raise ValueError(f"is not a regular expression: {error}") from None


class _Memory(Struct, omit_defaults=True):
    """Which process a pid file stood for. A clock that is set later cannot change it."""

    written: tuple[int, int] | None = None  # the pid, and the file's time
    after_boot_s: int | None = None  # its start; None once it has been found gone


class _Found(NamedTuple):
    pid: int
    stopped: bool
    started_s: float
    memory_bytes: int


class ProcessCheck(Probe, frozen=True, kw_only=True):
    pid_file: Path | None = None
    pattern: Annotated[re.Pattern[str], _pattern] | None = None
    expect: Annotated[Conditions, conditions.parser(_VARIABLES)] = ()

    def __post_init__(self) -> None:
        if not self.pid_file and not self.pattern:
            raise ValueError('add pid_file = "app.pid" or pattern = "python.*app.py"')

    @property
    def subject(self) -> str:
        return self.pattern.pattern if self.pattern and not self.pid_file else str(self.pid_file)

    def footprint(self) -> Footprint:
        return Footprint(target=self.subject, paths=(self.pid_file,) if self.pid_file else ())

    async def observe(self, look: Look, result: Result) -> None:
        if self.pid_file:
            found = [await in_thread(self._named, self.pid_file, look.recall(_Memory))]
        elif not (found := await in_thread(self._matching)):
            raise Fault("process-dead", "it is not running", "no command line matches")
        if stopped := [str(process.pid) for process in found if process.stopped]:
            raise Fault("process-frozen", "it has been stopped", f"pid {', '.join(stopped)}")
        age_s = max(look.clock.now_ms() / 1000 - max(process.started_s for process in found), 0)
        result.summary = f"pid {', '.join(str(process.pid) for process in found[:10])}"
        values = {
            "count": len(found),
            "age_s": age_s,
            "memory_bytes": sum(process.memory_bytes for process in found),
        }
        conditions.judge(self.expect, values, look, self.subject, result)

    def _matching(self) -> list[_Found]:
        ours = _the_witness()
        return [found for pid in psutil.pids() if pid not in ours and (found := self._look(pid))]

    def _named(self, file: Path, memory: _Memory) -> _Found:
        pid, written_ns = _read_pid(file)
        found = None if pid == os.getpid() else self._look(pid)
        start = found and round(found.started_s - psutil.boot_time())
        if memory.written == (pid, written_ns) and not self.pattern:
            if start is None or memory.after_boot_s is None or abs(start - memory.after_boot_s) > 1:
                found = None  # whatever has the pid now is another process
        else:
            late_s = found.started_s - written_ns / 1e9 if found else 0
            if late_s > _START_SLACK_S and not self.pattern:
                raise CannotTell(
                    f"pid {pid} started {spoken(late_s)} after {file} was written: it is another "
                    "process, or the clock has been set. Add `pattern` to tell which."
                )
            memory.written, memory.after_boot_s = (pid, written_ns), start
        if not found:
            evidence = f"pid {pid} has ended, or is now another process"
            raise Fault("process-dead", "it is not running", evidence)
        return found

    def _look(self, pid: int) -> _Found | None:
        try:
            process = psutil.Process(pid)
            if self.pattern and not self.pattern.search(" ".join(process.cmdline())):
                return None
            if (status := process.status()) in _ENDED or _is_a_check(pid):
                return None
            return _Found(pid, status in _STOPPED, process.create_time(), process.memory_info().rss)
        except (psutil.NoSuchProcess, ProcessLookupError):
            return None
        except psutil.AccessDenied:
            if self.pid_file:
                raise CannotTell(f"pid {pid} is there, but may not be looked at") from None
            return None


def _read_pid(file: Path) -> tuple[int, int]:
    try:
        written_ns = disk.status(file).st_mtime_ns
        text = texts.decode(disk.read(file, _PID_FILE_BYTES))
    except Fault as fault:
        raise Fault("process-dead", "it is not running", fault.evidence) from None
    found = re.match(r'\s*([0-9]{1,9})(?!\S)|\s*\{.*?"pid"\s*:\s*([0-9]{1,9})\b', text, re.S)
    if not found or not (pid := int(found[1] or found[2])):
        raise Fault("malformed", "its pid file holds no pid", excerpt(text) or "it is empty")
    return pid, written_ns


def _is_a_check(pid: int) -> bool:
    return bool(programs.groups) and os.name == "posix" and os.getpgid(pid) in programs.groups


def _the_witness() -> set[int]:
    """This process, and the shells and wrappers whose command lines quote its own.

    Other ancestors do count: the agent that is looked for may itself have run the check.
    """
    found, ours = {os.getpid()}, sys.argv[1:]
    for parent in psutil.Process().parents() if ours else ():
        with suppress(psutil.NoSuchProcess, psutil.AccessDenied):
            line = " ".join(parent.cmdline())
            if all(word in line for word in ours):
                found.add(parent.pid)
    return found
