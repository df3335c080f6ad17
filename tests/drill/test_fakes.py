"""The fake Telegram and the fake model, as clients meet them."""

import asyncio
import json

import aiohttp
import pytest

from midwatch.drill.history import Ask, History, Said
from midwatch.drill.model import Model
from midwatch.drill.telegram import TOKEN, Telegram

A, B = "AAAAAAAA", "BBBBBBBB"


@pytest.fixture
async def history():
    history = History()
    history.asks = {token: Ask(token, 5, 0) for token in (A, B)}
    return history


@pytest.fixture
async def api(history):
    telegram = Telegram(history, 100)
    await telegram.open()

    async def api(method, **options):
        async with aiohttp.request("POST", f"{telegram.url}/bot{TOKEN}/{method}", **options) as got:
            return got.status, (await got.json()).get("result")

    api.telegram = telegram
    yield api
    await telegram.close()


@pytest.fixture
async def call(history):
    model = Model(history)
    await model.open()

    async def call(path, *turns, **body):
        messages = [{"role": role, "content": text} for role, text in turns]
        url = f"{model.url}/v1/{path}"
        async with aiohttp.request("POST", url, json={"messages": messages, **body}) as got:
            return await got.text()

    call.model = model
    yield call
    await model.close()


async def test_an_update_is_kept_until_a_later_poll_confirms_it(api, history):
    for ask in history.asks.values():
        api.telegram.deliver(ask, "hello")
    for options in ({}, {"params": {"offset": 100}}):
        assert [each["update_id"] for each in (await api("getUpdates", **options))[1]] == [100, 101]
    assert len((await api("GETUPDATES", data={"offset": "101"}))[1]) == 1
    await api("deleteWebhook", data={"drop_pending_updates": "true"})
    assert (await api("getUpdates"))[1] == []


async def test_a_second_poller_ends_the_first_with_409(api, history):
    first = asyncio.create_task(api("getUpdates", json={"timeout": 30}))
    await history.until(lambda: api.telegram.polls, 30)
    assert ((await api("getUpdates"))[0], (await first)[0]) == (200, 409)


async def test_a_preview_counts_once_when_it_is_whole_and_not_when_it_is_deleted(api, history):
    _, sent = await api("sendMessage", json={"chat_id": "5", "text": "Here you are: REP"})
    await api("sendMessageDraft", json={"chat_id": 5, "text": f"REPLY{A}"})
    assert history.answers(history.asks[A]) == []
    which = {"chat_id": 5, "message_id": sent["message_id"]}
    for status in (200, 400):
        assert (await api("editMessageText", json=which | {"text": f"REPLY{A}"}))[0] == status
    assert len(history.answers(history.asks[A])) == 1
    await api("deleteMessage", json=which)
    assert history.answers(history.asks[A]) == []


@pytest.mark.parametrize(
    "message",
    [
        {"chat_id": 5, "text": " "},
        {"chat_id": 5, "text": "x" * 4097},
        {"chat_id": 6, "text": "x"},
        {},
    ],
)
async def test_what_telegram_would_refuse_is_refused(api, history, message):
    assert ((await api("sendMessage", json=message))[0], history.said) == (400, {})


def streamed(text):
    return [json.loads(line[6:]) for line in text.splitlines() if line.startswith("data: {")]


async def test_both_dialects_give_the_same_answer_whole_or_streamed(call):
    turn, wanted = ("user", f"ASK{A}"), f"Here you are: REPLY{A}"
    assert (
        json.loads(await call("chat/completions", turn))["choices"][0]["message"]["content"]
        == wanted
    )
    assert json.loads(await call("messages", turn))["content"][0]["text"] == wanted
    choices = [e["choices"][0] for e in streamed(await call("chat/completions", turn, stream=True))]
    assert "".join(choice["delta"].get("content", "") for choice in choices) == wanted
    events = streamed(await call("messages", turn, stream=True))
    assert "".join(event.get("delta", {}).get("text", "") for event in events) == wanted
    assert (choices[-1]["finish_reason"], events[-1]["type"]) == ("stop", "message_stop")


async def test_the_model_answers_what_is_open_and_never_repeats_itself_unasked(call):
    merged = await call("messages", ("user", f"ASK{A}"), ("user", f"ASK{B}"), ("user", "context"))
    assert f"REPLY{A} REPLY{B}" in merged
    done = (("user", f"ASK{A}"), ("assistant", f"REPLY{A}"))
    assert "REPLY" not in await call("messages", *done, ("user", "You were restarted."))
    assert f"REPLY{A}" in await call("messages", *done, ("user", f"ASK{A}"))


async def test_the_model_does_not_answer_an_old_message_that_is_only_quoted(call, history):
    history.said[1] = Said(history.asks[A].chat, f"REPLY{A}", 0, 0)
    said = await call("messages", ("user", f"ASK{B}"), ("user", f"Earlier: ASK{A}"))
    assert f"REPLY{B}" in said and f"REPLY{A}" not in said
