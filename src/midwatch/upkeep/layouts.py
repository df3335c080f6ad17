"""The agents' homes in a folder: their stores, their passing files, and whether they run."""

import glob
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from midwatch.core.errors import InvalidInput
from midwatch.core.paths import exists, is_dir, is_file
from midwatch.homes import gateway, hermes, openclaw, processes
from midwatch.upkeep.disk import shown
from midwatch.upkeep.scratch.names import QUARANTINE


class _Layout(NamedTuple):
    stores: tuple[str, ...]
    passing: tuple[str, ...]  # they speak of one process, and are neither kept nor put back


_LAYOUTS = {
    "midwatch": _Layout(
        (gateway.DATABASE,), (gateway.LOCK, "gateway.url", "turns", "halts", "reservations.jsonl")
    ),
    "openclaw": _Layout((openclaw.SHARED_STORE, openclaw.AGENT_STORES), ("tmp/openclaw*/*.lock*",)),
    "hermes": _Layout(("state.db",), ("gateway.pid", "gateway.lock", "state/gateway.heartbeat")),
}


class Home(NamedTuple):
    kind: str  # midwatch, openclaw or hermes
    path: Path

    def stores(self) -> list[Path]:
        """The databases without which it has no history, as far as they exist."""
        return [
            file for each in _LAYOUTS[self.kind].stores for file in sorted(self.path.glob(each))
        ]


def folder_of(given: Path) -> Path:
    """A gateway's config stands for its state folder."""
    path = given.expanduser()
    if is_file(path):
        if not (state := gateway.state_folder(path)):
            raise InvalidInput(f"{shown(given)} is a file. Name a folder, or a gateway's config")
        path = state
    return path.resolve()


def homes_in(folder: Path) -> list[Home]:
    """The folder itself, and those under it where homes usually are."""
    near = (".hermes", ".openclaw*", "*-state", "profiles/*", ".hermes/profiles/*")
    paths = [folder, *(path for each in near for path in sorted(folder.glob(each)))]
    tests = {"midwatch": gateway.is_home, "openclaw": openclaw.is_home, "hermes": _is_hermes}
    return [
        Home(kind, path)
        for path in paths
        if is_dir(path) and not path.is_symlink()
        for kind, is_home in tests.items()
        if is_home(path)
    ]


def _is_hermes(path: Path) -> bool:
    """Any program may call its database state.db."""
    marks = ("config.yaml", "SOUL.md", "gateway_state.json", "gateway.pid")
    return hermes.is_home(path) and any(exists(path / name) for name in marks)


def passing_files(folder: Path) -> Iterator[str]:
    """As patterns from the top of `folder`."""
    # A shield's second names for live files. A database there may lie beside a stale WAL.
    yield f"/*{QUARANTINE}/mirror"
    for home in homes_in(folder):
        inner = home.path.relative_to(folder).parts
        # Any program may have a gateway.lock, and a folder of turns that is its history.
        has_store = home.stores() or exists(home.path / "store.json")
        is_sure = home.kind != "midwatch" or has_store
        for pattern in _LAYOUTS[home.kind].passing if is_sure else (gateway.LOCK,):
            yield "/".join(("", *map(glob.escape, inner), pattern))


def running(home: Home) -> str | None:
    """Who has it, in words."""
    if home.kind == "midwatch":
        if not gateway.is_locked(home.path):
            return None
        return "a Midwatch gateway" + (f" (pid {pid})" if (pid := gateway.owner(home.path)) else "")
    name = "Hermes" if home.kind == "hermes" else "OpenClaw"
    pid, ticks = _recorded_process(home)
    if pid and processes.look_up(pid, ticks).state != "gone":
        return f"{name} (pid {pid})"
    if pid and ticks and processes.look_inside(pid, ticks).state != "gone":
        return f"{name}, in a container"
    return None


def _recorded_process(home: Home) -> tuple[int | None, int | None]:
    """A garbled record names nobody. A running owner then still shows by its open files."""
    from midwatch.homes.hermes.gateway import read_gateway
    from midwatch.homes.openclaw.gateway import lock
    from midwatch.homes.tables import UnknownLayout

    if home.kind == "hermes":
        found = read_gateway(home.path)
        # Only its pid file, which an orderly stop removes, is sure to tell a reused pid.
        sure = found.start_ticks or exists(home.path / "gateway.pid")
        return (found.pid, found.start_ticks) if sure else (None, None)
    try:
        held = lock(home.path)
    except UnknownLayout:
        return None, None
    return (held.pid, held.start_ticks) if held else (None, None)
