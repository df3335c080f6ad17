"""What a Hermes Agent home holds, read into typed records. Nothing here writes, or reads a key."""

import os
from pathlib import Path

# Any one will do, since the store may be the very thing that is gone. OpenClaw has none of these.
_MARKS = (
    "state.db",
    "state.db-wal",
    "gateway.pid",
    "gateway_state.json",
    "gateway-starts.log",
    "state/gateway.heartbeat",
    "cron/ticker_heartbeat",
    "cron/executions.db",
    "logs/scratch-prune.log",
)
_BESIDE_CONFIG = ("SOUL.md", "cron/jobs.json", "sessions/sessions.json")


def is_home(path: Path) -> bool:
    def has(name: str) -> bool:
        return os.path.lexists(path / name)

    return any(map(has, _MARKS)) or (has("config.yaml") and any(map(has, _BESIDE_CONFIG)))


def default_home() -> Path:
    return Path(os.environ.get("HERMES_HOME", "").strip() or "~/.hermes").expanduser().absolute()


def usual_homes() -> list[Path]:
    """Those that exist of $HERMES_HOME, ~/.hermes and the profiles of each."""
    found: dict[Path, Path] = {}
    for root in (default_home(), Path.home() / ".hermes"):
        for home in (root, *sorted(root.glob("profiles/*"))):
            if is_home(home):
                found.setdefault(home.resolve(), home)
    return list(found.values())
