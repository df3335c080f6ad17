"""Runs scenarios, side by side for as long as the machine has room to spare."""

import asyncio
import difflib
import signal
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial

import msgspec
import psutil

from midwatch.core.errors import ConfigError, InvalidInput
from midwatch.core.secrets import recordable
from midwatch.drill import processes, sandbox
from midwatch.drill.results import Scorecard, Scored
from midwatch.drill.scenarios import GROUPS, SCENARIOS
from midwatch.drill.target import Named
from midwatch.drill.worker import Order

_NAMES = (*SCENARIOS, *GROUPS)
_MOST_AT_ONCE = 12
_BUSY_SHARE = 0.4
_SPARE_BYTES = 2 * 1024**3
_SAMPLES, _SAMPLE_S = 10, 0.1
_CLEANUP_S = 10

# Told of each scenario as it begins, and with its result as it ends.
Progress = Callable[[str, str, Scored | None], None]


def chosen(only: Sequence[str]) -> list[str]:
    """Names of scenarios, or of their groups."""
    wanted = {name.strip().lower() for listed in only for name in listed.split(",")}
    if unknown := wanted - set(_NAMES):
        raise InvalidInput(_no_such(min(unknown)))
    return [name for name, each in SCENARIOS.items() if not wanted or wanted & {name, each.group}]


def _no_such(name: str) -> str:
    near = difflib.get_close_matches(name.lower(), _NAMES, 1, 0.8)
    hint = f"Did you mean {near[0]!r}?" if near else f"There are: {', '.join(_NAMES)}"
    return f"there is no scenario {name!r}. {hint}"


class Runner:
    def __init__(self, seed: int, progress: Progress, pace: float = 1) -> None:
        self._seed, self._progress, self._pace = seed, progress, pace

    async def run(self, targets: Sequence[Named], names: Sequence[str]) -> Scorecard:
        began = time.monotonic()
        for named in targets:
            if unknown := named.target.skip.keys() - set(_NAMES):
                raise ConfigError(f"{named.name}: skip: {_no_such(min(unknown))}")
        scenarios = [scored for named in targets for scored in await self._drill(named, names)]
        return Scorecard(
            scenarios=scenarios, seed=self._seed, seconds=round(time.monotonic() - began)
        )

    async def _drill(self, named: Named, names: Sequence[str]) -> list[Scored]:
        """The baseline runs alone, since it takes measurements; and a target that cannot pass
        even its start is not waited for again and again."""
        results = {name: each for name in names if (each := self._skipped(named, name))}
        first, *rest = [name for name in names if name not in results] or [""]
        if first == "baseline":
            results[first] = base = await self._one(named, first, with_version=True)
            if base.verdict == "unknown":
                why = f"not run, because in the baseline {base.reason}"
                results |= {
                    name: self._without_running(named, name, "unknown", why) for name in rest
                }
        tasks: dict[str, asyncio.Task[Scored]] = {}
        async with asyncio.TaskGroup() as group:
            for name in (name for name in names if name not in results):
                await room(list(tasks.values()), parallel=named.target.parallel)
                tasks[name] = group.create_task(self._one(named, name, with_version=name == first))
        results |= {name: task.result() for name, task in tasks.items()}
        return [results[name] for name in names]

    def _skipped(self, named: Named, name: str) -> Scored | None:
        missing = [key for key in SCENARIOS[name].commands if getattr(named.target, key) is None]
        why = named.target.skip.get(name) or named.target.skip.get(SCENARIOS[name].group)
        why = why or (f"the target names no `{missing[0]}` command" if missing else None)
        return self._without_running(named, name, "skipped", why) if why else None

    def _without_running(self, named: Named, name: str, verdict: str, reason: str) -> Scored:
        scored = msgspec.convert({"name": name, "verdict": verdict, "reason": reason}, Scored)
        return self._finished(named, scored)

    async def _one(self, named: Named, name: str, *, with_version: bool) -> Scored:
        self._progress(named.name, name, None)
        with tempfile.TemporaryDirectory(prefix="drill-", ignore_cleanup_errors=True) as folder:
            order = Order(
                scenario=name,
                target_file=str(named.file),
                folder=folder,
                seed=self._seed,
                pace=self._pace,
                with_version=with_version,
            )
            return self._finished(named, await work(order))

    def _finished(self, named: Named, scored: Scored) -> Scored:
        scored.target, scored.group = named.name, SCENARIOS[scored.name].group
        self._progress(named.name, scored.name, scored)
        return scored


async def room(tasks: list[asyncio.Task[Scored]], *, parallel: bool) -> None:
    """Scenarios mostly wait. One more starts only while that leaves the others their CPU."""
    while busy := [task for task in tasks if not task.done()]:
        if not parallel:
            await asyncio.wait(busy)
            continue
        calm = await _wanted_cores() < _BUSY_SHARE * (psutil.cpu_count() or 1)
        roomy = psutil.virtual_memory().available > _SPARE_BYTES
        if len(busy) < _MOST_AT_ONCE and calm and roomy:
            return


async def _wanted_cores() -> float:
    """How many of our processes want to run, on average. Their CPU time would not tell: on a busy
    machine they get little, however much they need."""
    ours, runnable = processes.descendants(), 0
    for _ in range(_SAMPLES):
        await asyncio.sleep(_SAMPLE_S)
        for process in ours:
            with suppress(psutil.NoSuchProcess):
                runnable += process.status() == psutil.STATUS_RUNNING
    return runnable / _SAMPLES


async def work(
    order: Order, program: Sequence[str] = ("-P", "-m", "midwatch.drill.worker")
) -> Scored:
    pipe = asyncio.subprocess.PIPE
    worker = await asyncio.create_subprocess_exec(
        *(sys.executable, *program),
        stdin=pipe,
        stdout=pipe,
        stderr=pipe,
        start_new_session=True,  # Ctrl-C is for us, who then see that it clears up
    )
    assert worker.stdin and worker.stdout and worker.stderr
    try:
        worker.stdin.write(msgspec.json.encode(order) + b"\n")
        out, errors = await asyncio.gather(worker.stdout.read(), worker.stderr.read())
    finally:
        worker.stdin.close()
        await asyncio.wait_for(worker.wait(), _CLEANUP_S)
    if worker.returncode == 0:
        return msgspec.json.decode(out, type=Scored)
    log = recordable(errors[-4_000:].decode(errors="replace"), 4_000)
    reason = f"the drill's own worker ended with status {worker.returncode}"
    return Scored(name=order.scenario, verdict="unknown", reason=reason, log=log)


def run(runner: Runner, targets: Sequence[Named], names: Sequence[str]) -> Scorecard:
    """As the whole job of this process: whatever descends from it is ended afterwards."""

    async def main() -> Scorecard:
        loop, task = asyncio.get_running_loop(), asyncio.create_task(runner.run(targets, names))
        stop = partial(loop.call_soon_threadsafe, task.cancel)  # once: it is then clearing up
        for number in (signal.SIGINT, signal.SIGTERM, getattr(signal, "SIGHUP", signal.SIGTERM)):
            if signal.getsignal(number) != signal.SIG_IGN:  # as under nohup
                signal.signal(number, lambda *_: task.cancelling() or task.done() or stop())
        return await task

    sandbox.adopt_orphans()
    try:
        return asyncio.run(main())
    except asyncio.CancelledError:
        raise KeyboardInterrupt from None
    finally:
        processes.kill_all()
