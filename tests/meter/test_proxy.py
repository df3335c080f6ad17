import asyncio
import gzip
import json

import aiohttp
import anthropic
import openai
import pytest
from aiohttp import web
from yarl import URL

from midwatch.meter import proxy
from tests.meter import provider as fake
from tests.meter.provider import sse
from tests.meter.support import CHAT, GPT, MESSAGES, RESPONSES, SONNET, Talk
from tests.support.rig import AGENT
from tests.support.server import drop

HELLO = [{"role": "user", "content": "Hello"}]
USAGE = {"input_tokens": 100, "output_tokens": 20}
CHAT_USAGE = {"prompt_tokens": 100, "completion_tokens": 20}


async def failures(site):
    return [(each.outcome, each.error) for each in (await site.report()).failures]


async def test_the_official_sdks_work_unchanged(site, provider):
    async with (
        anthropic.AsyncAnthropic(base_url=site.url, api_key="key-one") as claude,
        openai.AsyncOpenAI(base_url=f"{site.url}/v1", api_key="key-two") as gpt,
    ):
        asked = {"model": SONNET, "max_tokens": 50, "messages": HELLO}
        texts = [(await claude.messages.create(**asked)).content[0].text]
        async with claude.messages.stream(**asked) as stream:
            texts.append(await stream.get_final_text())
        chat, asked = gpt.chat.completions, {"model": GPT, "messages": HELLO}
        texts.append((await chat.create(**asked)).choices[0].message.content)
        chunks = await chat.create(**asked, stream=True, stream_options={"include_usage": True})
        texts.append("".join([c.delta.content or "" async for k in chunks for c in k.choices]))
        texts.append((await gpt.responses.create(model=GPT, input="Hello")).output_text)
        events = await gpt.responses.create(model=GPT, input="Hello", stream=True)
        texts.append([event async for event in events][-1].response.output_text)
        assert [model.id async for model in await gpt.models.list()] == [GPT]
    assert texts == ["Done."] * 6
    report = await site.report()
    assert (report.calls, report.failed, report.output_tokens) == (6, 0, 60)
    billed = sum(each.get("input_tokens") or each["prompt_tokens"] for each in provider.billed)
    assert report.input_tokens == billed
    assert "key-one" in str(provider.requests[0][0].headers.values())
    assert provider.requests[2][0].headers["Authorization"] == "Bearer key-two"


async def test_the_sdks_show_a_refusal_and_do_not_retry_it(unstarted, provider):
    site = await unstarted.start("daily_budget_usd = 0.0001")
    async with (
        anthropic.AsyncAnthropic(base_url=site.url, api_key="k") as claude,
        openai.AsyncOpenAI(base_url=f"{site.url}/v1", api_key="k") as gpt,
    ):
        with pytest.raises(anthropic.APIStatusError) as first:
            await claude.messages.create(model=SONNET, max_tokens=50, messages=HELLO)
        with pytest.raises(openai.APIStatusError) as second:
            await gpt.chat.completions.create(model=GPT, messages=HELLO)
    assert (first.value.status_code, first.value.body["error"]["type"]) == (402, "billing_error")
    assert (second.value.status_code, second.value.code) == (402, "over_budget")
    assert "models.up.daily_budget_usd" in second.value.message
    assert ([each.count for each in (await site.report()).refused], provider.requests) == ([2], [])


async def test_bytes_headers_and_queries_pass_unchanged(site, provider):
    said = b'{ "choices":[{"message":{"content":"\\u00e9"}}],\n"usage":{"prompt_tokens":5}}  '
    provider.answer = lambda *_: web.Response(body=said, headers={"Request-Id": "r1"}, status=201)
    body = b'{"messages" : [],  "model":"gpt-4o", "x": 1.50, "half": "\\ud83d"}'
    headers = {"Anthropic-Beta": "b", "X-Midwatch-Lane": "l", "Cookie": "console=1"}
    url = URL(f"{site.url}/v1/chat/completions?a=%2F&b=c+d", encoded=True)
    async with site.rig.http.post(url, data=body, headers=headers) as response:
        assert (response.status, await response.read()) == (201, said)
        assert response.headers["Request-Id"] == "r1"
    ((request, raw),) = provider.requests
    assert (raw, request.raw_path) == (body, "/v1/chat/completions?a=%2F&b=c+d")
    assert request.headers["Host"] == provider.url.removeprefix("http://")
    assert [name in request.headers for name in headers] == [True, False, False]
    assert [row.name for row in (await site.report()).by_model] == [GPT]


async def test_each_event_arrives_before_the_next_is_written(site, provider):
    heard = asyncio.Event()

    async def slowly(request, raw):
        response = web.StreamResponse()
        await response.prepare(request)
        for event in fake.message_events("Hi", USAGE):
            await response.write(f"data: {json.dumps(event)}\n\n".encode())
            await heard.wait()
            heard.clear()
        return response

    provider.answer = slowly
    async with site.rig.http.post(site.url + MESSAGES, json={"model": SONNET}) as response:
        while b"message_stop" not in await response.content.readuntil(b"\n\n"):
            heard.set()
    report = await site.report()
    assert (report.calls, report.failed, report.output_tokens) == (1, 0, 20)


async def test_compressed_bodies_are_read(site, provider):
    packed = gzip.compress(json.dumps(fake.message("Hi", USAGE)).encode())
    zipped = {"Content-Encoding": "gzip", "Content-Type": "application/json"}
    provider.answer = lambda *_: web.Response(body=packed, headers=zipped)
    body = json.dumps({"model": SONNET, "messages": HELLO}).encode()
    path = f"/models/up{MESSAGES}"
    _, said = await site.rig.call("POST", path, None, zipped, data=gzip.compress(body))
    assert (said["usage"], provider.requests[0][1]) == (USAGE, body)
    assert (await site.report()).input_tokens == 100


async def test_other_paths_pass_through_and_are_no_calls(site, provider):
    provider.answer = lambda request, raw: web.Response(body=request.method.encode() + raw)
    for method, path, body in [
        ("POST", "/v1/messages/count_tokens", b"{}"),
        ("POST", "/v1/files", b"x" * 9_000_000),
        ("POST", "/v1/threads/t/messages", b"{}"),
        ("GET", "/v1/chat/completions", b""),
        ("DELETE", "/v1/files/a%2Fb", b""),
        ("GET", "", b""),
    ]:
        found = await site.rig.call(method, f"/models/up{path}", None, data=body or None)
        assert found == (200, method.encode() + body)
    assert (await site.report()).calls == 0


async def test_it_forwards_only_to_its_upstream(rig, provider):
    await rig.start(f'[models.up]\nupstream = "{provider.url}/api"')
    elsewhere = {"Location": f"{provider.url}/elsewhere"}
    provider.answer = lambda *_: web.Response(status=307, headers=elsewhere)

    async def status(path):
        url = URL(rig.service.url + path, encoded=True)
        async with rig.http.get(url, allow_redirects=False) as response:
            return response.status

    assert [await status(f"/models/up/{up}/x") for up in ("..", "%2e%2E", "a%2f..")] == [400] * 3
    assert await status("/models/other/v1/models") == 404
    assert await status("/models/up//@other/x") == 307
    assert [request.raw_path for request, _ in provider.requests] == ["/api//@other/x"]


async def test_from_elsewhere_it_needs_the_key(site, provider):
    far, call = {"X-Forwarded-For": "192.0.2.1"}, site.rig.call
    assert (await call("GET", "/models/up/v1/models", None, far))[0] == 403
    assert (await call("GET", "/key/wrong/models/up/v1/models", None, far))[0] == 403
    assert (await call("GET", "/models/up/v1/models", None, {"Origin": "http://a.test"}))[0] == 403
    assert (await call("GET", f"/key/{AGENT}/models/up/v1/models", None, far))[0] == 200
    assert [request.path for request, _ in provider.requests] == ["/v1/models"]


async def test_no_key_and_no_text_is_stored_or_logged(site, provider, caplog):
    caplog.set_level("DEBUG", "midwatch")
    talk = Talk(site)
    talk.system[0] += " SYSTEM-MARK"
    talk.tools[0]["description"] += " TOOL-MARK"
    await talk.add("USER-MARK").send()
    error = {"error": {"message": "KEY-MARK is wrong: USER-MARK", "code": "USER-MARK"}}
    provider.answer = lambda *_: web.json_response(error, status=401)
    await site.ask("USER-MARK", headers={"X_Api_Key": "KEY-MARK"})
    assert await failures(site) == [("failed", "HTTP 401")]
    await site.rig.stop()
    kept = b"".join(file.read_bytes() for file in site.rig.folder.glob("gateway-state/*.*"))
    assert b"search" in kept
    assert b"-MARK" not in kept + caplog.text.encode()


def _whole(body):
    return web.json_response(body)


OVERLOADED = {"type": "error", "error": {"type": "overloaded_error", "message": "Busy"}}
FAILED = fake.response("", None) | {"status": "failed", "error": {"code": "server_error"}}
INSIDE, EMPTY, CUT = "an error inside HTTP 200: ", "an empty reply", "the reply was cut short"
FAULTS = {
    "no body": (web.Response, EMPTY),
    "no content": (lambda: _whole(fake.message("", USAGE) | {"content": []}), EMPTY),
    "blank text": (lambda: _whole(fake.completion(" \n", CHAT_USAGE)), EMPTY),
    "empty stream": (lambda: sse(*fake.message_events("", USAGE)), EMPTY),
    "empty response": (lambda: sse(*fake.response_events("", USAGE)), EMPTY),
    "error body": (lambda: _whole({"error": {"code": 502, "message": "x"}}), INSIDE + "502"),
    "error event": (
        lambda: sse(*fake.message_events("Hi", USAGE)[:3], OVERLOADED),
        INSIDE + "overloaded_error",
    ),
    "response.failed": (
        lambda: sse({"type": "response.failed", "response": FAILED}),
        INSIDE + "server_error",
    ),
    "flat error": (lambda: sse({"type": "error", "code": "timeout"}), INSIDE + "timeout"),
    "no message_stop": (lambda: sse(*fake.message_events("Hi", USAGE)[:-1]), CUT),
    "no finish_reason": (lambda: sse(fake.completion_events("Hi", None)[0]), CUT),
    "no response.completed": (lambda: sse(*fake.response_events("Hi", USAGE)[:-1]), CUT),
    "half a body": (lambda: web.Response(text='{"choices": [{"mes'), CUT),
    "overloaded": (lambda: web.json_response(OVERLOADED, status=529), "HTTP 529: overloaded_error"),
}


async def test_what_only_looks_like_success_is_a_failure(site, provider):
    for name, (make, error) in FAULTS.items():
        before = {each.error: each.count for each in (await site.report()).failures}
        provider.answer = lambda *_, make=make: make()
        async with site.rig.http.post(site.url + CHAT, json={"model": name}) as response:
            assert (response.status, await response.read()) == (make().status, make().body or b"")
        after = {each.error: each.count for each in (await site.report()).failures}
        assert after == before | {error: before.get(error, 0) + 1}, name


async def test_a_tool_call_or_a_silence_is_metered_and_is_no_failure(site, provider):
    called = fake.completion(None, CHAT_USAGE)
    called["choices"][0]["message"]["tool_calls"] = [{"id": "1", "function": {"name": "f"}}]
    used = fake.message("", USAGE) | {"content": [{"type": "tool_use", "name": "f", "input": {}}]}
    for body in (called, used, fake.message("NO_REPLY", USAGE)):
        provider.answer = lambda *_, body=body: _whole(body)
        await site.ask()
    report = await site.report()
    assert (report.calls, report.failed, report.output_tokens) == (3, 0, 60)


async def _begin_a_stream(request):
    response = web.StreamResponse()
    await response.prepare(request)
    await response.write(sse(*fake.message_events("Hi", USAGE)[:3]).body)
    return response


async def test_a_broken_stream_breaks_for_the_caller_too(site, provider):
    heard = asyncio.Event()

    async def breaking(request, raw):
        await _begin_a_stream(request)
        await heard.wait()
        return drop(request)

    provider.answer = breaking
    async with site.rig.http.post(site.url + MESSAGES, json={"model": SONNET}) as response:
        await response.content.readany()
        heard.set()
        with pytest.raises(aiohttp.ClientPayloadError):
            await response.read()
    report = await site.report()
    assert (report.failed, report.input_tokens, report.output_tokens) == (1, 100, None)


async def test_a_caller_that_leaves_ends_the_call_upstream_too(site, provider):
    ended = asyncio.Event()

    async def endless(request, raw):
        try:
            await _begin_a_stream(request)
            await asyncio.Event().wait()
        finally:
            ended.set()

    provider.answer = endless
    response = await site.rig.http.post(site.url + MESSAGES, json={"model": SONNET})
    await response.content.readany()
    response.close()
    await ended.wait()
    assert await failures(site) == [("abandoned", "the caller went away")]


async def test_an_upstream_that_is_down_gives_a_502_and_costs_nothing(site, provider):
    await provider.stop()
    status, said = await site.ask()
    assert (status, said["error"]["type"]) == (502, "api_error")
    assert await failures(site) == [("failed", "the upstream could not be reached")]
    assert (await site.report()).usd == 0


async def test_a_502_does_not_repeat_a_key_in_the_query(site, provider):
    def garble(request, _):
        request.transport.write(b"no HTTP\r\n\r\n")
        return web.Response()

    provider.answer = garble
    status, said = await site.post(f"{CHAT}?key=hush", {})
    assert (status, "hush" in said["error"]["message"]) == (502, False)


async def test_a_request_past_the_limit_is_refused(site, provider, monkeypatch):
    monkeypatch.setattr(proxy, "REQUEST_BYTES", 1_000)
    status, said = await site.ask("x" * 1_000)
    assert (status, said["error"]["type"], provider.requests) == (413, "request_too_large", [])


async def test_a_stopping_gateway_lets_a_call_finish(site, provider):
    release = asyncio.Event()

    async def slow(*_):
        await release.wait()
        return _whole(fake.message("Hi", USAGE))

    provider.answer = slow
    asking = asyncio.create_task(site.ask())
    await provider.wait_for(lambda: provider.requests)
    site.rig.service.stop()
    await site.rig.clock.run(10)
    release.set()
    assert (await asking)[0] == 200
    await site.rig.task
    await site.rig.start()
    assert ((report := await site.report()).calls, report.failed) == (1, 0)


@pytest.mark.parametrize("path", [MESSAGES, CHAT, RESPONSES])
async def test_a_body_of_any_shape_is_passed_on_and_recorded(site, provider, path):
    provider.answer = lambda *_: web.Response(status=400)
    bodies = [b"", b"[]", b"\xff\xfe", b'{"model": 1, "messages": 2, "tools": [3], "n": -1}']
    bodies += [b'{"messages":' + b"[" * 9_000 + b"]" * 9_000 + b"}", b'{"model": "a\\u0000b"}']
    for body in bodies:
        assert (await site.rig.call("POST", f"/models/up{path}", None, data=body))[0] == 400
    assert [raw for _, raw in provider.requests] == bodies
    assert (await site.report()).failed == len(bodies)
