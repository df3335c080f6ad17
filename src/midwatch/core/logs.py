"""Structured logs on stderr: JSON lines for machines, plain lines on a terminal."""

import json
import logging
import queue
import re
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import TextIO

from midwatch.core.secrets import redact

_BACKLOG_LINES = 10_000
_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def harmless(text: str) -> str:
    """Text that cannot drive the terminal on which it is shown."""
    return _CONTROL.sub(lambda found: f"\\x{ord(found[0]):02x}", text)


def log(level: int, event: str, **fields: object) -> None:
    """Fields are redacted here, so that a host program's own handlers see no secret either."""
    logger = logging.getLogger("midwatch")
    if logger.isEnabledFor(level):
        clean = {k: redact(v) if isinstance(v, str) else v for k, v in fields.items()}
        extra = {"event": event, "fields": clean}
        line = (_Line(event, clean),)  # made by hand, since finding the caller is half the cost
        logger.handle(logger.makeRecord(logger.name, level, "", 0, "%s", line, None, extra=extra))


@dataclass(slots=True)
class _Line:
    """Put into words only if a handler wants them."""

    event: str
    fields: dict[str, object]

    def __str__(self) -> str:
        pairs = (f"{k}={json.dumps(v, ensure_ascii=False)}" for k, v in self.fields.items())
        return " ".join((self.event, *pairs))


class _Formatter(logging.Formatter):
    def __init__(self, for_people: bool) -> None:
        super().__init__()
        self._for_people = for_people

    def format(self, record: logging.LogRecord) -> str:
        at = datetime.fromtimestamp(record.created, UTC)
        fields = None if self._for_people else getattr(record, "fields", None)
        text = redact(super().format(record)) if fields is None else ""
        if self._for_people:
            return harmless(f"{at.astimezone():%H:%M:%S} {record.levelname.lower():7} {text}")
        line = {
            "at": at.isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "event": getattr(record, "event", record.name),
        }
        return json.dumps(line | ({"text": text} if fields is None else fields))


class _Background(logging.Handler):
    """Writes on its own thread: a full pipe or a slow disk must not stop the event loop."""

    def __init__(self, stream: TextIO) -> None:
        super().__init__()
        self._stream = stream
        self._records: queue.SimpleQueue[logging.LogRecord | None] = queue.SimpleQueue()
        self._dropped = 0
        self._thread = threading.Thread(target=self._write, name="midwatch-log", daemon=True)
        self._thread.start()

    def emit(self, record: logging.LogRecord) -> None:
        if self._records.qsize() >= _BACKLOG_LINES:
            self._dropped += 1
            return
        if self._dropped:
            fields = {"event": "log.dropped", "fields": {"lines": self._dropped}}
            summary = {"msg": f"log.dropped lines={self._dropped}", "levelname": "WARNING"}
            self._records.put(logging.makeLogRecord(fields | summary))
            self._dropped = 0
        self._records.put(record)

    def _write(self) -> None:
        while True:
            taken = [self._records.get()]
            taken += (self._records.get() for _ in range(self._records.qsize()))
            records = [record for record in taken if record]
            try:
                self._stream.write("".join(f"{self.format(record)}\n" for record in records))
                self._stream.flush()
            except (OSError, ValueError):
                self._dropped += len(records)  # reported in the next line that does get out
            if len(records) < len(taken):
                return

    def close(self) -> None:
        self._records.put(None)
        self._thread.join(timeout=2)
        super().close()


@contextmanager
def logging_to_stderr() -> Iterator[None]:
    handler = _Background(sys.stderr)
    handler.setFormatter(_Formatter(for_people=sys.stderr.isatty()))
    logging.getLogger().addHandler(handler)
    logging.getLogger("midwatch").setLevel(logging.INFO)
    try:
        yield
    finally:
        logging.getLogger().removeHandler(handler)
        handler.close()
