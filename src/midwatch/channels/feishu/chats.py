"""What is remembered of each chat, as one cursor."""

from collections.abc import Mapping

import msgspec
from msgspec import Struct

_PREFIX = "chat/"
_MOST_DIRECT = 1_000  # groups are bounded by those that the bot is in
_MOST_THREADS = 50


class Chat(Struct):
    direct: bool
    read_ms: int  # all that was said before this is stored. Only reading its history moves it
    active_ms: int = 0  # when somebody last wrote, roughly
    is_new: bool = False  # the bot joined at some unknown time after `read_ms`
    threads: dict[str, bool] = {}  # latest last; True where the bot has been addressed

    def note_thread(self, thread: str, is_ours: bool) -> None:
        self.threads[thread] = self.threads.pop(thread, False) or is_ours
        if len(self.threads) > _MOST_THREADS:
            del self.threads[min(self.threads, key=self.threads.__getitem__)]


def cursor(chat_id: str, chat: Chat | None) -> dict[str, str | None]:
    return {_PREFIX + chat_id: msgspec.json.encode(chat).decode() if chat else None}


def get(cursors: Mapping[str, str], chat_id: str) -> Chat | None:
    stored = cursors.get(_PREFIX + chat_id)
    return msgspec.json.decode(stored, type=Chat) if stored else None


def every(cursors: Mapping[str, str]) -> dict[str, Chat]:
    """The most lately active first."""
    found = [
        (name.removeprefix(_PREFIX), msgspec.json.decode(stored, type=Chat))
        for name, stored in cursors.items()
        if name.startswith(_PREFIX)
    ]
    return dict(sorted(found, key=lambda each: -each[1].active_ms))


def surplus(known: Mapping[str, Chat]) -> list[str]:
    return [chat_id for chat_id, chat in known.items() if chat.direct][_MOST_DIRECT:]
