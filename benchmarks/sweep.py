"""`midwatch scratch sweep` of 100,000 idle files against `du -s`, as whole commands, in turns.

python benchmarks/sweep.py [--cold] [FILES] [ROUNDS]

Standard error is a terminal, and the progress bar must appear on it. `--cold` needs root: it puts
the files on an ext4 image of its own, and mounts that afresh before every command.
"""

import os
import pty
import resource
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager, suppress
from pathlib import Path

# An installed package has its bytecode.
ENVIRONMENT = os.environ | {"TERM": "xterm", "PYTHONDONTWRITEBYTECODE": ""}
MIDWATCH = [sys.executable, "-m", "midwatch", "scratch"]
FILES_A_FOLDER = 100
# A child's peak memory starts at its parent's, so the command is asked for its own.
PEAK = (
    "import atexit, re, runpy, sys; out = sys.argv.pop(1); "
    "peak = lambda: re.search(r'VmHWM:\\s*(\\d+)', open('/proc/self/status').read())[1]; "
    "atexit.register(lambda: open(out, 'w').write(peak())); runpy.run_module('midwatch')"
)


def fill(folder, files, entries):
    """With as many entries as files, each file is an entry."""
    each = files // entries
    for number in range(files):
        entry, place = divmod(number, each)
        inner = f"/{place // FILES_A_FOLDER}" * (each > FILES_A_FOLDER) + f"/file-{place}.txt"
        path = folder / (f"entry-{entry}" + inner * (each > 1))
        if place % FILES_A_FOLDER == 0:
            path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(b"x")
    for parent, folders, names in os.walk(folder):
        for name in folders + names:
            os.utime(f"{parent}/{name}", (time.time() - 3 * 86_400,) * 2)


@contextmanager
def disk(cold):
    """Yields a folder, and what to call before each timed command."""
    with tempfile.TemporaryDirectory() as temporary:
        top, image = Path(temporary) / "disk", Path(temporary) / "image"
        top.mkdir()
        if not cold:
            yield top / "scratch", lambda: None
            return

        def remount():
            subprocess.run(["umount", top], check=True)
            with image.open("rb") as file:
                os.fsync(file.fileno())
                os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
            subprocess.run(["mount", "-o", "loop", image, top], check=True)

        make = ["mkfs.ext4", "-q", "-E", "lazy_itable_init=0", image, "4G"]
        subprocess.run(make, check=True, stdout=subprocess.DEVNULL)
        subprocess.run(["mount", "-o", "loop", image, top], check=True)
        try:
            yield top / "scratch", remount
        finally:
            subprocess.run(["umount", top], check=True)


def cpu_s():
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])


def timed(words, bar=False):
    """Seconds by the wall, and of CPU."""
    reader, terminal = pty.openpty()
    shown, began, used = b"", time.perf_counter(), cpu_s()
    streams = {"stdout": subprocess.DEVNULL, "stderr": terminal}
    with subprocess.Popen(words, env=ENVIRONMENT, **streams) as process:
        os.close(terminal)
        with suppress(OSError):  # how a terminal ends
            while chunk := os.read(reader, 65_536):
                shown += chunk
    took = time.perf_counter() - began, cpu_s() - used
    os.close(reader)
    assert process.returncode == 0, shown
    assert not bar or b" files" in shown, "no progress bar"
    return took


def put_back(folder, entries):
    quarantine = folder.with_name(f".{folder.name}.midwatch-quarantine")
    moved = list(quarantine.glob("*/held/*"))
    assert len(moved) == entries, f"{len(moved)} of {entries} entries were moved"
    for path in moved:
        path.rename(folder / path.name)
    shutil.rmtree(quarantine)
    subprocess.run(["sync", "-f", folder], check=True)


def compared(du, ours):
    ratios = sorted(sweep / each for each, sweep in zip(du, ours, strict=True))
    return (
        f"du {statistics.median(du):.2f} s, sweep {statistics.median(ours):.2f} s, "
        f"ratio {statistics.median(ratios):.1f} ({ratios[0]:.1f} to {ratios[-1]:.1f})"
    )


def measure(folder, prepare, entries, rounds, apply):
    peak = folder.with_name("peak")
    words = [sys.executable, "-c", PEAK, peak, "scratch", "sweep", folder, *["--apply"] * apply]
    runs = []
    for _ in range(rounds):
        prepare()
        du = timed(["du", "-s", folder])
        prepare()
        runs.append((*du, *timed(words, bar=True), int(peak.read_text()) / 1024))
        if apply:
            put_back(folder, entries)
    du_wall, du_cpu, wall, cpu, megabytes = zip(*runs, strict=True)
    print(
        f"{entries:>7,} entries {'--apply' if apply else 'plan':7} | wall: "
        f"{compared(du_wall, wall)} | CPU: {compared(du_cpu, cpu)} | {max(megabytes):.0f} MB",
        flush=True,
    )


def main(cold, files=100_000, rounds=5):
    for entries in (files // 100, files):
        with disk(cold) as (folder, prepare):
            fill(folder, files, entries)
            subprocess.run(["sync", "-f", folder], check=True)
            timed([*MIDWATCH, "adopt", folder])
            for apply in (False, True):
                is_slow = apply and entries == files  # a rename for each file
                measure(folder, prepare, entries, 1 if is_slow else rounds, apply)
    with disk(False) as (folder, _):
        folder.mkdir()
        timed([*MIDWATCH, "adopt", folder])
        empty = statistics.median(timed([*MIDWATCH, "sweep", folder])[1] for _ in range(rounds))
    print(f"An empty folder: {empty:.2f} s of CPU. Load average: {os.getloadavg()[0]:.1f}")


if __name__ == "__main__":
    main("--cold" in sys.argv, *(int(word) for word in sys.argv[1:] if word != "--cold"))
