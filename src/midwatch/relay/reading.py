"""Any update as a message to store. None is turned away: that is for the agent to decide."""

import json
from collections.abc import Collection
from typing import Any, Literal

from msgspec.structs import replace

from midwatch.channels.base import address
from midwatch.channels.telegram.updates import Bot, fingerprint, read_update
from midwatch.core.work import Inbound, Update
from midwatch.relay.call import number


def read(update: dict[str, Any], bot: Bot, listed: Collection[str]) -> Inbound:
    """In a group, only what addresses the bot asks for an answer."""
    body, found = json.dumps(update), read_update(update, replace(bot, only_when_mentioned=True))
    is_new = update.keys() & {"message", "channel_post"}
    if not is_new:  # an edit that changes no text is still news to the agent
        key = f"{bot.id}:update:{fingerprint(json.dumps(update, sort_keys=True))}"
        found = replace(found, key=key)
    if found.address.conversation.endswith(":updates") and (chat := _chat(update)):
        found = replace(found, address=address(bot.channel, chat))
    expects: Literal["answer", "perhaps", "nothing"] = "nothing"
    if is_new and found.origin == "person" and found.verdict is None:
        expects = "answer" if found.address.chat.partition(":")[2] in listed else "perhaps"
    kept = Update(update["update_id"], body, expects)
    return replace(found, lane="relay", verdict=None, files=(), album=None, update=kept)


def _chat(update: dict[str, Any]) -> int | None:
    """Of a button press, a reaction and their like."""
    for value in update.values():
        where = value.get("message", value) if isinstance(value, dict) else None
        if isinstance(where, dict) and isinstance(where.get("chat"), dict):
            return number(where["chat"].get("id"))
    return None
