"""One call to Slack's Web API, and what its failure means."""

import asyncio
import json
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Any, NamedTuple

from slack_sdk.errors import SlackApiError
from slack_sdk.web.async_client import AsyncWebClient
from slack_sdk.web.async_slack_response import AsyncSlackResponse

from midwatch.channels.web import CALL_WITHIN_S, CallFailed, Kind, Web
from midwatch.core import http
from midwatch.core.errors import describe

SLACK = "https://slack.com/api"

Json = dict[str, Any]
Call = Callable[..., Awaitable[Json]]

_BAD_TOKEN = (
    "invalid_auth",
    "not_authed",
    "account_inactive",
    "token_revoked",
    "token_expired",
    "not_allowed_token_type",
    "missing_scope",
    "accesslimited",
    "team_access_not_granted",
)
GONE = ("channel_not_found", "not_in_channel", "is_archived")
_KINDS: dict[Kind, tuple[str, ...]] = {
    "limited": ("ratelimited", "rate_limited"),
    "unknown": ("internal_error", "fatal_error", "service_unavailable"),
    "unreachable": (*GONE, "messages_tab_disabled", "restricted_action_read_only_channel"),
    "refused": (
        *_BAD_TOKEN,
        "request_timeout",
        "org_login_required",
        "team_added_to_org",
        "message_limit_exceeded",
    ),
}
_USUAL_WAIT_S = 30
_MOST_PAGES = 500


class SlackError(CallFailed):
    def __init__(
        self, kind: Kind, error: str, code: str = "", wait_s: float = 0, status: int = 0
    ) -> None:
        super().__init__(kind, error, wait_s, status)
        self.code = code

    @property
    def blames_token(self) -> bool:
        return self.code in _BAD_TOKEN


class Me(NamedTuple):
    user: str
    bot: str

    def wrote(self, message: Json) -> bool:
        return message.get("user") == self.user or message.get("bot_id", False) == self.bot


class Api:
    def __init__(self, root: str, token: str, key: str = "token") -> None:
        """`key` is the setting that holds the token."""
        self.web = Web(root)
        self.token = token
        self._key = key
        self._me: Me | None = None

    async def open(self) -> None:
        await self.web.open()
        # The default handler posts a message again when a connection drops.
        self._client = AsyncWebClient(
            self.token, self.web.root, session=self.web.session, retry_handlers=[]
        )
        self._client.proxy = None  # the session has it already, and heeds NO_PROXY

    async def close(self) -> None:
        await self.web.close()

    async def me(self) -> Me:
        if self._me is None:
            found = await self.call("auth.test")
            self._me = Me(str(found.get("user_id")), str(found.get("bot_id")))
        return self._me

    async def call(self, method: str, **arguments: object) -> Json:
        form = {
            name: value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
            for name, value in arguments.items()
            if value is not None
        }
        try:
            async with asyncio.timeout(CALL_WITHIN_S):
                data = (await self._client.api_call(method, data=form)).data
        except SlackApiError as error:
            raise self._meaning(method, error.response) from None
        except http.FAILURES as error:
            kind: Kind = "refused" if isinstance(error, http.NEVER_SENT) else "unknown"
            raise SlackError(kind, f"{method}: {describe(error)}") from None
        except (AttributeError, ValueError):  # how the SDK meets a body that is no JSON object
            data = b""
        if not isinstance(data, dict):
            raise SlackError("unknown", f"{method}: the answer was not Slack's. Check api_url")
        return data

    def _meaning(self, method: str, response: Any) -> SlackError:
        is_parsed = isinstance(response, AsyncSlackResponse)
        status = response.status_code if is_parsed else response.status
        data = response.data if is_parsed and isinstance(response.data, dict) else {}
        code = str(data.get("error") or "")
        kind: Kind = next((kind for kind in _KINDS if code in _KINDS[kind]), "rejected")
        said = f"{method}: {code or f'HTTP {status}'}"
        if status == 429 or kind == "limited":
            wait_s = http.seconds(response.headers.get("Retry-After")) or _USUAL_WAIT_S
            return SlackError("limited", said, code, wait_s, status)
        if status >= 500:
            kind = "unknown"
        elif not code:  # a proxy, or the wrong server
            kind = "refused" if status >= 300 else "unknown"
        elif code == "missing_scope":
            said += f". Give {self._key} the scope {data.get('needed')}, and reinstall the app"
        elif code in _BAD_TOKEN:
            said += f". Check {self._key}"
        return SlackError(kind, said, code, status=status)


async def pages(
    call: Call, method: str, field: str, **arguments: object
) -> AsyncIterator[list[Json]]:
    """A page may be short, or empty, without being the last."""
    cursor = None
    for _ in range(_MOST_PAGES):
        page = await call(method, cursor=cursor, **arguments)
        if not isinstance(items := page.get(field), list):
            break
        yield [item for item in items if isinstance(item, dict)]
        if not (cursor := (page.get("response_metadata") or {}).get("next_cursor")):
            if page.get("has_more"):
                break
            return
    raise SlackError("unknown", f"{method}: the list could not be read to its end")
