"""Which folders may be swept. The mark describes its own folder, so it is of no use in another."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from midwatch.core.errors import InvalidInput, NotFound
from midwatch.core.paths import exists, is_dir
from midwatch.homes import gateway, hermes, openclaw
from midwatch.homes.backups import VAULT_SUFFIX
from midwatch.upkeep.scratch.names import ADOPTED, QUARANTINE, spelled
from midwatch.upkeep.scratch.quarantine import Quarantine
from midwatch.upkeep.scratch.system import born, mount_points
from midwatch.upkeep.scratch.tree import look, opened, read_small, reading

_AGENTS = {"a gateway's state": gateway, "a Hermes home": hermes, "an OpenClaw home": openclaw}
_STATE = (
    "agents",
    "credentials",
    "cron",
    "memories",
    "memory",
    "profiles",
    "sessions",
    "skills",
    "state",
    "workspace",
)


def adopt(folder: Path) -> Quarantine:
    with _suitable(folder) as (quarantine, descriptor), quarantine.locked():
        quarantine.save_timeline()
        if not _is_adopted(quarantine.folder, descriptor):
            quarantine.log.event("adopted", "its idle entries may be swept")
            with suppress(FileNotFoundError):
                os.unlink(ADOPTED, dir_fd=descriptor)
            mark = os.open(ADOPTED, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o644, dir_fd=descriptor)
            with os.fdopen(mark, "w") as file:
                print(json.dumps(_identity(quarantine.folder, descriptor)), file=file, flush=True)
                os.fsync(mark)
            os.fsync(descriptor)
    return quarantine


@contextmanager
def adopted(folder: Path) -> Iterator[tuple[Quarantine, int]]:
    """The folder that was checked stays open, so that nothing can take its place."""
    with _suitable(folder) as (quarantine, descriptor):
        require_mark(quarantine.folder, descriptor)
        yield quarantine, descriptor


def require_mark(folder: Path, descriptor: int) -> None:
    if not _is_adopted(folder, descriptor):
        foreign = " Its mark was made for another folder or by another user."
        raise InvalidInput(
            f"{spelled(folder)} is not adopted, so it is never swept."
            f"{foreign if look(ADOPTED, descriptor) else ''} "
            "If all that lies idle in it may go, run `midwatch scratch adopt` on it."
        )


def _is_adopted(folder: Path, descriptor: int) -> bool:
    try:
        return bool(json.loads(read_small(ADOPTED, descriptor)) == _identity(folder, descriptor))
    except (OSError, ValueError, RecursionError):
        return False


def _identity(folder: Path, descriptor: int) -> dict[str, object]:
    """Inode numbers are reused at once, hence the birth times. A device's number can change at a
    reboot, and a ctime at any `chmod`."""
    with reading(ADOPTED, descriptor) as mark:
        info = os.fstat(mark.fileno())
        return {
            "path": spelled(folder),
            "folder": [os.fstat(descriptor).st_ino, born(descriptor)],
            "mark": [info.st_ino, born(mark.fileno())],
            "own": info.st_uid == os.geteuid(),
            "user": os.geteuid(),
        }


@contextmanager
def _suitable(folder: Path) -> Iterator[tuple[Quarantine, int]]:
    """Asked again at each sweep: a scratch folder can become a project."""
    quarantine = Quarantine(folder)
    if folder.is_symlink():
        raise InvalidInput(
            f"{spelled(folder)} is a link, and links are not followed. "
            f"It leads to {spelled(quarantine.folder)}."
        )
    if not is_dir(folder):
        problem = "is not a folder" if exists(folder) else "does not exist"
        raise NotFound(f"{spelled(folder)} {problem}")
    with opened(quarantine.folder) as descriptor:
        if what := _precious(quarantine.folder):
            raise InvalidInput(
                f"{spelled(quarantine.folder)} is {what}, not a scratch folder. "
                "Adopt a folder that holds only what may be thrown away."
            )
        _require_one_file_system(quarantine)
        yield quarantine, descriptor


def _precious(folder: Path) -> str | None:
    if _holds_a_home(folder):
        return "a user's home, or above one"
    for what, agent in _AGENTS.items():
        if agent.is_home(folder):
            return what
        if folder.name in _STATE and agent.is_home(folder.parent):
            return f"live state in {what}"
    if any(os.path.lexists(folder / name) for name in (".git", ".hg", ".svn", ".jj")):
        return "the root of a repository"
    for above in (folder, *folder.parents):
        if all(os.path.lexists(above / name) for name in ("HEAD", "objects", "refs")):
            return "a git repository's own store, or part of one"
        if above.name.endswith(QUARANTINE):
            return "part of a quarantine"
        if above.name.endswith(VAULT_SUFFIX):
            return "part of a folder's backups"
    return None


def _holds_a_home(folder: Path) -> bool:
    """By inode, for bind mounts and for file systems that ignore case."""
    import pwd

    info, homes = folder.stat(), {os.environ.get("HOME", "")}
    homes.update(user.pw_dir for user in pwd.getpwall())
    with suppress(KeyError):  # a directory service may list nobody; a container may not know us
        homes.add(pwd.getpwuid(os.geteuid()).pw_dir)
    paths = {Path(path) for home in homes if home for path in (home, os.path.realpath(home))}
    for place in paths.union(*(path.parents for path in paths)):
        with suppress(OSError):  # many accounts name a home that is not there
            if place.is_absolute() and os.path.samestat(info, place.stat()):
                return True
    return False


def _require_one_file_system(quarantine: Quarantine) -> None:
    beside = quarantine.path if quarantine.exists() else quarantine.path.parent
    mounted = {str(quarantine.folder), str(quarantine.path)} & set(mount_points())
    if mounted or beside.stat().st_dev != quarantine.folder.stat().st_dev:
        raise InvalidInput(
            f"{spelled(quarantine.folder)} or the quarantine beside it is a mount point, so "
            "entries could only be copied and deleted, not moved. Adopt a folder inside it."
        )
