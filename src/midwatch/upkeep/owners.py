"""Who is using a folder. Nothing here sends a signal."""

import os
import stat
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

import psutil

from midwatch.core.errors import Conflict
from midwatch.core.paths import is_file
from midwatch.upkeep import layouts
from midwatch.upkeep.disk import shown
from midwatch.upkeep.snapshots.databases import NAMES, SIDECARS


def owners(folder: Path) -> list[str]:
    """A known agent, or else whatever has a file there open for writing."""
    known = [who for home in layouts.homes_in(folder) if (who := layouts.running(home))]
    return known or list(_writers(folder))


def refuse_if_owned(folder: Path, advice: str = "") -> None:
    _refuse(folder, owners(folder), advice)


def refuse_if_callers(folder: Path) -> None:
    _refuse(folder, callers(folder), "")


def _refuse(folder: Path, users: list[str], advice: str) -> None:
    if users:
        who = "; ".join(users[:5])
        raise Conflict(f"{shown(folder)} is in use by {who}. Stop that first{advice}")


def callers(folder: Path) -> list[str]:
    """Those that started us, and have a database there open: an agent may run us on its own home.
    Their other files are our log or our lock."""
    return list(_writing(folder, psutil.Process().parents(), (*NAMES, *SIDECARS)))


def _writers(folder: Path) -> Iterator[str]:
    """Not our callers, nor whatever collects our own output, as `tee` does."""
    me = psutil.Process()
    ours = {me.pid, *(parent.pid for parent in me.parents())}
    return _writing(folder, (each for each in psutil.process_iter() if each.pid not in ours), ("",))


def _writing(
    folder: Path, processes: Iterable[psutil.Process], endings: tuple[str, ...]
) -> Iterator[str]:
    inside = f"{folder}{os.sep}"
    for process in processes:
        with suppress(psutil.Error, OSError):  # gone, or another user's
            if process.name() == "tee":
                continue
            for path in _open_to_write(process, inside):
                if path.endswith(endings):
                    who = f"{shown(process.name())} (pid {process.pid})"
                    yield f"{who}, which writes to {shown(path)}"
                    break


def _open_to_write(process: psutil.Process, inside: str) -> Iterator[str]:
    """psutil gives up on a process for one file that we may not see, such as a service's log."""
    if sys.platform != "linux":
        files = (each for each in process.open_files() if getattr(each, "mode", "w") != "r")
        yield from (each.path for each in files if each.path.startswith(inside))
        return
    for link in Path(f"/proc/{process.pid}/fd").iterdir():
        with suppress(FileNotFoundError):  # closed meanwhile
            is_there = str(path := link.readlink()).startswith(inside) and is_file(path)
            if is_there and link.lstat().st_mode & stat.S_IWUSR:
                yield str(path)
