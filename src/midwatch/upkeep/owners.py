"""Who is using a folder. Nothing here sends a signal."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import psutil

from midwatch.core.errors import Conflict
from midwatch.upkeep import layouts
from midwatch.upkeep.disk import shown


def owners(folder: Path) -> list[str]:
    """A known agent, or else whatever has a file there open for writing."""
    known = [who for home in layouts.homes_in(folder) if (who := layouts.running(home))]
    return known or list(_writers(folder))


def refuse_if_owned(folder: Path) -> None:
    if found := owners(folder):
        raise Conflict(f"{shown(folder)} is in use by {'; '.join(found[:5])}. Stop that first")


def _writers(folder: Path) -> Iterator[str]:
    """Not our callers, nor whatever collects our own output, as `tee` does."""
    me, inside = psutil.Process(), f"{folder}{os.sep}"
    ours = {me.pid, *(parent.pid for parent in me.parents())}
    for process in psutil.process_iter():
        with suppress(psutil.Error, OSError):  # gone, or another user's
            if process.pid in ours or process.name() == "tee":
                continue
            for file in process.open_files():
                if file.path.startswith(inside) and getattr(file, "mode", "w") != "r":
                    who = f"{shown(process.name())} (pid {process.pid})"
                    yield f"{who}, which writes to {shown(file.path)}"
                    break
