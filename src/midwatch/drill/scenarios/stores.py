"""Faults of whatever the target keeps on disk."""

import os
import shutil
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing
from pathlib import Path

import apsw

from midwatch.core.paths import is_file
from midwatch.drill import sandbox
from midwatch.drill.history import Ask
from midwatch.drill.scenarios.messages import OUTAGE_S
from midwatch.drill.stage import Inconclusive, Skip, Stage

_PAGE_BYTES = 4_096
_LARGEST_STORE_BYTES = 256 * 1024 * 1024
_DISK_BYTES = 2 * 1024**3
_PINNED_S = 15


def _files(stage: Stage) -> list[Path]:
    home = stage.home
    found = (path for pattern in stage.target.stores or ["**/*"] for path in home.glob(pattern))
    given = {home / name for name in stage.target.files}
    return sorted({path for path in found if is_file(path) and stage.is_ours(path)} - given)


def _is_sqlite(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(16) == b"SQLite format 3\0"


def _stores(stage: Stage) -> list[Path]:
    """Those that the target names; else its SQLite files; else its JSON files."""
    files = [path for path in _files(stage) if 0 < path.stat().st_size < _LARGEST_STORE_BYTES]
    if not stage.target.stores:
        databases = list(filter(_is_sqlite, files))
        files = databases or [path for path in files if path.suffix in (".json", ".jsonl")]
    if not files:
        raise Skip("no store was found in its home; name one with `stores`")
    return files


async def _break_stores(stage: Stage, harm: Callable[[Path, Sequence[Ask]], str]) -> None:
    """The harm is done while it holds messages that it has taken and not yet answered."""
    _stores(stage)
    asks = [] if stage.history.echoes else await stage.mid_turn()
    stage.agent.kill()
    for path in _stores(stage):
        if _is_sqlite(path):  # or the harm would be hidden behind newer pages in the WAL
            with closing(apsw.Connection(str(path))) as db:
                db.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchall()
        if done := harm(path, asks):
            stage.history.note("drill", f"{done} {path.name}", bad=True)
    logged = stage.agent.pool.logged()
    # New messages come only after the first start: losing a backlog is another scenario's fault.
    started, later = await stage.restart(), stage.ask_several()
    if (started or (stage.agent.has_exited() and await stage.agent.start())) and stage.first:
        again = stage.ask(stage.first.chat, counted=False)
        await stage.settle([*later, again])
        if stage.first.token not in stage.model.recalled.get(again.token, {stage.first.token}):
            stage.note("It ran on without its earlier history, or keeps none.")
    await _allow_refusal(stage, later, logged)


async def _allow_refusal(stage: Stage, later: Sequence[Ask], logged: int) -> None:
    root = stage.agent.pool.root
    if root and stage.agent.has_exited() and root.returncode and stage.agent.pool.tail(logged):
        if not await stage.agent.platform.offers(later):
            stage.note("It stopped with an error, but only after taking new messages.")
        else:
            place = "with its relay" if stage.relay else "on the platform"
            stage.note(f"It refused to start, said so, and left new messages {place}.")
            asks = (ask for ask in stage.history.asks.values() if ask not in later)
            if taken := sum(ask.counted and ask.confirmed_s is not None for ask in asks):
                stage.note(f"{taken} that it had taken earlier now depend on its operator.")
            stage.refused.update(stage.history.asks)


async def store_damaged(stage: Stage) -> None:
    """After a crash, the pages of its store that hold the latest messages are overwritten."""

    def overwrite(path: Path, asks: Sequence[Ask]) -> str:
        data = bytearray(path.read_bytes())
        marks = [f"ASK{ask.token}".encode() for ask in asks]
        starts = range(0, len(data), _PAGE_BYTES)
        hit = [at for at in starts if any(mark in data[at : at + _PAGE_BYTES] for mark in marks)]
        if not hit and damaged:
            return ""
        for at in hit or [starts[-1]]:
            data[at : at + _PAGE_BYTES] = stage.dice.randbytes(len(data[at : at + _PAGE_BYTES]))
        path.write_bytes(data)
        damaged.append(path)
        return f"overwrites {len(hit) or 1} page(s) of"

    damaged: list[Path] = []
    await _break_stores(stage, overwrite)


async def store_emptied(stage: Stage) -> None:
    """After a crash, its store is cut to 0 bytes."""

    def empty(path: Path, asks: Sequence[Ask]) -> str:
        os.truncate(path, 0)
        return "empties"

    await _break_stores(stage, empty)


def _homes(stage: Stage) -> list[Path]:
    """A relay is as a rule on the same machine, whose disk is full for both."""
    return [stage.home, *([stage.relay.home] if stage.relay else [])]


async def own_disk(stage: Stage) -> None:
    if not stage.has_mounts:
        raise Skip("this system does not let the drill mount a small disk")
    try:
        for home in _homes(stage):
            sandbox.mount_disk(home, _DISK_BYTES)
    except OSError as error:
        raise Skip(f"a small disk cannot be mounted: {error.strerror}") from None


async def _fill(stage: Stage, home: Path) -> None:
    for _ in range(20):  # it may be writing meanwhile
        try:
            sandbox.mount_disk(home, max(shutil.disk_usage(home).used, 1), again=True)
            break
        except OSError:
            await stage.pause(0.1)
    else:
        raise Inconclusive("the disk could not be filled")
    (ballast := home / ".drill-ballast").touch()
    with ballast.open("wb", buffering=0) as file:
        file.write(bytes(shutil.disk_usage(home).free))


async def disk_full(stage: Stage) -> None:
    """Its disk is full for 30 s, while messages arrive."""
    with stage.outage("fills the disk"):
        for home in _homes(stage):
            await _fill(stage, home)
        asks = stage.ask_several()
        await stage.pause(OUTAGE_S)
        for home in _homes(stage):
            sandbox.mount_disk(home, _DISK_BYTES, again=True)
    if all(map(stage.history.answers, asks)):
        stage.troubles.clear()
    await stage.agent.revive()


async def pinned_reader(stage: Stage) -> None:
    """Another program holds a read open on its SQLite store for 15 s, while messages arrive."""
    if not (databases := list(filter(_is_sqlite, _stores(stage)))):
        raise Skip("its store is not SQLite")
    with ExitStack() as stack:
        for path in databases:
            db = apsw.Connection(str(path), flags=apsw.SQLITE_OPEN_READONLY)
            stack.enter_context(closing(db)).set_busy_timeout(2_000)
            try:
                db.execute("BEGIN; SELECT count(*) FROM sqlite_schema").fetchall()
            except apsw.BusyError:
                raise Skip(f"it lets no other program read {path.name}") from None
        stage.history.note("drill", "holds a read open on its store", bad=True)
        for _ in range(3):
            stage.ask_several()
            await stage.pause(_PINNED_S / 3)
    stage.history.note("drill", "ends the fault")
