"""Whether a recorded pid is still the process that recorded it. Nothing here sends a signal."""

import os
import re
from pathlib import Path
from typing import Literal, NamedTuple

from midwatch.core.paths import exists

_EPOCH_2001_S = 10**9


class Seen(NamedTuple):
    state: Literal["running", "stopped", "gone"]
    age_s: float = 0


def look_up(pid: int, start_ticks: int | None = None) -> Seen:
    """`start_ticks` is its start in clock ticks since boot, which tells it from a later process
    with the same pid. Only Linux has that."""
    if not 0 < pid < 2**31:
        return Seen("gone")
    if not exists(Path("/proc/self/stat")):
        return _portably(pid)
    try:
        fields = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()
    except (FileNotFoundError, ProcessLookupError, PermissionError):
        return Seen("gone")
    state, ticks = fields[0], int(fields[19])
    if state in (b"Z", b"X") or (start_ticks not in (None, ticks) and not _is_date(start_ticks)):
        return Seen("gone")
    age_s = max(_uptime_ticks() - ticks, 0) / os.sysconf("SC_CLK_TCK")
    return Seen("stopped" if state == b"T" else "running", age_s)


def _is_date(start: int | None) -> bool:
    """Where there is no /proc, agents record an epoch time, which no count of ticks matches."""
    return start is not None and start > _EPOCH_2001_S and start > _uptime_ticks()


def _uptime_ticks() -> float:
    return float(Path("/proc/uptime").read_bytes().split()[0]) * os.sysconf("SC_CLK_TCK")


def _portably(pid: int) -> Seen:
    import time

    import psutil

    try:
        process = psutil.Process(pid)
        status, age_s = process.status(), max(time.time() - process.create_time(), 0)
    except psutil.NoSuchProcess:
        return Seen("gone")
    if status == psutil.STATUS_ZOMBIE:
        return Seen("gone")
    return Seen("stopped" if status == psutil.STATUS_STOPPED else "running", age_s)


def look_inside(pid: int, start_ticks: int) -> Seen:
    """The same for a process in a container, which a Linux host knows under another pid."""
    if not exists(Path("/proc/uptime")) or _is_date(start_ticks):
        return Seen("gone")
    for entry in Path("/proc").glob("[0-9]*"):
        if (seen := look_up(int(entry.name), start_ticks)).state != "gone":
            try:
                status = (entry / "status").read_bytes()
            except (FileNotFoundError, ProcessLookupError):
                continue
            if re.search(rb"^NSpid:.*\t%d$" % pid, status, re.M):
                return seen
    return Seen("gone")
