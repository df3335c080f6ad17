import json

import pytest
from aiohttp import web
from hypothesis import given, settings
from hypothesis import strategies as st

from midwatch.core.usage import NANO, Usage
from midwatch.meter import estimates, prompts, usage
from midwatch.meter.prices import Prices
from midwatch.meter.replies import Reading
from midwatch.meter.settings import Price
from tests.meter import provider as fake
from tests.meter.support import CHAT
from tests.support.clock import START_MS

SHAPES = {
    "anthropic": {
        "input_tokens": 3,
        "cache_read_input_tokens": 40,
        "cache_creation_input_tokens": 12_304,
        "output_tokens": 550,
    },
    "chat": {
        "prompt_tokens": 12_347,
        "prompt_tokens_details": {"cached_tokens": 40, "cache_write_tokens": 12_304},
        "completion_tokens": 550,
        "completion_tokens_details": {"reasoning_tokens": 500},
        "total_tokens": 12_897,
    },
    "responses": {
        "input_tokens": 12_347,
        "input_tokens_details": {"cached_tokens": 40, "cache_write_tokens": 12_304},
        "output_tokens": 550,
    },
    "both names, and reasoning only in the total": {
        "prompt_tokens": 12_347,
        "prompt_cache_hit_tokens": 40,
        "prompt_tokens_details": {"cached_tokens": 40},
        "cache_creation_input_tokens": 12_304,
        "completion_tokens": 50,
        "total_tokens": 12_897,
    },
    "compaction": {
        "input_tokens": 1,
        "cache_read_input_tokens": 40,
        "output_tokens": 50,
        "iterations": [
            {"input_tokens": 2, "cache_creation_input_tokens": 12_304, "output_tokens": 500},
            {"input_tokens": 1, "cache_read_input_tokens": 40, "output_tokens": 50},
        ],
    },
    **{
        f"otel {write}": {
            "gen_ai.usage.input_tokens": 12_347,
            "gen_ai.usage.cache_read.input_tokens": 40,
            f"gen_ai.usage.{write}.input_tokens": 12_304,
            "gen_ai.usage.output_tokens": 550,
        }
        for write in ("cache_write", "cache_creation")
    },
}


def usd(said, model, url=""):
    tariff = Prices(url).of(model, at=START_MS)
    return tariff and tariff.nano(usage.read(said)) / NANO


@pytest.mark.parametrize("shape", SHAPES)
def test_equal_usage_in_any_shape_gives_equal_totals(shape):
    """Field case 35."""
    found = usage.read(SHAPES[shape])
    assert (found.input, found.cache_read, found.cache_write, found.output) == (3, 40, 12_304, 550)
    assert round(usd(SHAPES[shape], "claude-3-7-sonnet-20250219"), 4) == 0.0544


def test_prices_follow_the_provider_the_lifetime_and_the_size():
    million = {"input_tokens": 10**6, "output_tokens": 0}
    hour = {"input_tokens": 0, "cache_creation_input_tokens": 1_000}
    hour["cache_creation"] = {"ephemeral_1h_input_tokens": 1_000}
    assert usd(hour, "claude-sonnet-4-5") == 0.006
    assert usd(million, "claude-sonnet-4-5") == 6
    assert usd(million, "gpt-4o") == usd(million, "openai/gpt-4o") == 2.5
    assert usd(million, "text-embedding-3-small") == 0.02
    assert usd(million, "gpt-4o", "https://api.anthropic.com") is None
    assert usd(million, "qwen3") is None


@pytest.mark.parametrize("model", ["free-writes", "sonar-pro"])
def test_a_reservation_covers_cheap_writes_and_a_fee_for_each_request(model):
    prices = {"free-writes": Price(input=3, output=15, cache_write=0)}
    tariff = Prices("https://api.perplexity.ai", prices).of(model, at=START_MS)
    reserved = tariff.at_most(estimates.Estimate(model, 1_000, 100, False, {}))
    assert reserved == pytest.approx(tariff.nano(Usage(input=1_000, output=100)), abs=1)


@pytest.mark.parametrize(
    ("model", "dollars"), [("qwen/qwen3", 1), ("QWEN/Qwen4", 2), ("q1", 3), ("q2", 4), ("r[1m]", 5)]
)
def test_an_own_price_is_found_in_any_letter_case_and_by_name_before_pattern(model, dollars):
    given = {"Qwen/Qwen3": 1, "qwen/qwen[34]*": 2, "q1": 3, "q[12]": 4, "r[1m]": 5}
    prices = Prices(own={name: Price(input=n, output=0) for name, n in given.items()})
    assert prices.of(model, at=START_MS).nano(Usage(input=10**6)) == dollars * NANO


async def test_a_reply_that_cannot_be_read_is_recorded_all_the_same(site, provider, monkeypatch):
    nested = b'{"content":' + b"[" * 600 + b"]" * 600 + b"}"
    provider.answer = lambda *_: web.Response(body=nested, content_type="text/plain")
    await site.ask()
    await site.report()
    monkeypatch.setattr(usage, "read", lambda _: 1 / 0)
    await site.ask()
    report = await site.report()
    assert report.calls == 2
    assert [(each.error, each.count) for each in report.failures] == [
        ("its reply could not be read", 1)
    ]


async def reply_with(site, provider, said, model):
    provider.answer = lambda *_: web.json_response(fake.completion("Hi", said, model))
    await site.post(CHAT, {"model": model, "messages": []})
    return await site.report()


@pytest.mark.parametrize("said", [None, {}, {"prompt_tokens": 0, "completion_tokens": 0}])
async def test_missing_usage_is_unknown(site, provider, said):
    report = await reply_with(site, provider, said, "gpt-4o")
    assert (report.calls, report.unknown_usage, report.failed) == (1, 1, 0)
    assert (report.input_tokens, report.output_tokens, report.usd) == (None, None, None)


async def test_an_unknown_price_is_unknown_until_the_config_gives_one(unstarted, provider):
    prices = 'prices."llama*" = { input = 1, output = 2, cache_read = 0 }\n'
    site = await unstarted.start(prices + "prices.llama-free = { input = 0, output = 0 }")
    for model in ("qwen3", "llama3", "llama-free"):
        report = await reply_with(site, provider, SHAPES["chat"], model)
    found = {row.name: (row.usd, row.unknown_price) for row in report.by_model}
    assert found == {"qwen3": (None, 1), "llama3": (0.013407, 0), "llama-free": (0, 0)}


async def test_the_cost_that_a_router_reports_is_believed(site, provider):
    report = await reply_with(site, provider, SHAPES["chat"] | {"cost": 0.25}, "some/model")
    assert report.usd == 0.25


@settings(max_examples=30)
@given(st.lists(st.integers(0, 900), max_size=12), st.sampled_from(["\n", "\r\n", "\r"]))
def test_a_stream_reads_the_same_however_it_is_cut(cuts, newline):
    events = fake.message_events("é\u2028", SHAPES["anthropic"])
    lines = [f"data: {json.dumps(each, ensure_ascii=False)}" for each in events]
    lines[0] = lines[0].replace(", ", f",{newline}data: ")  # an event may take several
    stream = (newline * 2).join([": waiting", "data: keep-alive", *lines]).encode()
    reading, edges = Reading(), [0, *sorted(cuts or range(len(stream))), len(stream)]
    for start, end in zip(edges, edges[1:], strict=False):  # noqa: RUF007
        reading.feed(stream[start:end])
    reading.end()
    assert (reading.failure, reading.usage) == (None, usage.read(SHAPES["anthropic"]))


_KEYS = """model messages input system tools role content type text cache_control ttl usage choices
delta message error response prompt_tokens input_tokens iterations source cost function name"""
_KINDS = ["assistant", "system", "tool_result", "image", "text", "error", "message_stop", ""]
_JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(-1, 9) | st.sampled_from(_KINDS),
    lambda inner: (
        st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(_KEYS.split()), inner)
    ),
    max_leaves=15,
)


@settings(max_examples=50)
@given(st.dictionaries(st.sampled_from(_KEYS.split()), _JSON, max_size=5))
def test_no_json_is_too_odd_to_read(body):
    assert prompts.read("up", body).prompt.upstream == "up"
    assert estimates.read(body, json.dumps(body).encode(), 1).input_tokens > 0
    for head in (b"", b"data: "):
        reading = Reading()
        reading.feed(head + json.dumps(body).encode())
        reading.end()
        assert reading.usage is None or reading.usage.prompt > 0
