"""A real Synapse on loopback, which never reaches for another host, and its users."""

import json
import os
import secrets
import socket
import subprocess
import time
from base64 import b64encode
from pathlib import Path
from urllib.parse import quote

PYTHON = Path(__file__).parents[3] / ".peers/synapse/bin/python"
_NAME = "localhost:8448"  # so that every id has a colon more than is usual
_FREE = {"per_second": 10_000, "burst_count": 10_000}


def _config(folder, port):
    listener = {"port": port, "bind_addresses": ["127.0.0.1"], "type": "http"}
    return {
        "server_name": _NAME,
        "listeners": [listener | {"resources": [{"names": ["client"]}]}],
        "database": {"name": "sqlite3", "args": {"database": ":memory:"}},
        "media_store_path": str(folder / "media"),
        "signing_key": "ed25519 a " + b64encode(os.urandom(32)).decode().rstrip("="),
        "macaroon_secret_key": secrets.token_hex(),
        "log_config": str(folder / "log.yaml"),
        "report_stats": False,
        "federation_domain_whitelist": [],
        "send_federation": False,
        "trusted_key_servers": [],
        "url_preview_enabled": False,
        "ip_range_blacklist": ["0.0.0.0/0", "::/0"],
        "gc_thresholds": [100_000, 100, 100],
        "presence": {"enabled": False},
        "enable_registration": True,
        "enable_registration_without_verification": True,
        "bcrypt_rounds": 4,
        **dict.fromkeys(
            ("rc_message", "rc_registration", "rc_joins_per_room", "rc_room_creation"), _FREE
        ),
        "rc_login": dict.fromkeys(("address", "account", "failed_attempts"), _FREE),
        "rc_joins": dict.fromkeys(("local", "remote"), _FREE),
        "rc_invites": dict.fromkeys(("per_room", "per_user", "per_issuer"), _FREE),
    }


class Synapse:
    def __init__(self, folder):
        with socket.socket() as reserved:  # bound but not listening: it keeps the port ours
            reserved.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            reserved.bind(("127.0.0.1", 0))
            self._port = reserved.getsockname()[1]
            self.url, self._log = f"http://127.0.0.1:{self._port}", folder / "output"
            (folder / "log.yaml").write_text("version: 1\nroot: {level: ERROR}\n")
            (folder / "synapse.yaml").write_text(json.dumps(_config(folder, self._port)))
            with self._log.open("w") as output:
                self._process = subprocess.Popen(
                    [PYTHON, "-m", "synapse.app.homeserver", "-c", "synapse.yaml"],
                    cwd=folder,
                    stdout=output,
                    stderr=output,
                    env={},  # and so no proxy
                )
            try:
                self._wait()
            except BaseException:
                self.stop()
                raise

    def _wait(self):
        while self._process.poll() is None:
            with socket.socket() as probe:
                if probe.connect_ex(("127.0.0.1", self._port)) == 0:
                    return
            time.sleep(0.05)
        raise AssertionError(self._log.read_text())

    def stop(self):
        self._process.kill()
        self._process.wait()


class User:
    def __init__(self, session, role):
        self._session, self.name, self.token = session, f"{role}{secrets.token_hex(4)}", ""
        self.id = f"@{self.name}:{_NAME}"

    async def register(self):
        fields = {"username": self.name, "password": "secret", "auth": {"type": "m.login.dummy"}}
        self.token = (await self.call("POST", "/register", fields))["access_token"]

    async def new_device(self):
        who = {"type": "m.id.user", "user": self.name}
        fields = {"type": "m.login.password", "identifier": who, "password": "secret"}
        return (await self.call("POST", "/login", fields))["access_token"]

    async def raw(self, method, path, **request):
        headers = {"Authorization": f"Bearer {self.token}"} if self.token else {}
        async with self._session.request(method, path, headers=headers, **request) as response:
            assert response.ok, await response.text()
            return await response.read()

    async def call(self, method, path, body=None, **params):
        path = f"/_matrix/client/v3{path}"
        return json.loads(await self.raw(method, path, json=body, params=params))

    async def do(self, room, action, **fields):
        return await self.call("POST", f"/rooms/{quote(room)}/{action}", fields)

    async def create(self, *invited, **state):
        initial = [{"type": f"m.room.{kind}", "content": each} for kind, each in state.items()]
        fields = {"invite": [user.id for user in invited], "initial_state": initial}
        # Anyone may ping the room, so only the channel's own care keeps the agent from it.
        fields["power_level_content_override"] = {"notifications": {"room": 0}}
        return (await self.call("POST", "/createRoom", fields))["room_id"]

    async def put(self, room, content, kind="m.room.message"):
        path = f"/rooms/{quote(room)}/send/{kind}/{secrets.token_hex(8)}"
        return (await self.call("PUT", path, content))["event_id"]

    async def say(self, room, text, more=None):
        return await self.put(room, {"msgtype": "m.text", "body": text} | (more or {}))

    async def events(self, room):
        page = await self.call("GET", f"/rooms/{quote(room)}/messages", dir="f", limit=1_000)
        return page["chunk"]
