"""The gateway's own schedules: backups, shields, sweeps and retention.

All but retention run in another process: one that has a database open must never open its file
(see core/files.py).
"""

import asyncio
import json
import sys
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from msgspec import Struct

from midwatch.core.clock import Clock, spoken
from midwatch.core.errors import Busy, Hopeless, describe
from midwatch.core.priority import stand_back
from midwatch.core.schedules import Plan
from midwatch.core.secrets import excerpt
from midwatch.core.timing import Timing
from midwatch.core.work import JOBS, LOCAL, Address, Background, Envelope, Finished, Job
from midwatch.server.config import Config
from midwatch.store.store import Store
from midwatch.upkeep.disk import shown

_HOUR_S = 3_600
_WITHIN_S = 6 * _HOUR_S
_BUSY_S, _BUSY_AGAIN_S = 3 * _HOUR_S, 60  # an upgrade may have the folder for over two hours
_FIRST_DELETION_S = 600  # leaves time for a clock that was wrong at boot to be put right


class _Chore(Struct, frozen=True):
    name: str  # with a colon, which keeps it from being any job's
    text: str
    every_s: float
    words: Sequence[str] = ()  # of a `midwatch` command
    first_s: int = 60  # after a start


def _asked_for(config: Config) -> Iterator[_Chore]:
    process, backup, base = config.process, config.process.backup, config.file.absolute().parent
    kept = f"Remove what ended more than {spoken(process.retention_s)} ago"
    yield _Chore("retention:store", kept, _HOUR_S, first_s=_FIRST_DELETION_S)
    for sweep in process.sweeps:
        where = shown(sweep.folder)
        words = ["scratch", "sweep", str(sweep.folder), f"--idle={sweep.idle_s}s", "--apply"]
        yield _Chore(f"sweep:{where}", f"Sweep {where}", sweep.every_s, words, _FIRST_DELETION_S)
    if not backup.enabled:
        return
    options = ["--keep", str(backup.keep), *(["--to", str(backup.to)] if backup.to else [])]
    own = [] if process.database else [process.state]
    for folder in (*own, *(base / Path(each).expanduser() for each in backup.also)):
        words = ["backup", str(folder), *options]
        yield _Chore(f"backup:{shown(folder)}", f"Back up {shown(folder)}", backup.every_s, words)
    for folder in (base / Path(each).expanduser() for each in backup.shield):
        words = ["scratch", "shield", str(folder)]
        yield _Chore(f"shield:{shown(folder)}", f"Shield {shown(folder)}", _HOUR_S, words)


class Chores:
    def __init__(self, config: Config, store: Store, clock: Clock) -> None:
        self._chores = {chore.name: chore for chore in _asked_for(config)}
        self._keep_s = config.process.retention_s, config.gate and config.gate[0].retention_s
        self._store = store
        self._clock = clock
        self._started = clock.monotonic()

    def plans(self) -> dict[str, tuple[Plan, int]]:
        return {name: (_plan(chore), chore.first_s) for name, chore in self._chores.items()}

    async def __call__(self, job: Job) -> Finished:
        if (chore := self._chores.get(job.envelope.background.schedule)) is None:
            return Finished(silence="the config no longer asks for it")
        if not chore.words:
            return Finished(silence=await self._apply_retention())
        until = self._clock.monotonic() + _BUSY_S
        while isinstance(failure := await _command(chore.words), Busy):
            if self._clock.monotonic() > until:
                break
            await self._clock.sleep(_BUSY_AGAIN_S)
        if failure:
            raise Hopeless(str(failure))  # its schedule tries again
        return Finished(silence="it was done")

    async def _apply_retention(self) -> str:
        if self._clock.monotonic() - self._started < _FIRST_DELETION_S - 1:
            return f"skipped: nothing is removed for {spoken(_FIRST_DELETION_S)} after a start"
        while await self._store.prune(*self._keep_s):
            pass
        return "it was done"


def _plan(chore: _Chore) -> Plan:
    return Plan(
        timing=Timing(every_ms=round(1000 * chore.every_s)),
        origin="chore",
        address=Address(LOCAL, JOBS + chore.name, JOBS + chore.name),
        text=chore.text,
        envelope=Envelope(background=Background(schedule=chore.name, timeout_s=_WITHIN_S)),
    )


async def _command(words: Sequence[str]) -> Busy | str | None:
    """Why it failed, if it did. It may be killed at any moment, and leaves no harm."""
    pipe, none = asyncio.subprocess.PIPE, asyncio.subprocess.DEVNULL
    command = (sys.executable, "-P", "-m", "midwatch", *words, "--json")
    try:
        process = await asyncio.create_subprocess_exec(
            *command, stdin=none, stdout=pipe, stderr=pipe
        )
    except OSError as error:
        return describe(error)
    try:
        stand_back(process.pid)
        out, errors = await process.communicate()
    finally:
        if process.returncode is None:
            process.kill()
            await process.wait()
    if process.returncode == 0:
        return None
    with suppress(ValueError, TypeError, AttributeError, KeyError):
        said = json.loads(out)
        why = excerpt(said.get("error") or "damaged: " + "; ".join(said["damaged"]), 500)
        return Busy(why) if said.get("busy") else why
    return excerpt((errors or out)[-500:], 500) or f"it ended with status {process.returncode}"
