"""Hermes's gateway: alive, moving, not crashing over and over, and connected."""

from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

from midwatch.core.secrets import excerpt
from midwatch.homes.hermes.gateway import Channel, Gateway, planned_exits_ms, read_gateway
from midwatch.witness.results import Finding, Result
from midwatch.witness.sources import liveness

STALE_S = 50  # it beats every 30 s; with one poll on top, this still pages within a minute
_STARTING_S = 120
_RESUMES_WITHIN_S = 60  # what a new process has not taken up by then, it never will
_RECONNECTS_WITHIN_S = 60
_DOWN = ("retrying", "fatal", "paused", "disconnected")
_HIDDEN_BY = {
    "gateway.pid": (),  # other files name the pid too
    "gateway_state.json": ("channel-down",),
    "state/gateway.heartbeat": ("process-frozen",),
}


class Process(NamedTuple):
    """What the state of the gateway says about work that was in hand."""

    dead: bool = False
    restarted_ms: int | None = None  # set once it has had time to resume its predecessor's work
    busy: bool = False
    channels: tuple[str, ...] = ()
    launched_ms: int = 0  # nothing that was logged before this is its own

    def dropped(self, last_step_ms: int) -> bool:
        return self.dead or (self.restarted_ms is not None and last_step_ms < self.restarted_ms)


def judge(
    home: Path, pulse: liveness.Pulse, now_ms: int, result: Result, *, container: bool
) -> Process | None:
    """None where no gateway has ever run."""
    gateway = read_gateway(home)
    unnamed = gateway.pid is None and bool(gateway.unreadable)
    for name, why in gateway.unreadable.items():
        if codes := liveness.CODES if unnamed else _HIDDEN_BY[name]:
            result.doubt(why, *codes)
    if unnamed:
        return Process()
    if not gateway.has_run:
        result.coverage["process"] = "not covered: no gateway has run from this home"
        return None
    result.coverage["intake"] = "a message that Hermes loses before storing it leaves no trace"
    signs = _signs(gateway, now_ms)
    life = liveness.judge(home, signs, pulse, now_ms, result, container=container)
    if gateway.heartbeat is None:
        result.coverage["process"] = "a hang is not covered: this gateway keeps no heartbeat"
    liveness.judge_starts(home, _unplanned_starts(home, gateway, now_ms), now_ms, result)
    started_ms = gateway.heartbeat.started_ms if gateway.heartbeat else None
    if life.state == "up":
        _judge_channels(gateway, now_ms, result)
    settled = started_ms is not None and now_ms - started_ms > _RESUMES_WITHIN_S * 1000
    return Process(
        # From outside a container, a dead process and a frozen one look the same.
        dead=any(f.code == "process-dead" and f.allowed_s is None for f in result.findings),
        restarted_ms=started_ms if settled else None,
        busy=gateway.busy,
        channels=tuple(channel.name for channel in gateway.channels),
        launched_ms=max([*gateway.starts_ms, (started_ms or 0) - _STARTING_S * 1000]),
    )


def _signs(gateway: Gateway, now_ms: int) -> liveness.Signs:
    beat = gateway.heartbeat
    beat_ms, stale_s, starting_s = beat.at_ms if beat else None, STALE_S, 0
    last_start_ms = gateway.starts_ms[-1] if gateway.starts_ms else 0
    # The first heartbeat comes only once the channels are connected. Until then the file is the
    # previous process's, which in a container had the same pid.
    if beat and (beat.started_ms or 0) <= beat.at_ms < last_start_ms <= now_ms:
        beat_ms, stale_s = last_start_ms, _STARTING_S
    elif beat and beat.pid not in (None, gateway.pid):
        starting_s = _STARTING_S
    return liveness.Signs(
        gateway.pid, gateway.start_ticks, beat_ms, stale_s, starting_s, gateway.stopped_in_order
    )


def _unplanned_starts(home: Path, gateway: Gateway, now_ms: int) -> list[int]:
    starts = gateway.starts_ms
    if len(starts) < 2 or now_ms - starts[-2] > 3_600_000:  # spare reading the log
        return starts
    exits = planned_exits_ms(home)
    return [
        start
        for before, start in pairwise([0, *starts])
        if not any(before < at <= start for at in exits)
    ]


def _judge_channels(gateway: Gateway, now_ms: int, result: Result) -> None:
    for channel in gateway.channels:
        slow = channel.at_ms is not None and now_ms - channel.at_ms > _STARTING_S * 1000
        down = channel.state in _DOWN or (channel.state == "connecting" and slow)
        if down and not _left_over(channel, gateway.starts_ms):
            why = f": {excerpt(channel.error)}" if channel.error else ""
            result.findings.append(
                Finding(
                    code="channel-down",
                    subject=channel.name,
                    detail=f"Hermes is running, but hears nobody on {channel.name}",
                    evidence=f"gateway_state.json says {channel.state}{why}",
                    action="Check its token and the network, then read logs/gateway.log.",
                    since_ms=channel.at_ms,
                    confirm_s=None if channel.state == "fatal" else _RECONNECTS_WITHIN_S,
                )
            )


def _left_over(channel: Channel, starts_ms: list[int]) -> bool:
    """A channel that is taken out of the config keeps its last state in the file for ever."""
    if channel.at_ms is None or not starts_ms or channel.at_ms >= starts_ms[-1]:
        return False
    return len(starts_ms) > 1 or channel.state == "disconnected"
