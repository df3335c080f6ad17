"""A `midwatch gateway` with the echo agent, left alone after its first reply, and again after some
work and a scrape. The targets take the worse of the two, from one run. Each start has a new store.
"""

import statistics
import subprocess
import time

from benchmarks.speed import client, report, served, usage
from benchmarks.speed.bench import Bench
from benchmarks.speed.report import Target
from benchmarks.speed.trial import SENDERS, require


def measure(bench: Bench) -> list[Target]:
    seconds, rounds = (1, 1) if bench.quick else (15, 10)
    help_s = statistics.median(_help_s() for _ in range(3 * bench.runs))
    start_s = statistics.median(_start_s(bench) for _ in range(bench.runs))
    with bench.folder() as folder, served.gateway(folder) as gateway:
        rows = [_rest("After its first reply", gateway.pid, seconds)]
        client.play(
            gateway.port, (client.converse(f"c{n}", rounds, "hello") for n in range(SENDERS))
        )
        client.play(gateway.port, [_scrape()])
        rows.append(_rest(f"After {rounds * SENDERS:,} more and a scrape", gateway.pid, seconds))
    report.table(rows)
    return [
        Target("Idle: memory", max(row["MB"] for row in rows), "at most", 50, "MB"),
        Target("Idle: CPU", max(row["% of a core"] for row in rows), "under", 0.5, "% of a core"),
        Target("Start to first reply", start_s, "under", 1, "s"),
        Target("`midwatch --help`", help_s, "under", 0.2, "s"),
    ]


def _scrape() -> client.Script:
    require(b"midwatch_" in (yield client.get(b"/metrics")), "no metrics")


def _rest(label: str, pid: int, seconds: float) -> dict[str, float | str]:
    time.sleep(seconds / 10)
    before = usage.cpu_s(pid)
    time.sleep(seconds)
    share = 100 * (usage.cpu_s(pid) - before) / seconds
    return {f"Idle for {seconds} s": label, "MB": usage.resident_mb(pid), "% of a core": share}


def _start_s(bench: Bench) -> float:
    with bench.folder() as folder, served.gateway(folder) as gateway:
        return gateway.first_reply_s


def _help_s() -> float:
    began = time.perf_counter()
    subprocess.run([served.COMMAND, "--help"], check=True, capture_output=True)
    return time.perf_counter() - began
