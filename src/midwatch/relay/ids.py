"""Provisional message ids. Telegram never sees one, and the agent never sees what it stands for."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from midwatch.relay import wording
from midwatch.relay.call import Call, number
from midwatch.store.reader import Reader
from midwatch.store.relay.calls import FIRST_PROVISIONAL, Alias


def _named(call: Call) -> Iterator[object]:
    yield from (call.params.get(key) for key in ("message_id", "reply_to_message_id"))
    if isinstance(several := call.nested("message_ids"), list):
        yield from several
    if isinstance(quote := call.nested("reply_parameters"), dict):
        yield quote.get("message_id")


async def aliases_in(call: Call, reader: Reader) -> list[Alias]:
    ids = {each for each in map(number, _named(call)) if each and each >= FIRST_PROVISIONAL}
    return await reader.aliases(ids) if ids else []


def for_telegram(call: Call, aliases: Sequence[Alias]) -> Call | None:
    """None if it acts on a message that was never delivered. A reply only loses its quote."""
    if not aliases:
        return call
    real: Mapping[int | None, int | None] = {alias.provisional: alias.real for alias in aliases}

    def swap(given: object) -> object:
        return real.get(number(given), given)

    changes: dict[str, Any] = {}
    for key in call.params.keys() & {"message_id", "reply_to_message_id"}:
        changes[key] = swap(call.params[key])
    if isinstance(several := call.nested("message_ids"), list):
        changes["message_ids"] = [each for each in map(swap, several) if each is not None] or None
    if any(changes.get(key, key) is None for key in ("message_id", "message_ids")):
        return None
    if isinstance(quote := call.nested("reply_parameters"), dict):
        quoted = swap(quote.get("message_id"))
        changes["reply_parameters"] = None if quoted is None else quote | {"message_id": quoted}
    return call.changed(**changes)


def _messages(value: object) -> Iterator[dict[str, Any]]:
    """All that names a message: a quote, a button's message, a reaction, a pin."""
    stack = [value]
    while stack:
        if isinstance(value := stack.pop(), list):
            stack += value
        elif isinstance(value, dict):
            stack += value.values()
            if type(value.get("message_id")) is int and isinstance(value.get("chat"), dict):
                yield value


async def aliases_of(value: object, reader: Reader) -> list[Alias]:
    ids = {each for found in _messages(value) if (each := number(found["message_id"]))}
    return await reader.aliases(ids) if ids else []


def for_agent(value: object, channel: str, aliases: Sequence[Alias]) -> None:
    given = {(alias.chat, alias.real): alias.provisional for alias in aliases}
    for found in _messages(value) if aliases else ():
        key = (f"{channel}:{found['chat'].get('id')}", found["message_id"])
        found["message_id"] = given.get(key, found["message_id"])


def stand_in(call: Call, ids: Sequence[int], bot: object, now_ms: int) -> object:
    """What Telegram would reply, as far as that can be known. A file has no id yet."""
    if not call.creates and not call.edits:
        return True
    chat = call.chat_id or 0
    kind = "private" if chat > 0 else "supergroup" if chat < -(10**12) else "group"
    message: dict[str, object] = {"date": now_ms // 1000, "chat": {"id": chat, "type": kind}}
    if text := wording.plain_text(call):
        message["caption" if "caption" in call.params else "text"] = text
    if topic := number(call.params.get("message_thread_id")):
        message |= {"message_thread_id": topic, "is_topic_message": True}
    if isinstance(markup := call.nested("reply_markup"), dict) and "inline_keyboard" in markup:
        message["reply_markup"] = markup
    if bot:
        message["from"] = bot
    ids = ids if call.creates else [number(call.params.get("message_id")) or 0]
    messages = [{"message_id": each, **message} for each in ids]
    return messages if call.makes_several else messages[0]
