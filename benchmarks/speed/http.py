"""100 conversations through the HTTP API of a real gateway, whose `python` agent does nothing in
worker processes. The time runs until all are answered. The load generator shares the cores, and its
CPU is given apart. Latency is a new connection, a POST, and a GET that waits for the reply.
"""

import time

from benchmarks.speed import client, report, served, stores, usage
from benchmarks.speed.bench import Bench
from benchmarks.speed.report import Figures, Target
from benchmarks.speed.trial import REPLY, SENDERS, require

_AGENT = 'agent = { kind = "python", target = "no_op:reply" }\n'
_DEFAULT = "Default settings"
_WAYS = {
    _DEFAULT: ("", False),
    "The same, reading each reply": ("", True),
    "One worker": ("lanes.chat = 1\n", False),
}


def measure(bench: Bench) -> list[Target]:
    runs: dict[str, list[Figures]] = {label: [] for label in _WAYS}
    for _ in range(bench.runs):
        for label, way in _WAYS.items():
            runs[label].append(_once(bench, *way))
    report.table([_row(label, each) for label, each in runs.items()])
    ours = report.medians(runs[_DEFAULT])
    return [
        Target("Through HTTP, with Python workers", ours["rate"], "at least", 1_000, "msg/s"),
        Target("The same: CPU of all its processes", ours["cpu_ms"], "at most", 1, "ms/msg"),
        Target("One message in flight, through HTTP: p50", ours["p50_ms"], "at most", 3, "ms"),
        Target("One message in flight, through HTTP: p99", ours["p99_ms"], "at most", 10, "ms"),
    ]


def _once(bench: Bench, config: str, read_each: bool) -> Figures:
    rounds, samples = (2, 5) if bench.quick else (15 if config else 50, 200)
    messages, sent, workers = rounds * SENDERS, 1, 0

    def burst(prefix: str, count: int) -> int:
        names = (f"{prefix}-{n}" for n in range(SENDERS))
        scripts = (client.converse(name, count, REPLY, read_each=read_each) for name in names)
        client.play(gateway.port, scripts)
        return count * SENDERS

    with bench.folder() as folder:
        (folder / "no_op.py").write_text(f"async def reply(turn):\n    return {REPLY!r}\n")
        with served.gateway(folder, _AGENT + config, REPLY) as gateway:
            while workers < (workers := len(usage.family(gateway.pid)) - 1):  # the pool still grows
                sent += burst(f"warm{sent}", 1 if bench.quick else 3)
            cpu, own, began = usage.cpu_s(gateway.pid), time.process_time(), time.perf_counter()
            sent += burst("c", rounds)
            figures = {
                "messages": messages,
                "rate": messages / (time.perf_counter() - began),
                "generator_ms": 1000 * (time.process_time() - own) / messages,
                "cpu_ms": 1000 * (usage.cpu_s(gateway.pid) - cpu) / messages,
                "workers": len(usage.family(gateway.pid)) - 1,
                "resident_mb": usage.resident_mb(gateway.pid),
            }
            seconds = []
            for number in range(samples):
                time.sleep(0.005)
                began = time.perf_counter()
                client.play(gateway.port, [client.converse(f"alone-{number}", 1, REPLY)])
                seconds.append(time.perf_counter() - began)
        replies = stores.answered(folder, REPLY)
    require(replies == sent + samples, f"{replies} of {sent + samples} messages were answered")
    return figures | report.percentiles(seconds)


def _row(label: str, runs: list[Figures]) -> dict[str, float | str]:
    middle = report.medians(runs)
    return {
        "Way": label,
        **report.rates(runs),
        "CPU ms/msg": middle["cpu_ms"],
        "The generator's": middle["generator_ms"],
        "Workers": middle["workers"],
        "Resident MB, summed": middle["resident_mb"],
        "One in flight: p50 ms": middle["p50_ms"],
        "p99 ms": middle["p99_ms"],
    }
