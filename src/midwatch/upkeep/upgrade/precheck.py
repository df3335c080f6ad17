"""What can be known before the agent is stopped."""

import shutil
import stat
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from midwatch.core.errors import InvalidInput, NotFound
from midwatch.core.paths import is_dir
from midwatch.homes import sqlite
from midwatch.upkeep import owners
from midwatch.upkeep.disk import shown, sized
from midwatch.upkeep.scratch.names import QUARANTINE
from midwatch.upkeep.snapshots import databases, take, tree
from midwatch.upkeep.snapshots.vault import Vault
from midwatch.upkeep.upgrade.compare.difference import Difference
from midwatch.upkeep.upgrade.job import Failed, Job
from midwatch.upkeep.upgrade.record import Plan


def usage(vault: Vault, plan: Plan) -> None:
    folder, program = vault.folder, Path(plan.program) if plan.program else None
    if not plan.run.strip():
        raise InvalidInput("give the command that upgrades it, as --run CMD")
    for each in filter(None, (folder, program)):
        if not is_dir(each):
            raise NotFound(f"there is no folder {shown(each)}")
        if vault.path.is_relative_to(each):
            raise InvalidInput(
                f"snapshots cannot be kept inside {shown(each)}, which the upgrade may destroy. "
                "Name another place with --to"
            )
    if program and folder.is_relative_to(program):
        raise InvalidInput("--program cannot hold the data's folder. Use --undo")
    vault.refuse_if_anothers()


def idle(folder: Path, plan: Plan) -> None:
    if not plan.stop:
        owners.refuse_if_owned(folder, ", or give --stop and --start")


def space_and_integrity(job: Job) -> None:
    """Databases are what upgrades rewrite, and a rollback needs two more copies of what it was."""
    new_bytes, stores = _survey(job.vault)
    store_bytes = sum(stores.values())
    new_bytes += _survey(job.program_vault)[0] if job.program_vault else 0
    job.vault.path.mkdir(mode=0o700, parents=True, exist_ok=True)
    _need_room(
        [(job.vault.path, new_bytes), (job.desk.path, store_bytes), (job.folder, store_bytes)]
    )
    if job.plan.stop:  # otherwise the snapshot, which checks them too, is the very next thing
        refuse_damage(job, filter(None, (_damage(job.folder, path) for path in stores)))


def refuse_damage(job: Job, damaged: Iterable[str]) -> None:
    """Each is "path: why"."""
    for each in damaged:
        if not Difference(each.partition(": ")[0], "", "").is_named_by(job.plan.accept):
            raise Failed(
                f"a database is damaged already ({each}). See `midwatch doctor`; "
                "or, if this command is to repair it, name it with --accept"
            )


def _survey(vault: Vault) -> tuple[int, dict[str, int]]:
    """The bytes that no snapshot seems to hold yet, and the size of each database."""
    held = take.latest(vault, vault.snapshots())[1]
    new_bytes, stores = 0, {}
    for path, info in tree.walk(vault.folder, tree.matcher(())):
        earlier = held.get(path)
        if not earlier or (earlier.size, earlier.mtime_ns) != (info.st_size, info.st_mtime_ns):
            new_bytes += info.st_size
        if (
            path.endswith(databases.NAMES)
            and stat.S_ISREG(info.st_mode)
            and f"{QUARANTINE}/" not in path
        ):
            stores[path] = info.st_size
    return new_bytes, stores


def _need_room(needs: list[tuple[Path, int]]) -> None:
    for place, _ in needs:
        size = sum(size for other, size in needs if other.stat().st_dev == place.stat().st_dev)
        if (free := shutil.disk_usage(place).free) < size:
            raise Failed(
                f"the disk of {shown(place)} has {sized(free)} free, "
                f"and a snapshot and a rollback need about {sized(size)}"
            )


def _damage(folder: Path, path: str) -> str | None:
    with suppress(sqlite.Unreadable, FileNotFoundError):  # the snapshot will judge it
        file = folder / path
        if tree.begins(file, databases.MAGIC) and (why := databases.damage(file)):
            return f"{shown(path)}: {why}"
    return None
