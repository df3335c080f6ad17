"""100 conversations, an agent that does nothing, each message submitted by a call of its own, every
commit synced and every reply stored. Each run of each system has a new process and a new store, and
runs are interleaved. CPU includes the senders and the PostgreSQL server; memory leaves the server
out. Latency runs from submitting one message until its reply is stored; of fewer than 100 samples,
p99 is the longest.
"""

import sys
from contextlib import nullcontext
from typing import NamedTuple

from benchmarks.speed import report
from benchmarks.speed.bench import Bench
from benchmarks.speed.report import NOT_MEASURED, Figures, Target
from benchmarks.speed.trial import SENDERS, require


class System(NamedTuple):
    label: str
    module: str
    messages: int
    samples: int
    options: dict[str, int]
    postgres: bool = False
    less: str = ""  # where it promises less than Midwatch

    @property
    def is_rival(self) -> bool:
        return self.module.startswith("on_")

    def tuned(self, changes: dict[str, int]) -> "System":
        return self._replace(options={k: changes.get(k, v) for k, v in self.options.items()})


# Polling often costs DBOS throughput, so it does that only while latency is measured.
_DBOS = {"poll_ms": 100, "latency_poll_ms": 10, "senders": 1}
_NO_ORDER = "no order in a conversation"
SYSTEMS = {
    "raw": System("Raw batched SQLite", "raw", 10_000, 100, {}, less="it only writes the rows"),
    "midwatch": System("Midwatch, SQLite", "embedded", 10_000, 300, {"turns": 100}),
    "midwatch-reading": System(
        "The same, reading each reply", "embedded", 10_000, 100, {"turns": 100, "read_each": 1}
    ),
    "midwatch-16": System("The same, 16 turns (default)", "embedded", 10_000, 100, {"turns": 16}),
    "dbos": System("DBOS, SQLite", "on_dbos", 400, 30, _DBOS),
    "dbos-unordered": System(
        "The same, unpartitioned", "on_dbos", 300, 10, _DBOS | {"unordered": 1}, less=_NO_ORDER
    ),
    "huey": System(
        "huey, SQLite",
        "on_huey",
        1_500,
        100,
        {"poll_ms": 1, "workers": 4},
        less=f"{_NO_ORDER}; no dedupe; a crash loses the running task",
    ),
    "midwatch-pg": System("Midwatch, PostgreSQL", "embedded", 5_000, 100, {"turns": 100}, True),
    "dbos-pg": System("DBOS, PostgreSQL", "on_dbos", 400, 30, _DBOS, True),
    "procrastinate": System(
        "procrastinate, PostgreSQL",
        "on_procrastinate",
        400,
        50,
        {"poll_ms": 50, "workers": 8, "senders": 4},
        True,
        less="no dedupe of finished jobs; the reply and the job's end are separate commits",
    ),
}


def tuning(text: str) -> tuple[str, int]:
    name, _, value = text.partition("=")
    if int(value) < 1 or not any(name in system.options for system in SYSTEMS.values()):
        raise ValueError(text)
    if name == "senders" and SENDERS % int(value):  # each conversation needs a single sender
        raise ValueError(text)
    return name, int(value)


def measure(bench: Bench) -> list[Target]:
    chosen = [name for name in bench.options.only or SYSTEMS if _can_run(bench, SYSTEMS[name])]
    tuned = {name: SYSTEMS[name].tuned(dict(bench.options.tune)) for name in chosen}
    runs: dict[str, list[Figures]] = {name: [] for name in SYSTEMS}
    settings = {}
    for number in range(bench.runs):
        for name in chosen[:: -1 if number % 2 else 1]:
            figures, settings[name] = _once(bench, tuned[name])
            runs[name].append(figures)
    rows = {found["rows"] for found in settings.values() if "rows" in found}
    require(len(rows) <= 1, f"the raw limit no longer writes Midwatch's rows: {rows}")
    report.table([_figures(SYSTEMS[name], runs[name]) for name in chosen])
    report.table([_terms(tuned[name], settings[name], runs[name]) for name in chosen])
    return _targets(runs)


def _can_run(bench: Bench, system: System) -> bool:
    if system.is_rival and not (bench.options.rivals / "ok").exists():
        print(f"\nNot measured: {system.label}. Run `make .peers/bench/ok`.")
    elif system.postgres and not bench.postgres:
        print(f"\nNot measured: {system.label}. PostgreSQL is not installed.")
    else:
        return True
    return False


def _once(bench: Bench, system: System) -> tuple[Figures, dict[str, str]]:
    with bench.folder() as folder, bench.database() if system.postgres else nullcontext() as url:
        return bench.trial(
            bench.options.rivals.absolute() / "bin/python" if system.is_rival else sys.executable,
            system=system.module,
            folder=folder,
            messages=200 if bench.quick else system.messages,
            samples=5 if bench.quick else system.samples,
            database=url,
            options=system.options,
        )


def _figures(system: System, runs: list[Figures]) -> dict[str, float | str]:
    middle = report.medians(runs)
    return {
        "System": system.label,
        **report.rates(runs),
        "CPU ms/msg": middle["cpu_ms"],
        "of it, the server's": middle["server_ms"] if system.postgres else "",
        "fsyncs/msg": middle["syncs"],
        "One in flight: p50 ms": middle["p50_ms"],
        "p99 ms": middle["p99_ms"],
        "fsyncs": middle["syncs_alone"],
        "Peak MB": middle["peak_mb"],
    }


def _terms(system: System, settings: dict[str, str], runs: list[Figures]) -> dict[str, float | str]:
    return {
        "System": system.label,
        "Version": settings.get("version", ""),
        "Its connection says": settings["store"],
        "Tuning": ", ".join(f"{name}={value}" for name, value in system.options.items()),
        "Latency samples a run": str(runs[0]["samples"]),
        "Turns out of order": sum(run["misordered"] for run in runs),
        "Promises less": system.less,
    }


def _targets(runs: dict[str, list[Figures]]) -> list[Target]:
    def against(ours: str, other: str, bound: float) -> Target:
        ratio = report.speed_ratio(runs[ours], runs[other])
        measure = f"{SYSTEMS[ours].label}, against {SYSTEMS[other].label}"
        return Target(measure, ratio, "at least", bound, "times")

    def latency(rank: str, bound: float) -> Target:
        ours = runs["midwatch"]
        figure = report.medians(ours)[f"{rank}_ms"] if ours else NOT_MEASURED
        return Target(f"One message in flight, embedded: {rank}", figure, "at most", bound, "ms")

    return [
        against("midwatch", "raw", 0.5),
        against("midwatch", "dbos", 25),
        against("midwatch", "huey", 5),
        latency("p50", 3),
        latency("p99", 10),
        against("midwatch-pg", "dbos-pg", 10),
        against("midwatch-pg", "procrastinate", 10),
    ]
