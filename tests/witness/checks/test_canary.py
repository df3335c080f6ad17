import pytest
from aiohttp import web

import midwatch
from midwatch.core.errors import ConfigError
from tests.support.checks import Watched, codes
from tests.support.model import completion
from tests.support.rig import OPERATOR, READ, for_ever


def through(rig, token=OPERATOR, more=""):
    toml = f'kind = "canary"\nurl = "{rig.service.url}"\ntoken = "{token}"\n{more}'
    return Watched(rig.folder, rig.clock, toml)


def direct(folder, clock, model):
    return Watched(folder, clock, f'kind = "canary"\nurl = "{model.url}/v1"\nmodel = "m"')


async def test_the_code_must_come_back_through_the_gateway(rig):
    watched = through(await rig.start(""))
    assert (await watched()).verdict == "ok" and watched.check.every_s == 3_600
    rig.reply = lambda turn: turn.history[-1].reply
    assert codes(await watched()) == ["canary-failed"]


async def test_a_failed_turn_leaves_no_dead_letter(rig):
    await rig.start("[turns]\nattempts = 1")
    rig.reply = lambda turn: 1 / 0
    (found,) = (await through(rig)()).findings
    assert "division by zero" in found.evidence
    assert await rig.states() == ["cancelled"]


async def test_a_hung_turn_is_a_failure_and_is_taken_back(rig):
    await rig.start("")
    rig.reply = for_ever
    (found,) = (await through(rig, more='timeout = "3s"')()).findings
    assert "was running after 2 s" in found.evidence
    assert await rig.states() == ["cancelled"]


async def test_nothing_is_queued_for_an_agent_that_is_down(rig, clock):
    def away(turn):
        raise midwatch.AgentDown("nobody is there")

    rig.reply = away
    await (await rig.start("")).submit("hello")
    await clock.until(rig.problems)
    assert codes(await through(rig)()) == ["canary-failed"]
    assert len(await rig.all()) == 1


async def test_a_wrong_token_is_unknown_and_a_stopped_gateway_a_failure(rig):
    watched = through(await rig.start(""), READ)
    assert (await watched()).verdict == "unknown"
    await rig.stop()
    assert codes(await watched()) == ["canary-failed"]


async def test_each_code_is_fresh_and_no_session_grows_for_ever(tmp_path, clock, model):
    watched = direct(tmp_path, clock, model)
    for _ in range(45):
        assert (await watched()).verdict == "ok"
        clock.skip(3_600)
    sessions = [headers["X-Hermes-Session-Id"] for headers in model.headers]
    assert max(map(sessions.count, sessions)) == 20
    assert len({str(request) for request in model.requests}) == 45


@pytest.mark.parametrize(
    "answer",
    [
        lambda asked: completion(f"Could not answer: {asked}", "error"),
        lambda asked: completion(asked, hermes={"failed": True}),
        lambda asked: completion(asked, headers={"X-Hermes-Completed": "false"}),
        lambda asked: completion(f"⚠️ No reply: {asked}"),
        lambda asked: completion("No response from OpenClaw."),
        lambda asked: completion(None),
        lambda asked: web.json_response({"error": {"message": asked}}),
        lambda asked: web.Response(status=502, text=asked),
    ],
)
async def test_an_error_fails_even_with_a_200_and_the_code_in_it(tmp_path, clock, model, answer):
    model.answer = lambda request, body: answer(body["messages"][0]["content"])
    assert codes(await direct(tmp_path, clock, model)()) == ["canary-failed"]


async def test_an_endpoint_needs_its_model(tmp_path, clock):
    with pytest.raises(ConfigError, match="`model`"):
        Watched(tmp_path, clock, 'kind = "canary"\nurl = "http://localhost/v1"\ntoken = "abc"')
