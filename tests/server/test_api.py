import asyncio
import json
from hashlib import sha256
from urllib.parse import quote

import pytest
from prometheus_client.parser import text_string_to_metric_families

from midwatch import Reply
from tests.support.rig import AGENT, OPERATOR, READ, failing, for_ever, telegram_table

HELLO = {"conversation": "demo", "text": "hello"}


async def test_a_message_is_accepted_and_its_reply_can_be_fetched(rig):
    await rig.start("")
    status, accepted = await rig.call("POST", "/v1/messages", json=HELLO)
    assert (status, accepted["state"]) == (202, "queued")
    _, message = await rig.call("GET", f"/v1/messages/{accepted['id']}?wait=30")
    assert (message["id"], message["conversation"], message["state"]) == (
        accepted["id"],
        "demo",
        "answered",
    )
    assert [reply["text"] for reply in message["replies"]] == ["re: hello"]


async def test_a_key_sent_many_times_at_once_is_one_message_and_may_not_be_reused(rig):
    await rig.start("")

    def post(body):
        return rig.call("POST", "/v1/messages", json=body, headers={"Idempotency-Key": "k"})

    answers = await asyncio.gather(*(post(HELLO) for _ in range(20)))
    assert len({(status, body["id"]) for status, body in answers}) == 1
    assert (await post(HELLO | {"conversation": "other"}))[0] == 409
    await rig.until_states("answered")


@pytest.mark.parametrize(
    ("method", "path", "allowed"),
    [
        ("GET", "/-/healthy", {None, "wrong", READ, AGENT, OPERATOR}),
        ("GET", "/-/ready", {None, "wrong", READ, AGENT, OPERATOR}),
        *(
            ("GET", path, {READ, OPERATOR})
            for path in (
                "/metrics",
                "/v1/status",
                "/v1/journal",
                "/v1/messages",
                "/v1/messages/x",
                "/v1/messages/x/story",
                "/v1/files/1",
                "/v1/conversations/c/events?after=x",
            )
        ),
        ("POST", "/v1/sends", {AGENT, OPERATOR}),
        ("POST", "/v1/messages", {OPERATOR}),
        ("POST", "/v1/messages/x/retry", {OPERATOR}),
        ("POST", "/v1/messages/x/cancel", {OPERATOR}),
    ],
)
async def test_each_route_takes_its_own_scope_only(rig, method, path, allowed):
    await rig.start("")
    for token in (None, "wrong", READ, AGENT, OPERATOR):
        status, _ = await rig.call(method, path, token=token)
        refusal = 401 if token in (None, "wrong") else 403
        assert (status not in (401, 403)) if token in allowed else status == refusal


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Host": "evil.example"}, 403),
        ({"Host": "127.0.0.1.evil.example:8700"}, 403),
        ({"Host": "["}, 403),
        ({"Origin": "https://evil.example"}, 403),
        ({"Origin": "http://localhost:3000"}, 403),
        ({"Origin": "null"}, 403),
        ({"Host": "localhost:8700", "Origin": "http://localhost:8700"}, 200),
        ({"Host": "Gateway.Example"}, 200),
    ],
)
async def test_a_foreign_host_or_origin_is_refused_even_with_a_token(rig, headers, status):
    await rig.start('hosts = ["gateway.example"]')
    assert (await rig.call("GET", "/v1/status", headers=headers))[0] == status


@pytest.mark.parametrize(
    ("body", "status", "cause"),
    [
        (b"", 400, "must be JSON"),
        (b"{", 400, "must be JSON"),
        (b"[]", 400, "object"),
        (b"\xff\xff\xff\xff\xff", 400, "must be JSON"),
        (b"[" * 100_000, 400, "must be JSON"),
        ({"text": "hi"}, 400, "conversation"),
        (HELLO | {"text": 5}, 400, "$.text"),
        (HELLO | {"text": " "}, 400, "text is empty"),
        (HELLO | {"text": "a\0b"}, 400, "U+0000"),
        (HELLO | {"text": "\ud83d"}, 400, "U+D83D"),
        (HELLO | {"\ud83d": 1}, 400, "must be JSON"),
        (HELLO | {"txt": "hi"}, 400, "txt"),
        (HELLO | {"lane": "fast"}, 400, "lane"),
        (HELLO | {"conversation": ""}, 400, "conversation is empty"),
        (HELLO | {"conversation": "a\r\nb"}, 400, "control character"),
        (HELLO | {"conversation": "telegram:1"}, 400, "belong to that channel"),
        (HELLO | {"attachments": [{"name": "a", "data": "!"}]}, 400, "base64"),
        (HELLO | {"conversation": "c" * 257}, 413, "256"),
        (HELLO | {"text": "x" * 262_145}, 413, "262,144"),
        (HELLO | {"attachments": [{"name": "a", "data": ""}] * 11}, 413, "limit is 10"),
    ],
    ids=lambda value: ascii(value)[:50],
)
async def test_bad_input_is_refused_with_its_cause_and_nothing_is_stored(
    rig, telegram, body, status, cause
):
    await rig.start(telegram_table(telegram))
    data = body if isinstance(body, bytes) else json.dumps(body)
    got, answer = await rig.call("POST", "/v1/messages", data=data)
    assert (got, await rig.all()) == (status, [])
    assert cause in answer["error"]


@pytest.mark.parametrize(
    ("path", "status"),
    [
        ("/v1/messages/nothing", 404),
        ("/v1/messages/%00%ff", 404),
        ("/v1/messages?state=lost", 400),
        ("/v1/messages?limit=5000", 400),
        ("/v1/journal?after=-1", 400),
        ("/v1/files/" + "9" * 30, 400),
        ("/v1/sends", 405),
        ("/nothing", 404),
    ],
)
async def test_a_bad_address_gets_a_json_error(rig, path, status):
    await rig.start("")
    got, answer = await rig.call("GET", path)
    assert got == status and answer["error"]


async def test_an_oversized_request_is_refused_before_its_body_is_sent(rig):
    await rig.start("")
    reader, writer = await asyncio.open_connection("127.0.0.1", rig.service.url.rpartition(":")[2])
    head = f"Host: localhost\r\nAuthorization: Bearer {OPERATOR}\r\nContent-Length: 9999999999"
    writer.write(f"POST /v1/messages HTTP/1.1\r\n{head}\r\n\r\n".encode())
    assert b" 413 " in await reader.readline()
    writer.close()


async def test_a_chunked_request_is_cut_off_at_the_limit(rig):
    async def chunks():
        for _ in range(9):
            yield b" " * 1024 * 1024

    await rig.start("")
    assert (await rig.call("POST", "/v1/messages", data=chunks()))[0] == 413


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
async def test_json_as_windows_tools_send_it_is_taken(rig, encoding):
    await rig.start("")
    data = json.dumps(HELLO | {"text": "héllo"}, ensure_ascii=False).encode(encoding)
    await rig.call("POST", "/v1/messages", data=data)
    assert (await rig.all())[0].text == "héllo"


async def test_a_file_goes_in_and_comes_back_as_a_download(rig):
    rig.reply = lambda turn: Reply(attachments=turn.attachments)
    await rig.start("")
    file = {"name": 'a".html', "media_type": "text/html", "data": "PGI+"}
    await rig.call("POST", "/v1/messages", json=HELLO | {"attachments": [file]})
    (message,) = await rig.until_states("answered")
    url = f"{rig.service.url}/v1/files/{message.replies[0].attachment.id}"
    async with rig.http.get(url, headers={"Authorization": f"Bearer {READ}"}) as response:
        assert (await response.read(), response.content_type) == (
            b"<b>",
            "application/octet-stream",
        )
        assert response.content_disposition.filename == 'a".html'


async def test_a_conversation_can_be_followed_live_and_resumed(rig):
    name = "team/α:1"
    await rig.start("")
    await rig.ask("earlier", name)
    url = f"{rig.service.url}/v1/conversations/{quote(name, safe='')}/events"

    async def until_answered(response):
        while True:
            lines = (await response.content.readuntil(b"\n\n")).decode().split("\n")
            fields = dict(line.split(": ", 1) for line in lines if line)
            if "data" in fields and (message := json.loads(fields["data"]))["state"] == "answered":
                return fields["id"], message["replies"][0]["text"]

    headers = {"Authorization": f"Bearer {READ}"}
    async with rig.http.get(url, headers=headers) as response:
        assert (await until_answered(response))[1] == "re: earlier"
        await rig.submit("elsewhere", "other")
        await rig.submit("two\n\nlines", name)
        last_id, text = await until_answered(response)
        assert text == "re: two\n\nlines"
    await rig.call("POST", "/v1/sends", json={"conversation": name, "text": "missed"})
    async with rig.http.get(url, headers=headers | {"Last-Event-ID": last_id}) as response:
        assert (await until_answered(response))[1] == "missed"
        await rig.stop()
        await response.read()  # the stream ends cleanly with the gateway


async def test_a_witness_can_check_the_chain_and_list_open_work_with_the_read_token(rig):
    await rig.start("")
    await rig.ask("private words")
    rig.reply = for_ever
    waiting = await rig.submit("open")
    await rig.clock.settle()
    previous, after = "", 0
    while (page := (await rig.call("GET", f"/v1/journal?after={after}&limit=2", READ))[1])[
        "entries"
    ]:
        for entry in page["entries"]:
            fields = [
                entry[key] or "" for key in ("node", "seq", "at", "event", "message", "detail")
            ]
            previous = sha256("\n".join(map(str, [previous, *fields])).encode()).hexdigest()
            assert previous == entry["hash"] and "private" not in str(entry)
            after = entry["seq"]
    assert (after, previous) == (page["chain"]["head_seq"], page["chain"]["head_hash"])
    assert [m["id"] for m in (await rig.call("GET", "/v1/messages?state=open", READ))[1]] == [
        waiting
    ]


async def test_metrics_count_messages_and_name_problems(rig):
    rig.reply = failing
    await rig.start("")
    await rig.ask("hello")
    text = (await rig.call("GET", "/metrics"))[1].decode()
    samples = {
        (sample.name, *sample.labels.values()): sample.value
        for family in text_string_to_metric_families(text)
        for sample in family.samples
    }
    assert (
        samples["midwatch_messages", "failed"] == samples["midwatch_problem", "dead-letters"] == 1
    )
    assert samples["midwatch_events_total", "message.running"] == 3
