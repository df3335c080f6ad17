"""Turns journal entries into log lines and counts."""

import json
import logging
from collections import Counter
from collections.abc import Sequence

from midwatch.core.logs import log
from midwatch.store.journal import Entry

_LEVELS = {
    "message.failed": logging.ERROR,
    "schedule.broken": logging.ERROR,
    "schedule.gone": logging.ERROR,
    "memory.postponed": logging.WARNING,
    "schedule.set": logging.DEBUG,
    "schedule.moved": logging.DEBUG,
    "message.held": logging.WARNING,
    "message.rejected": logging.WARNING,
    "send.dead": logging.WARNING,
    "send.unknown": logging.WARNING,
    "chat.parked": logging.WARNING,
    "node.lost": logging.ERROR,
    "node.rejoined": logging.WARNING,
    "clock.gap": logging.WARNING,
    "call.failed": logging.WARNING,
    "call.interrupted": logging.WARNING,
    "call.refused": logging.WARNING,
    "gate.deny": logging.WARNING,
    "effect.unknown": logging.ERROR,
    "gateway.halted": logging.WARNING,
    "call.open": logging.DEBUG,
    "message.running": logging.DEBUG,
    "message.delivering": logging.DEBUG,
    "send.pending": logging.DEBUG,
    "send.sending": logging.DEBUG,
    "send.delivered": logging.DEBUG,
}
_HASHES = ("text", "file", "note", "floor_hash", "messages", "claims", "content")


class EventLog:
    def __init__(self) -> None:
        self.counts: Counter[str] = Counter()
        self._logger = logging.getLogger("midwatch")

    def __call__(self, entries: Sequence[Entry]) -> None:
        self.counts.update(entry.event for entry in entries)
        least = self._logger.getEffectiveLevel()
        for entry in entries:
            level = _LEVELS.get(entry.event, logging.INFO)
            if entry.note and entry.event in ("message.queued", "send.pending"):
                level = logging.WARNING  # it is back in line because something went wrong
            if level >= least:
                detail = {k: v for k, v in json.loads(entry.detail).items() if k not in _HASHES}
                fields = {"message": entry.message, **detail, "reason": entry.note}
                log(level, entry.event, **{k: v for k, v in fields.items() if v is not None})
