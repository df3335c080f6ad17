"""Discord's websocket: sessions, heartbeats, resuming and close codes."""

import json
from contextlib import suppress
from dataclasses import dataclass, field

from aiohttp import WSMsgType, web

from tests.channels.discord.world import GUILD, TOKENS, VIEW, user

LAPSE_S = 120


@dataclass
class Session:
    who: str
    intents: int
    socket: web.WebSocketResponse | None = None
    left_at: float = 0
    events: list = field(default_factory=list)


class FakeGateway:
    def __init__(self, world):
        self.world, self.sessions = world, {}
        self.identifies, self.resumes, self.heartbeats = [], 0, []
        self.acks, self.close_with = True, None

    async def serve(self, request):
        assert (request.query["v"], request.query["encoding"]) == ("10", "json")
        socket, session = web.WebSocketResponse(timeout=0.01), None
        await socket.prepare(request)
        await socket.send_json({"op": 10, "d": {"heartbeat_interval": 41_250}, "s": None})
        try:
            while (received := await socket.receive()).type is WSMsgType.TEXT:
                session = await self._obey(socket, received.json()) or session
            if session and received.type is WSMsgType.CLOSE and received.data in (1000, 1001):
                self.sessions = {k: v for k, v in self.sessions.items() if v is not session}
        finally:
            if session and session.socket is socket:
                session.socket, session.left_at = None, self.world.clock.monotonic()
        return socket

    async def _obey(self, socket, frame):
        if frame["op"] == 1:
            self.heartbeats.append(frame["d"])
            if self.acks:
                await socket.send_json({"op": 11})
            return None
        return await {2: self._identify, 6: self._resume}[frame["op"]](socket, frame["d"])

    async def _identify(self, socket, asked):
        self.identifies.append(self.world.clock.monotonic())
        who = next((who for who, token in TOKENS.items() if token == asked["token"]), None)
        is_denied = asked["intents"] & 1 << 15 and not self.world.content_intent
        if code := self.close_with or (4004 if not who else 4014 if is_denied else None):
            await socket.close(code=code)
            return None
        assert asked["properties"]["os"]
        name, world = f"session-{len(self.identifies)}", self.world
        self.sessions[name] = session = Session(who, asked["intents"], socket)
        ready = {
            "v": 10,
            "user": user(who),
            "session_id": name,
            "application": {"id": who, "flags": 0},
        }
        ready |= {
            "resume_gateway_url": world.socket_url,
            "guilds": [{"id": GUILD, "unavailable": True}],
        }
        await self._send(session, "READY", ready)
        guild = {
            "id": GUILD,
            "name": "home",
            "roles": world.roles(),
            "members": [world.member(who)],
        }
        guild |= {"channels": world.listed(threads=False), "threads": world.listed(threads=True)}
        await self._send(session, "GUILD_CREATE", guild | {"unavailable": False})
        return session

    async def _resume(self, socket, asked):
        session = self.sessions.get(asked["session_id"])
        now = self.world.clock.monotonic()
        if not session or (session.socket is None and now - session.left_at >= LAPSE_S):
            await socket.send_json({"op": 9, "d": False})
            return None
        assert asked["token"] == TOKENS[session.who] and asked["seq"] <= len(session.events)
        self.resumes, session.socket = self.resumes + 1, socket
        for frame in session.events[asked["seq"] :]:
            await socket.send_str(frame)
        await self._send(session, "RESUMED", {})
        return session

    async def _send(self, session, name, data):
        session.events.append(
            json.dumps({"op": 0, "t": name, "d": data, "s": len(session.events) + 1})
        )
        if session.socket is not None:
            with suppress(ConnectionError):
                await session.socket.send_str(session.events[-1])

    async def announce(self, message):
        channel = self.world.channels[message["channel_id"]]
        where, intent = ({"guild_id": GUILD}, 9) if "guild_id" in channel else ({}, 12)
        for session in list(self.sessions.values()):
            if session.intents & 1 << intent and self.world.may(session.who, channel["id"], VIEW):
                await self._send(session, "MESSAGE_CREATE", message | where)

    def sockets(self):
        return [each.socket for each in self.sessions.values() if each.socket is not None]
