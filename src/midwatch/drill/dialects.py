"""A model's reply in OpenAI's and Anthropic's shapes, whole or as a stream of events."""

import json
from typing import Any, NamedTuple

TOOL = "drill_probe"  # no agent has it, so calling it does nothing
_CALL_ID = "call_drill"
_PIECE_CHARS = 12


class Reply(NamedTuple):
    text: str = ""
    calls_tool: bool = False

    def pieces(self) -> list[str]:
        return [self.text[at : at + _PIECE_CHARS] for at in range(0, len(self.text), _PIECE_CHARS)]


def _event(data: object, name: str | None = None) -> str:
    return (f"event: {name}\n" if name else "") + f"data: {json.dumps(data)}\n\n"


class OpenAI:
    _USAGE = {"prompt_tokens": 100, "completion_tokens": 10, "total_tokens": 110}  # noqa: RUF012

    def _envelope(self, kind: str, choices: list[Any], model: str) -> dict[str, object]:
        return {"id": "drill", "object": kind, "created": 0, "model": model, "choices": choices}

    def _calls(self, reply: Reply) -> dict[str, object]:
        function = {"name": TOOL, "arguments": "{}"}
        call = {"index": 0, "id": _CALL_ID, "type": "function", "function": function}
        return {"tool_calls": [call]} if reply.calls_tool else {}

    def whole(self, reply: Reply, model: str) -> object:
        content = None if reply.calls_tool else reply.text
        message = {"role": "assistant", "content": content, **self._calls(reply)}
        finish = "tool_calls" if reply.calls_tool else "stop"
        choice = {"index": 0, "message": message, "finish_reason": finish}
        return self._envelope("chat.completion", [choice], model) | {"usage": self._USAGE}

    def events(self, reply: Reply, model: str, request: dict[str, Any]) -> list[str]:
        def chunk(delta: object, finish: str | None = None) -> str:
            choice = {"index": 0, "delta": delta, "finish_reason": finish}
            return _event(self._envelope("chat.completion.chunk", [choice], model))

        usage = self._envelope("chat.completion.chunk", [], model) | {"usage": self._USAGE}
        return [
            chunk({"role": "assistant", "content": "", **self._calls(reply)}),
            *(chunk({"content": piece}) for piece in reply.pieces()),
            chunk({}, "tool_calls" if reply.calls_tool else "stop"),
            *([_event(usage)] if request.get("stream_options") else []),
            "data: [DONE]\n\n",
        ]

    def error(self, message: str) -> object:
        return {"error": {"message": message, "type": "server_error", "code": None}}


class Anthropic:
    def _block(self, reply: Reply, text: str) -> dict[str, object]:
        if reply.calls_tool:
            return {"type": "tool_use", "id": _CALL_ID, "name": TOOL, "input": {}}
        return {"type": "text", "text": text}

    def whole(self, reply: Reply, model: str) -> dict[str, object]:
        return {
            "id": "drill",
            "type": "message",
            "role": "assistant",
            "model": model,
            "content": [self._block(reply, reply.text)] if any(reply) else [],
            "stop_reason": "tool_use" if reply.calls_tool else "end_turn",
            "stop_sequence": None,
            "usage": {"input_tokens": 100, "output_tokens": 10},
        }

    def events(self, reply: Reply, model: str, request: dict[str, Any]) -> list[str]:
        whole = self.whole(reply, model)
        deltas = [{"type": "text_delta", "text": piece} for piece in reply.pieces()]
        deltas += [{"type": "input_json_delta", "partial_json": "{}"}] * reply.calls_tool
        block: list[tuple[str, dict[str, object]]] = [
            ("content_block_start", {"index": 0, "content_block": self._block(reply, "")}),
            *(("content_block_delta", {"index": 0, "delta": delta}) for delta in deltas),
            ("content_block_stop", {"index": 0}),
        ]
        end = {"stop_reason": whole["stop_reason"], "stop_sequence": None}
        steps: list[tuple[str, dict[str, object]]] = [
            ("message_start", {"message": whole | {"content": [], "stop_reason": None}}),
            *(block if any(reply) else []),
            ("message_delta", {"delta": end, "usage": {"output_tokens": 10}}),
            ("message_stop", {}),
        ]
        return [_event({"type": name, **data}, name) for name, data in steps]

    def error(self, message: str) -> object:
        return {"type": "error", "error": {"type": "api_error", "message": message}}
