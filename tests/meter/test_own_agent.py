import pytest
from aiohttp import web

from midwatch.server import config
from tests.meter.support import GPT, prose
from tests.support.rig import notices, replies


def agent(provider, more=""):
    table = f'[agent]\nkind = "openai"\nurl = "{provider.url}/v1"\nmodel = "{GPT}"\n'
    return f'{table}system = "{prose("rules", 1_500)}"\n{more}'


async def test_its_calls_are_metered_with_no_further_config(unstarted, rig, provider):
    await rig.start(agent(provider))
    for text in ("One", "Two", "Three"):
        assert replies(await rig.ask(text, "chat-7")) == ["Done."]
    report = await unstarted.report()
    assert [(row.name, row.calls) for row in report.by_conversation] == [("chat-7", 3)]
    assert (report.output_tokens, report.failed, report.rewrites) == (30, 0, [])
    assert report.cache_read_tokens > 0 < report.usd
    assert (await rig.call("GET", "/models/agent/models", None))[0] == 404


async def test_over_a_lanes_budget_a_message_is_a_dead_letter_and_others_go_on(rig, provider):
    await rig.start(agent(provider, "[meter.lanes.scheduled]\ndaily_budget_usd = 0.001"))
    refused = await rig.ask("Digest", lane="scheduled")
    assert (refused.state, refused.attempts, len(notices(refused))) == ("failed", 1, 1)
    assert "meter.lanes.scheduled.daily_budget_usd" in refused.reason
    assert (await rig.ask("Hello", "other")).state == "answered"
    assert len(provider.billed) == 1


async def test_a_server_that_refuses_to_count_still_answers(unstarted, rig, provider):
    def strict(request, raw):
        provider.answer = None
        return web.json_response({"error": "unknown field: stream_options"}, status=422)

    await rig.start(agent(provider))
    await rig.clock.settle()
    provider.answer = strict
    assert [(await rig.ask(text)).attempts for text in ("One", "Two")] == [1, 1]
    asked = [b"stream_options" in raw for _, raw in provider.requests if raw]
    assert asked == [True, False, False]
    assert (await unstarted.report()).unknown_usage == 2


@pytest.mark.parametrize("url", ["http://h/v1", "http://localhost:8700/models/up/v1"])
def test_it_counts_under_the_upstream_that_it_calls(tmp_path, url):
    tables = f'[agent]\nkind = "openai"\nurl = "{url}"\nmodel = "m"\n'
    tables += '[models.other]\nupstream = "http://h/v"\n[models.up]\nupstream = "http://h"'
    (file := tmp_path / "gateway.toml").write_text(tables)
    loaded = config.load(file)
    assert (loaded.callers["agent"].upstream, loaded.agent.url) == ("up", "http://h/v1")


async def test_a_gateway_that_only_meters_takes_no_message(site):
    status, said = await site.rig.call(
        "POST", "/v1/messages", json={"conversation": "c", "text": "x"}
    )
    assert (status, "has no [agent]" in said["error"]) == (400, True)
