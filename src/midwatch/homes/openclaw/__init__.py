"""What an OpenClaw state folder holds. Discovery imports this module, so it stays light."""

import os
from pathlib import Path

from midwatch.core.paths import is_dir

SHARED_STORE = "state/openclaw.sqlite"
AGENT_STORES = "agents/*/agent/openclaw-agent.sqlite"
LOCKS = "tmp/openclaw*/gateway.state.lock"

_MARKS = ("openclaw.json", "state/openclaw*.sqlite*", AGENT_STORES + "*", LOCKS)


def is_home(path: Path) -> bool:
    """Any one of its files will do: a home that has lost its databases must still be found."""
    try:
        return any(next(path.glob(mark), None) for mark in _MARKS)
    except PermissionError:
        return False


def usual_homes() -> list[Path]:
    """Also one that this user may not read: that is to be said, and not passed over."""
    closed = (path for path in places() if is_dir(path) and not os.access(path, os.R_OK))
    return [*filter(is_home, places()), *closed]


def places() -> list[Path]:
    """Where OpenClaw would keep its state, likeliest first. They need not exist."""
    named = os.environ.get("OPENCLAW_STATE_DIR", "").strip()
    user = Path(os.environ.get("OPENCLAW_HOME", "").strip() or "~").expanduser()
    homes = [Path(named).expanduser().absolute()] if named else []
    profiles = sorted(path for path in user.glob(".openclaw-*") if is_dir(path))
    return list(dict.fromkeys([*homes, user / ".openclaw", *profiles]))
