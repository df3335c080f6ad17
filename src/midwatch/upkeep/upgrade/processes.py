"""What an upgrade's commands have started, which may outlive them and us.

A process is ours only by a random tag in its environment, by its pid and start time together, or
by descent from such a one. No other is ever signalled.
"""

import time
from collections.abc import Callable
from contextlib import suppress

import psutil

from midwatch.core.errors import Conflict
from midwatch.upkeep.disk import shown
from midwatch.upkeep.upgrade.record import Record

TAG = "MIDWATCH_UPGRADE"
GRACE_S = 10.0


def wait_until(is_so: Callable[[], object], within_s: float) -> bool:
    deadline, pause_s = time.monotonic() + within_s, 0.02
    while not is_so():
        if time.monotonic() >= deadline:
            return False
        time.sleep(pause_s := min(pause_s * 2, 2))
    return True


def left_running(record: Record) -> list[psutil.Process]:
    me = psutil.Process()
    found: dict[psutil.Process, None] = {}
    for process in map(_process, psutil.pids()):
        if process and process not in found and _is_tagged(process, record):
            with suppress(psutil.NoSuchProcess):
                found |= dict.fromkeys([process, *process.children(recursive=True)])
    callers = [me, *me.parents()] if found else []
    return [each for each in found if each not in callers and _is_alive(each)]


def end(record: Record) -> None:
    """Parents go first, or a shell would go on to its next command."""
    known: list[psutil.Process] = []

    def remaining() -> list[psutil.Process]:
        known[:] = filter(_is_alive, dict.fromkeys([*known, *left_running(record)]))
        return known

    def have_gone_after(signal: Callable[[psutil.Process], None]) -> bool:
        for process in remaining():
            with suppress(psutil.NoSuchProcess, psutil.AccessDenied):  # the latter is told below
                signal(process)
        return not known or wait_until(lambda: not remaining(), GRACE_S)

    if not any(map(have_gone_after, (psutil.Process.terminate, *[psutil.Process.kill] * 2))):
        raise Conflict(f"the upgrade has left {named(known)} running, which could not be ended")


def named(processes: list[psutil.Process]) -> str:
    def one(process: psutil.Process) -> str:
        with suppress(psutil.Error):
            return f"{shown(process.name())} (pid {process.pid})"
        return f"pid {process.pid}"

    return ", ".join(map(one, processes[:5]))


def _process(pid: int) -> psutil.Process | None:
    with suppress(psutil.Error):  # it has gone
        return psutil.Process(pid)
    return None


def _is_tagged(process: psutil.Process, record: Record) -> bool:
    with suppress(psutil.Error, OSError):  # gone, or another user's
        is_command = (process.pid, process.create_time()) == record.process
        return is_command or process.environ().get(TAG) == record.tag
    return False


def _is_alive(process: psutil.Process) -> bool:
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False
