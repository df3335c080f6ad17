"""Ownership of a state folder. It is a kernel lock, so no pid is ever trusted or signalled."""

from pathlib import Path

from filelock import FileLock, Timeout

from midwatch.core.errors import ConfigError, StoreLocked
from midwatch.core.paths import exists

_WAIT_S = 2  # a predecessor that is exiting, or a command that is looking, needs a moment


class FolderLock:
    def __init__(self, folder: Path, process: str = "gateway") -> None:
        self._process = process
        self._folder = folder
        self._path = folder / f"{process}.lock"
        # Deleting a lock file would let two processes each hold a lock of that name.
        self._lock = FileLock(
            self._path, thread_local=False, fallback_to_soft=False, preserve_lock_file=True
        )

    def acquire(self) -> None:
        try:
            self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            self._lock.acquire(timeout=_WAIT_S)
        except Timeout:
            raise StoreLocked(
                f"another {self._process} is already using {self._folder}. Stop it first, or give "
                "this one a `state` folder of its own."
            ) from None
        except OSError as error:
            raise ConfigError(
                f"the state folder {self._folder} cannot be used: {error.strerror}. "
                "Set `state` to a folder that this user can write."
            ) from None

    def release(self) -> None:
        self._lock.release()

    def is_held(self) -> bool:
        if not exists(self._path):
            return False
        try:
            with self._lock.acquire(timeout=0):
                return False
        except Timeout:
            return True
