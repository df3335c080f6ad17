"""Keep markers. Only one that plainly says it has expired lets anything go."""

import json
import os
from datetime import UTC, datetime, timedelta
from pathlib import Path

from midwatch.core.errors import InvalidInput, NotFound
from midwatch.core.files import write_private
from midwatch.core.paths import is_dir
from midwatch.upkeep.scratch.names import KEEP, spelled
from midwatch.upkeep.scratch.outcomes import cause
from midwatch.upkeep.scratch.tree import exists, read_small

_REASON_CHARACTERS = 500


def keep(path: Path, for_s: float | None, reason: str | None) -> dict[str, str | None]:
    """A folder gets the marker inside it. Anything else gets NAME.midwatch-keep beside it."""
    if not os.path.lexists(path):
        raise NotFound(f"{spelled(path)} does not exist")
    if reason and len(reason) > _REASON_CHARACTERS:
        raise InvalidInput(f"the reason is longer than {_REASON_CHARACTERS} characters")
    is_folder = is_dir(path) and not path.is_symlink()
    marker = path / KEEP if is_folder else path.with_name(path.name + KEEP)
    until = datetime.now(UTC) + timedelta(seconds=for_s) if for_s else None
    fields = {
        "until": until.isoformat(timespec="milliseconds") if until else None,
        "reason": spelled(reason) if reason else None,
    }
    try:
        write_private(marker, json.dumps(fields, ensure_ascii=False).encode() + b"\n")
    except OSError as error:
        advice = "" if is_folder else ". Put the file in a folder, and keep that"
        raise InvalidInput(f"{spelled(marker)} cannot be written: {cause(error)}{advice}") from None
    return {"marker": spelled(marker), **fields}


def why_kept(name: str, parent: int, where: str, now_s: float) -> str | None:
    """None if the marker has expired."""
    try:
        content = read_small(name, parent)
        fields = json.loads(content) if content.strip() else {}
        until, reason = fields.get("until"), fields.get("reason")
        if until is not None and _end_s(until) <= now_s:
            return None
    except (OSError, ValueError, TypeError, AttributeError, OverflowError, RecursionError):
        return f"keep marker {where} (not understood, so it has no end)"
    said = str(reason or "")[:_REASON_CHARACTERS].encode(errors="replace").decode()
    return f"keep marker {where}" + f", until {until}" * bool(until) + f": {said}" * bool(said)


def why_kept_beside(name: str, parent: int, now_s: float) -> str | None:
    marker = name + KEEP
    return why_kept(marker, parent, marker, now_s) if exists(marker, parent) else None


def _end_s(until: str) -> float:
    """A date alone lasts through that day, and a time without a zone is local."""
    end = datetime.fromisoformat(until)
    return (end + timedelta(days=len(until) <= len("2000-01-01"))).timestamp()
