"""Against the specification's own library, which signs and verifies for the other side."""

import json
from base64 import b64decode, b64encode
from datetime import UTC, datetime

import pytest
from aiohttp import web
from standardwebhooks import Webhook

from midwatch import Attachment
from midwatch.conformance import ChannelSuite, FastClock, Platform
from midwatch.core.errors import ConfigError
from midwatch.core.rules import Notices
from tests.channels.support import Pusher
from tests.support.server import FakeServer, drop

SECRET = "whsec_" + b64encode(bytes(range(24))).decode()


def signed(event, body, clock, secret=SECRET, age_s=0):
    at = datetime.fromtimestamp(clock.now_ms() // 1000 - age_s, UTC)
    signature = Webhook(secret).sign(event, at, body)
    return {
        "webhook-id": event,
        "webhook-timestamp": str(int(at.timestamp())),
        "webhook-signature": signature,
    }


class Receiver(FakeServer, Platform):
    is_listened_to = False

    def __init__(self, clock):
        super().__init__()
        self.clock, self.pusher = clock, Pusher(clock)
        self.said, self.got = [], {}

    def table(self):
        keys = f'kind = "webhook"\nsecret = "{SECRET}"\nreply_url = "{self.url}/in/?key=abcdefg"\n'
        return keys + 'allow = ["person", "bot", ""]'

    async def say(self, text, by="person", file=None):
        fields = {"conversation": "demo", "text": text, "sender": by, "bot": by == "bot"}
        if file:
            fields["attachments"] = [{"name": file.name, "data": b64encode(file.data).decode()}]
        event, body = f"msg_{len(self.said)}", json.dumps(fields)
        self.said.append(lambda _: (self.hook_url, signed(event, body, self.clock), body))
        self.pusher.push(self.said[-1])

    async def redeliver(self):
        for request in self.said:
            self.pusher.push(request)

    async def replies(self):
        return [
            Attachment(files[0]["name"], b64decode(files[0]["data"]))
            if (files := each.get("attachments"))
            else each["text"]
            for each in self.got.values()
        ]

    async def handle(self, request):
        body, event, fault = await request.text(), request.headers["webhook-id"], self.fault
        at = datetime.fromtimestamp(int(request.headers["webhook-timestamp"]), UTC)
        assert request.headers["webhook-signature"] == Webhook(SECRET).sign(event, at, body)
        assert request.path_qs == "/in/?key=abcdefg"
        self.fault = fault if fault in ("reject", "outage") else None
        if status := {"limit": 429, "reject": 422, "outage": 503}.get(fault):
            return web.Response(status=status, headers={"Retry-After": "3"})
        self.got.setdefault(event, json.loads(body))
        return drop(request) if fault == "lose" else web.Response(status=204)


class TestWebhook(ChannelSuite):
    @pytest.fixture
    async def platform(self):
        async with Receiver(FastClock()) as platform:
            yield platform
            await platform.pusher.close()


@pytest.fixture
async def receiver(rig, clock):
    """With no `hooks_listen`, the API's own listener takes the calls."""
    async with Receiver(clock) as platform:
        await rig.start(f"[channels.webhook]\n{platform.table()}")
        yield platform
        await platform.pusher.close()


async def post(rig, body='{"conversation": "demo", "text": "hi"}', event="e1", **signing):
    headers = signed(event, body, rig.clock, **signing)
    return await rig.call("POST", "/hooks/webhook", None, headers, data=body)


async def test_a_reply_names_the_sender_s_own_conversation_and_event(rig, receiver):
    status, stored = await post(rig)
    assert status == 200 and (await rig.outcome(stored["id"])).conversation == "webhook:demo"
    assert [*receiver.got.values()] == [
        {"conversation": "demo", "text": "re: hi", "in_reply_to": "e1"}
    ]


async def test_what_is_unsigned_old_or_malformed_is_refused_and_not_stored(rig, receiver):
    other = "whsec_" + b64encode(bytes(24)).decode()
    assert (await rig.call("POST", "/hooks/webhook", None, data="{}"))[0] == 401
    for signing in ({"secret": other}, {"age_s": 400}, {"age_s": -400}):
        assert (await post(rig, **signing))[0] == 401
    for body, cause in [
        ("hello", "must be JSON"),
        ('{"text": "hi"}', "conversation"),
        ('{"conversation": "", "text": "hi"}', "conversation is empty"),
        ('{"conversation": "a", "text": " "}', "text is empty"),
    ]:
        status, said = await post(rig, body)
        assert status == 400 and cause in said["error"]
    assert (await post(rig, event="webhook_reply_1"))[0] == 400
    assert await rig.all() == []


async def test_one_of_several_signatures_is_enough_and_an_id_has_one_content(rig, clock, receiver):
    body = '{"conversation": 7, "text": "hi", "type": "chat.message"}'
    headers = signed("e1", body, clock)
    headers["webhook-signature"] = f"v1a,AAAA v1,BBBB {headers['webhook-signature']}"
    assert (await rig.call("POST", "/hooks/webhook", None, headers, data=body))[0] == 200
    assert (await post(rig))[0] == 409


async def test_a_repeat_is_marked_once_the_receiver_may_have_forgotten_its_id(rig, clock, receiver):
    receiver.fault = "outage"
    _, stored = await post(rig)
    await clock.run(2)
    clock.skip(600)
    receiver.fault = None
    await rig.outcome(stored["id"])
    assert await receiver.replies() == [f"{Notices().repeat}\nre: hi"]


async def test_a_secret_that_is_no_key_is_refused_with_the_way_to_make_one(rig):
    with pytest.raises(ConfigError, match="openssl rand"):
        await rig.start('[channels.webhook]\nsecret = "hunter2!"\nreply_url = "http://127.0.0.1"')
