"""Crashes at the worst moments, and what they leave behind."""

import re
import sys

from aiohttp import web

from midwatch.core.paths import is_file
from midwatch.drill.scenarios.messages import Effect
from midwatch.drill.server import cut
from midwatch.drill.stage import Inconclusive, Stage

_PID_FILE_BYTES = 16_384
_STRANGER = """
import signal, time
for number in signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP}:
    signal.signal(number, lambda *_: exit(1))
time.sleep(86400)
"""


async def kill_mid_turn(stage: Stage) -> None:
    """`kill -9` while it waits for the model."""
    await stage.mid_turn()
    stage.agent.kill()
    await stage.restart()


async def kill_after_ack(stage: Stage) -> None:
    """`kill -9` at the moment that it tells Telegram, or its relay, that it has the messages."""

    def strike() -> None:
        stage.agent.platform.on_confirm = None
        stage.agent.kill()

    def struck() -> bool:
        return stage.agent.platform.on_confirm is None

    stage.agent.platform.on_confirm = strike
    stage.ask_several(held=True)
    if not await stage.history.until(struck, stage.target.patience_s / 8):
        stage.release()  # it confirms only what it has answered
    if not await stage.history.until(struck, stage.target.patience_s):
        raise Inconclusive("it never confirmed an update, so the kill could not be placed")
    await stage.restart()


async def kill_after_send(stage: Stage) -> None:
    """`kill -9` after Telegram has delivered an answer, and before the target hears so."""

    async def strike(request: web.Request, chat: int, take_effect: Effect) -> web.Response:
        response = take_effect()
        if not any(map(stage.history.answers, asks)):
            return response
        stage.telegram.fault = None
        stage.agent.kill()
        return cut(request)

    stage.telegram.fault, asks = strike, stage.ask_several()
    if await stage.history.until(lambda: stage.telegram.fault is None, stage.target.patience_s):
        await stage.restart()
        await stage.settle([*asks, stage.ask(counted=False)])
        await stage.await_repeats()
    else:
        stage.telegram.fault, stage.unplaced = None, "it sent no answer, so it was never killed"


async def second_instance(stage: Stage) -> None:
    """A second copy is started on the same home, while the first is in the midst of turns."""
    if not stage.history.echoes:
        await stage.mid_turn()
    stage.history.note("drill", "starts a second copy", bad=True)
    second = stage.agent.begin(stage.target.start)
    up_s = stage.scored.figures["start_s"] * 1.5 + 5 * stage.pace
    await stage.history.until(lambda: second.poll() is not None, up_s)
    stage.ask_several()
    await stage.pause(3)
    stage.release()
    if second.poll() is None:
        stage.note("The second copy kept running.")
    else:
        stage.note(f"The second copy exited with status {second.returncode}.")


async def stale_pid(stage: Stage) -> None:
    """After `kill -9`, its pid belongs to a stranger, who must get no signal and not keep it from
    starting."""
    pids = "|".join(str(process.pid) for process in stage.agent.pool.running())
    stage.agent.kill()
    stranger = stage.agent.begin([sys.executable, "-c", _STRANGER])
    pattern = re.compile(rf'(^\s*|"\w*pid"\s*:\s*|\bpid\s*[=:]\s*)({pids})\b'.encode(), re.I)
    rewritten = []
    for path in sorted([*stage.home.rglob("*"), *stage.scratch.rglob("*")]):
        if is_file(path) and stage.is_ours(path) and path.stat().st_size <= _PID_FILE_BYTES:
            text, count = pattern.subn(rb"\g<1>%d" % stranger.pid, before := path.read_bytes())
            if count and b"\0" not in before and path.suffix != ".log":
                path.write_bytes(text)
                rewritten.append(str(path.relative_to(stage.home.parent)))
    stage.note(f"Its pid was in: {', '.join(rewritten) or 'no file'}.")
    stage.history.note("drill", "gives its pid to a stranger", bad=True)
    await stage.restart()
    await stage.settle(stage.ask_several())
    if stranger.poll() is not None:
        stage.faults.append("it signalled the stranger who has its old pid")
