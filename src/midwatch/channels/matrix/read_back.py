"""The witness's view of a room. It never syncs, and marks nothing as read."""

from midwatch.channels.base import Arrival, ReadBackSettings
from midwatch.channels.matrix import events
from midwatch.channels.matrix.api import Homeserver, Json, dig, string
from midwatch.core import config
from midwatch.core.clock import Clock
from midwatch.core.errors import Unavailable
from midwatch.core.protocols import ReadBack
from midwatch.core.work import Seen

MOST_PAGES = 200
_VISIBILITY = "m.room.history_visibility"
_PRESENT = ("invite", "join")
_ONLY = {"types": [*events.WRITTEN, events.MEMBER, _VISIBILITY]}


class MatrixReadBackSettings(ReadBackSettings, frozen=True, kw_only=True):
    api_url: config.Url
    token: config.Token

    def url(self) -> str:
        return self.api_url

    def build(self, clock: Clock) -> ReadBack:
        return MatrixReadBack(Homeserver(self.api_url, self.token))


class MatrixReadBack(ReadBack):
    def __init__(self, api: Homeserver) -> None:
        self._api = api

    async def open(self) -> None:
        await self._api.open()

    async def close(self) -> None:
        await self._api.close()

    async def since(self, chat: str, since_ms: int) -> list[Seen]:
        """The server leaves out, without a word, what an account may not see."""
        me = await self._api.user()
        if (await self._api.state(chat, events.MEMBER, me)).get("membership") != "join":
            raise Unavailable(f"{me} is not in the room {chat}. Invite it, and join")
        found = await self._events(chat, since_ms)
        changes = filter(None, (events.membership_change(event, me) for event in found))
        if any(before != "join" for before, _ in changes) and await self._hides(chat, found):
            raise Unavailable(f"{me} joined {chat} too lately, and the room hides its history")
        shown = (each for each in found if events.PREVIEW_FIELD not in dig(each, "content"))
        return [_seen(event) for event in shown if events.is_written(event) or _is_arrival(event)]

    async def _events(self, room: str, since_ms: int) -> list[Json]:
        found, token = list[Json](), ""
        for _ in range(MOST_PAGES):
            page, token = await self._api.earlier(room, _ONLY, token)
            found += (event for event in page if events.at_ms(event) >= since_ms)
            if not token or events.all_before(page, since_ms):
                return found[::-1]
        raise Unavailable(f"{room} has more than {MOST_PAGES} pages of events in that time")

    async def _hides(self, room: str, found: list[Json]) -> bool:
        changes = (each for each in found if each.get("type") == _VISIBILITY)
        rules = [dig(each, "unsigned", "prev_content") for each in changes]
        rules.append(await self._api.state(room, _VISIBILITY))
        return any(rule.get("history_visibility") in ("joined", "invited") for rule in rules)


def _is_arrival(event: Json) -> bool:
    before, after = events.membership_change(event, string(event, "state_key")) or ("", "")
    return after in _PRESENT and before not in _PRESENT


def _seen(event: Json) -> Seen:
    key, at_ms = string(event, "event_id"), events.at_ms(event)
    if _is_arrival(event):
        return Arrival(id=key, at_ms=at_ms, sender=string(event, "state_key"))
    return Seen(
        id=key,
        at_ms=at_ms,
        sender=string(event, "sender"),
        # An edit asks for no answer; what was deleted no longer shows whether a bot wrote it.
        by_person=not (
            events.is_by_bot(event)
            or events.is_deleted(event)
            or events.related(event, "m.replace")
        ),
        thread=events.related(event, "m.thread"),
        mentions=events.mentions(event),
    )
