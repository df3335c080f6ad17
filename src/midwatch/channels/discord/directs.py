"""The direct chats that are known. Discord lists none to a bot, so they must be remembered."""

from midwatch.channels.discord import ids
from midwatch.channels.discord.api import Api
from midwatch.channels.web import CallFailed
from midwatch.core.protocols import Inbox

MOST_REMEMBERED = 500
_OPENED_AT_ONCE = 20  # Discord stops a bot that opens many in a short time
_TOO_FAST = 40003
_PREFIX = "direct/"  # and the chat's id; the value is the person's id, and the latest message's
_FORGOTTEN = "directs-forgotten"

Moves = dict[str, str | None]


class Directs:
    def __init__(self, api: Api, inbox: Inbox, allow: frozenset[str]) -> None:
        self._api = api
        self._inbox = inbox
        self._named = allow - {"*"}
        self._without_chat: set[str] = set()

    def known(self) -> dict[str, list[str]]:
        return {
            name.removeprefix(_PREFIX): value.split()
            for name, value in self._inbox.cursors.items()
            if name.startswith(_PREFIX)
        }

    def is_known(self, chat: str) -> bool:
        return _PREFIX + chat in self._inbox.cursors

    def unread_since_ms(self) -> int:
        """For a chat that is not known: it may be new, or one that was forgotten."""
        return int(self._inbox.cursors.get(_FORGOTTEN, self._inbox.began_ms))

    def remember(self, chat: str, person: str, latest: int) -> Moves:
        return {_PREFIX + chat: f"{person} {latest}"}

    def forget_surplus(self, read_to_ms: int) -> Moves:
        """The least recently used go, but never those of people whom `allow` names."""
        known = self.known().items()
        by_age = sorted((int(at), chat) for chat, (who, at) in known if who not in self._named)
        moves: Moves = {_PREFIX + chat: None for _, chat in by_age[:-MOST_REMEMBERED]}
        return {**moves, _FORGOTTEN: str(read_to_ms)} if moves else {}

    async def find_named(self) -> dict[str, str]:
        """The person of each chat that is new to us. Asking for a chat shows them nothing."""
        found = {}
        have = {person for person, _ in self.known().values()} | self._without_chat
        for person in sorted(self._named - have)[:_OPENED_AT_ONCE]:
            try:
                asked = {"recipient_id": person}
                chat = await self._api.call("POST", "/users/@me/channels", json=asked)
            except CallFailed as error:
                if error.kind != "rejected" or getattr(error, "code", 0) == _TOO_FAST:
                    break  # the next sweep asks again, and reads from just as far back
                self._without_chat.add(person)  # a bot or a webhook
            else:
                found[ids.checked(chat["id"])] = person
        return found
