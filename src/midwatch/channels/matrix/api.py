"""Calls to a homeserver, and what its errors mean."""

import json
import re
from collections.abc import Mapping
from typing import Any
from urllib.parse import quote, urljoin

from midwatch.channels.web import TRANSFER_WITHIN_S, CallFailed, Kind, Response, Web
from midwatch.core import http
from midwatch.core.errors import Hopeless
from midwatch.core.types import Attachment

Json = dict[str, Any]

PAGE_EVENTS = 100
_MXC = re.compile(r"mxc://([\w\[][\w.:\[\]-]*/[\w-]+)", re.A)
# The account's troubles, or a wrong `api_url`: once they are mended, everything goes out.
_MENDABLE = (
    "M_CONSENT_NOT_GIVEN",
    "M_RESOURCE_LIMIT_EXCEEDED",
    "M_USER_LOCKED",
    "M_USER_SUSPENDED",
    "M_UNRECOGNIZED",
)


def dig(value: object, *path: str) -> Json:
    """The object at that path, or an empty one: a client may put anything in an event."""
    for name in path:
        value = value.get(name) if isinstance(value, dict) else None
    return value if isinstance(value, dict) else {}


def string(fields: Json, name: str) -> str:
    return value if isinstance(value := fields.get(name), str) else ""


def objects(fields: Json, name: str) -> list[Json]:
    listed = fields.get(name)
    return [dig(each) for each in listed] if isinstance(listed, list) else []


def room_path(room: str, *more: str) -> str:
    return "/rooms/" + "/".join(quote(each, safe="") for each in (room, *more))


def is_final(error: CallFailed) -> bool:
    """Whether asking again would get the same answer."""
    return error.kind in ("rejected", "unreachable")


class Homeserver:
    def __init__(self, root: str, token: str) -> None:
        self._web = Web(root)
        self._auth = {"Authorization": f"Bearer {token}"}
        self._user = ""

    async def open(self) -> None:
        await self._web.open()

    async def close(self) -> None:
        await self._web.close()

    async def call(self, method: str, path: str, version: int = 3, **request: Any) -> Json:
        path = f"/_matrix/client/v{version}{path}"
        return _answer(await self._web.call(method, path, headers=self._auth, **request))

    async def user(self) -> str:
        """Whose token it is."""
        self._user = self._user or needed(await self.call("GET", "/account/whoami"), "user_id")
        return self._user

    async def state(self, room: str, kind: str, key: str = "") -> Json:
        try:
            return await self.call("GET", room_path(room, "state", kind, key))
        except CallFailed as error:
            if error.status == 404 and is_final(error):
                return {}
            raise

    async def is_encrypted(self, room: str) -> bool:
        return bool(await self.state(room, "m.room.encryption"))

    async def earlier(
        self, room: str, only: Mapping[str, object], start: str = "", stop: str = ""
    ) -> tuple[list[Json], str]:
        """A page of events, newest first, and where the next begins. An empty page is not the
        end: its events may be hidden from us."""
        query = {"dir": "b", "limit": PAGE_EVENTS, "filter": json.dumps(only)}
        query |= {name: token for name, token in (("from", start), ("to", stop)) if token}
        page = await self.call("GET", room_path(room, "messages"), params=query)
        if not isinstance(page.get("chunk"), list):
            raise CallFailed("unknown", "the homeserver's answer has no chunk")
        end = string(page, "end")
        return objects(page, "chunk"), "" if end == start else end

    async def upload(self, file: Attachment) -> str:
        response = await self._web.call(
            "POST",
            "/_matrix/media/v3/upload",
            params={"filename": file.name},
            data=file.data,
            headers=self._auth | {"Content-Type": file.media_type},
            within_s=TRANSFER_WITHIN_S,
        )
        return needed(_answer(response), "content_uri")

    async def download(self, uri: str) -> bytes:
        """Always from our own homeserver, whichever server the address names."""
        if not (found := _MXC.fullmatch(uri)):
            raise Hopeless("an attached file cannot be downloaded: it has no mxc:// address")
        url = f"{self._web.root}/_matrix/client/v1/media/download/{found[1]}"
        try:
            got = await self._web.call("GET", url, headers=self._auth, within_s=TRANSFER_WITHIN_S)
            if got.status in (307, 308):  # to its file store, which must not see the token
                return await self._web.download(urljoin(url, got.headers.get("Location", "")))
            if got.status != 200:
                raise _failure(got)
        except CallFailed as error:
            if is_final(error) or error.status in (404, 413):
                raise Hopeless(f"an attached file cannot be downloaded: {error}") from None
            raise
        return got.body


def needed(answer: Json, name: str) -> str:
    if not (value := string(answer, name)):
        raise CallFailed("unknown", f"the homeserver's answer has no {name}")
    return value


def _answer(response: Response) -> Json:
    if response.status != 200:
        raise _failure(response)
    if not isinstance(answer := response.json(), dict):
        raise CallFailed("unknown", "the answer is not a homeserver's JSON. Check api_url")
    return answer


def _failure(response: Response) -> CallFailed:
    plain, said, status = response.failure(), dig(response.json()), response.status
    code = string(said, "errcode")
    kind: Kind = plain.kind
    # With no code, it is a proxy that speaks for a homeserver which it cannot find.
    if kind == "rejected" and (code in _MENDABLE or not (code or status == 413)):
        kind = "refused"
    elif status == 403:
        kind = "unreachable"
    wait_s = max(plain.wait_s, http.seconds(f"{said.get('retry_after_ms')}e-3"))
    detail = f"HTTP {status} {code}: {string(said, 'error')}" if code else str(plain)
    if 300 <= status < 400 or (status == 404 and kind == "refused"):
        detail += ". Check api_url"
    return CallFailed(kind, detail, wait_s or 5 * (kind == "limited"), status)
