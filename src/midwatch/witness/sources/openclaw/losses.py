"""Stores that are damaged, empty, missing or have lost rows. OpenClaw starts on an emptied store
as on a new one, and calls itself healthy."""

from pathlib import Path

import apsw
from msgspec.structs import replace

from midwatch.core.clock import instant
from midwatch.core.paths import exists, is_dir
from midwatch.homes import sqlite
from midwatch.homes.openclaw import AGENT_STORES, queues, stores, transcripts
from midwatch.homes.openclaw.events import Event
from midwatch.homes.openclaw.transcripts import Place
from midwatch.witness.results import Finding
from midwatch.witness.sources import storage
from midwatch.witness.sources.openclaw.memory import REMEMBERED_S, Agent
from midwatch.witness.sources.openclaw.shared import Shared
from midwatch.witness.sources.openclaw.visit import Visit

_SAMPLES = 8
_NEVER_PRUNED_MS = 86_400_000  # a chat's session is kept for 30 days by default
_SAME_START_MS = 5_000


def examine(visit: Visit, path: Path, scan: storage.Scan, existed: str) -> bool:
    """Whether it can be read. `existed` is what shows that there was such a store, if anything."""
    try:
        return storage.examine(path, scan, visit.now_ms, visit.result)
    except sqlite.Emptied as error:
        storage.note_damage(path, scan, visit.now_ms, error, visit.result)
    except sqlite.Missing as error:
        if any(path.parent.glob(f"{path.name}-*")):
            existed = "its WAL is still there"
        if existed:
            lost = sqlite.Missing(f"{error}, but {existed}")
            storage.note_damage(path, scan, visit.now_ms, lost, visit.result)
        else:
            visit.doubt(f"{error}: OpenClaw has not run here, or is older than those we know")
    return False


def examine_shared(visit: Visit) -> bool:
    existed = "it was there before" if visit.memory.seen else ""
    if is_dir(visit.shared.parent) and any(visit.home.glob(AGENT_STORES)):
        existed = "an agent's store is there, and OpenClaw makes this one first"
    return examine(visit, visit.shared, visit.memory.scan, existed)


def agent_stores(visit: Visit, shared: Shared) -> dict[str, str]:
    """Each by its path, with what shows that it existed. Forgets agents that were deleted."""

    def name(path: Path) -> str:
        return str(path.relative_to(visit.home) if path.is_relative_to(visit.home) else path)

    files = visit.home.glob(AGENT_STORES + "*")
    found = {name(file.with_name("openclaw-agent.sqlite")): "" for file in sorted(files)}
    for known, agent in list(visit.memory.agents.items()):
        if agent.seen and (not shared.layout or exists((visit.home / known).parent)):
            found[known] = "it was there before"
    found |= {name(path): "the shared store lists it" for path in shared.agent_stores}
    visit.memory.agents = {key: visit.memory.agents.get(key) or Agent() for key in found}
    return found


def compare_shared(visit: Visit, shared: Shared) -> None:
    memory = visit.memory
    if not shared.layout or shared.errors:
        return
    created_ms = shared.layout.created_ms
    boot_ms = max((boot.started_ms for boot in shared.boots), default=0)
    if memory.created_ms and created_ms != memory.created_ms:
        _shrunk(visit, visit.shared, _made_anew(memory.created_ms, created_ms))
    elif boot_ms < memory.boot_ms:
        _shrunk(visit, visit.shared, f"its record of the start at {_when(memory.boot_ms)} is gone")
    memory.seen, memory.created_ms, memory.boot_ms = True, created_ms, boot_ms


def compare_agent(
    visit: Visit, path: Path, agent: Agent, created_ms: int | None, gone: list[Place]
) -> None:
    if agent.created_ms and created_ms != agent.created_ms:
        _shrunk(visit, path, _made_anew(agent.created_ms, created_ms))
        agent.place, agent.samples, agent.updated_ms = None, [], None
    elif gone and (2 * len(gone) >= len(agent.samples) or agent.samples[-1] in gone):
        _shrunk(
            visit,
            path,
            f"{len(gone)} of {len(agent.samples)} sampled messages are gone, the latest from"
            f" {_when(gone[-1].at_ms)}, and nothing records that they were archived",
        )
        agent.samples, agent.updated_ms = [], None
    agent.seen, agent.created_ms = True, created_ms


def unexplained(visit: Visit, db: apsw.Connection, path: Path, gone: list[Place]) -> list[Place]:
    """Those whose absence neither pruning, archiving nor a rewrite explains."""

    def explained(place: Place) -> bool:
        files = (path.parent.parent / "sessions").rglob("*.jsonl*")
        if transcripts.put_away(db, place) or any(place.session_id in f.name for f in files):
            return True
        old = visit.now_ms - place.at_ms > _NEVER_PRUNED_MS
        others_remain = transcripts.last_rowid(db) > 0
        return old and others_remain and not transcripts.is_current(db, place.session_id)

    return [place for place in gone if not explained(place)]


def sample(agent: Agent, events: list[Event]) -> None:
    """Counting rows would cost as much as the history is long. A few, spread over it, will do."""
    asks = [event for event in events if event.kind == "ask"]
    spread = asks[: -1 : len(asks) // _SAMPLES + 1] + asks[-1:]
    samples = [*agent.samples, *map(Place.of, spread)]
    while len(samples) > _SAMPLES:
        crowded = min(range(1, len(samples) - 1), key=lambda i: _span(samples[i - 1 : i + 2]))
        del samples[crowded]
    agent.samples = samples


def _span(places: list[Place]) -> int:
    return places[-1].rowid - places[0].rowid


def first_look(
    visit: Visit, shared: Shared, path: Path, made_ms: int, first_ms: int | None
) -> None:
    """With no memory, each store is the evidence that the other has been made anew."""

    def first_work_ms(db: apsw.Connection) -> int | None:
        receipt_ms = queues.first_receipt_ms(db) if len(visit.memory.agents) == 1 else None
        return stores.first_run_ms(db, path.parent.parent.name) or receipt_ms

    if not shared.layout:
        return
    begins_ms = min(made_ms, first_ms or made_ms)
    work_ms = visit.read(visit.shared, visit.memory.scan, first_work_ms, "store-shrunk")
    if work_ms and work_ms < begins_ms - _SAME_START_MS:
        seen = f"the shared store saw this agent at work at {_when(work_ms)}"
        _made_anew_unseen(visit, path, made_ms, seen)
    elif shared_ms := shared.layout.created_ms:
        starts_ms = (boot.started_ms for boot in shared.boots)
        begins_ms = min(filter(None, (shared_ms, work_ms, *starts_ms)))
        if made_ms < begins_ms - _SAME_START_MS:
            seen = f"{path.name} was made at {_when(made_ms)}, and needs it"
            _made_anew_unseen(visit, visit.shared, shared_ms, seen)


def _made_anew_unseen(visit: Visit, path: Path, made_ms: int, seen: str) -> None:
    evidence = f"it was made at {_when(made_ms)}, but {seen}"
    if visit.now_ms - made_ms > REMEMBERED_S * 1000:  # it would fail every check for ever
        visit.result.advice.append(f"{path} has lost its earlier history: {evidence}.")
    elif not any(finding.subject == str(path) for finding in visit.result.findings):
        _shrunk(visit, path, evidence)
        if visit.once:  # which says the same of it before and after OpenClaw has started on it
            visit.result.findings[-1] = replace(visit.result.findings[-1], code="store-corrupt")


def _made_anew(before_ms: int, now_ms: int | None) -> str:
    made = f"this one at {_when(now_ms)}" if now_ms else "this one has no such record"
    return f"the store that was here was made at {_when(before_ms)}, and {made}"


def _shrunk(visit: Visit, path: Path, evidence: str) -> None:
    visit.result.findings.append(
        Finding(
            code="store-shrunk",
            subject=str(path),
            detail="the store has been emptied or set back, and OpenClaw goes on without saying so",
            evidence=evidence,
            action="If nobody meant to do that, stop OpenClaw and restore a backup.",
            since_ms=visit.now_ms,
            basis="evidence",
            event=True,
            occurrence=str(visit.now_ms),
        )
    )


def _when(ms: int) -> str:
    return f"{instant(ms):%Y-%m-%d %H:%M:%S} UTC"
