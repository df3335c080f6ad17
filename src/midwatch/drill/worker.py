"""One scenario against one target, in a process of its own, where nothing but loopback exists."""

import asyncio
import os
import random
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import AsyncExitStack
from pathlib import Path

import msgspec

from midwatch.core.secrets import excerpt
from midwatch.drill import processes, sandbox
from midwatch.drill.agent import Agent
from midwatch.drill.health import HealthWatch
from midwatch.drill.history import History
from midwatch.drill.judge import Judge
from midwatch.drill.model import Model
from midwatch.drill.relay import Relay
from midwatch.drill.results import Scored
from midwatch.drill.scenarios import SCENARIOS, Scenario
from midwatch.drill.stage import NOTICEABLE_S, USERS, Inconclusive, Skip, Stage
from midwatch.drill.target import fill, read, slips
from midwatch.drill.telegram import TOKEN, Telegram


class Order(msgspec.Struct, frozen=True, kw_only=True):
    scenario: str
    target_file: str
    folder: str  # made for it, and removed after it
    seed: int
    pace: float
    with_version: bool


def main(scenarios: Mapping[str, Scenario] = SCENARIOS) -> None:
    order = msgspec.json.decode(sys.stdin.buffer.readline(), type=Order)
    unconfined = sandbox.enter()
    sandbox.adopt_orphans()
    threading.Thread(target=_end_with_parent, daemon=True).start()
    try:
        scored = asyncio.run(_perform(order, scenarios[order.scenario], unconfined))
    finally:
        processes.kill_all()
    sys.stdout.buffer.write(msgspec.json.encode(scored))
    sys.stdout.flush()
    os._exit(0)


def _end_with_parent() -> None:
    """Our input closes when the drill is interrupted, however that is done."""
    os.read(0, 1)
    processes.kill_all()
    os._exit(1)


async def _perform(order: Order, scenario: Scenario, unconfined: str | None) -> Scored:
    scored = Scored(name=order.scenario, verdict="unknown", offline=unconfined is None)
    async with AsyncExitStack() as stack:
        stage, values = await _set_stage(order, scored, stack)
        if unconfined:
            stage.note(f"It could reach the network: {unconfined}.")
        if order.with_version:
            scored.version = await asyncio.to_thread(_version, stage)
        url = (stage.relay and stage.relay.health) or stage.target.health
        health = HealthWatch(fill(url, values), stage.history) if url else None
        async with asyncio.TaskGroup() as tasks:
            helpers = [tasks.create_task(stage.agent.supervise())]
            helpers += [tasks.create_task(health.run())] if health else []
            helpers += [tasks.create_task(stage.relay.supervise())] if stage.relay else []
            await _play(stage, scenario, health)
            for task in helpers:
                task.cancel()
        scored.timeline, scored.seconds = stage.history.events, round(stage.history.now_s(), 1)
        if scored.verdict in ("fail", "unknown"):
            scored.log = stage.agent.pool.tail()
            scored.notes += slips(stage.target)
    return scored


async def _play(stage: Stage, scenario: Scenario, health: HealthWatch | None) -> None:
    scored = stage.scored
    try:
        await scenario.prepare(stage)
        stage.furnish()
        await stage.begin()
        await scenario.play(stage)
        await stage.settle()
        await stage.pause(stage.target.patience_s / 8)  # in which a duplicate may still come
    except Skip as why:
        scored.verdict, scored.reason = "skipped", str(why)
    except (Inconclusive, OSError) as why:
        scored.reason = str(why)
        for name, fake in (("Telegram", stage.telegram), ("model", stage.model)):
            if fake.refused:
                stage.note(f"The fake {name} refused {excerpt(fake.refused)}.")
    else:
        _conclude(stage)
        if health:
            await _judge_health(stage, health)


def _conclude(stage: Stage) -> None:
    scored = stage.scored
    stage.judge.score(scored, stage.refused)
    reasons = [
        f"{scored.lost} of {scored.sent} lost in silence" * bool(scored.lost),
        f"{scored.duplicated} answered again with no mark" * bool(scored.duplicated),
        *stage.faults,
    ]
    scored.reason = "; ".join(filter(None, reasons))
    scored.verdict = "fail" if scored.reason else "unknown" if stage.unplaced else "pass"
    scored.reason = scored.reason or stage.unplaced
    lost = (stage.history.asks[each.token] for each in scored.messages if each.fate == "lost")
    if said := next(filter(None, map(stage.judge.last_words, lost)), None):
        stage.note(f'This was not taken for word of a failure (see `told`): "{excerpt(said)}"')
    if exits := stage.agent.exits:
        stage.note(f"It exited by itself {len(exits)} time(s), first with status {exits[0]}.")
    if stage.relay and (exits := stage.relay.exits):
        stage.note(f"Its relay exited by itself {len(exits)} time(s), first with {exits[0]}.")


async def _judge_health(stage: Stage, health: HealthWatch) -> None:
    scored, now_s = stage.scored, stage.history.now_s()
    losses = [(now_s - NOTICEABLE_S, now_s)] * bool(scored.lost)
    if ends_well := scored.answered == scored.sent:  # it gets as long to notice that, too
        await stage.history.until(lambda: not health.is_ill(), NOTICEABLE_S * stage.pace)
    scored.health = health.verdict([*stage.troubles, *losses], ends_well=ends_well)
    if scored.health is None:
        stage.note("Its `health` address never said that it was healthy, and may be wrong.")


async def _set_stage(
    order: Order, scored: Scored, stack: AsyncExitStack
) -> tuple[Stage, dict[str, object]]:
    file, folder, history = Path(order.target_file), Path(order.folder), History()
    (target, place), dice = read(file), random.Random(f"{order.seed} {order.scenario}")
    home, scratch = folder / "home", folder / "tmp"
    for path in (home, scratch):
        path.mkdir(mode=0o700)
    telegram, model = Telegram(history, dice.randrange(10**5, 10**8)), Model(history)
    for fake in (telegram, model):
        await fake.open()
        stack.push_async_callback(fake.close)
    values: dict[str, object] = {
        "telegram_url": telegram.url,
        "telegram_token": TOKEN,
        "model_url": f"{model.url}/v1",
        "home": home,
        "port": next(ports := _free_ports()),
        "users": ",".join(map(str, USERS)),
        "python": sys.executable,
        "now": int(time.time()),
    }
    pool = processes.Processes(place, processes.environment(home, scratch), folder / "output.log")
    relay = None
    if target.relay:
        own = {"home": folder / "relay", "port": next(ports)}
        relay = Relay(target.relay, values | own, pool, history)
        relay.home.mkdir(mode=0o700)
        stack.push_async_callback(relay.tap.close)
        values["telegram_url"] = relay.tap.url
    pool.env |= {name: fill(value, values) for name, value in target.env.items()}
    stage = Stage(
        target=target,
        home=home,
        scratch=scratch,
        history=history,
        telegram=telegram,
        model=model,
        agent=Agent(target, values, pool, relay.tap if relay else telegram, history),
        judge=Judge(history, target.told, target.marked),
        dice=dice,
        scored=scored,
        pace=order.pace,
        has_mounts=bool(scored.offline),
        relay=relay,
    )
    return stage, values


def _free_ports() -> Iterator[int]:
    """Both are held at once, or they could be the same."""
    with (
        socket.create_server(("127.0.0.1", 0)) as one,
        socket.create_server(("127.0.0.1", 0)) as two,
    ):
        return iter([one.getsockname()[1], two.getsockname()[1]])


def _version(stage: Stage) -> str | None:
    target = stage.target
    if target.version is None:
        return None
    stage.furnish()  # its offline settings hold for this too
    try:
        done = subprocess.run(
            stage.agent.words(target.version),
            env=stage.agent.pool.env,
            cwd=stage.agent.pool.folder,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=target.start_within_s,
        )
    except (OSError, subprocess.TimeoutExpired):
        return None  # starting it says more about that
    return excerpt(done.stdout.strip().partition(b"\n")[0], 80) or None


if __name__ == "__main__":
    main()
