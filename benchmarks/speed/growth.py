"""The embedded workload on large SQLite stores, in turns with an empty one. The finished messages
are 100 to a conversation, and the workload goes on in some of those. The backlog is in the
workload's own 100 conversations, and the time runs until as many messages have been both submitted
and answered as on the empty store. Start-up is `midwatch gateway` until its first reply, on the
store as the workload left it, with the file in the page cache: once after a clean stop, and once
after a kill. The workload never starts on a sealed store, so no check runs beside it. Memory counts
as flat if its peak is within 20% of the empty store's.
"""

import os
import shutil
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from benchmarks.speed import filling, report, served, stores
from benchmarks.speed.bench import Bench
from benchmarks.speed.report import Figures, Target
from benchmarks.speed.trial import SENDERS

_EMPTY = "Empty store"


def measure(bench: Bench) -> list[Target]:
    stored, backlog, many = (10_000, 1_000, 300) if bench.quick else (1_000_000, 100_000, 10_000)
    messages = 2 * many
    cached = filling.finished(bench.options.cache, stored, stored // 100)
    runs: dict[str, list[Figures]] = {}

    def once(label: str, folder: Path, **plan: object) -> None:
        runs.setdefault(label, []).append(_once(bench, folder, messages=messages, **plan))

    with bench.folder() as large, bench.folder() as waiting:
        _copy(cached, large)
        filling.queued(waiting, backlog, SENDERS)
        for number in range(bench.runs):
            with bench.folder() as folder:
                once(_EMPTY, folder)
            once(f"{stored:,} stored messages", large, first=number * SENDERS)
            with bench.folder() as folder:
                _copy(waiting, folder)
                once(f"A backlog of {backlog:,}", folder, options={"backlog": backlog})
            with bench.folder() as folder:
                once(f"{many:,} conversations", folder, conversations=many)
    report.table([_row(label, each) for label, each in runs.items()])
    empty = runs.pop(_EMPTY)
    return [target for label, each in runs.items() for target in _targets(label, each, empty)]


def _copy(source: Path, folder: Path) -> None:
    """And sync it, or the trial's first commit would."""
    for file in shutil.copytree(source / stores.STATE, folder / stores.STATE).glob("midwatch.db*"):
        with file.open("rb") as opened:
            os.fsync(opened)


def _once(bench: Bench, folder: Path, **plan: object) -> Figures:
    with _sizes(folder / stores.STATE / "midwatch.db-wal") as sizes:
        figures, _ = bench.trial(system="embedded", folder=folder, **plan)
    after_stop, after_crash = _start_and_kill(folder), _start_and_kill(folder)
    return figures | {"wal_mb": max(sizes) / 1e6, "start_s": after_stop, "restart_s": after_crash}


def _start_and_kill(folder: Path) -> float:
    with served.gateway(folder, f"{served.ECHO}turns.backlog = 1_000_000\n") as gateway:
        os.kill(gateway.pid, signal.SIGKILL)
        return gateway.first_reply_s


@contextmanager
def _sizes(file: Path) -> Iterator[set[int]]:
    sizes, stop = set(), threading.Event()

    def watch() -> None:
        while not stop.wait(0.02):
            with suppress(FileNotFoundError):
                sizes.add(file.stat().st_size)

    (thread := threading.Thread(target=watch)).start()
    try:
        yield sizes
    finally:
        stop.set()
        thread.join()


def _row(label: str, runs: list[Figures]) -> dict[str, float | str]:
    middle = report.medians(runs)
    return {
        "Store": label,
        **report.rates(runs),
        "CPU ms/msg": middle["cpu_ms"],
        "Peak MB": middle["peak_mb"],
        "Largest WAL, MB": max(run["wal_mb"] for run in runs),
        "Start-up after a stop, s": middle["start_s"],
        "After a crash, s": middle["restart_s"],
    }


def _targets(label: str, runs: list[Figures], empty: list[Figures]) -> list[Target]:
    middle, speed = report.medians(runs), report.speed_ratio(runs, empty)
    memory = middle["peak_mb"] / report.medians(empty)["peak_mb"]
    return [
        Target(f"{label}: throughput against the empty store's", speed, "at least", 0.8, "times"),
        Target(f"{label}: peak memory against the empty store's", memory, "at most", 1.2, "times"),
        Target(f"{label}: largest WAL", max(run["wal_mb"] for run in runs), "under", 64, "MB"),
        Target(f"{label}: start-up after a stop", middle["start_s"], "under", 2, "s"),
        Target(f"{label}: start-up after a crash", middle["restart_s"], "under", 2, "s"),
    ]
