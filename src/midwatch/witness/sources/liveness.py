"""Whether an agent's process is alive and moving. Quiet is not dead: only its pulse is judged."""

from pathlib import Path
from typing import Literal, NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from midwatch.core.clock import spoken
from midwatch.homes import processes, sqlite
from midwatch.witness.results import Finding, Result

RESTART_S = 20  # how long a supervisor gets to bring a process back before anyone is woken
CODES = ("process-dead", "process-frozen")
_NEXT_BEAT_S = 45
_CLOCKS_DIFFER_S = 120
_CRASH_LOOP_STARTS = 4
_CRASH_LOOP_S = 600


class Signs(NamedTuple):
    """What an agent has recorded of its own process."""

    pid: int | None
    start_ticks: int | None
    beat_ms: int | None  # its latest heartbeat
    stale_s: float  # the age at which that means trouble
    starting_s: float  # how long it may take to give its first
    stopped_in_order: bool = False
    answers: bool = False  # it has just answered a probe, which outweighs a late heartbeat


class Pulse(Struct, omit_defaults=True):
    ever_seen: bool = False
    unseen: tuple[int, int] | None = None  # a pid that was not found, and its heartbeat then
    out_of_sight: bool = False  # its heartbeat has moved while its pid was not found


class Life(NamedTuple):
    state: Literal["up", "down", "unknown"]
    age_s: float | None = None  # of the process, where that can be seen


def judge(
    home: Path, signs: Signs, pulse: Pulse, now_ms: int, result: Result, *, container: bool
) -> Life:
    """Add `process-dead` or `process-frozen` to `result`. It blocks."""
    elsewhere = container or sqlite.shared_folder(home) is not None
    seen = processes.Seen("gone") if elsewhere else _find(signs)
    _learn(signs, pulse, found=seen.state != "gone")
    beat_s = None if signs.beat_ms is None else (now_ms - signs.beat_ms) / 1000
    late = beat_s is not None and beat_s > signs.stale_s and not signs.answers
    if beat_s is not None and beat_s < -_CLOCKS_DIFFER_S and not signs.answers:
        hidden = CODES if elsewhere or pulse.out_of_sight else ("process-frozen",)
        result.doubt(f"its heartbeat is dated {spoken(-beat_s)} ahead: a clock is wrong", *hidden)
    last_beat = "" if beat_s is None else f"; its last heartbeat was {spoken(max(beat_s, 0))} ago"
    if elsewhere or pulse.out_of_sight:
        if beat_s is None and not signs.answers:
            result.doubt("its process cannot be seen from here, and it has no heartbeat", *CODES)
            return Life("unknown")
        if late:
            result.findings.append(dead(home, f"it runs in a container{last_beat}", signs))
        return Life("down" if late else "up")
    if seen.state == "gone":
        how = "it was stopped in order" if signs.stopped_in_order else f"pid {signs.pid} is gone"
        finding = dead(home, how + last_beat, signs._replace(stale_s=0))
        if not (pulse.ever_seen or signs.stopped_in_order or late or beat_s is None):
            # It may only be hidden from us, as when we are in a container: its next beat will tell.
            finding = replace(finding, confirm_s=max(RESTART_S, min(signs.stale_s, _NEXT_BEAT_S)))
        result.findings.append(finding)
    elif seen.state == "stopped":
        how = f"pid {signs.pid} has been stopped by a signal{last_beat}"
        result.findings.append(frozen(home, how, signs._replace(stale_s=0)))
    elif late and seen.age_s > signs.starting_s:
        result.findings.append(frozen(home, f"pid {signs.pid} is there{last_beat}", signs))
    else:
        return Life("up", seen.age_s)
    return Life("down")


def _find(signs: Signs) -> processes.Seen:
    if signs.pid is None:
        return processes.Seen("gone")
    seen = processes.look_up(signs.pid, signs.start_ticks)
    if seen.state == "gone" and signs.start_ticks is not None:
        return processes.look_inside(signs.pid, signs.start_ticks)
    return seen


def _learn(signs: Signs, pulse: Pulse, *, found: bool) -> None:
    pulse.ever_seen |= found
    if found or signs.pid is None or signs.beat_ms is None:
        pulse.unseen, pulse.out_of_sight = None, pulse.out_of_sight and not found
    elif not pulse.out_of_sight:
        pid, beat_ms = pulse.unseen or (None, 0)
        pulse.out_of_sight = pid == signs.pid and beat_ms != signs.beat_ms
        pulse.unseen = signs.pid, signs.beat_ms


def dead(subject: object, evidence: str, signs: Signs | None = None) -> Finding:
    detail = "it is not running, so nobody is being answered"
    action = "Read the end of its log, then start it. If it stops again, run it under a supervisor."
    return _down("process-dead", subject, detail, evidence, action, signs)


def frozen(subject: object, evidence: str, signs: Signs | None = None) -> Finding:
    detail = "its process is there but stands still, so nobody is being answered"
    action = "Look for swapping, a hung disk or a debugger. Restart it if it does not come back."
    return _down("process-frozen", subject, detail, evidence, action, signs)


def _down(
    code: str, subject: object, detail: str, evidence: str, action: str, signs: Signs | None
) -> Finding:
    deadline_s = signs.stale_s if signs and signs.stale_s else None
    return Finding(
        code=code,
        subject=str(subject),
        detail=detail,
        evidence=evidence,
        action=action,
        since_ms=signs.beat_ms if signs else None,
        basis="evidence",
        allowed_s=deadline_s,
        confirm_s=None if deadline_s else RESTART_S,
        cause=True,
    )


def judge_starts(subject: object, starts_ms: list[int], now_ms: int, result: Result) -> None:
    """Add `crash-loop`. Leave out of `starts_ms` those that are known to follow an orderly stop."""
    recent = sorted(at for at in starts_ms if 0 <= now_ms - at <= _CRASH_LOOP_S * 1000)
    if len(recent) >= _CRASH_LOOP_STARTS:
        result.findings.append(
            Finding(
                code="crash-loop",
                subject=str(subject),
                detail="it keeps being started again, and each time may lose its work",
                evidence=f"{len(recent)} starts in the last {spoken(_CRASH_LOOP_S)}",
                action="Read its log just before each start.",
                since_ms=recent[0],
                confirm_s=0,
                cause=True,
            )
        )
