import json

import pytest

from midwatch.channels.feishu.hooks import Hooks
from tests.channels.feishu.fake import KEY, TOKEN, sealed, signed


@pytest.fixture
async def hooked(unattached, rig):
    unattached.events, unattached.is_pushing = "webhook", False
    await unattached.attach(rig)
    return unattached


async def call(rig, body, headers=None):
    return await rig.call("POST", "/hooks/feishu", None, headers, data=body)


async def test_the_challenge_needs_the_key_and_the_token_but_no_signature(hooked, rig):
    ask = {"type": "url_verification", "challenge": "c1", "token": TOKEN}
    assert await call(rig, sealed(ask)) == (200, {"challenge": "c1"})
    wrong = (sealed(ask | {"token": "x"}), sealed(ask, "other"), json.dumps(ask), '{"encrypt": ""}')
    answers = [await call(rig, body) for body in wrong]
    assert answers == [(401, answers[0][1])] * 4


async def test_only_a_signed_fresh_event_with_the_token_is_stored(hooked, rig, clock):
    event, now_s = hooked.event(hooked.items[hooked.write("one")]), clock.now_ms() // 1000
    body = sealed(event)
    other = sealed(event | {"header": event["header"] | {"token": "x"}})
    for data, headers in [
        (body, None),
        (body, signed(body, now_s, "other")),
        (body + " ", signed(body, now_s)),
        (body, signed(body, now_s - 9 * 3_600)),
        (body, signed(body, now_s + 600)),
        (other, signed(other, now_s)),
    ]:
        assert (await call(rig, data, headers))[0] == 401
    assert await rig.all() == []
    assert (await call(rig, body, signed(body, now_s - 7 * 3_600)))[0] == 200
    assert (await call(rig, "odd", signed("odd", now_s)))[0] == 200
    assert [state for _, state in await hooked.outcomes()] == ["answered", "rejected"]


async def test_calls_that_never_arrive_are_taken_and_reported(hooked, clock):
    hooked.write("@_user_1 one", "oc_group", mentions=["ou_agent"])
    for _ in range(2):
        clock.skip(300)
        await clock.run(1)
    assert await hooked.outcomes() == [("one", "answered")] and "did not push" in hooked.problems()


async def test_it_opens_what_lark_oapi_opens(clock):
    """lark-oapi 1.7.5 accepted this very call."""
    body, headers = b'BODY', HEADERS
    hooks = Hooks(KEY, TOKEN, clock)
    assert hooks.is_signed(headers, body) and hooks.decrypt(body)["schema"] == "2.0"
