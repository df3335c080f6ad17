"""How far the journal accounts for each schedule, with runs and recorded skips."""

from msgspec import Struct

from midwatch.store.background.schedules import ON_TIME_S
from midwatch.store.journal import Entry

_LULL_MS = 60_000  # catching up starts a run every 5 s at the least
_LONGEST_CATCH_UP_MS = 3_600_000  # or a job that is always behind would excuse all the others


class Mark(Struct, array_like=True, gc=False):
    upto: int
    before: int | None = None  # where it stood, if a run moved it. A run covers one occurrence


class Marks(Struct):
    of: dict[str, Mark] = {}
    catch_up: tuple[int, int] = (0, 0)  # the first and last of the latest spell of late starts

    def enter(self, entry: Entry, name: str, upto: int | None) -> None:
        last = self.of.pop(name, None)
        if upto is None:  # it was removed
            return
        is_run = entry.event == "message.queued"
        self.of[name] = Mark(upto, last.upto if last and is_run else None)
        if entry.message and (not last or upto > last.upto) and entry.at - upto > 1000 * ON_TIME_S:
            began, latest = self.catch_up
            self.catch_up = began if abs(entry.at - latest) < _LULL_MS else entry.at, entry.at

    def catching_up(self, now_ms: int) -> bool:
        began, latest = self.catch_up
        return abs(now_ms - latest) < _LULL_MS and now_ms - began < _LONGEST_CATCH_UP_MS
