"""Each provider's way of counting tokens, told by its shape and turned into ours."""

from midwatch.core.usage import Usage
from midwatch.meter.loose import Json, count, items, table

_OTEL = "gen_ai.usage."


def read(said: Json) -> Usage | None:
    """None where nothing was counted. Some servers say that with zeros."""
    if "prompt_tokens" in said:
        usage = _openai(said, "prompt_tokens", "completion_tokens")
    elif "input_tokens_details" in said:
        usage = _openai(said, "input_tokens", "output_tokens")
    elif _OTEL + "input_tokens" in said:
        usage = _open_telemetry({key.removeprefix(_OTEL): value for key, value in said.items()})
    else:
        usage = _anthropic(said)
    return usage if usage and usage.prompt else None


def _anthropic(said: Json) -> Usage | None:
    """Its input leaves the cached tokens out, and its own totals leave out a compaction."""
    steps = [table(step) for step in items(said.get("iterations"))] or [said]

    def total(name: str) -> int | None:
        found = [n for step in steps if (n := count(step, name)) is not None]
        return sum(found) if found else count(said, name)

    if (tokens := total("input_tokens")) is None:
        return None
    written = total("cache_creation_input_tokens")
    for_an_hour = count(table(said.get("cache_creation")), "ephemeral_1h_input_tokens")
    return Usage(
        input=tokens,
        cache_read=total("cache_read_input_tokens"),
        cache_write=written,
        cache_write_1h=min(for_an_hour or 0, written or 0),
        output=total("output_tokens"),
        web_searches=count(table(said.get("server_tool_use")), "web_search_requests") or 0,
    )


def _openai(said: Json, prompt: str, completion: str) -> Usage | None:
    if (tokens := count(said, prompt)) is None:
        return None
    # Some give the same count under two names.
    flat = said | table(said.get(f"{prompt}_details"))
    read = count(flat, "prompt_cache_hit_tokens", "cached_tokens", "cache_read_input_tokens")
    written = count(flat, "cache_write_tokens", "cache_creation_input_tokens")
    output = count(said, completion)
    if (total := count(said, "total_tokens")) is not None:  # some count reasoning only there
        output = max(output or 0, total - tokens)
    return _from_inclusive(tokens, read, written, output)


def _open_telemetry(said: Json) -> Usage | None:
    if (tokens := count(said, "input_tokens")) is None:
        return None
    written = count(said, "cache_write.input_tokens", "cache_creation.input_tokens")
    read = count(said, "cache_read.input_tokens")
    return _from_inclusive(tokens, read, written, count(said, "output_tokens"))


def _from_inclusive(
    tokens: int, read: int | None, written: int | None, output: int | None
) -> Usage:
    cached = (read or 0) + (written or 0)
    # More than the whole: this server follows Anthropic, and has left them out already.
    uncached = tokens - cached if cached <= tokens else tokens
    return Usage(input=uncached, cache_read=read, cache_write=written, output=output)
