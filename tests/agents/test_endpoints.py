"""The openai, hermes and openclaw agents, against a local endpoint."""

import asyncio
import itertools
from base64 import b64encode

import pytest
from aiohttp import web

from midwatch import Attachment
from tests.support.model import chunk, completion, stream
from tests.support.rig import replies
from tests.support.server import drop

KEY = "key-that-must-stay-secret"


def table(model, kind="openai", more=""):
    name = 'model = "m"' if kind == "openai" else ""
    return f'[agent]\nkind = "{kind}"\nurl = "{model.url}/v1"\napi_key = "{KEY}"\n{name}\n{more}\n'


async def test_each_request_begins_with_the_one_before_through_pictures_silence_and_restarts(
    rig, model
):
    answers = iter(["one\u2028line", "NO_REPLY", "three", "four"])
    model.answer = lambda *_: next(answers)
    await rig.start(table(model, more='system = "Be brief."'))
    assert replies(await rig.ask("hello")) == ["one\u2028line"]
    files = [Attachment("p.png", b"png", "image/png"), Attachment("n.txt", "é".encode("utf-16"))]
    await rig.ask("look", attachments=[*files, Attachment("a.zip", b"\0\1")])
    await rig.ask("again")
    await rig.stop()
    await rig.start()
    await rig.ask("last")
    sent = [request["messages"] for request in model.requests]
    assert all(later[: len(earlier)] == earlier for earlier, later in itertools.pairwise(sent))
    assert [message["role"] for message in sent[-1]] == [
        "system",
        *["user", "assistant"] * 3,
        "user",
    ]
    text, picture = sent[1][-1]["content"]
    assert "é" in text["text"] and "could not be passed on" in text["text"]
    assert picture["image_url"]["url"] == "data:image/png;base64,cG5n"
    assert model.headers[0]["Authorization"] == f"Bearer {KEY}"


HERMES_FAILED = {"headers": {"X-Hermes-Completed": "false"}, "hermes": {"failed": True}}


@pytest.mark.parametrize(
    ("kind", "answer", "reason"),
    [
        ("openai", lambda r: completion(""), "empty"),
        ("openai", lambda r: completion(None), "empty"),
        ("openai", lambda r: web.json_response({"choices": []}), "empty"),
        ("openai", lambda r: web.json_response({"error": {"message": "overloaded"}}), "overloaded"),
        ("openai", lambda r: completion("Let me look", "tool_calls"), "tool_calls"),
        ("openai", lambda r: stream(chunk("half an ans")), "ended early"),
        ("openai", lambda r: stream(chunk("half an ans"), "[DONE]"), "ended early"),
        ("openai", lambda r: stream(chunk("so"), {"error": {"message": "cut"}}, "[DONE]"), "cut"),
        ("openai", lambda r: stream(chunk("Error!"), chunk(finish="error")), "is error"),
        ("openai", lambda r: stream(chunk("half"), '{"choi'), "not a chat completion"),
        ("openai", lambda r: web.Response(text="<html>Log in</html>"), "not a chat completion"),
        ("openai", lambda r: web.Response(), "ended early"),
        ("openai", lambda r: web.Response(status=500, text=f"bad {KEY}"), "500: bad [secret]"),
        ("openai", lambda r: web.Response(status=404), "agent.url"),
        ("openai", drop, "connection broke"),
        ("hermes", lambda r: completion("API call failed", "error", **HERMES_FAILED), "API call"),
        ("hermes", lambda r: completion("Partial", **HERMES_FAILED), "did not complete"),
        ("hermes", lambda r: completion("⚠️ No reply: the model was empty"), "did not complete"),
        ("openclaw", lambda r: completion("No response from OpenClaw."), "had no reply"),
        ("openclaw", lambda r: web.json_response({"error": {"message": "x"}}, status=502), "502"),
    ],
)
async def test_a_failure_is_a_failure_whatever_its_status(rig, model, kind, answer, reason):
    model.answer = lambda request, _: answer(request)
    await rig.start(table(model, kind))
    message = await rig.outcome(await rig.submit("hello"), within_s=30)
    assert (message.state, message.replies, len(model.requests)) == ("failed", (), 3)
    assert reason in message.reason


async def test_an_answer_cut_at_the_length_limit_says_so(rig, model):
    model.answer = lambda *_: completion("It began", "length")
    await rig.start(table(model))
    (text,) = replies(await rig.ask("hello"))
    assert text.startswith("It began") and "cut short" in text


async def test_an_endpoint_that_is_down_shows_before_any_message_and_costs_no_attempts(
    rig, model, clock
):
    await model.stop()
    await rig.start(table(model))
    await clock.settle()
    assert await rig.problems() == ["agent-down"]
    message_id = await rig.submit("hello")
    await clock.run(200)
    await model.start()
    message = await rig.outcome(message_id, within_s=1)
    assert (message.state, message.attempts, len(message.notices)) == ("answered", 1, 1)


@pytest.mark.parametrize("status", [401, 402, 429, 503])
async def test_an_endpoint_that_turns_us_away_costs_no_attempts_and_is_not_hammered(
    rig, model, clock, status
):
    model.answer = lambda *_: web.Response(status=status, headers={"Retry-After": "10"})
    await rig.start(table(model))
    message_id = await rig.submit("hello")
    await clock.run(120)
    assert "agent-down" in await rig.problems()
    assert len(model.requests) < 20
    model.answer = lambda *_: "at last"
    assert (await rig.outcome(message_id)).attempts == 1


async def test_hermes_gets_only_the_new_message_and_its_session_is_followed(rig, model):
    model.answer = lambda *_: completion("hi", headers={"X-Hermes-Session-Id": "compressed"})
    await rig.start(table(model, "hermes"))
    await rig.ask("one", "../a b")
    await rig.stop()
    await rig.start()
    await rig.ask("two", "../a b")
    await rig.ask("three", "../a_b")
    first, followed, other = (headers["X-Hermes-Session-Id"] for headers in model.headers)
    assert followed == "compressed" and first != other and first.replace("-", "").isalnum()
    assert model.requests[1]["messages"] == [{"role": "user", "content": "two"}]


async def test_hermes_gets_the_same_key_after_our_crash_and_a_new_one_after_its_failure(
    rig, model, clock
):
    answers = iter([asyncio.Event().wait(), completion("failed", "error"), "fine"])
    model.answer = lambda *_: next(answers)
    await rig.start(table(model, "hermes"))
    message_id = await rig.submit("hello")
    await clock.settle()
    await rig.crash()
    await rig.start()
    assert replies(await rig.outcome(message_id)) == ["fine"]
    first, second, third = (headers["Idempotency-Key"] for headers in model.headers)
    assert first == second != third


async def test_hermes_pictures_become_files_and_text_that_it_would_cut_is_refused(rig, model):
    model.answer = lambda *_: f"Here: ![image](data:image/png;base64,{b64encode(b'png').decode()})"
    await rig.start(table(model, "hermes"))
    text, picture = (await rig.ask("draw")).replies
    assert (text.text, picture.attachment.size) == ("Here:", 3)
    assert "65,536" in (await rig.ask("x" * 70_000)).reason
    assert len(model.requests) == 1


async def test_openclaw_gets_a_session_for_each_conversation(rig, model):
    await rig.start(table(model, "openclaw"))
    for conversation in ("a", "a", "b"):
        await rig.ask("hello", conversation)
    first, second, other = (headers["x-openclaw-session-key"] for headers in model.headers)
    assert first == second != other
    assert {request["model"] for request in model.requests} == {"openclaw"}


@pytest.mark.parametrize("variable", ["HTTP_PROXY", "all_proxy"])
async def test_the_proxy_in_the_environment_is_used_unless_bypassed(
    rig, model, monkeypatch, variable
):
    # The endpoint plays the proxy too. The agent's own port is bound, and refuses connections.
    closed = type(model)()
    monkeypatch.setenv(variable, model.url)
    await rig.start(table(closed))
    assert replies(await rig.ask("hello")) == ["re: hello"]
    assert model.headers[0]["Host"] == f"127.0.0.1:{closed.port}"
    await rig.stop()
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    await rig.start()
    await rig.clock.settle()
    assert await rig.problems() == ["agent-down"]
    await closed.__aexit__()


async def test_a_history_too_long_for_the_model_is_halved_once_and_then_grows_again(rig, model):
    refusal = {"error": {"message": "maximum context length exceeded"}}
    model.answer = lambda _, body: (
        web.json_response(refusal, status=400) if len(str(body)) > 16_000 else "r" * 1_000
    )
    await rig.start(table(model))
    answered = [await rig.ask(f"question {number}") for number in range(30)]
    assert {(message.state, message.attempts) for message in answered} == {("answered", 1)}
    assert len(model.requests) == 31
    assert all(len(request["messages"]) > 2 for request in model.requests[1:])
