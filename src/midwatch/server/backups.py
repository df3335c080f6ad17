"""The gateway's own backups. Each is made by another process: one that has a database open must
never open its file (see core/files.py)."""

import asyncio
import json
import logging
import os
import sys
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Annotated

from msgspec import field

from midwatch.core import config
from midwatch.core.clock import Clock
from midwatch.core.config import Settings
from midwatch.core.errors import ConfigError, MidwatchError, describe
from midwatch.core.logs import log
from midwatch.core.secrets import excerpt
from midwatch.core.work import Problem
from midwatch.server.place import Place
from midwatch.store import opening
from midwatch.store.store import Store
from midwatch.upkeep.disk import shown

_FIRST_LOOK_S = 60
_LOOK_EVERY_S = 600
_SHIELD_EVERY_S = 3_600
_WITHIN_S = 6 * 3_600


class BackupSettings(Settings, frozen=True, kw_only=True):
    enabled: bool = True
    every_s: Annotated[float, config.duration("1m")] = field(default=86_400, name="every")
    keep: Annotated[int, config.count(1, 10_000)] = 7
    to: Path | None = None
    also: Annotated[tuple[str, ...], config.strings] = ()
    shield: Annotated[tuple[str, ...], config.strings] = ()


def before_migration(place: Place, settings: BackupSettings) -> None:
    """It blocks, and is called while this process has no database open."""
    if not settings.enabled or not opening.is_outdated(place.store(), place.state):
        return
    if place.database:
        log(logging.WARNING, "backup.skipped", detail="PostgreSQL is not backed up by the gateway")
        return
    from midwatch.upkeep.snapshots import retention
    from midwatch.upkeep.snapshots.take import take
    from midwatch.upkeep.snapshots.vault import Vault

    vault = Vault(place.state.resolve(), settings.to)
    try:
        with vault.locked():
            snapshot = take(vault, "before-migration")
            retention.thin_out(vault, snapshot)
    except MidwatchError as error:
        if vault.marked("upgrade") is not None:  # which has just taken one, and holds the lock
            return
        raise ConfigError(f"the store must be migrated, but first backed up, and {error}") from None
    log(logging.INFO, "backup.taken", snapshot=snapshot.id, reason=snapshot.reason)


class Backups:
    def __init__(
        self, place: Place, settings: BackupSettings, base: Path, store: Store, clock: Clock
    ) -> None:
        """Paths in `settings` are relative to `base`."""
        own = [] if place.database else [place.state]
        self._folders = [*own, *(base / Path(each).expanduser() for each in settings.also)]
        self._shielded = [base / Path(each).expanduser() for each in settings.shield]
        self._settings = settings
        self._store = store
        self._clock = clock
        self._failing: dict[str, str] = {}
        self._tried_at: dict[str, float] = {}

    def attention(self) -> list[Problem]:
        return [Problem("backup-failing", f"{job}: {why}") for job, why in self._failing.items()]

    async def run(self) -> None:
        await self._clock.sleep(_FIRST_LOOK_S)
        every_s, to = self._settings.every_s, self._settings.to
        options = ["--keep", str(self._settings.keep), *(["--to", str(to)] if to else [])]
        while self._settings.enabled:
            for folder in self._folders:
                if await asyncio.to_thread(self._is_due, folder):
                    job = f"the backup of {shown(folder)}"
                    await self._do(job, ["backup", str(folder), *options], min(every_s, 3_600))
            for folder in self._shielded:
                job = f"the shield of {shown(folder)}"
                await self._do(job, ["scratch", "shield", str(folder)], _SHIELD_EVERY_S)
            await self._clock.sleep(min(_LOOK_EVERY_S, every_s))

    def _is_due(self, folder: Path) -> bool:
        """By the snapshots themselves, so that neither a restart nor a stepped clock skips one."""
        from midwatch.upkeep.snapshots.vault import Vault

        with suppress(MidwatchError, OSError):  # the backup itself then says what is wrong
            for latest in Vault(folder.resolve(), self._settings.to).good()[-1:]:
                age_s = self._clock.now_ms() / 1000 - latest.taken_at.timestamp()
                is_fresh = -_LOOK_EVERY_S < age_s < self._settings.every_s
                return not is_fresh or any(shown(folder) in job for job in self._failing)
        return True

    async def _do(self, job: str, words: Sequence[str], rest_s: float) -> None:
        now = self._clock.monotonic()
        if job in self._tried_at and now - self._tried_at[job] < rest_s:
            return
        is_first, self._tried_at[job] = job not in self._tried_at, now
        why = await _command(words)
        if why or is_first or job in self._failing or words[0] == "backup":
            event = "backup.failed" if why else "backup.done"
            await self._store.persist(lambda _: self._store.note(event, why, job=job), None)
        self._failing.pop(job, None)
        if why:
            self._failing[job] = why


async def _command(words: Sequence[str]) -> str | None:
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
        if hasattr(os, "setpriority"):
            with suppress(ProcessLookupError):
                os.setpriority(os.PRIO_PROCESS, process.pid, 19)
        async with asyncio.timeout(_WITHIN_S):
            out, errors = await process.communicate()
    except TimeoutError:
        return f"it had not ended after {_WITHIN_S // 3_600} hours"
    finally:
        if process.returncode is None:
            process.kill()
            await process.wait()
    if process.returncode == 0:
        return None
    with suppress(ValueError, TypeError, AttributeError, KeyError):
        said = json.loads(out)
        return excerpt(said.get("error") or "damaged: " + "; ".join(said["damaged"]), 500)
    return excerpt((errors or out)[-500:], 500) or f"it ended with status {process.returncode}"
