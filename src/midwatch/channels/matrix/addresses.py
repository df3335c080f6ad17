"""Conversations are named CHANNEL:!ROOM, and CHANNEL:!ROOM:$ROOT in a thread.

Both ids may hold colons, but no server's name begins with a dollar sign.
"""

import re

from midwatch.core.errors import InvalidInput

ROOM_ID = re.compile(r"![!-~]{1,254}")
EVENT_ID = re.compile(r"\$[!-~]{1,254}")


def parse(conversation: str) -> tuple[str, str]:
    channel, _, rest = conversation.partition(":")
    room, in_thread, root = rest.partition(":$")
    if not ROOM_ID.fullmatch(room) or (in_thread and not EVENT_ID.fullmatch(f"${root}")):
        raise InvalidInput(
            f"{conversation!r} is not a Matrix conversation. Write {channel}:!ROOM_ID, or "
            f"{channel}:!ROOM_ID:$THREAD_ID. A room's id, unlike its #alias, is in its settings."
        )
    return room, f"${root}" if in_thread else ""
