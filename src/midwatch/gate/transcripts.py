"""The tool calls in a run's messages, whichever API's shapes those have."""

import json
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any

from midwatch.core.errors import InvalidInput
from midwatch.gate.traces import Run, is_message


@dataclass
class Said:
    """What the assistant said at one time. Some logs spread that over several items."""

    texts: list[str] = field(default_factory=list)
    calls: int = 0


@dataclass
class Call:
    step: int  # its message's place in the run, from 1
    id: object
    tool: str
    args: object  # not a dict, if the model wrote nonsense
    said: Said
    user_text: str
    at: int | None
    answered: bool = False
    result: object = None
    is_error: bool = False


def calls(run: Run) -> list[Call]:
    reader = _Reader()
    for step, item in enumerate(run.messages, 1):
        if is_message(item):
            try:
                reader.read(step, item)
            except (AttributeError, KeyError, TypeError):
                raise InvalidInput(f"{run.name}: step {step} is in no shape that we know") from None
        elif not (isinstance(item, dict) and "type" in item):  # such as a summary, or a thought
            raise InvalidInput(f"{run.name}: step {step} is not a message: it has no `role`")
    return reader.calls


class _Reader:
    def __init__(self) -> None:
        self.calls: list[Call] = []
        self._waiting: list[Call] = []
        self._said: Said | None = None
        self._reply: object = None
        self._user_text = ""

    def read(self, step: int, item: dict[str, Any]) -> None:
        message = item if "role" in item or "message" not in item else item["message"]
        role, kind, content = message.get("role"), message.get("type"), message.get("content")
        if role == "assistant" or kind == "function_call":
            self._assistant(step, message, _instant(item.get("timestamp")))
            return
        self._said = None
        if kind == "function_call_output":
            self._answer(message.get("call_id"), message.get("output"), False)
        elif role in ("tool", "function") and message.get("requestor") != "user":
            for each in message.get("tool_messages") or [message]:
                name = each.get("tool_call_id") or each.get("id")
                self._answer(name, each.get("content"), each.get("error") is True)
        elif role == "user":
            for block in _blocks(content, "tool_result"):
                self._answer(block.get("tool_use_id"), block.get("content"), block.get("is_error"))
            if (text := _text(content)) or not (
                message.get("tool_calls") or self._waiting or _blocks(content, "tool_result")
            ):
                self._user_text = text

    def _assistant(self, step: int, message: dict[str, Any], at: int | None) -> None:
        """Two messages in a row are two, unless they are pieces of one reply."""
        is_piece = message.get("type") == "function_call" or (message.get("id") or 0) == self._reply
        if self._said is None or not is_piece:
            self._said, self._waiting = Said(), []
        self._reply, said = message.get("id"), self._said
        said.texts += filter(None, [_text(message.get("content"))])
        for name, tool, args in _asked(message):
            if not isinstance(tool, str):
                raise TypeError(tool)
            said.calls += 1
            self.calls.append(Call(step, name, tool, _args(args), said, self._user_text, at))
            self._waiting.append(self.calls[-1])

    def _answer(self, name: object, content: object, is_error: object) -> None:
        """Only among the calls of the latest message, and else by position: ids are not unique."""
        if self._waiting:
            call = next((each for each in self._waiting if each.id == name), self._waiting[0])
            self._waiting = [each for each in self._waiting if each is not call]
            is_text = isinstance(content, list) and _blocks(content, "text")
            call.answered, call.is_error = True, bool(is_error)
            call.result = _text(content) if is_text else content


def _asked(message: dict[str, Any]) -> Iterator[tuple[object, object, object]]:
    for call in [*(message.get("tool_calls") or ()), *filter(None, [message.get("function_call")])]:
        function = call.get("function") or call
        yield call.get("id"), function["name"], function.get("arguments")
    for block in _blocks(message.get("content"), "tool_use", "mcp_tool_use", "server_tool_use"):
        yield block.get("id"), block["name"], block.get("input")
    if message.get("type") == "function_call":
        yield message.get("call_id"), message["name"], message.get("arguments")


def _blocks(content: object, *kinds: str) -> list[dict[str, Any]]:
    items = content if isinstance(content, list) else ()
    return [block for block in items if isinstance(block, dict) and block.get("type") in kinds]


def _text(content: object) -> str:
    if isinstance(content, str):
        return content.strip()
    blocks = _blocks(content, "text", "input_text", "output_text")
    return "\n".join(block["text"] for block in blocks).strip()


def _args(given: object) -> object:
    if not isinstance(given, str):
        return {} if given is None else given
    try:
        return json.loads(given or "{}", parse_constant=lambda _: None)
    except (ValueError, RecursionError):
        return given


def _instant(given: object) -> int | None:
    try:
        at = datetime.fromisoformat(str(given))
    except ValueError:
        return None
    return round(at.replace(tzinfo=at.tzinfo or UTC).timestamp() * 1000)
