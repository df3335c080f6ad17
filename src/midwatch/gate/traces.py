"""Files of recorded runs: their bytes, and which of their values are runs."""

import gzip
import json
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from midwatch.core.errors import InvalidInput, NotFound, TooLarge
from midwatch.core.files import open_stream
from midwatch.core.paths import exists, is_dir, is_file
from midwatch.core.toml import decode_text, require_text

MOST_BYTES = 512 * 1024 * 1024  # of one file, unpacked
_SUFFIXES = (".json", ".jsonl", ".ndjson")
_LISTS = ("traj", "messages", "input")
_WHAT = "tau-bench or tau2-bench results, or OpenAI or Anthropic messages"


class Run(NamedTuple):
    name: str
    reward: float | None
    messages: list[Any]
    context: dict[str, Any]


def read(path: Path) -> Iterator[Run]:
    """A folder stands for the JSON files in it. Raises InvalidInput, naming the file and line."""
    if not exists(path):
        raise NotFound(f"{path} does not exist")
    files = sorted(filter(_is_trace, path.rglob("*"))) if is_dir(path) else [path]
    count = 0
    for file in files:
        label = f"{file.relative_to(path)}: " if is_dir(path) else ""
        for number, run in enumerate(_runs(_values(file), file, lenient=is_dir(path)), 1):
            count += 1
            yield run._replace(name=label + (run.name or f"run {number}"))
    if not count:
        raise InvalidInput(f"{path} holds no runs. It must hold {_WHAT}")


def _is_trace(path: Path) -> bool:
    name = path.name.lower().removesuffix(".gz")
    return is_file(path) and name.endswith(_SUFFIXES) and not name.startswith(".")


def _text(file: Path) -> str:
    too_large = TooLarge(f"{file} holds more than {MOST_BYTES:,} bytes. Split it into a folder")
    try:
        with open_stream(file, MOST_BYTES) as raw:
            source = gzip.GzipFile(fileobj=raw) if raw.peek(2).startswith(b"\x1f\x8b") else raw
            if (head := source.peek(64)).startswith(b"PK\x03\x04"):
                raise InvalidInput(f"{file} is a zip file. Unpack it, and name the folder")
            require_text(head, file)
            data = source.read(MOST_BYTES + 1)
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise InvalidInput(f"{file} is a damaged or cut-off gzip file ({error})") from None
    except TooLarge:
        raise too_large from None
    if len(data) > MOST_BYTES:
        raise too_large
    return decode_text(data, file)


def _values(file: Path) -> list[Any]:
    """One JSON value, or many, however they are spread over lines."""
    text, values, at = _text(file), list[Any](), 0
    decoder = json.JSONDecoder(parse_constant=lambda _: None)
    while True:
        while at < len(text) and text[at] in " \t\r\n\ufeff\x1a":
            at += 1
        if at == len(text):
            return values
        try:
            value, at = decoder.raw_decode(text, at)
        except json.JSONDecodeError as error:
            where = f"line {error.lineno:,}, column {error.colno:,}"
            cut = " The file seems to be cut off." if not text[error.pos :].strip() else ""
            raise InvalidInput(f"{file}: {where} is not JSON: {error.msg}.{cut}") from None
        except (RecursionError, ValueError):
            raise InvalidInput(
                f"{file}: a value is nested too deeply, or is far too long"
            ) from None
        values.append(value)


def _runs(values: list[Any], file: Path, *, lenient: bool) -> Iterator[Run]:
    """A list of messages is one run, and a list of anything else is a list of runs. Among a
    folder's files, one may be only an index."""
    if any(map(is_message, values)):
        yield Run("", None, values, {})
        return
    for number, value in enumerate(values, 1):
        inner = value.get("simulations") if isinstance(value, dict) else value
        if isinstance(inner, list):
            yield from _runs(inner, file, lenient=False)
        elif run := _run(value, f"{file}: item {number:,}"):
            yield run
        elif not (lenient and len(values) == 1):
            raise InvalidInput(f"{file}: item {number:,} has no messages. It must hold {_WHAT}")


def is_message(value: object) -> bool:
    """A log may wrap each in a record of its own."""
    if not isinstance(value, dict) or any(isinstance(value.get(key), list) for key in _LISTS[:2]):
        return False
    inner = value.get("message")
    is_item = str(value.get("type")).endswith(("_call", "_call_output"))
    return "role" in value or is_item or (isinstance(inner, dict) and "role" in inner)


def _run(value: object, where: str) -> Run | None:
    if not isinstance(value, dict):
        return None
    messages = next((value[key] for key in _LISTS if isinstance(value.get(key), list)), None)
    if messages is None:
        return None
    messages = [*messages, *_reply(value)]
    info = value.get("reward_info")
    reward = info.get("reward") if isinstance(info, dict) else value.get("reward")
    if not isinstance(reward, int | float | None):
        raise InvalidInput(f"{where}: its reward must be a number, and is {str(reward)[:40]!r}")
    labels = (f"{key} {value[key]}" for key in ("task_id", "trial") if value.get(key) is not None)
    name = ", ".join(labels).replace("task_id", "task") or str(value.get("id") or "")
    context = value.get("context")
    return Run(name[:100], reward, messages, context if isinstance(context, dict) else {})


def _reply(record: dict[str, Any]) -> list[Any]:
    """A log of a request may hold the API's answer beside it, and with that the last calls."""
    reply = inner if isinstance(inner := record.get("response"), dict) else record
    if isinstance(choices := reply.get("choices"), list):
        return [choice for choice in choices[:1] if is_message(choice)]
    if isinstance(output := reply.get("output"), list):
        return list(filter(is_message, output))
    return [reply] if reply is not record and is_message(reply) else []
