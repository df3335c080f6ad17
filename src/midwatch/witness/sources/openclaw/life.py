"""Whether OpenClaw's gateway is there and moving. /readyz is no guide: it stays at 200."""

from typing import Literal

from msgspec.structs import replace

from midwatch.core.clock import spoken
from midwatch.homes.openclaw import gateway
from midwatch.homes.tables import UnknownLayout
from midwatch.witness.results import Doubt, Finding
from midwatch.witness.sources import liveness
from midwatch.witness.sources.openclaw.shared import Shared
from midwatch.witness.sources.openclaw.visit import Visit

STARTING_S = 120

Probe = Literal["answers", "silent", "not asked"]

_BEAT_LATE_S = 45  # it beats every 30 s
_LEASE_S = 300  # after which OpenClaw itself gives its holder up
_SILENT_S = 30
_SILENT_PROBES = 3  # so that one on each side of the witness's own sleep is not enough


def judge(visit: Visit, shared: Shared, *, container: bool) -> None:
    try:
        lock = gateway.lock(visit.home)
    except UnknownLayout as error:
        if not shared.lease:
            visit.doubt(str(error), *liveness.CODES)
            return
        lock = None
    process, before = visit.memory.process, len(visit.result.findings)
    signs = _signs(visit, lock, shared)
    if signs.pid is None and signs.beat_ms is None and not container:
        if not gateway.launching(visit.home, STARTING_S):
            visit.doubt(f"{visit.home} has no record of a gateway having run", *liveness.CODES)
        return
    probe = "not asked" if container else _probe(lock, 0.4 if visit.once else 3)
    unaided = container or process.pulse.out_of_sight or probe == "silent"
    signs = signs._replace(
        answers=probe == "answers", stale_s=_BEAT_LATE_S if unaided else _LEASE_S
    )
    life = liveness.judge(
        visit.home, signs, process.pulse, visit.now_ms, visit.result, container=container
    )
    visit.down = life.state == "down"
    started = (life.age_s or 0) > signs.starting_s
    _judge_silence(visit, signs, silent=probe == "silent" and life.state == "up" and started)
    _note_change(visit, signs.pid)
    codes = [finding.code for finding in visit.result.findings[before:]]
    if "process-dead" in codes and not container and _launching(visit):
        del visit.result.findings[before:]
        visit.result.doubts.append(Doubt("it is starting", passing=True))
    visit.result.coverage["process"] = _coverage(probe, life)


def judge_starts(visit: Visit, boots: list[gateway.Boot]) -> None:
    if boots and boots[-1].in_safe_mode:
        visit.result.findings.append(_safe_mode(visit, boots[-1]))
        return
    earlier = [None, *boots]
    starts = [
        boot.started_ms
        for last, boot in zip(earlier, boots, strict=False)
        if not (last and last.ended_in_order)
    ]
    liveness.judge_starts(visit.home, starts, visit.now_ms, visit.result)


def _safe_mode(visit: Visit, boot: gateway.Boot) -> Finding:
    return Finding(
        code="crash-loop",
        subject=str(visit.home),
        detail="it has crashed so often that it started with its channels off, and hears nobody",
        evidence="its latest start records that the crash-loop breaker tripped",
        action="Read its log before each start. The channels return after 5 min with no crash.",
        since_ms=boot.started_ms or None,
        confirm_s=0,
        cause=True,
    )


def _signs(visit: Visit, lock: gateway.Lock | None, shared: Shared) -> liveness.Signs:
    lease, boot = shared.lease, shared.boots[-1] if shared.boots else None
    stopped = bool(boot and boot.ended_in_order and not lock)
    beat_ms = lease.beat_ms if lease else boot.ended_ms if boot else None
    pid, ticks = visit.memory.process.pid, None
    if lock:
        pid, ticks = lock.pid, lock.start_ticks
    elif stopped:
        pid = None
    elif lease and lease.pid:
        pid, ticks = lease.pid, lease.start_ticks
    elif boot and boot.pid:
        pid = boot.pid
    settled = lock and lock.created_ms and visit.now_ms - lock.created_ms > STARTING_S * 1000
    return liveness.Signs(pid, ticks, beat_ms, _LEASE_S, 0 if settled else STARTING_S, stopped)


def _probe(lock: gateway.Lock | None, within_s: float) -> Probe:
    """Only silence counts against it. A refusal may mean that it listens on another address."""
    try:
        return "answers" if gateway.ask(lock, "/healthz", within_s) else "not asked"
    except TimeoutError:
        return "silent"


def _judge_silence(visit: Visit, signs: liveness.Signs, *, silent: bool) -> None:
    process = visit.memory.process
    process.silent_ms = (process.silent_ms or visit.now_ms) if silent else 0
    process.silent_probes = min(process.silent_probes + 1, _SILENT_PROBES) if silent else 0
    if silent and visit.once:
        visit.doubt("its /healthz did not answer at once: it is busy, or stuck", "process-frozen")
    elif process.silent_probes == _SILENT_PROBES and visit.past(process.silent_ms, _SILENT_S):
        lasted = spoken((visit.now_ms - process.silent_ms) / 1000)
        evidence = f"pid {signs.pid} is there, but /healthz has not answered for {lasted}"
        finding = liveness.frozen(visit.home, evidence)
        visit.result.findings.append(replace(finding, since_ms=process.silent_ms, confirm_s=0))
        visit.down = True


def _note_change(visit: Visit, pid: int | None) -> None:
    process = visit.memory.process
    if not visit.down and (process.down_ms or process.pid not in (None, pid)):
        process.back_ms = visit.now_ms
    process.down_ms = (process.down_ms or visit.now_ms) if visit.down else 0
    process.pid = pid or process.pid


def _launching(visit: Visit) -> bool:
    """A supervisor whose every try fails early is always launching one, hence the limit."""
    patient = not visit.past(visit.memory.process.down_ms, STARTING_S)
    return patient and gateway.launching(visit.home, STARTING_S)


def _coverage(probe: Probe, life: liveness.Life) -> str:
    if probe != "not asked":
        return "by its pid, its heartbeat and /healthz"
    by = "its heartbeat" if life.age_s is None and life.state == "up" else "its pid and heartbeat"
    return f"by {by}; without /healthz, a stuck event loop shows only in overdue work"
