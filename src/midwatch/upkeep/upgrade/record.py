"""What an upgrade was asked to do, and how far it has come. Only this says what state it is in."""

import json
import os
import secrets
from typing import Literal

import msgspec
from msgspec import Struct

from midwatch.core.errors import Conflict
from midwatch.core.files import write_private
from midwatch.upkeep.disk import shown
from midwatch.upkeep.snapshots.manifest import BadSnapshot, parsed
from midwatch.upkeep.snapshots.vault import Vault

# Each is written down before it begins.
Forward = Literal["checking", "stopping", "running", "comparing", "starting"]
Back = Literal["restoring", "undoing", "restarting"]
End = Literal["upgraded", "rolled-back", "not-begun"]
Step = Literal[Forward, Back, End]
_LAST = "last-upgrade.json"


class Plan(Struct, frozen=True, kw_only=True):
    """Commands may hold secrets, and so are never logged or shown. Paths are absolute."""

    run: str = ""
    verify: str = ""
    stop: str = ""
    start: str = ""
    undo: str = ""
    program: str = ""
    witness: str = ""
    accept: tuple[str, ...] = ()

    def with_changes(self, other: "Plan") -> "Plan":
        given = {name: value for name, value in msgspec.structs.asdict(other).items() if value}
        return msgspec.structs.replace(self, **given)


def new_tag() -> str:
    return secrets.token_hex(16)


class Record(Struct, kw_only=True):
    folder: str
    kept_in: str  # the vault of its snapshots
    plan: Plan
    step: Step = "checking"
    tag: str = msgspec.field(default_factory=new_tag)
    process: tuple[int, float] | None = None  # the command at work: its pid, and when it began
    had_agent: bool = False  # whether one that we know was running
    was_ready: bool = False  # whether it was an OpenClaw that said it was ready
    known_troubles: list[str] = []  # what the witness saw already
    snapshot: str = ""  # set once there is something to undo
    program_snapshot: str = ""
    set_aside: str = ""


def save(desk: Vault, record: Record) -> None:
    desk.mark("upgrade", msgspec.to_builtins(record))


def close(desk: Vault, record: Record) -> None:
    write_private(desk.path / _LAST, json.dumps(msgspec.to_builtins(record)).encode() + b"\n")
    desk.mark("upgrade", None)


def pending(desk: Vault) -> Record | None:
    return _read(desk, "upgrade.pending")


def last(desk: Vault) -> Record | None:
    return _read(desk, _LAST)


def _read(desk: Vault, name: str) -> Record | None:
    file = desk.path / name
    try:
        found = parsed(file.read_bytes(), Record)
    except FileNotFoundError:
        return None
    except ValueError:
        raise BadSnapshot(
            f"{shown(file)} is garbled, so nothing is assumed. Choose a snapshot for "
            "`midwatch restore` from `midwatch backup list`, and then remove that file"
        ) from None
    if hasattr(os, "geteuid") and file.stat().st_uid != os.geteuid():
        raise Conflict(f"{shown(file)} holds another user's commands. Run this as that user")
    if found.folder != str(desk.folder):
        raise Conflict(f"{shown(file)} is about another folder, {shown(found.folder)}")
    return found
