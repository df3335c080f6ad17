"""What a Midwatch gateway's state folder holds, and who is using it."""

import os
import re
from pathlib import Path

from midwatch.core import limits
from midwatch.core.config import Settings, Table
from midwatch.core.errors import ConfigError, InvalidInput
from midwatch.core.files import read_bounded
from midwatch.core.paths import is_dir, is_file
from midwatch.core.toml import read_toml
from midwatch.homes import hermes

DATABASE = "midwatch.db"
LOCK = "gateway.lock"
_CONFIG = "gateway.toml"
_USUAL = "gateway-state"
_GATEWAYS_OWN = {"agent", "channels", "models", "gate", "schedules", "api_token", "database"}
# Each holder is a line such as "1: FLOCK  ADVISORY  WRITE 4242 fe:00:131 0 EOF".
_HOLDER = re.compile(r"^\d+: FLOCK +\w+ +WRITE +(\d+) ", re.M)


class _Place(Settings, frozen=True, kw_only=True):
    state: Path


def is_home(path: Path) -> bool:
    """Also where the database is gone, which is when it most needs to be looked at."""
    if os.path.lexists(path / DATABASE) or b'"journal_seq"' in _marker(path):
        return True
    return os.path.lexists(path / LOCK) and not hermes.is_home(path)  # whose lock has our name


def is_on_postgres(path: Path) -> bool:
    return b'"journal_seq"' in (marker := _marker(path)) and b'"elsewhere":true' in marker


def _marker(path: Path) -> bytes:
    try:
        return read_bounded(path / "store.json", limits.CONFIG_BYTES)[:200]
    except (OSError, InvalidInput):
        return b""


def state_folder(path: Path) -> Path | None:
    """For a gateway's config, or a folder with a gateway.toml. It need not exist yet.

    Raises ConfigError where the config cannot be read.
    """
    file = path / _CONFIG if is_dir(path) else path
    if file.suffix != ".toml" or not is_file(file):
        return None
    values = read_toml(file)
    if file.name != _CONFIG and not _GATEWAYS_OWN & values.keys():
        return None
    return Table({"state": _USUAL} | values, file).only("state").parse(_Place).state


def usual_homes() -> list[Path]:
    try:
        configured = state_folder(Path.cwd())
    except ConfigError:  # what it names cannot be known; the other places are still worth a look
        configured = None
    folders = [configured, Path(_USUAL), *(lock.parent for _, lock in _held_locks())]
    return list(dict.fromkeys(folder.resolve() for folder in folders if folder and is_home(folder)))


def is_locked(home: Path) -> bool:
    """Whether a gateway has the folder. Asking creates nothing.

    Where none has it, asking holds a shared lock for the length of two system calls; a gateway
    that starts just then keeps trying for two seconds.
    """
    if os.name != "posix":
        from midwatch.store.lock import FolderLock

        return FolderLock(home).is_held()
    import fcntl

    try:
        with (home / LOCK).open("rb") as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
            fcntl.flock(file, fcntl.LOCK_UN)  # closing is not enough: a fork may share it by now
    except BlockingIOError:
        return True
    except (FileNotFoundError, NotADirectoryError):
        pass
    return False


def owner(home: Path, name: str = LOCK) -> int | None:
    """The pid that has the lock, where Linux shows it to this user."""
    lock = (home / name).resolve()
    return next((pid for pid, held in _held_locks(name) if held == lock), None)


def _held_locks(name: str = LOCK) -> list[tuple[int, Path]]:
    """The kernel's list of locks leads to every gateway, whatever program embeds it."""
    try:
        pids = {int(pid) for pid in _HOLDER.findall(Path("/proc/locks").read_text("ascii"))}
    except OSError:
        return []
    return [(pid, file) for pid in sorted(pids) for file in _open_files(pid) if file.name == name]


def _open_files(pid: int) -> list[Path]:
    found = []
    try:
        for descriptor in Path(f"/proc/{pid}/fd").iterdir():
            try:
                found.append(descriptor.readlink())
            except FileNotFoundError:  # closed since
                continue
    except OSError:  # gone, or another user's
        return []
    return found
