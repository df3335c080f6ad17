"""Turns a room's events into messages to store. One that cannot be used is stored too."""

import json
import re
from dataclasses import dataclass
from hashlib import sha256
from typing import Any

from msgspec.structs import replace

from midwatch.channels import base
from midwatch.channels.matrix import addresses, events
from midwatch.channels.matrix.api import Homeserver, Json, dig, is_final, objects, room_path, string
from midwatch.channels.matrix.content import NO_ENCRYPTION
from midwatch.channels.web import CallFailed
from midwatch.core.errors import describe
from midwatch.core.secrets import recordable
from midwatch.core.work import Envelope, Inbound, Part, Verdict

_EXCERPT_CHARS = 200
_MOST_ROOMS = 1_000
_IS_ENCRYPTED = Verdict(
    "rejected", "the room is encrypted, and this channel cannot read it. Use an unencrypted room"
)
_WAS_REMOVED = Verdict("rejected", "the bot was removed from the room before it could answer")


@dataclass(frozen=True)
class Policy:
    channel: str
    allow: frozenset[str]
    bots: frozenset[str]
    only_when_mentioned: bool

    def allows(self, sender: str) -> bool:
        return bool(self.allow & {"*", sender})

    def record(self, room: str, key: str, reason: str, sender: str = "") -> Inbound:
        """Of something that the operator should know, and that is no message."""
        return Inbound(
            address=base.address(self.channel, room),
            text="",
            key=f"{room} {sha256(key.encode(errors='replace')).hexdigest()[:16]}",
            origin="bot",
            sender=sender,
            verdict=Verdict("rejected", recordable(reason)),
        )


@dataclass
class _Room:
    members: dict[str, str]  # with their names. Empty once the bot is none of them
    is_encrypted: bool


class Reader:
    def __init__(self, api: Homeserver, policy: Policy, me: str) -> None:
        self._api, self._policy, self._me = api, policy, me
        self._rooms: dict[str, _Room] = {}

    async def read(self, room: str, event: Json) -> list[Inbound]:
        if not events.is_written(event):
            self._note_change(room, event)
            return []
        if event.get("sender") == self._me:
            return []
        try:
            message = await self._message(room, event)
        except (AttributeError, KeyError, RecursionError, TypeError, ValueError) as error:
            reason = f"the event cannot be read ({describe(error)})"
            record = self._policy.record(room, json.dumps(event, sort_keys=True), reason)
            known = addresses.EVENT_ID.fullmatch(string(event, "event_id"))
            key, sender = known[0] if known else record.key, string(event, "sender")
            return [replace(record, key=key, sender=sender, sent_at_ms=events.at_ms(event))]
        if message.verdict != _IS_ENCRYPTED or not self._policy.allows(message.sender):
            return [message]
        # As a post, it is stored with the message, sent as surely as a reply, and by its key once.
        notice = Inbound(
            address=base.address(self._policy.channel, room),
            text=NO_ENCRYPTION,
            key=f"{room} encrypted",
            origin="post",
            parts=(Part(NO_ENCRYPTION),),
        )
        return [message, notice]

    async def _message(self, room_id: str, event: Json) -> Inbound:
        key, sender, thread = event["event_id"], event["sender"], events.related(event, "m.thread")
        if not (addresses.EVENT_ID.fullmatch(key) and isinstance(sender, str)):
            raise ValueError("it has no id, or no sender")
        room = await self._room(room_id)
        # With its sender, who may have left since: what is direct can approve a call.
        direct, text = len({*room.members, sender}) <= 2, events.text(event)
        verdict, quoted = _verdict(event, room), {}
        if not verdict:
            if self._policy.allows(sender):  # nobody else can cost us a call
                quoted = await self._event(room_id, events.replied_to(event))
            must_ask = self._policy.only_when_mentioned and not direct
            if must_ask and not await self._is_for_us(room_id, event, quoted):
                verdict = Verdict("silent", "not addressed to the bot")
        name, reply_to = room.members.get(sender, ""), "" if direct else key
        return Inbound(
            address=base.address(self._policy.channel, room_id, thread),
            text=text[:_EXCERPT_CHARS] if verdict else self._without_our_name(text, room),
            key=key,
            origin="bot" if events.is_by_bot(event) or sender in self._policy.bots else "person",
            sender=sender,
            envelope=Envelope(name, direct, "" if verdict else events.text(quoted), reply_to),
            files=() if verdict else events.files(event),
            sent_at_ms=events.at_ms(event),
            verdict=verdict,
        )

    async def _is_for_us(self, room: str, event: Json, quoted: Json) -> bool:
        if self._me in events.mentions(event) or quoted.get("sender") == self._me:
            return True
        root = events.related(event, "m.thread")
        if not (root and self._policy.allows(event["sender"])):
            return False
        # Not the root's `current_user_participated`: Synapse may go on saying no once it has.
        path = room_path(room, "relations", root, "m.thread")
        thread = objects(await self._look_up(path, version=1, params={"limit": 50}), "chunk")
        return any(
            each.get("sender") == self._me or self._me in events.mentions(each)
            for each in (await self._event(room, root), *thread)
            if events.at_ms(each) <= events.at_ms(event)
        )

    def _without_our_name(self, text: str, room: _Room) -> str:
        """So that "Bot: /stop" is "/stop"."""
        name = re.escape(room.members.get(self._me) or self._me)
        return re.sub(rf"\A(?:{re.escape(self._me)}:?|@?{name}:)\s+(?=\S)", "", text)

    async def _event(self, room: str, event_id: str) -> Json:
        return await self._look_up(room_path(room, "event", event_id)) if event_id else {}

    async def _look_up(self, path: str, **request: Any) -> Json:
        try:
            return await self._api.call("GET", path, **request)
        except CallFailed as error:
            if is_final(error) or error.status == 500:  # one bad event must not hold up the rest
                return {}
            raise

    async def _room(self, room: str) -> _Room:
        if room not in self._rooms:
            try:
                answer = await self._api.call("GET", room_path(room, "joined_members"))
                is_encrypted = await self._api.is_encrypted(room)
            except CallFailed as error:
                if not is_final(error):
                    raise
                answer, is_encrypted = {}, False
            joined = dig(answer, "joined").items()
            members = {user: string(dig(about), "display_name") for user, about in joined}
            if len(self._rooms) >= _MOST_ROOMS:
                del self._rooms[next(iter(self._rooms))]
            self._rooms[room] = _Room(members, is_encrypted)
        return self._rooms[room]

    def _note_change(self, room: str, event: Json) -> None:
        user, content = string(event, "state_key"), dig(event, "content")
        if event.get("type") != events.MEMBER or user == self._me:
            self._rooms.pop(room, None)
        elif (known := self._rooms.get(room)) and known.members:
            if content.get("membership") == "join":
                known.members[user] = string(content, "displayname")
            else:
                known.members.pop(user, None)


def _verdict(event: Json, room: _Room) -> Verdict | None:
    if events.is_deleted(event):
        return Verdict("silent", "it was deleted before it was received")
    if events.is_notice(event):
        return Verdict("silent", "a notice (m.notice), which no bot may answer")
    if not room.members:
        return _WAS_REMOVED
    if room.is_encrypted or event["type"] == events.ENCRYPTED:
        return _IS_ENCRYPTED
    if edited := events.related(event, "m.replace"):
        return Verdict("silent", f"an edit of {edited}")
    if not (events.text(event).strip() or events.files(event)):
        return Verdict("rejected", "the event has neither text nor a file")
    return None
