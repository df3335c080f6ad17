"""How long a chat waits while a consolidation spins and 1,000 overdue jobs are caught up.

Two real gateways have the same agent and memory settings, and only one has the work. They are
sampled by turns, so that both meet the same noise; the loaded one is frozen during the idle one's
turns. Messages are sent at random instants whether or not earlier ones are answered, so that a
stall counts once for every message that it holds up.
"""

import argparse
import asyncio
import random
import statistics
import sys
import tempfile
import time
from collections import Counter
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, closing, contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import aiohttp
import apsw
import psutil

from midwatch.store.background.schedules import ON_TIME_S

TARGET_RATIO = 2
CHATS = 20
MESSAGES_A_SECOND = 20  # few enough that they seldom wait for each other
LOADED_S, IDLE_S = 4, 2
CHUNKS = 600  # each takes a second of CPU, so they outlast the jobs
DUE_IN_S = 15
GIVE_UP_S = 900
CONFIG = """
listen = "127.0.0.1:0"
api_token = "benchmark"
agent = { kind = "python", target = "work:reply" }
turns.history_chars = 2_000  # full within seconds, so that it is the same size on both sides
memory = { function = "work:remember", quiet = "30s", daily_tokens = 1_000_000_000 }
"""
WORK = """
import os, time

def reply(turn):
    if turn.lane == "scheduled":
        with open("ran", "a") as file:
            file.write(turn.text + "\\n")
    return "ok"

def remember(notes, exchanges):
    open(f"spinner.{os.getpid()}", "a").close()
    until = time.process_time() + 1
    while time.process_time() < until:
        pass
    return f"{notes}\\n{len(notes)}"
"""
JOBS = "FROM messages WHERE origin = 'schedule'"


class Gateway:
    def __init__(self, folder: Path, pid: int, session: aiohttp.ClientSession) -> None:
        self.folder, self.process, self.session = folder, psutil.Process(pid), session

    async def post(self, path: str, **body: str) -> Any:
        async with self.session.post(path, json=body) as response:
            return await response.json()

    async def say(self, conversation: str, text: str = "hello") -> float:
        """Milliseconds until the reply has been read."""
        began = time.perf_counter()
        accepted = await self.post("/v1/messages", conversation=conversation, text=text)
        async with self.session.get(f"/v1/messages/{accepted['id']}?wait=60") as response:
            assert (await response.json())["state"] == "answered"
        return 1000 * (time.perf_counter() - began)

    async def sample(self, seconds: float, chance: random.Random) -> list[float]:
        tasks, at = [], time.perf_counter()
        until = at + seconds
        while (at := at + chance.expovariate(MESSAGES_A_SECOND)) < until:
            await asyncio.sleep(at - time.perf_counter())
            tasks.append(asyncio.create_task(self.say(f"c{chance.randrange(CHATS)}")))
        return await asyncio.gather(*tasks)

    async def warm_up(self) -> None:
        """Starts the workers, and fills each chat's history."""
        for _ in range(20):
            await asyncio.gather(*(self.say(f"c{n}", "hello " * 20) for n in range(CHATS)))

    def progress(self) -> Counter[str]:
        spinners = (psutil.Process(int(file.suffix[1:])) for file in self.folder.glob("spinner.*"))
        return Counter(
            jobs=query(self.folder, f"SELECT count(*) {JOBS} AND closed_at IS NOT NULL")[0][0],
            chunks=query(self.folder, "SELECT count(*) FROM notes")[0][0],
            spun_s=sum(sum(each.cpu_times()[:2]) for each in spinners),
        )

    @contextmanager
    def frozen(self) -> Iterator[None]:
        family = [self.process, *self.process.children(recursive=True)]
        try:
            for each in family:
                with suppress(psutil.NoSuchProcess):  # a worker that has just retired
                    each.suspend()
            yield
        finally:
            for each in family:
                with suppress(psutil.NoSuchProcess):
                    each.resume()


def query(folder: Path, sql: str) -> list[Any]:
    file = str(folder / "gateway-state/midwatch.db")
    with closing(apsw.Connection(file, flags=apsw.SQLITE_OPEN_READONLY)) as db:
        db.set_busy_timeout(5_000)
        return db.execute(sql).fetchall()


@asynccontextmanager
async def running(folder: Path) -> AsyncIterator[Gateway]:
    folder.mkdir(exist_ok=True)
    (folder / "gateway.toml").write_text(CONFIG)
    (folder / "work.py").write_text(WORK)
    with (log := folder / "log").open("w") as output:
        process = await asyncio.create_subprocess_exec(
            sys.executable, "-m", "midwatch", "gateway", cwd=folder, stderr=output
        )
    try:
        while "gateway.listening" not in log.read_text():
            assert process.returncode is None, log.read_text()
            await asyncio.sleep(0.05)
        url = (folder / "gateway-state/gateway.url").read_text().strip()
        headers = {"Authorization": "Bearer benchmark"}
        async with aiohttp.ClientSession(url, headers=headers, raise_for_status=True) as session:
            yield Gateway(folder, process.pid, session)
    finally:
        if process.returncode is None:
            process.terminate()
        await process.wait()


async def fall_behind(folder: Path, jobs: int) -> None:
    """Leaves a long conversation unread, and stays down while the daily jobs fall due."""
    async with running(folder) as gateway:
        for _ in range(CHUNKS):
            await gateway.say("long", "x" * 11_000)
        due = datetime.fromtimestamp(int(time.time()) + DUE_IN_S, UTC)
        daily = {"cron": f"{due.second} {due.minute} {due.hour} * * *", "to": "reports"}
        names = [f"job {number}" for number in range(jobs)]
        await asyncio.gather(
            *(gateway.post("/v1/schedules", name=name, prompt=name, **daily) for name in names)
        )
    await asyncio.sleep(due.timestamp() + ON_TIME_S + 1 - time.time())
    missed_ms = 1000 * (time.time() - ON_TIME_S)
    overdue = f"SELECT count(*) FROM schedules WHERE source = 'operator' AND next_at < {missed_ms}"
    assert query(folder, overdue) == [(jobs,)], "some were not overdue"


def account(folder: Path, jobs: int) -> Counter[str]:
    """Each job's outcome in the store, held against what the agent says that it was asked."""
    ran = Counter((folder / "ran").read_text().splitlines())
    stored: dict[str, list[str]] = {}
    for name, state, reason in query(folder, f"SELECT text, state, reason {JOBS}"):
        stored.setdefault(name, []).append("skip" if str(reason).startswith("skipped") else state)
    verdicts = {(1, "answered"): "ran once", (0, "skip"): "skipped"}
    names = (f"job {number}" for number in range(jobs))
    return Counter(verdicts.get((ran[name], *stored.get(name, ())), "wrong") for name in names)


def p99(samples: list[float]) -> float:
    return statistics.quantiles(samples, n=100)[98]


async def measure(folder: Path, jobs: int) -> bool:
    await fall_behind(folder / "loaded", jobs)
    chance, rounds = random.Random(0), []
    samples: dict[str, list[float]] = {"idle": [], "loaded": []}
    async with running(folder / "idle") as idle:
        await idle.warm_up()
        async with running(folder / "loaded") as loaded:
            await loaded.warm_up()
            give_up_at = time.monotonic() + GIVE_UP_S
            while (before := loaded.progress())["jobs"] < jobs and time.monotonic() < give_up_at:
                busy = await loaded.sample(LOADED_S, chance)
                after = loaded.progress()
                with loaded.frozen():
                    calm = await idle.sample(IDLE_S, chance)
                if after["jobs"] < jobs:  # or else the load ended partway through this round
                    rounds.append(after - before)
                    samples["loaded"] += busy
                    samples["idle"] += calm
            outcomes = account(loaded.folder, jobs)
            assert not +idle.progress(), "the idle gateway had background work"
    return report(samples, rounds, outcomes)


def report(
    samples: dict[str, list[float]], rounds: list[Counter[str]], outcomes: Counter[str]
) -> bool:
    print(f"{'ms':8}{'samples':>9}{'p50':>8}{'p99':>8}{'most':>8}")
    for label, each in samples.items():
        print(f"{label:8}{len(each):9,}{statistics.median(each):8.1f}{p99(each):8.1f}", end="")
        print(f"{max(each):8.1f}")
    ratio = p99(samples["loaded"]) / p99(samples["idle"])
    print(f"loaded p99 is {ratio:.2f} times idle p99; the target is at most {TARGET_RATIO}")
    done = sum(rounds, Counter())
    with_both = sum(bool(each["jobs"] and each["spun_s"]) for each in rounds)
    print(
        f"during the loaded samples: {done['jobs']:,} jobs and {done['chunks']:,} chunks ended, and"
        f" the memory function used {done['spun_s'] / (len(rounds) * LOADED_S):.0%} of a core;"
        f" both were at work in {with_both} of {len(rounds)} rounds"
    )
    print("jobs:", ", ".join(f"{outcomes[k]:,} {k}" for k in ("ran once", "skipped", "wrong")))
    was_loaded = done["chunks"] > 0 and with_both == len(rounds)
    return ratio <= TARGET_RATIO and was_loaded and not outcomes["wrong"]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", type=int, default=1_000)
    parser.add_argument("--folder", help="on the disk to measure; the default is the current one")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory(dir=arguments.folder or ".") as name:
        return 0 if asyncio.run(measure(Path(name), arguments.jobs)) else 1


if __name__ == "__main__":
    sys.exit(main())
