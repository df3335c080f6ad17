"""Watches a model's reply go by, whole or streamed, for its usage and for how it ended."""

import re

from msgspec.structs import replace

from midwatch.core.usage import NANO, Usage
from midwatch.meter import loose, usage
from midwatch.meter.loose import Json, items, table, text

EMPTY = "an empty reply"
CUT_SHORT = "the reply was cut short"
_MOST_BYTES = 128 * 1024 * 1024  # of a whole reply, or of one event
_CODE = re.compile(r"[A-Za-z_]{1,48}|\d{3}")  # an error's words may quote a prompt or a key
_BLANK = b"\xef\xbb\xbf \t\r\n"


class Reading:
    """It goes by what the bytes are, since servers ignore `stream` and mislabel their replies."""

    def __init__(self) -> None:
        self.model = ""
        self.id = ""
        self.error: str | None = None
        self.over = False  # a stream has said its last word, and the caller may hang up
        self.context: dict[str, str] = {}  # what else decides its price
        self._said: Json = {}
        self._finished = False
        self._has_content = False
        self._is_whole: bool | None = None
        self._pending = bytearray()
        self._data = bytearray()
        self._after_cr = False  # a chunk may end between the two bytes of a CRLF

    def feed(self, chunk: bytes) -> None:
        if self._is_whole is None:
            if not (chunk := chunk.lstrip(_BLANK)):
                return
            self._is_whole = chunk.startswith(b"{")
        if len(self._pending) + len(self._data) > _MOST_BYTES:
            self.error = "a reply too large to read"
            return
        self._pending += chunk.removeprefix(b"\n") if self._after_cr else chunk
        self._after_cr = chunk.endswith(b"\r") if chunk else self._after_cr
        if not self._is_whole and (b"\n" in chunk or b"\r" in chunk):
            lines = self._pending.splitlines(keepends=True)
            self._pending = bytearray() if chunk.endswith((b"\n", b"\r")) else lines.pop()
            for line in lines:
                self._line(line)

    def end(self) -> None:
        if not self._is_whole:
            self._line(self._pending)
        elif (whole := loose.decode(self._pending)) is not None:
            self._whole(whole)
            self._finished = True
        self._pending = bytearray()

    @property
    def failure(self) -> str | None:
        if self.error:
            return self.error
        if not self._finished and self._is_whole is not None:
            return CUT_SHORT
        return None if self._has_content else EMPTY

    @property
    def usage(self) -> Usage | None:
        """A stream that stops early has counted its input, but only the start of its output."""
        found = usage.read(self._said)
        return found if found is None or self._finished else replace(found, output=None)

    @property
    def billed_nano(self) -> int | None:
        """OpenRouter says what it charged. With the caller's own key, that is only its fee."""
        cost = self._said.get("cost")
        if isinstance(cost, int | float) and 0 <= cost < 10**6 and not self._said.get("is_byok"):
            return round(cost * NANO)
        return None

    def _line(self, line: bytearray) -> None:
        """An event counts once it parses, without the blank line that should follow it."""
        if line.isspace():
            self._data.clear()  # what is left of an event that was no JSON would spoil the next
        if not line.startswith(b"data:"):
            return
        data = line[5:].strip()
        if data == b"[DONE]":
            self.over = self._finished = True
            return
        event = loose.decode(data) if data.startswith(b"{") else None
        if event is None:  # it may be spread over several lines
            self._data += data
            event = loose.decode(self._data) if data.endswith(b"}") else None
        if event is not None:
            self._data.clear()
            self._event(event)

    def _event(self, event: Json) -> None:
        kind = text(event.get("type"))
        self._whole(table(event.get("message") or event.get("response")) or event)
        if kind.startswith("content_block_"):
            self._note_content(event.get("content_block") or event.get("delta"))
        elif kind.startswith("response.") and (kind.endswith(".delta") or "item" in event):
            self._note_content(event.get("delta") or event.get("item"))
        elif kind in ("message_stop", "response.completed", "response.incomplete"):
            self.over = self._finished = True
        elif kind == "response.failed":
            self.over = self._finished = True
            self._note_error({})
        elif kind == "error":
            self._note_error(event)

    def _whole(self, body: Json) -> None:
        self.model = text(body.get("model")) or self.model
        self.id = self.id or text(body.get("id"))
        # Counts are running totals. One that is absent or zero later on stands as it was.
        for name, value in table(body.get("usage")).items():
            if value or (name not in self._said and value is not None):
                self._said[name] = value
        for name in ("service_tier", "speed"):
            if value := text(body.get(name) or self._said.get(name)):
                self.context[name] = value
        if body.get("error") or body.get("status") == "failed":
            self._note_error(body.get("error"))
        for choice in map(table, items(body.get("choices"))):
            self._choice(choice)
        for name in ("content", "output", "data", "completion"):
            self._note_content(body.get(name))
        self._has_content |= body.get("background") is True  # its reply is fetched later

    def _choice(self, choice: Json) -> None:
        reason = choice.get("finish_reason")
        if choice.get("error") or reason == "error":
            self._note_error(choice.get("error"))
        self._finished |= bool(reason)
        said = table(choice.get("delta") or choice.get("message"))
        self._note_content([choice.get("text"), *(v for k, v in said.items() if k != "role")])

    def _note_content(self, value: object) -> None:
        self._has_content = self._has_content or _is_content(value)

    def _note_error(self, error: object) -> None:
        codes = (str(table(error).get(name)) for name in ("code", "type"))
        known = (code for code in codes if code not in ("None", "error") and _CODE.fullmatch(code))
        self.error = self.error or next(known, "error")


def _is_content(value: object, depth: int = 8) -> bool:
    if not depth:
        return True
    if isinstance(value, list):
        return any(_is_content(each, depth - 1) for each in value)
    if isinstance(value, dict):
        if "text" in value or value.get("type") == "message":
            return _is_content(value.get("text") or value.get("content"), depth - 1)
        return any(value.values())
    return bool(text(value).strip())
