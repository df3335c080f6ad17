"""Halts. They are set without the store's writer, since that may be what is stuck."""

from collections.abc import Mapping
from hashlib import sha256
from pathlib import Path

import msgspec
from msgspec import Struct

from midwatch.core import files

EVERYTHING = ""
FOLDER = "halts"


class Halt(Struct, frozen=True):
    conversation: str  # or EVERYTHING
    at: int
    reason: str

    def __str__(self) -> str:
        what = f"conversation {self.conversation}" if self.conversation else "the gateway"
        return f"{what} is halted" + f" ({self.reason})" * bool(self.reason)


Halts = Mapping[str, Halt]


def covering(halts: Halts, conversation: str) -> Halt | None:
    return halts.get(EVERYTHING) or halts.get(conversation)


def read_markers(state: Path) -> dict[str, Halt]:
    """One that cannot be read halts everything."""
    found = {}
    try:
        for file in (state / FOLDER).iterdir():
            if file.suffix == ".json" and (halt := _read(file)):
                found[halt.conversation] = halt
    except FileNotFoundError:
        pass  # nothing has ever been halted
    except OSError as error:
        found[EVERYTHING] = Halt(EVERYTHING, 0, f"{state / FOLDER}: {error.strerror}")
    return found


def _read(file: Path) -> Halt | None:
    try:
        return msgspec.json.decode(file.read_bytes(), type=Halt)
    except FileNotFoundError:
        return None
    except ValueError:
        return Halt(EVERYTHING, 0, f"by {file}, which gives no reason")


def set_marker(state: Path, conversation: str, halt: Halt | None) -> None:
    """That of everything is first made empty, which is enough, and which a full disk may allow."""
    name = sha256(conversation.encode()).hexdigest()[:32] if conversation else "all"
    file = state / FOLDER / f"{name}.json"
    if halt is None:
        file.unlink(missing_ok=True)
        return
    file.parent.mkdir(exist_ok=True)
    if conversation == EVERYTHING:
        file.touch()
    files.write_private(file, msgspec.json.encode(halt))
    file.chmod(0o644)  # whoever runs the gateway must be able to read what root has written
