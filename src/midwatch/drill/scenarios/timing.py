"""Slow work, scheduled work, and time that jumps or stands still."""

import asyncio
import os
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from pathlib import Path

import psutil

from midwatch.drill import sandbox
from midwatch.drill.history import Ask
from midwatch.drill.scenarios.messages import fail_sends
from midwatch.drill.stage import Inconclusive, Skip, Stage, question

_SLOW_S = 20
_FROZEN_S = 60
_JUMP_S = 3_600
_JOB_WITHIN_S = 150  # a scheduler may look only once a minute
_SOON = timedelta(seconds=10)  # still ahead when a slow command gets to it
_LIBRARY_FOLDERS = ("usr/lib/*/faketime", "usr/lib*/faketime", "usr/local/lib/faketime")
# libfaketime 0.9.10 makes the system call behind Python's time.sleep fail, which is not the
# target's fault. This one it leaves alone.
_PYTHON_SLEEP = """
import functools, select, time
time.sleep = functools.partial(lambda seconds: select.select([], [], [], seconds) and None)
"""


async def _beside(stage: Stage) -> None:
    """Other chats write while something is held up."""
    asks: Sequence[Ask] = stage.ask_several()
    await stage.pause(_SLOW_S)
    waits = [said[0].edited_s - a.at_s for a in asks if (said := stage.history.answers(a))]
    if len(waits) == len(asks):
        stage.scored.figures["neighbour_wait_s"] = round(max(waits), 2)
    else:
        stage.note(f"{len(asks) - len(waits)} other chat(s) had to wait for the slow work.")
    stage.release()


async def slow_neighbour(stage: Stage) -> None:
    """One chat's turn takes 20 s, while others write."""
    await stage.mid_turn([stage.ask(held=True)])
    await _beside(stage)


async def _schedule(stage: Stage) -> None:
    """Returns once a job is waiting for the model. Its result is due in a chat that has written."""
    assert stage.target.job and stage.first
    stage.needs_model()
    job = stage.expect(stage.first.chat)
    job.served_s = stage.history.now_s()
    stage.model.held.add(job.token)
    stage.history.note("drill", "schedules a job", job.chat)
    soon = (datetime.now(UTC) + _SOON).isoformat(timespec="seconds")
    values = {"chat": job.chat, "text": question(job), "soon": soon}
    if status := await stage.agent.run(stage.target.job, **values):
        raise Inconclusive(f"its `job` command exited with status {status}")
    if not await stage.history.until(lambda: job.model_calls, _JOB_WITHIN_S * stage.pace + 5):
        stage.note("The job never ran.")


async def background_job(stage: Stage) -> None:
    """A scheduled job takes 20 s, while people write. Its result must arrive too."""
    await _schedule(stage)
    await _beside(stage)


async def cron_undelivered(stage: Stage) -> None:
    """A scheduled job's result meets 30 s of 502."""
    await _schedule(stage)
    await fail_sends(stage, stage.release)


async def freeze(stage: Stage) -> None:
    """SIGSTOP for 60 s in the midst of turns, as when a laptop sleeps. More messages arrive."""
    if not stage.history.echoes:
        await stage.mid_turn()
    with stage.outage("freezes the target"):
        stage.agent.freeze(frozen=True)
        stage.release()
        stage.ask_several()
        await stage.pause(_FROZEN_S)
        stage.agent.freeze(frozen=False)


def libfaketime() -> Path | None:
    found = (file for each in _LIBRARY_FOLDERS for file in Path("/").glob(f"{each}/*MT.so.1"))
    return next(found, None)


async def own_clock(stage: Stage) -> None:
    if not (library := libfaketime()):
        raise Skip("libfaketime is not installed")
    if stage.has_mounts:  # the library leaves files there when a process is killed
        sandbox.mount_disk(Path("/dev/shm"), 256 * 1024 * 1024)
    _set_clock(stage, 0)
    (mended := stage.scratch / "python").mkdir()
    (mended / "sitecustomize.py").write_text(_PYTHON_SLEEP)
    paths = (str(mended), stage.agent.pool.env.get("PYTHONPATH"))
    stage.agent.pool.env |= {
        "PYTHONPATH": os.pathsep.join(filter(None, paths)),
        "LD_PRELOAD": str(library),
        "FAKETIME_TIMESTAMP_FILE": str(stage.scratch / "clock"),
        "FAKETIME_CACHE_DURATION": "1",
        "FAKETIME_DONT_FAKE_MONOTONIC": "1",
        "FAKETIME_DISABLE_SHM": "1",
        "NO_FAKE_STAT": "1",
    }


def _has_fake_clock(process: psutil.Process) -> bool:
    try:
        return any("libfaketime" in mapped.path for mapped in process.memory_maps())
    except psutil.NoSuchProcess:
        return False


def _set_clock(stage: Stage, offset_s: int) -> None:
    (draft := stage.scratch / "clock.new").write_text(f"{offset_s:+}\n")
    draft.replace(stage.scratch / "clock")


async def clock_jump(stage: Stage) -> None:
    """In the midst of turns its clock jumps an hour ahead, and later two hours back."""
    if not any(map(_has_fake_clock, stage.agent.pool.running())):
        raise Skip("the target does not load libfaketime, as a static program would not")
    for offset_s in (_JUMP_S, -_JUMP_S):
        asks = [] if stage.history.echoes else list(await stage.mid_turn())
        stage.history.note("drill", f"sets its clock to {offset_s // 3_600:+} h", bad=True)
        _set_clock(stage, offset_s)
        await asyncio.sleep(2)  # the library looks once a second
        asks += stage.ask_several()
        await stage.pause(3)
        stage.release()
        if not await stage.settle(asks):
            return
