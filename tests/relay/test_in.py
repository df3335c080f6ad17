import asyncio

import pytest

from midwatch.core.errors import ConfigError
from tests.relay.support import config, inbound, states, texts
from tests.support.rig import AGENT, HEAD
from tests.support.telegram import BOT, TOKEN, error


async def test_every_kind_of_update_is_stored_and_served_as_it_came(relay, telegram, agent, clock):
    first = telegram.push("hello \ud83d \x00", chat=77)
    updates = [
        first,
        telegram.push("/stop"),
        telegram.push(photo=[{"file_id": "a"}], media_group_id="g"),
        telegram.push(photo=[{"file_id": "b"}], media_group_id="g"),
        telegram.push_update(edited_message=first["message"]),
        telegram.press(first["message"], "yes"),
        telegram.push_update(message={"nonsense": True}),
        telegram.push_update(not_invented_yet={"chat": {"id": 5}, "message_id": 10**30}),
        *(telegram.push("beep", **{"from": {"id": 9, "is_bot": True}}) for _ in range(8)),
    ]
    await clock.run(1)
    assert telegram.pending == [] and await states(relay) == ["queued"] * len(updates)
    assert await agent.take() == updates


async def test_an_update_is_handed_over_only_when_a_later_poll_confirms_it(relay, telegram, agent):
    update = telegram.push("hello")
    assert await agent.poll(offset=0) == await agent.poll(offset=update["update_id"]) == [update]
    await relay.crash()
    await relay.start()
    assert await states(relay) == ["queued"]
    assert await agent.poll() == []
    await relay.crash()
    await relay.start()
    assert await agent.poll(offset=0) == [] and await states(relay) == ["running"]


async def test_an_update_that_telegram_offers_twice_is_served_once(relay, telegram, agent):
    sent = [telegram.push("hello"), telegram.press(telegram.message("menu"), "yes")]
    assert await agent.take() == sent
    await relay.crash()
    telegram.pending += sent
    await relay.start()
    assert await agent.take() == [] and telegram.pending == []


async def test_the_agent_cannot_drop_the_backlog(relay, telegram, agent, clock):
    for text in "abc":
        telegram.push(text)
    await clock.run(1)
    await agent.call("deleteWebhook", drop_pending_updates=True)
    await agent.call("setWebhook", url="", drop_pending_updates=True)
    assert await agent.poll(offset=-1) == []
    assert texts(await agent.poll(offset=10**9, limit=2)) == ["a", "b"]
    assert texts(await agent.take()) == ["c"]
    assert telegram.tries("deleteWebhook", "setWebhook") == []


async def test_ids_that_start_again_lower_lose_and_repeat_nothing(relay, telegram, agent, clock):
    telegram.push("before")
    await clock.run(30)
    telegram.update_ids = iter([3])
    telegram.push("after")
    await clock.run(30)
    agent.listen()
    await clock.run(1)
    assert texts(agent.got) == ["before", "after"] and await states(relay) == ["running"] * 2


async def test_a_poll_waits_for_an_update_except_the_first_after_a_boot(
    relay, telegram, agent, clock
):
    for _ in range(2):
        await agent.boot()
        began = clock.monotonic()
        assert await agent.poll(timeout=30) == [] and clock.monotonic() == began
        assert await agent.poll(timeout=30.0) == [] and clock.monotonic() == began + 30
    old, new = (asyncio.create_task(agent.request("getUpdates", timeout=30)) for _ in range(2))
    await clock.run(1)
    telegram.push("hello")
    await clock.run(0.2)
    assert sorted(task.result()[0] for task in (old, new)) == [200, 409]


async def test_a_backlog_that_is_too_old_is_held_until_the_operator_says(
    rig, telegram, agent, clock
):
    await rig.start(config(telegram))
    telegram.push("stale", date=clock.now_ms() // 1000 - 90_000)
    telegram.push("fresh")
    assert texts(await agent.take()) == ["fresh"]
    stale, _ = await inbound(rig)
    assert stale.state == "held" and "too old" in stale.reason
    assert "waited so long" in telegram.shows()[0]
    await rig.store.retry(stale.id)
    for _ in range(3):  # below its offset, which proves nothing until it changes
        assert texts(await agent.poll(offset=12)) == ["stale"]
    assert await agent.poll(offset=12) == []


async def test_telegram_is_asked_for_the_kinds_that_the_agent_wants(relay, telegram, agent, clock):
    await clock.run(1)
    assert "allowed_updates" not in telegram.tries("getUpdates")[-1].params
    await agent.poll(allowed_updates='["message", "message_reaction"]')
    await clock.run(30)
    asked = telegram.tries("getUpdates")[-1].params["allowed_updates"]
    assert asked == ["message", "message_reaction"]


async def test_other_calls_and_downloads_pass_through(relay, telegram, agent):
    telegram.files["cat"] = picture = bytes(range(256)) * 4_000
    path = (await agent.call("getFile", file_id="cat"))["file_path"]
    assert await relay.call("GET", f"/file/bot{TOKEN}/{path}", None) == (200, picture)
    status, body = await agent.request("getFile", file_id="huge")
    assert (status, body["description"]) == (400, "Bad Request: file is too big")
    await relay.call("GET", f"/bot{TOKEN}/answerCallbackQuery?callback_query_id=q&text=%2B", None)
    assert telegram.calls[-1].params == {"callback_query_id": "q", "text": "+"}
    await telegram.stop()
    status, body = await agent.request("getFile", file_id="cat")
    assert (status, body["ok"]) == (502, False) and TOKEN not in body["description"]


async def test_what_comes_before_a_send_works_while_telegram_is_down(relay, telegram, agent, clock):
    await clock.run(1)
    telegram.fault = lambda call: error(502, "Bad Gateway")
    assert await agent.call("getMe") == BOT
    assert await agent.call("sendChatAction", chat_id=1, action="typing") is True
    telegram.fault = lambda call: error(401, "Unauthorized")
    assert (await agent.request("getMe"))[0] == 401


async def test_only_the_configured_token_is_served_and_from_afar_only_with_the_key(relay, telegram):
    async def status(path, **headers):
        return (await relay.call("GET", path, None, headers=headers))[0]

    afar = {"X-Forwarded-For": "198.51.100.7"}
    assert await status("/bot1:other/getMe") == await status("/file/bot1:other/a") == 401
    assert await status(f"/bot{TOKEN}/getMe", **afar) == 403
    assert await status(f"/key/wrong/bot{TOKEN}/getMe") == 403
    assert await status(f"/bot{TOKEN}/getMe", Origin="https://example.org") == 403
    assert await status(f"/key/{AGENT}/bot{TOKEN}/getMe", **afar) == 200
    assert await status(f"/bot{TOKEN}/a%2FgetUpdates") == 404


async def test_what_a_relay_cannot_do_is_refused_with_the_reason(relay, agent):
    status, body = await agent.request("setWebhook", url="https://example.org/hook")
    assert status == 400 and "poll" in body["description"]
    status, body = await relay.call("POST", "/v1/messages", json={"conversation": "c", "text": "x"})
    assert status == 400 and "relay" in body["error"]
    form = "multipart/form-data; boundary="
    field = f'Content-Disposition: form-data; name="_charset_"\r\n\r\n{"u" * 32}'
    charsets = [(form + mark, f"--{mark}\r\n{field}\r\n--{mark}--") for mark in ("x", "x" * 32)]
    for kind, data in (("application/json", "[1]"), (form + "x", "junk"), *charsets):
        path, headers = f"/bot{TOKEN}/sendMessage", {"Content-Type": kind}
        status, body = await relay.call("POST", path, None, headers=headers, data=data)
        assert (status, body["ok"]) == (400, False)


@pytest.mark.parametrize(
    ("toml", "words"),
    [
        ("", "needs a .channels.telegram"),
        ("rerun = true", "rerun needs"),
        ('notices = ["("]', "not a regular expression"),
        ('notices = ["a|"]', "matches every text"),
        ('[channels.telegram]\ntoken = "1:a"\nproxy = "ftp://a"', "socks5"),
        ('[channels.telegram]\ntoken = "1:a"\napi_url = "http://localhost:8700"', "is this relay"),
    ],
)
async def test_a_mistake_in_the_config_is_named(rig, toml, words):
    rig.file.write_text(HEAD.replace(":0", ":8700") + f'[agent]\nkind = "relay"\n{toml}')
    with pytest.raises(ConfigError, match=words):
        await rig.start()


async def test_stopping_hands_over_what_it_holds_and_leaves_nothing_twice(
    relay, telegram, agent, clock
):
    for text in "ab":
        telegram.push(text)
    await agent.poll(limit=1)
    relay.service.stop()
    await clock.run(1)
    late = telegram.push("c")
    assert texts(await agent.take()) == ["b"]
    agent.listen()
    await clock.run(15)
    await agent.say("both")
    await agent.die()
    await clock.until(relay.task.done)
    assert telegram.shows() == ["both"] and telegram.pending == [late]
    await relay.start()
    assert (await states(relay))[:2] == ["answered"] * 2


async def test_what_was_being_stored_as_it_stopped_is_confirmed_too(relay, telegram, clock):
    def stop(entries):
        if entries[0].event == "message.queued":
            relay.service.stop()

    relay.store.feed.listen(stop)
    telegram.push("a")
    await clock.until(relay.task.done)
    assert telegram.pending == []
    await relay.start()


async def test_an_id_that_no_store_could_hold_is_a_fault_and_no_crash(relay, telegram, clock):
    telegram.push("a")["update_id"] = 2**63
    await clock.run(14)
    assert await relay.problems() == ["channel-down"]


async def test_what_is_left_when_the_gateway_stops_being_a_relay_waits_for_a_person(
    relay, telegram, agent, clock
):
    telegram.fault = lambda call: error(502, "x") if call.method == "sendMessage" else None
    telegram.push("left")
    await agent.say("unsent", chat=2)
    await relay.crash()
    await relay.start(config(telegram).replace('"relay"', '"echo"'))
    await clock.run(5)
    assert sorted(await relay.states()) == ["failed", "held"]
