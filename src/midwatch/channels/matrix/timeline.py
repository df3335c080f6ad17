"""All that is new in one room. A sync shows only its end, and may show what is not for us."""

from collections.abc import Callable

from midwatch.channels.matrix import events
from midwatch.channels.matrix.api import Homeserver, Json, is_final, objects, string
from midwatch.channels.web import CallFailed

FOLLOWED = {"types": [*events.WRITTEN, events.MEMBER, "m.room.encryption"]}
MOST_PAGES = 500


class Timeline:
    """It is read backwards, for only its end says whether the bot is in the room.

    The bot's time there begins with its invitation: people write at once, and it may be down.
    """

    def __init__(self, room: str, me: str, since: str, floor_ms: int, *, is_joined: bool) -> None:
        """`floor_ms` stands in for the token `since`, wherever that does not bound the reading."""
        self.lacking = ""  # why some may be missing
        self._room, self._me, self._since, self._floor_ms = room, me, since, floor_ms
        self._membership = "join" if is_joined else "leave"  # at the point reached
        self._is_bounded = bool(since)
        self._found: list[Json] = []

    async def read(self, api: Homeserver, shown: Json, on_page: Callable[[], None]) -> list[Json]:
        """Oldest first."""
        page, token = objects(shown, "events")[::-1], string(shown, "prev_batch")
        self._sift(page)
        if not (shown.get("limited") or self._membership == "invite"):
            token = ""
        for _ in range(MOST_PAGES):
            if not token or (not self._is_bounded and events.all_before(page, self._floor_ms)):
                break
            stop = "" if self._membership == "invite" else self._since
            try:
                page, token = await api.earlier(self._room, FOLLOWED, token, stop)
            except CallFailed as error:
                if not is_final(error):
                    raise
                self.lacking = "" if self._membership == "leave" else str(error)
                break
            self._sift(page)
            on_page()
        else:
            self.lacking = f"there were more than {MOST_PAGES} pages of them" if token else ""
        return self._found[::-1]

    def _sift(self, page: list[Json]) -> None:
        for event in page:
            if change := events.membership_change(event, self._me):
                self._pass(*change)
            elif self._membership == "leave":
                continue
            if self._is_bounded or events.at_ms(event) >= self._floor_ms:
                self._found.append(event)

    def _pass(self, before: str, after: str) -> None:
        was_accepted = before == "invite" and self._membership != "leave"
        self._membership = before if before == "join" or was_accepted else "leave"
        if after == "join" and before != "join":  # a room just joined comes with its old history
            self._is_bounded = False
