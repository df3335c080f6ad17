"""The target's processes. Only descendants of this process are ever signalled."""

import os
import subprocess
import sys
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import psutil

from midwatch.core.paths import exists
from midwatch.core.secrets import recordable

_LOG_BYTES = 20 * 1024 * 1024
_TAIL_BYTES = 6_000
# What a program needs in order to be found and run. Nothing else is passed on: not a credential.
_PASSED_ON = (
    *("PATH", "LANG", "LC_ALL", "TZ", "SYSTEMROOT", "PATHEXT", "LD_LIBRARY_PATH", "NODE_PATH"),
    *("VIRTUAL_ENV", "PYTHONPATH", "PYENV_ROOT", "PYENV_VERSION", "PYTHONDONTWRITEBYTECODE"),
)


def environment(home: Path, scratch: Path) -> dict[str, str]:
    import site

    passed = {name: os.environ[name] for name in _PASSED_ON if name in os.environ}
    places = {"HOME": home, "USERPROFILE": home, "TMPDIR": scratch}
    python = {"PYTHONUSERBASE": site.getuserbase(), "PYTHONUNBUFFERED": "1"}
    return passed | python | {name: str(path) for name, path in places.items()}


def descendants(of: psutil.Process | None = None) -> list[psutil.Process]:
    try:
        return (of or psutil.Process()).children(recursive=True)
    except psutil.NoSuchProcess:
        return []


def kill(processes: Collection[psutil.Process]) -> None:
    """All are stopped first, so that none outlives another long enough to notice."""
    for step in (psutil.Process.suspend, psutil.Process.kill):
        for process in processes:
            with suppress(psutil.NoSuchProcess):
                step(process)


def is_alive(process: psutil.Process) -> bool:
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def kill_all() -> None:
    """Until none is left: one may be forking just as it is found."""
    while found := list(filter(is_alive, descendants())):
        kill(found)
        psutil.wait_procs(found, timeout=0.2)
    psutil.wait_procs(psutil.Process().children(), timeout=5)  # which reaps them


class Processes:
    def __init__(self, folder: Path, env: Mapping[str, str], log: Path) -> None:
        self.env = dict(env)
        self.root: subprocess.Popen[bytes] | None = None
        self.folder, self._log = folder, log
        self._started: list[subprocess.Popen[bytes]] = []
        self._aside: list[psutil.Process] = []  # ours, but not the running target's

    def spawn(self, command: Sequence[str], *, aside: bool = False) -> "subprocess.Popen[bytes]":
        """Raises OSError."""
        with self._log.open("ab") as log:
            process = subprocess.Popen(
                command,
                cwd=self.folder,
                env=self.env,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        self._started.append(process)
        if aside:
            self._aside.append(psutil.Process(process.pid))
        else:
            self.root = process
        return process

    def running(self) -> list[psutil.Process]:
        self.reap()
        others = {each for root in self._aside for each in (root, *descendants(root))}
        return [process for process in descendants() if process not in others and is_alive(process)]

    def reap(self) -> None:
        """A zombie would look alive to a target that tests the pid of its last life."""
        known = {process.pid for process in self._started if process.poll() is None}
        for child in psutil.Process().children() if sys.platform == "linux" else ():
            if child.pid not in known:
                with suppress(ChildProcessError):
                    os.waitpid(child.pid, os.WNOHANG)
        if self.logged() > _LOG_BYTES:
            os.truncate(self._log, 0)

    def end(self, process: "subprocess.Popen[bytes]") -> None:
        if process.poll() is None:
            root = psutil.Process(process.pid)
            kill([root, *descendants(root)])
            process.wait()

    def logged(self) -> int:
        return self._log.stat().st_size if exists(self._log) else 0

    def tail(self, since: int = 0) -> str:
        if not exists(self._log):
            return ""
        with self._log.open("rb") as log:
            log.seek(max(self.logged() - _TAIL_BYTES, since))
            return recordable(log.read(_TAIL_BYTES).decode(errors="replace"), _TAIL_BYTES).strip()
