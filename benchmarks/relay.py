"""Tries the relay on a real Hermes or OpenClaw, from PATH, in what the drill does not cover.

Run from the repository's root: python -m benchmarks.relay hermes openclaw
"""

import argparse
import asyncio
import sys
import tempfile
from pathlib import Path

import msgspec

from benchmarks.relay_trials import PEERS, TRIALS
from midwatch.drill import runner
from midwatch.drill.results import Scorecard, Scored, counts
from midwatch.drill.worker import Order


async def attempt(peer: str, name: str, *, relayed: bool, seed: int = 0) -> Scored:
    with tempfile.TemporaryDirectory(prefix="trial-") as folder:
        file = Path(folder, "target.toml")
        file.write_text(TRIALS[name].target_file(peer, relayed=relayed), "utf-8")
        order = Order(
            scenario=name,
            target_file=str(file),
            folder=folder,
            seed=seed,
            pace=1,
            with_version=False,
        )
        scored = await runner.work(order, ("-m", "benchmarks.relay_trials"))
    scored.target = peer + "+relay" * relayed
    met = "" if not relayed else "as expected: " if is_met(scored) else "NOT AS EXPECTED: "
    figures = [f"{key} {value:g}" for key, value in scored.figures.items() if key != "start_s"]
    details = filter(None, (scored.reason, ", ".join(figures), *scored.notes))
    print(f"{scored.target}: {name}: {met}{counts(scored)}", *details, sep="\n    ", flush=True)
    return scored


def is_met(scored: Scored) -> bool:
    return TRIALS[scored.name].is_met(scored)


async def attempt_all(runs: list[tuple[str, str, bool]], seed: int) -> list[Scored]:
    tasks: list[asyncio.Task[Scored]] = []
    async with asyncio.TaskGroup() as group:
        for peer, name, relayed in runs:
            await runner.room(tasks, parallel=True)
            tasks.append(group.create_task(attempt(peer, name, relayed=relayed, seed=seed)))
    return [task.result() for task in tasks]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("peers", nargs="+", choices=PEERS)
    parser.add_argument("--only", nargs="+", choices=TRIALS, default=list(TRIALS))
    parser.add_argument("--bare", action="store_true", help="run them without the relay instead")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--json", type=Path, help="write a drill's JSON, with the timelines")
    args = parser.parse_args()
    runs = [
        (peer, name, not args.bare)
        for peer in args.peers
        for name in args.only
        if peer in TRIALS[name].peers and (TRIALS[name].also_bare or not args.bare)
    ]
    if not runs:
        parser.error("none of those trials applies")
    results = asyncio.run(attempt_all(runs, args.seed))
    if args.json:
        args.json.write_bytes(msgspec.json.encode(Scorecard(scenarios=results, seed=args.seed)))
    if any(scored.verdict == "unknown" for scored in results):
        return 3
    return 0 if args.bare or all(map(is_met, results)) else 1


if __name__ == "__main__":
    sys.exit(main())
