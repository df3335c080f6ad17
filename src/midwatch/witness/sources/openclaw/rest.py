"""An idle home costs a few `stat` calls: opening OpenClaw's stores means parsing 160 tables."""

import time
import zlib
from contextlib import suppress

from midwatch.homes.openclaw import AGENT_STORES
from midwatch.witness.sources.openclaw.memory import Rest
from midwatch.witness.sources.openclaw.shared import Shared
from midwatch.witness.sources.openclaw.visit import Visit

_LONGEST_MS = 30_000
_TICK_NS = 2_000_000_000  # a second write within one tick of the file system's clock would not show


def fingerprint(visit: Visit) -> int | None:
    """None while the files are too fresh for it to be trusted."""
    known = (visit.home / name for name in visit.memory.agents)
    seen = []
    for store in sorted({visit.shared, *known, *visit.home.glob(AGENT_STORES)}):
        for path in (store, store.with_name(f"{store.name}-wal")):
            with suppress(FileNotFoundError):
                info = path.stat()
                if abs(time.time_ns() - info.st_mtime_ns) < _TICK_NS:
                    return None
                seen.append((str(path), info.st_ino, info.st_size, info.st_mtime_ns))
    return zlib.crc32(repr(seen).encode())


def going_on(visit: Visit, files: int | None) -> Rest | None:
    rest = visit.memory.rest
    unchanged = rest and rest.files == files and rest.since_ms <= visit.now_ms < rest.until_ms
    return rest if unchanged else None


def begin(visit: Visit, files: int | None, shared: Shared) -> None:
    memory, result = visit.memory, visit.result
    busy = memory.replies or any(agent.turns for agent in memory.agents.values())
    if files is None or busy or result.verdict != "ok":
        memory.rest = None
        return
    until_ms = min(visit.now_ms + _LONGEST_MS, visit.next_ms or 2**62)
    beat_ms = shared.lease.beat_ms if shared.lease else None
    memory.rest = Rest(files, visit.now_ms, until_ms, beat_ms, result.advice, result.coverage)
