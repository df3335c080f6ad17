"""`midwatch scratch sweep` of 100,000 idle files against `du -s`, as whole commands, in turns.

python benchmarks/sweep.py [FILES] [ROUNDS]

Standard error is a terminal in the rows marked "bar", and the bar must appear on it.
"""

import os
import pty
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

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


def timed(words, on_terminal=False):
    reader, terminal = pty.openpty()
    shown = b""
    began = time.perf_counter()
    with subprocess.Popen(
        words,
        stdout=subprocess.DEVNULL,
        stderr=terminal if on_terminal else None,
        env=os.environ | {"TERM": "xterm"},
    ) as process:
        os.close(terminal)
        with suppress(OSError):  # how a terminal ends
            while on_terminal and (chunk := os.read(reader, 65_536)):
                shown += chunk
    took = time.perf_counter() - began
    os.close(reader)
    assert process.returncode == 0, shown
    assert not on_terminal or b" files" in shown, "no progress bar"
    return took


def put_back(folder, entries):
    quarantine = folder.with_name(f".{folder.name}.midwatch-quarantine")
    moved = list(quarantine.glob("*/held/*"))
    assert len(moved) == entries, f"{len(moved)} of {entries} entries were moved"
    for path in moved:
        path.rename(folder / path.name)
    shutil.rmtree(quarantine)
    os.sync()


def measure(folder, entries, rounds, apply, on_terminal):
    words = ["sweep", folder, "--idle", "24h", *["--apply"] * apply]
    pairs = []
    for _ in range(rounds):
        pairs.append((timed(["du", "-s", folder]), timed(MIDWATCH + words, on_terminal)))
        if apply:
            put_back(folder, entries)
    peak = folder.with_name("peak")
    timed([sys.executable, "-c", PEAK, peak, "scratch", *words], on_terminal)
    if apply:
        put_back(folder, entries)
    du, ours = map(statistics.median, zip(*pairs, strict=True))
    ratios = sorted(sweep / du for du, sweep in pairs)
    print(
        f"{entries:>7,} entries  {'--apply' if apply else 'plan':7} {'bar' * on_terminal:3}  "
        f"du {du:.2f} s  sweep {ours:.2f} s  ratio {statistics.median(ratios):.1f} "
        f"({ratios[0]:.1f} to {ratios[-1]:.1f})  {int(peak.read_text()) / 1024:.0f} MB",
        flush=True,
    )


def main(files=100_000, rounds=5):
    for entries in (10, files // 100, files):
        with tempfile.TemporaryDirectory() as temporary:
            folder = Path(temporary) / "scratch"
            fill(folder, files, entries)
            os.sync()
            timed([*MIDWATCH, "adopt", folder])
            for apply in (False, True):
                for on_terminal in (False, True)[: 1 + (entries == 10)]:
                    measure(folder, entries, rounds, apply, on_terminal)
    with tempfile.TemporaryDirectory() as temporary:
        (folder := Path(temporary) / "scratch").mkdir()
        timed([*MIDWATCH, "adopt", folder])
        empty = statistics.median(timed([*MIDWATCH, "sweep", folder]) for _ in range(rounds))
        print(f"An empty folder: {empty:.2f} s. Load average: {os.getloadavg()[0]:.1f}")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
