"""The tool calls in a run's messages, whichever API's shapes those have."""

import json
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import UTC
from typing import Any

from midwatch.core import timing
from midwatch.core.errors import InvalidInput
from midwatch.gate.traces import Run, is_message

_FOREIGN_CALL = re.compile(r"(tool|function).?call|toolUse")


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
    """What might hide a call is refused, since a run with no calls breaks no rule."""
    reader = _Reader()
    for step, item in enumerate(run.messages, 1):
        if is_message(item):
            try:
                reader.read(step, item)
            except (AttributeError, KeyError, TypeError):
                raise InvalidInput(f"{run.name}: step {step} is in no shape that we know") from None
            except InvalidInput as error:
                raise InvalidInput(f"{run.name}: step {step} {error}") from None
        # Others, such as a summary or a thought, are passed over.
        elif not (isinstance(item, dict) and "type" in item) or item.get("tool_calls"):
            raise InvalidInput(f"{run.name}: step {step} is not a message: it has no `role`")
    if run.messages and not any(map(is_message, run.messages)):
        raise InvalidInput(f"{run.name}: none of its steps is a message with a `role`")
    return reader.calls


class _Reader:
    def __init__(self) -> None:
        self.calls: list[Call] = []
        self._waiting: list[Call] = []  # of the latest reply
        self._by_id: defaultdict[object, list[Call]] = defaultdict(list)
        self._said = Said()
        self._is_speaking = False
        self._reply: object = None
        self._user_text = ""

    def read(self, step: int, item: dict[str, Any]) -> None:
        message = item if "role" in item or "message" not in item else item["message"]
        role, kind, content = message.get("role"), str(message.get("type")), message.get("content")
        if role == "assistant" or kind.endswith("_call"):
            self._assistant(step, message, _instant(item.get("timestamp")))
            return
        self._is_speaking = False
        if kind.endswith("_call_output"):
            self._answer(message.get("call_id"), message.get("output"), False)
        elif role in ("tool", "function"):
            for each in message.get("tool_messages") or [message]:
                if each.get("requestor") != "user":
                    name = each.get("tool_call_id") or each.get("id")
                    self._answer(name, each.get("content"), each.get("error") is True)
        elif role == "user":
            self._results(content)
            if (text := _text(content)) or not (
                message.get("tool_calls") or self._waiting or _blocks(content, "tool_result")
            ):
                self._user_text = text
        elif role not in ("system", "developer"):
            raise InvalidInput(f"has the role {str(role)[:40]!r}, which we do not know")

    def _assistant(self, step: int, message: dict[str, Any], at: int | None) -> None:
        """Two messages in a row are two, unless they are pieces of one reply."""
        is_item = str(message.get("type")).endswith("_call")
        is_piece = (message.get("id") or 0) == self._reply
        if not (self._is_speaking and (is_item or is_piece)):
            self._said, self._waiting = Said(), []
        self._reply, self._is_speaking, said = message.get("id"), True, self._said
        said.texts += filter(None, [_text(message.get("content"))])
        for name, tool, args in _asked(message):
            if not isinstance(tool, str):
                raise TypeError(tool)
            said.calls += 1
            self.calls.append(Call(step, name, tool, _args(args), said, self._user_text, at))
            self._waiting.append(self.calls[-1])
            self._by_id[name].append(self.calls[-1])
        # What the provider has run itself comes with its result.
        self._results(message.get("content"))
        if is_item and "call_id" not in message and message["type"] != "function_call":
            is_error = message.get("error") or message.get("status") == "failed"
            self._answer(message.get("id"), message.get("output"), is_error)

    def _results(self, content: object) -> None:
        for block in _blocks(content, "tool_result"):
            self._answer(block.get("tool_use_id"), block.get("content"), block.get("is_error"))

    def _answer(self, name: object, content: object, is_error: object) -> None:
        """Ids are not unique, so the latest reply's come first. One of no call goes by position."""
        named = self._by_id[name][::-1] if name else []
        own = [each for each in self._waiting if each.id == name]
        for call in (own or [each for each in named if not each.answered] or self._waiting)[:1]:
            if named and call.id != name:
                return  # a second result for one call is not another's
            self._waiting = [each for each in self._waiting if each is not call]
            is_text = isinstance(content, list) and _blocks(content, "text")
            call.answered, call.is_error = True, bool(is_error)
            call.result = _text(content) if is_text else content


def _asked(message: dict[str, Any]) -> Iterator[tuple[object, object, object]]:
    content, kind = message.get("content"), str(message.get("type"))
    for call in [*(message.get("tool_calls") or ()), *filter(None, [message.get("function_call")])]:
        function = call.get("function") or call.get("custom") or call
        yield call.get("id"), function["name"], _given(function)
    for block in _blocks(content, "tool_use"):
        yield block.get("id"), block["name"], block.get("input")
    for block in content if isinstance(content, list) else ():
        if isinstance(block, dict) and _FOREIGN_CALL.match(" ".join(_labels(block))):
            raise InvalidInput("holds a tool call in a shape that we do not know")
    if kind.endswith("_call"):
        tool = message["name"] if kind == "function_call" else message.get("name")
        name = message.get("call_id") or message.get("id")
        yield name, tool or kind.removesuffix("_call"), _given(message)


def _labels(block: dict[str, Any]) -> list[str]:
    return [str(block["type"])] if "type" in block else list(block)


def _given(call: dict[str, Any]) -> object:
    """A custom tool takes one text, which rules see as `input`."""
    if isinstance(text := call.get("input"), str):
        return {"input": text}
    return next((call[key] for key in ("arguments", "args", "input", "action") if key in call), {})


def _blocks(content: object, kind: str) -> list[dict[str, Any]]:
    """With those that differ by a prefix, such as mcp_tool_use or output_text."""
    items = content if isinstance(content, list) else ()
    blocks = (block for block in items if isinstance(block, dict))
    return [block for block in blocks if f"_{block.get('type')}".endswith(f"_{kind}")]


def _text(content: object) -> str:
    if isinstance(content, str):
        return content.strip()
    return "\n".join(block["text"] for block in _blocks(content, "text")).strip()


def _args(given: object) -> object:
    if not isinstance(given, str):
        return {} if given is None else given
    try:
        return json.loads(given or "{}", parse_constant=lambda _: None)
    except (ValueError, RecursionError):
        return given


def _instant(given: object) -> int | None:
    """From ISO 8601, or from seconds or milliseconds since 1970."""
    if re.fullmatch(r"\d{9,10}(\.\d+)?", text := str(given)):
        return round(float(text) * 1000)
    if re.fullmatch(r"\d{12,13}(\.\d+)?", text):
        return round(float(text))
    try:
        at = timing.iso(text)
    except ValueError:
        return None
    return round(at.replace(tzinfo=at.tzinfo or UTC).timestamp() * 1000)
