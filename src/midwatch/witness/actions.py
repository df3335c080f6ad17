"""What a person can tell the witness. Each says what came of it."""

import logging
from collections.abc import Collection, Sequence

from msgspec import Struct

from midwatch.core.clock import spoken
from midwatch.core.errors import InvalidInput, NotFound
from midwatch.core.logs import log
from midwatch.core.secrets import recordable
from midwatch.witness.board import Board, Incident, Silence
from midwatch.witness.escalation import EVERY_CHECK

LONGEST_SILENCE_S = 30 * 86_400


class Ack(Struct, frozen=True, forbid_unknown_fields=True):
    incidents: tuple[str, ...] = ()
    all: bool = False
    test: str | None = None  # the recipient who got a test page
    by: str = "the operator"

    def apply(self, board: Board, now_ms: int) -> list[str]:
        if not (self.incidents or self.all or self.test):
            raise InvalidInput("give the ids of the incidents to acknowledge, or --all")
        if missing := [key for key in self.incidents if board.incident(key) is None]:
            raise NotFound(f"there is no incident {missing[0]!r}. See `midwatch witness status`.")
        if self.test is not None:
            _require(self.test, board.inboxes, "recipient")
            board.inboxes[self.test].acked_ms = now_ms
        # Of one that is held back, nobody may know yet.
        told = [key for key, each in board.incidents.items() if each.level or not board.inboxes]
        ids = [*self.incidents, *(told if self.all else ())]
        said = [_acknowledge(board, key, self.by, now_ms) for key in ids]
        said += [f"{self.test} has acknowledged a test page."] if self.test else []
        return said or ["No incident has been paged and is still open."]


class Hush(Struct, frozen=True, forbid_unknown_fields=True):
    check: str
    for_s: float
    reason: str = ""

    def apply(self, board: Board, now_ms: int) -> list[str]:
        if not 0 <= self.for_s <= LONGEST_SILENCE_S:
            raise InvalidInput(f"a silence lasts at most {spoken(LONGEST_SILENCE_S)}")
        _require(self.check, [*board.tracks, EVERY_CHECK], "check")
        name = "Every check" if self.check == EVERY_CHECK else self.check
        log(logging.INFO, "check.silenced", check=self.check, for_s=self.for_s)
        if not self.for_s:
            ended = board.silences.pop(self.check, None)
            return [f"{name} pages again." if ended else f"{name} had no silence of its own."]
        until_ms = now_ms + round(self.for_s * 1000)
        board.silences[self.check] = Silence(until_ms, recordable(self.reason, 200))
        return [f"{name} pages nobody for {spoken(self.for_s)}."]


class Test(Struct, frozen=True, forbid_unknown_fields=True):
    recipient: str | None = None

    def apply(self, board: Board, now_ms: int) -> list[str]:
        if not board.inboxes:
            raise InvalidInput("the witness has no recipient. Add [[recipients]] to its config.")
        if self.recipient is not None:
            _require(self.recipient, board.inboxes, "recipient")
        names = [name for name in board.inboxes if self.recipient in (None, name)]
        for name in names:
            board.inboxes[name].tested_ms = None
        return [f"A test page is due on each of {name}'s routes." for name in names]


Action = Ack | Hush | Test


def acknowledge_page(board: Board, page_id: str, how: str, now_ms: int) -> list[str]:
    """A page stands only for what it said: news that came after it still needs someone."""
    page = board.pages[page_id]
    page.acked_ms = page.acked_ms or now_ms
    if inbox := board.inboxes.get(page.recipient):
        inbox.acked_ms = now_ms
    said = []
    for incident in filter(None, map(board.incident, page.incidents)):
        if incident.closed_ms is None and (incident.told_ms or 0) > page.at_ms:
            said.append(f"{_name(incident)} has had a newer page; acknowledge that one.")
        else:
            by = f"{page.recipient}, {how}"
            said.append(_acknowledge(board, incident.id, by, now_ms, seen_all=False))
    return said or ["Thank you. The witness now knows that its pages reach you."]


def _acknowledge(board: Board, key: str, by: str, now_ms: int, *, seen_all: bool = True) -> str:
    incident = board.incident(key)
    assert incident is not None
    if incident.closed_ms is not None:
        return f"{_name(incident)} is already over."
    incident.fresh &= not seen_all
    if incident.acked_ms:
        return f"{_name(incident)} was already acknowledged by {incident.acked_by}."
    incident.acked_ms, incident.acked_by = now_ms, recordable(by, 200)
    log(logging.INFO, "incident.acknowledged", incident=incident.id, by=incident.acked_by)
    for inbox in board.inboxes.values():
        inbox.notices.pop(incident.id, None)
    return f"{_name(incident)} is acknowledged."


def _name(incident: Incident) -> str:
    return f"Incident {incident.id} ({incident.check}: {incident.code})"


def _require(name: str, known: Collection[str] | Sequence[str], what: str) -> None:
    if name not in known:
        raise NotFound(f"there is no {what} {name!r}. There are: {', '.join(list(known)[:30])}")
