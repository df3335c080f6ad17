"""What a process and its descendants have used."""

import ctypes
import re
import time
from contextlib import suppress
from pathlib import Path

import psutil

_libc = ctypes.CDLL(None)


def family(pid: int) -> list[psutil.Process]:
    return [parent := psutil.Process(pid), *parent.children(recursive=True)]


def cpu_s(pid: int) -> float:
    """Those that have ended count too. The living are read finer than /proc's ticks of 10 ms."""
    total, clock = 0.0, ctypes.c_int()
    for process in family(pid):
        with suppress(psutil.NoSuchProcess, OSError):  # it has just ended
            times = process.cpu_times()
            if _libc.clock_getcpuclockid(process.pid, ctypes.byref(clock)) == 0:
                total += time.clock_gettime(clock.value)
                total += times.children_user + times.children_system
    return total


def resident_mb(pid: int) -> float:
    """A page that several of them share counts for each."""
    return sum(process.memory_info().rss for process in family(pid)) / 1e6


def own_peak_mb() -> float:
    return int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]) * 1024 / 1e6
