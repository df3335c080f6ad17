"""What Hermes's gateway records of its own process, and of the chats that it routes."""

import json
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from midwatch.core.paths import exists
from midwatch.homes.hermes import files, logs
from midwatch.homes.hermes.files import Malformed
from midwatch.homes.values import instant_ms, moment, text, whole

_RESTART_EXIT_CODE = 75


class Heartbeat(NamedTuple):
    pid: int | None
    at_ms: int
    started_ms: int | None


class Channel(NamedTuple):
    name: str
    state: str
    error: str
    at_ms: int | None


class Gateway(NamedTuple):
    pid: int | None
    start_ticks: int | None
    heartbeat: Heartbeat | None
    starts_ms: list[int]  # the last 40
    stopped_in_order: bool
    busy: bool  # it says that a turn is running
    channels: list[Channel]
    unreadable: dict[str, str]  # why, by file

    @property
    def has_run(self) -> bool:
        return bool(self.pid or self.heartbeat or self.starts_ms or self.stopped_in_order)


class Route(NamedTuple):
    """The session that a chat is in now."""

    key: str
    session: str
    used_ms: int | None  # None if nothing has happened in it
    opened_ms: int | None  # None if the chat has since moved on from the session it began with


def read_gateway(home: Path) -> Gateway:
    unreadable: dict[str, str] = {}

    def record(name: str) -> dict[str, Any]:
        try:
            return _record(home / name)
        except (Malformed, OSError) as error:
            unreadable[name] = str(error)
            return {}

    state, beat = record("gateway_state.json"), record("state/gateway.heartbeat")
    # An orderly stop removes the pid file. The heartbeat's start_time is not in clock ticks.
    owner = record("gateway.pid") or (state if "pid" in state else {"pid": beat.get("pid")})
    heartbeat = None
    if (at_ms := instant_ms(beat.get("updated_at"))) is not None:
        heartbeat = Heartbeat(whole(beat.get("pid")), at_ms, instant_ms(beat.get("start_time")))
    elif beat:
        unreadable["state/gateway.heartbeat"] = "state/gateway.heartbeat holds no time"
    starts = text(files.read_bytes(home / "gateway-starts.log")).split()
    return Gateway(
        pid=whole(owner.get("pid")),
        start_ticks=whole(owner.get("start_time")) or None,
        heartbeat=heartbeat,
        starts_ms=sorted(at for line in starts if (at := instant_ms(line)) is not None),
        stopped_in_order=exists(home / ".clean_shutdown"),
        busy=bool(state.get("active_agents")),
        channels=_channels(state.get("platforms")),
        unreadable=unreadable,
    )


def _record(path: Path) -> dict[str, Any]:
    found = files.read_json(path)
    if type(found) is int:  # as early versions wrote the pid file
        return {"pid": found}
    if not isinstance(found, dict | None):
        raise Malformed(f"{path} does not hold a JSON object")
    return found or {}


def _channels(platforms: object) -> list[Channel]:
    return [
        Channel(
            name,
            text(said.get("state")),
            text(said.get("error_message") or said.get("error_code")),
            instant_ms(said.get("updated_at")),
        )
        for name, said in (platforms.items() if isinstance(platforms, dict) else ())
        if isinstance(said, dict)
    ]


def planned_exits_ms(home: Path) -> list[int]:
    """When the gateway lately ended because it was asked to stop or to restart."""
    found = []
    for line in logs.last_lines(home / "logs/gateway-exit-diag.log"):
        with suppress(ValueError):  # a line that is cut short proves no orderly exit
            said = json.loads(line)
            if isinstance(said, dict) and (
                said.get("tag") == "gateway.exit_clean" or said.get("code") == _RESTART_EXIT_CODE
            ):
                found.append(instant_ms(said.get("ts")) or 0)
    return found


def read_routes(home: Path) -> list[Route]:
    """From sessions.json, which outlives the store that it mirrors."""
    routes = []
    for key, entry in _record(home / "sessions/sessions.json").items():
        if isinstance(entry, dict) and entry.get("session_id"):
            made_ms, used_ms = (instant_ms(entry.get(at)) for at in ("created_at", "updated_at"))
            unused = made_ms is not None and used_ms is not None and used_ms - made_ms < 100
            unused = unused and not entry.get("last_prompt_tokens")
            session, made = text(entry["session_id"]), moment(entry.get("created_at"))
            original = made is not None and session.startswith(f"{made:%Y%m%d_%H%M%S}_")
            used_ms = None if unused else used_ms or 0
            routes.append(Route(key, session, used_ms, made_ms if original else None))
    return routes
