"""What the commands report. Names and reasons in these are already `spelled`."""

from typing import Literal

from msgspec import Struct

Action = Literal["move", "moved", "left", "purge", "purged", "gone", "restored", "failed"]


class Outcome(Struct, gc=False):
    """`move` and `purge` are plans. A size that was not measured is None."""

    name: str
    action: Action
    why: str
    files: int | None = None
    bytes: int | None = None
    id: int | None = None


class Summary(Struct):
    """Filled in as the outcomes are drawn."""

    notes: list[str] = []
    freed_bytes: int = 0
    linked_files: int = 0
    copied_files: int = 0

    def note(self, text: str | None) -> None:
        if text and text not in self.notes:
            self.notes.append(text)


def cause(error: OSError) -> str:
    return error.strerror or str(error)
