"""A server's channels, and what the bot may do in each.

Discord answers a bot that may not read history with an empty list. Only working out the permission
tells that from a quiet channel.
"""

from datetime import datetime
from typing import Any, NamedTuple

from midwatch.channels.discord.api import Api

Json = dict[str, Any]

TEXT, DIRECT, VOICE, GROUP, NEWS, STAGE, FORUM, MEDIA = 0, 1, 2, 3, 5, 13, 15, 16
THREADS = (10, 11, 12)
_CHATS = (TEXT, VOICE, NEWS, STAGE, FORUM, MEDIA)
_ADMINISTRATOR, _VIEW, _CONNECT = 1 << 3, 1 << 10, 1 << 20
READ_HISTORY, MANAGE_THREADS = 1 << 16, 1 << 34
_PAGE = 200


class Guild(NamedTuple):
    id: str
    me: str
    joined_ms: int
    roles: dict[str, int]  # the bot's own, with their permissions
    own_roles: frozenset[str]
    channels: list[Json]
    active_threads: list[Json]

    def may(self, channel: Json, wanted: int) -> bool:
        held = 0
        for permissions in self.roles.values():
            held |= permissions
        if held & _ADMINISTRATOR:
            return True
        overwrites = channel.get("permission_overwrites") or ()
        for layer in ({self.id}, self.roles.keys() - {self.id}, {self.me}):
            applying = [each for each in overwrites if each["id"] in layer]
            for each in applying:
                held &= ~int(each["deny"])
            for each in applying:
                held |= int(each["allow"])
        needed = wanted | _VIEW | (_CONNECT if channel["type"] in (VOICE, STAGE) else 0)
        return held & needed == needed

    def chats(self) -> list[Json]:
        """Those that the bot is in."""
        return [each for each in self.channels if each["type"] in _CHATS and self.may(each, 0)]


async def load(api: Api, guild_id: str) -> Guild:
    me, path = await api.me(), f"/guilds/{guild_id}"
    roles, member = await api.get(f"{path}/roles"), await api.get(f"{path}/members/{me}")
    held = {guild_id, *member["roles"]}  # @everyone has the server's id
    return Guild(
        guild_id,
        me,
        instant_ms(member["joined_at"]),
        {role["id"]: int(role["permissions"]) for role in roles if role["id"] in held},
        own_roles(roles, me),
        await api.get(f"{path}/channels"),
        (await api.get(f"{path}/threads/active"))["threads"],
    )


async def joined(api: Api) -> list[str]:
    found: list[str] = []
    while True:
        page = await api.get("/users/@me/guilds", limit=_PAGE, after=found[-1] if found else 0)
        found += sorted((each["id"] for each in page), key=int)
        if len(page) < _PAGE:
            return found


def own_roles(roles: list[Json], me: str) -> frozenset[str]:
    """Discord gives a bot a role of the same name, and people mention that by mistake."""
    return frozenset(role["id"] for role in roles if (role.get("tags") or {}).get("bot_id") == me)


def instant_ms(stamp: str) -> int:
    return round(datetime.fromisoformat(stamp).timestamp() * 1000)
