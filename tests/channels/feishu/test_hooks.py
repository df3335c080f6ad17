import json

import pytest

from midwatch.channels.feishu.hooks import Hooks
from tests.channels.feishu.fake import KEY, TOKEN, sealed, signed
from tests.channels.feishu.rest import BOT, GROUP
from tests.channels.support import second_inbox
from tests.support.server import FakeServer


@pytest.fixture
async def hooked(unattached, rig):
    unattached.events, unattached.is_pushing = "webhook", False
    async with FakeServer() as spare:  # only for its port
        await spare.stop()
        rig.hook_url = f"{spare.url}/hooks/feishu"
        await unattached.attach(rig, head=f'hooks_listen = "127.0.0.1:{spare.port}"\n')
        yield unattached


async def call(rig, body, headers=None):
    async with rig.http.post(rig.hook_url, headers=headers, data=body) as response:
        return response.status, await response.json()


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
    body = (
        b'{"encrypt": "eSZjeJYqhrmj8JDypHO0J0DPvJHDJIfx75bxSqMQ1IgWo48Z9TsTA6vSmnk0MRQukgh'
        b"panSxnoXmoUndsbjdV6biwukms9NHhMcdhfUPBy6UVMO3pmfpaeMiT7p2xZ80Wizabi8XAUfj+jUFl1D"
        b'SOw=="}'
    )
    headers = {
        "X-Lark-Request-Timestamp": "1800001000",
        "X-Lark-Request-Nonce": "77",
        "X-Lark-Signature": "4b51ac027f844f4f5f3664621a3752748cfa5714220e0903161b7ba8e40bdf65",
    }
    hooks = Hooks(KEY, TOKEN, clock)
    assert hooks.is_signed(headers, body) and hooks.decrypt(body)["schema"] == "2.0"


async def test_another_node_knows_a_thread_that_began_after_its_start(hooked, rig, clock):
    async def push(inbox, text, **more):
        body = sealed(hooked.event(hooked.items[said := hooked.write(text, GROUP, **more)]))
        headers = signed(body, clock.now_ms() // 1000)
        await rig.parts.routes.channels["feishu"].hook(headers, body.encode(), inbox)
        return said

    first, second = rig.parts.inboxes["feishu"], await second_inbox(rig, "feishu")
    root = await push(first, "chatter")
    await push(first, "@_user_1 look", parent=root, in_thread=True, mentions=[BOT])
    await push(second, "and this", parent=root)
    await rig.until_states("silent", "answered", "answered")
