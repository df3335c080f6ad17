"""Discord's REST API, with its limits and the shapes of its errors."""

import json
import re
from collections import defaultdict
from email.utils import formatdate

from aiohttp import web

from midwatch import Attachment
from tests.channels.discord.world import GUILD, HISTORY, SEND, TOKENS, VIEW, user
from tests.support.server import drop

NONCE_S = 180


class Error(Exception):
    def __init__(self, status, code, message, **more):
        self.status, self.body = status, {"code": code, "message": message, **more}


class FakeRest:
    def __init__(self, world, gateway):
        self.world, self.gateway = world, gateway
        self.calls, self.broken = [], {}  # broken: a status for each "METHOD path" pattern
        self.limited, self.sessions_left = 0, 1_000
        self._nonces, self._windows = {}, defaultdict(lambda: (0, 0))

    async def serve(self, request):
        headers = {"Date": formatdate(self.world.now_ms() / 1000, usegmt=True)}
        try:
            status, body = 200, await self._route(request, headers)
        except Error as error:
            status, body = error.status, error.body
        if isinstance(body, web.Response):
            return body
        if body is None:
            return web.Response(status=204, headers=headers)
        headers["Content-Type"] = "application/json"
        return web.Response(status=status, body=json.dumps(body).encode(), headers=headers)

    async def _route(self, request, headers):
        self.calls.append(call := f"{request.method} {request.path.removeprefix('/api/v10')}")
        assert request.headers["User-Agent"].startswith("DiscordBot (")
        for pattern, status in self.broken.items():
            if re.fullmatch(pattern, call):
                return web.Response(status=status, text="upstream connect error")
        sent = request.headers.get("Authorization")
        if not (who := next((n for n, token in TOKENS.items() if sent == f"Bot {token}"), None)):
            raise Error(401, 0, "401: Unauthorized")
        if found := re.fullmatch(r"(\w+) /channels/(\d+)(.*)", call):
            method, channel, rest = found.groups()
            if channel not in self.world.channels:
                raise Error(404, 10003, "Unknown Channel")
            if not self.world.may(who, channel, VIEW):
                raise Error(403, 50001, "Missing Access")
            self._count((who, method, channel, re.sub(r"\d+", "", rest)), headers)
            return await self._in_channel(request, who, channel, f"{method} {rest}")
        if call == "POST /users/@me/channels":
            if (person := (await request.json())["recipient_id"]) in TOKENS:
                raise Error(400, 50007, "Cannot send messages to this user")
            return self.world.channels[self.world.direct(person)]
        return self._about(who, call)

    def _about(self, who, call):
        world = self.world
        limit = {"total": 1000, "remaining": self.sessions_left, "reset_after": 3_600_000}
        application = {"id": who, "flags": world.content_intent << 19, "name": "a", "icon": None}
        application |= {"description": "", "bot_public": False, "bot_require_code_grant": False}
        application |= {"owner": user("1"), "verify_key": ""}
        channels = [
            each for each in world.listed(threads=False) if world.may(who, each["id"], VIEW)
        ]
        answers = {
            "GET /users/@me": user(who),
            "GET /applications/@me": application,
            "GET /oauth2/applications/@me": application,
            "GET /gateway/bot": {
                "url": world.socket_url,
                "shards": 1,
                "session_start_limit": limit,
            },
            "GET /users/@me/guilds": [{"id": GUILD, "name": "home"}],
            f"GET /guilds/{GUILD}/roles": world.roles(),
            f"GET /guilds/{GUILD}/members/{who}": world.member(who),
            f"GET /guilds/{GUILD}/channels": channels,
            f"GET /guilds/{GUILD}/threads/active": {
                "threads": world.listed(threads=True),
                "members": [],
            },
        }
        if call not in answers:
            raise Error(404, 0, "404: Not Found")
        return answers[call]

    def _count(self, bucket, headers):
        now, (ends, used) = self.world.clock.monotonic(), self._windows[bucket]
        ends, used = (ends, used + 1) if now < ends else (now + (1 if bucket[1] == "GET" else 5), 1)
        self._windows[bucket] = ends, used
        headers["X-RateLimit-Remaining"] = str(max(5 - used, 0))
        headers["X-RateLimit-Reset-After"] = f"{ends - now + 0.001:.3f}"
        if used > 5:
            self.limited += 1
            raise Error(429, 0, "You are being rate limited.", retry_after=ends - now)

    async def _in_channel(self, request, who, channel, call):
        world = self.world
        if call == "GET ":
            return world.channels[channel]
        if call == "POST /typing":
            return None
        if call == "GET /messages":
            return self._history(who, channel, request.query)
        if call == "POST /messages":
            return await self._create(request, who, channel)
        if "/threads/archived/" in call:
            return self._archived(who, channel, call, request.query)
        if not (message := world.find(channel, call.rpartition("/")[2])):
            raise Error(404, 10008, "Unknown Message")
        if request.method == "DELETE":
            return world.messages[channel].remove(message)
        if request.method == "PATCH":
            body = await request.json()
            world.set_text(message, body["content"], body.get("allowed_mentions"))
        return message

    def _history(self, who, channel, query):
        if not 1 <= (limit := int(query.get("limit", 50))) <= 100:
            raise Error(400, 50035, "Invalid Form Body")
        if not self.world.may(who, channel, HISTORY):
            return []
        found = [
            m for m in self.world.messages[channel] if int(m["id"]) > int(query.get("after", 0))
        ]
        return (found[:limit] if "after" in query else found[-limit:])[::-1]

    def _archived(self, who, channel, call, query):
        if not self.world.may(who, channel, HISTORY):
            raise Error(403, 50001, "Missing Access")

        def place(thread):
            return thread["id"] if "@me" in call else thread["thread_metadata"]["archive_timestamp"]

        kind, limit = 12 if call.endswith("private") else 11, int(query["limit"])
        found = [
            each
            for each in sorted(self.world.listed(threads=True, archived=True), key=place)[::-1]
            if (each["parent_id"], each["type"]) == (channel, kind)
            and place(each) < query.get("before", "z")
        ]
        return {"threads": found[:limit], "members": [], "has_more": len(found) > limit}

    async def _create(self, request, who, channel):
        world, (body, file) = self.world, await _parts(request)
        fault = world.fault
        world.fault = fault if fault in ("reject", "outage") else None
        if fault == "outage":
            return web.Response(status=503, text="upstream connect error")
        if fault == "limit":
            raise Error(429, 0, "You are being rate limited.", retry_after=3.0)
        text, nonce = body.get("content") or "", body.get("nonce")
        reply_to = str(body.get("message_reference", {}).get("message_id", ""))
        self._check(who, channel, text, file, reply_to)
        if fault == "reject" or len(text) > 2_000 or len(str(nonce)) > 25:
            raise Error(400, 50035, "Invalid Form Body")
        at, message = self._nonces.get((who, nonce), (0, None))
        if not (message and body.get("enforce_nonce") and world.clock.monotonic() - at < NONCE_S):
            asked = {"allowed": body.get("allowed_mentions"), "flags": body.get("flags", 0)}
            message = world.write(channel, who, text, file=file, reply_to=reply_to, **asked)
            self._nonces[who, nonce] = world.clock.monotonic(), message
            await self.gateway.announce(message)
        return drop(request) if fault == "lose" else message | {"nonce": nonce}

    def _check(self, who, channel, text, file, reply_to):
        if not self.world.may(who, channel, SEND):
            raise Error(403, 50013, "Missing Permissions")
        if reply_to and not self.world.may(who, channel, HISTORY):
            raise Error(400, 160002, "Cannot reply without permission to read message history")
        if not text.strip() and not file:
            raise Error(400, 50006, "Cannot send an empty message")
        if file and len(file.data) > 10 * 1024 * 1024:
            raise Error(413, 40005, "Request entity too large")


async def _parts(request):
    if request.content_type == "application/json":
        return await request.json(), None
    form = await request.post()
    with (upload := form["files[0]"]).file as data:
        file = Attachment(upload.filename, data.read(), upload.content_type)
    return json.loads(form["payload_json"]), file
