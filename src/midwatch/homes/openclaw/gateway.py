"""What OpenClaw's gateway records of its own process, and how to find one that has not yet."""

import os
import socket
from contextlib import suppress
from datetime import UTC
from pathlib import Path
from typing import NamedTuple

import apsw

from midwatch.core.errors import InvalidInput
from midwatch.core.files import read_bounded
from midwatch.homes import processes, sqlite
from midwatch.homes.openclaw import LOCKS
from midwatch.homes.openclaw.tables import Row, field, rows, view
from midwatch.homes.tables import UnknownLayout
from midwatch.homes.values import instant_ms, loads

_LOCK_BYTES = 65_536
_READY_S = 10


class Lock(NamedTuple):
    """A kill leaves it behind; an orderly stop removes it."""

    pid: int
    start_ticks: int | None
    port: int | None
    created_ms: int | None


class Lease(Row, frozen=True):
    """Renewed every 30 s by a thread of its own, so it outlasts a stuck event loop."""

    beat_ms: int | None
    pid: int | None
    start_ticks: int | None


class Boot(Row, frozen=True):
    started_ms: int  # 0 where that is not recorded
    ended_ms: int | None
    outcome: str | None
    pid: int | None
    reason: str | None

    @property
    def in_safe_mode(self) -> bool:
        """After three crashes in 5 min it starts with its channels off, and calls itself ready."""
        return self.reason == "gateway.crash_loop_breaker" and self.ended_ms is None

    @property
    def ended_in_order(self) -> bool:
        return self.outcome in ("clean_stop", "planned_restart", "safe_mode_stable")


def lock(home: Path) -> Lock | None:
    """The newest, where several users have run it. Raises UnknownLayout for a garbled one."""
    try:
        if not (paths := sorted(home.glob(LOCKS), key=lambda path: path.stat().st_mtime)):
            return None
        said = loads(read_bounded(paths[-1], _LOCK_BYTES))
        ticks, port = (said.get(key) for key in ("startTime", "port"))
        return Lock(
            int(said["pid"]),
            int(ticks) if str(ticks).isdecimal() else None,
            port if isinstance(port, int) and 0 < port < 65_536 else None,
            instant_ms(said.get("createdAt"), UTC),
        )
    except FileNotFoundError:
        return None
    except (ValueError, KeyError, TypeError, AttributeError, OverflowError, InvalidInput):
        raise UnknownLayout(f"{paths[-1]} does not name a process") from None


def ask(held: Lock | None, path: str, within_s: float) -> bytes:
    """The start of its answer to a probe; none if it cannot be asked. Raises TimeoutError."""
    if not held or not held.port or not _is_here(held):
        return b""
    try:
        with socket.create_connection(("127.0.0.1", held.port), within_s) as line:
            line.sendall(f"GET {path} HTTP/1.0\r\nHost: 127.0.0.1\r\n\r\n".encode())
            return line.recv(1_024)
    except TimeoutError:
        raise
    except OSError:
        return b""


def is_ready(home: Path) -> bool:
    """It takes its lock long before this: it has yet to open its stores, and may refuse them."""
    try:
        return ask(lock(home), "/readyz", _READY_S).split()[1:2] == [b"200"]
    except (TimeoutError, UnknownLayout):
        return False


def _is_here(held: Lock) -> bool:
    """In another network namespace, that port on our side would be someone else's."""
    if processes.look_up(held.pid, held.start_ticks).state != "running":
        return False
    try:
        return Path(f"/proc/{held.pid}/ns/net").readlink() == Path("/proc/self/ns/net").readlink()
    except (FileNotFoundError, PermissionError):  # not Linux, or another user's
        return True


def lease(db: apsw.Connection) -> Lease | None:
    leases = view(db, "state_leases", "scope heartbeat_at", "payload_json")
    found = rows(
        db,
        Lease,
        f"SELECT heartbeat_at, {field('payload_json', 'owner.pid')},"
        f" {field('payload_json', 'owner.startedAt')}"
        f" FROM {leases} WHERE scope = 'gateway-owner' ORDER BY heartbeat_at DESC LIMIT 1",
    )
    return found[0] if found else None


def boots(db: apsw.Connection) -> list[Boot]:
    """The latest few, oldest first."""
    name, others = "gateway_boot_lifecycle", "completed_at_ms outcome pid startup_reason"
    dated = "started_at_ms" in sqlite.columns(db, name)
    table = view(db, name, "", f"started_at_ms {others} {'' if dated else 'rowid'}")
    chosen = f"coalesce(started_at_ms, 0), {', '.join(others.split())}"
    order = "started_at_ms" if dated else "rowid"
    return rows(db, Boot, f"SELECT {chosen} FROM {table} ORDER BY {order} DESC LIMIT 20")[::-1]


def launching(home: Path, within_s: float) -> bool:
    """Whether a young OpenClaw process has this home. It takes its lock only after loading, which
    takes 5 s or far longer. Linux only."""
    for entry in Path("/proc").glob("[0-9]*"):
        with suppress(FileNotFoundError, ProcessLookupError, PermissionError):  # gone, or not ours
            if (entry / "comm").read_bytes().startswith(b"openclaw") and _home_of(entry) == home:
                seen = processes.look_up(int(entry.name))
                if seen.state == "running" and seen.age_s < within_s:
                    return True
    return False


def _home_of(process: Path) -> Path:
    pairs = (pair.partition(b"=") for pair in (process / "environ").read_bytes().split(b"\0"))
    wanted = (b"HOME", b"OPENCLAW_STATE_DIR", b"OPENCLAW_PROFILE")
    env = {name.decode(): os.fsdecode(value) for name, _, value in pairs if name in wanted}
    profile = env.get("OPENCLAW_PROFILE", "default")
    usual = Path(env.get("HOME", "/"), f".openclaw-{profile}".removesuffix("-default"))
    return Path(env.get("OPENCLAW_STATE_DIR") or usual).resolve()
