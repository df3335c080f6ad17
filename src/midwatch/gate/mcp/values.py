"""A tool's result as the one value that the gate checks and stores, and back again."""

import json
import logging
from typing import Any

from midwatch.core.errors import describe
from midwatch.core.logs import log
from midwatch.gate.mcp.link import Json, part
from midwatch.gate.results import parsed, schema_breaches
from midwatch.gate.wire import META_BYTES, Outcome


def outcome(tool: Json, result: Json) -> Outcome:
    if result.get("resultType", "complete") != "complete":
        return Outcome(unknown=f"it gave a result of type {result['resultType']!r}")
    blocks, structured = blocks_of(result), result.get("structuredContent")
    if result.get("isError"):
        return Outcome(error=text_of(blocks) or "it did not say why")
    if breach := _breach(tool, structured):
        return Outcome(unknown=f"its result breaks its own outputSchema: {breach}")
    if structured is not None:
        value = _value(tool, structured, text_of(blocks))
    elif all(block.get("type") == "text" for block in blocks):
        value = text_of(blocks)
    else:
        value = {"content": blocks}
    meta = part(result, "_meta")
    return Outcome(
        result=value, meta=meta if meta and len(json.dumps(meta)) <= META_BYTES else None
    )


def _value(tool: Json, structured: Any, text: str) -> object:
    if _is_wrapped(tool, structured):
        return structured["result"]
    # Rules see the same either way, and from the text a repeat gets both back to the letter.
    return text if part(tool, "outputSchema") and parsed(text) == structured else structured


def repeated(tool: Json, value: Any) -> Json | None:
    """None if the tool can no longer give it, as when its schema has changed."""
    if not part(tool, "outputSchema"):
        if isinstance(value, str):
            return {"content": [_text(value)]}
        if (blocks := blocks_of(value)) and value == {"content": blocks}:
            return {"content": blocks}
    structured = {"result": value} if _is_wrapped(tool, {"result": value}) else parsed(value)
    if _breach(tool, structured):
        return None
    text = value if isinstance(value, str) else json.dumps(value, indent=2, ensure_ascii=False)
    is_structured = part(tool, "outputSchema") or isinstance(value, dict)
    return {"content": [_text(text)]} | ({"structuredContent": structured} if is_structured else {})


def error(words: str, own: Json | None = None) -> Json:
    """The gate's words; and after them, whatever they leave out of the tool's `own` error."""
    more = [block for block in blocks_of(own) if not _is_within(block, words)]
    return {"content": [_text(words), *more], "isError": True}


def blocks_of(result: object) -> list[Json]:
    content = result.get("content") if isinstance(result, dict) else None
    listed = content if isinstance(content, list) else []
    return [block for block in listed if isinstance(block, dict) and "type" in block]


def text_of(blocks: list[Json]) -> str:
    return "\n".join(block["text"] for block in blocks if isinstance(block.get("text"), str))


def _text(text: str) -> Json:
    return {"type": "text", "text": text}


def _is_within(block: Json, words: str) -> bool:
    return block["type"] == "text" and text_of([block]).rstrip(".") in words


def _is_wrapped(tool: Json, structured: object) -> bool:
    """The Python SDK puts a string or a list in {"result": ...}, which would hide an empty one."""
    declared = part(part(tool, "outputSchema"), "properties")
    return isinstance(structured, dict) and declared.keys() == structured.keys() == {"result"}


def _breach(tool: Json, structured: object) -> str | None:
    if not (schema := part(tool, "outputSchema")):
        return None
    if structured is None:
        return "it has no structuredContent"
    try:
        return next(schema_breaches(schema, structured), None)
    except Exception as fault:  # noqa: BLE001 (a foreign schema, such as with JavaScript's patterns)
        log(logging.WARNING, "mcp.schema_unusable", tool=tool.get("name"), error=describe(fault))
        return None
