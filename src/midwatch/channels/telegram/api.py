"""One call to the Bot API. It never retries, and says whether a failed call may have arrived."""

import json
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager
from typing import Any, NamedTuple
from urllib.parse import quote

import aiohttp

from midwatch.core import http
from midwatch.core.errors import Hopeless, Unavailable, describe
from midwatch.core.secrets import excerpt, recordable
from midwatch.core.types import Attachment

DOWNLOAD_BYTES = 20 * 1024 * 1024  # the most that Telegram lets a bot download
_RESPONSE_BYTES = 32 * 1024 * 1024
_CALL_WITHIN_S = 20
_TRANSFER_WITHIN_S = 300


class ApiError(Unavailable):
    """`status` is Telegram's error code, or None where it gave none."""

    def __init__(
        self,
        description: str,
        *,
        status: int | None = None,
        may_have_arrived: bool = False,
        unanswered: bool = False,
        parameters: object = None,
    ) -> None:
        super().__init__(recordable(f"{status} {description}" if status else description))
        self.status = status
        self.may_have_arrived = may_have_arrived
        self.unanswered = unanswered  # it left, and nothing at all came back from Telegram
        self.parameters: dict[str, Any] = parameters if isinstance(parameters, dict) else {}
        self.wait_s = http.seconds(self.parameters.get("retry_after"))

    def mentions(self, *phrases: str) -> bool:
        return any(phrase in str(self).lower() for phrase in phrases)


Uploads = Sequence[tuple[str, Attachment]]  # each with the name of its field


class Response(NamedTuple):
    status: int
    body: bytes
    headers: Mapping[str, str]

    def result(self) -> Any:
        """Raises ApiError unless Telegram said ok."""
        return _result(*self)


class BotApi:
    _session: aiohttp.ClientSession

    def __init__(self, root: str, token: str, proxy: str | None = None) -> None:
        self._root = root
        self._proxy = proxy
        self._token = token

    async def open(self) -> None:
        self._session = http.session_for(self._root, proxy=self._proxy)

    async def close(self) -> None:
        await self._session.close()

    async def call(
        self,
        method: str,
        params: Mapping[str, object],
        upload: tuple[str, Attachment] | None = None,
    ) -> Any:
        return (await self.exchange(method, params, [upload] if upload else ())).result()

    async def exchange(
        self, method: str, params: Mapping[str, object], uploads: Uploads, *, as_form: bool = False
    ) -> Response:
        """Whatever came back. Raises ApiError only if nothing did."""
        held_s = http.seconds(params.get("timeout"))  # a long poll is held open for this long
        as_form = bool(uploads or (as_form and params))
        try:
            async with self._session.post(
                f"{self._root}/bot{self._token}/{method}",
                json=None if as_form else params,
                data=_form(params, uploads) if as_form else None,
                timeout=http.timeout(_TRANSFER_WITHIN_S if uploads else _CALL_WITHIN_S + held_s),
                allow_redirects=False,
            ) as response:
                body = await http.read_body(response, _RESPONSE_BYTES)
        except http.FAILURES as error:
            # Not chained: the original holds the URL, and the URL holds the token.
            sent = not isinstance(error, http.NEVER_SENT)
            raise ApiError(describe(error), may_have_arrived=sent, unanswered=sent) from None
        return Response(response.status, body, response.headers)

    @asynccontextmanager
    async def file(self, path: str) -> AsyncIterator[aiohttp.ClientResponse]:
        """Raises what http.FAILURES lists, whose text may hold the token."""
        async with self._session.get(
            f"{self._root}/file/bot{self._token}/{quote(path)}",
            timeout=http.timeout(_TRANSFER_WITHIN_S),
            allow_redirects=False,
        ) as response:
            yield response

    async def download(self, file_id: str) -> bytes:
        try:
            found = await self.call("getFile", {"file_id": file_id})
            if not isinstance(found, dict) or not isinstance(path := found.get("file_path"), str):
                raise Hopeless("Telegram gave no path for an attached file")
            async with self.file(path) as response:
                if response.status != 200:
                    raise ApiError("while downloading an attached file", status=response.status)
                return await http.read_body(response, DOWNLOAD_BYTES)
        except http.BodyTooLarge:
            raise Hopeless(f"an attached file is over {DOWNLOAD_BYTES:,} bytes") from None
        except http.FAILURES as error:
            raise ApiError(describe(error)) from None
        except ApiError as error:
            if error.status in (400, 403, 404) and not error.mentions("temporarily"):
                raise Hopeless(f"an attached file cannot be downloaded: {error}") from None
            raise


def _form(params: Mapping[str, object], uploads: Uploads) -> aiohttp.FormData:
    form = aiohttp.FormData(quote_fields=False)  # or the reader sees a name full of %-escapes
    for name, value in params.items():
        form.add_field(name, value if isinstance(value, str) else json.dumps(value))
    for field, file in uploads:
        name = file.name.replace('"', "'").replace("\\", "_")
        form.add_field(field, file.data, filename=name, content_type=file.media_type)
    return form


def _result(status: int, body: bytes, headers: Mapping[str, str]) -> Any:
    try:
        # The standard parser, because it lets through half a surrogate pair in someone's text.
        answer = json.loads(body.decode(errors="replace"))
    except (ValueError, RecursionError):
        answer = None
    if not isinstance(answer, dict) or not isinstance(answer.get("ok"), bool):
        # Something other than Telegram answered, so its status says nothing about the chat.
        raise ApiError(
            f"HTTP {status}, with a body that is not Telegram's: {excerpt(body, 100)}",
            status=status if status in (413, 429) else None,
            may_have_arrived=not 300 <= status < 500,
            unanswered=status == 504,
            parameters={"retry_after": headers.get("Retry-After")},
        )
    if answer["ok"]:
        return answer.get("result")
    code = answer["error_code"] if isinstance(answer.get("error_code"), int) else status
    raise ApiError(
        str(answer.get("description", "")),
        status=code,
        may_have_arrived=not 400 <= code < 500,
        parameters=answer.get("parameters") or {"retry_after": headers.get("Retry-After")},
    )
