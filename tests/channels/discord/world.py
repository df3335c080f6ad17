"""What the imitation of Discord holds: one server, its channels, and their messages."""

import re
from collections import defaultdict
from datetime import UTC, datetime
from pathlib import PurePosixPath

BOT, ECHO, WITNESS, PERSON, STRANGER = "101", "102", "103", "201", "202"
GUILD, BOT_ROLE, GENERAL = "900", "901", "910"
TOKENS = {BOT: "MTAx.bot.token-0123", ECHO: "MTAy.echo.token-0123", WITNESS: "MTAz.eye.token-0123"}
VIEW, SEND, HISTORY, MANAGE_THREADS = 1 << 10, 1 << 11, 1 << 16, 1 << 34
EPOCH_MS = 1_420_070_400_000


def user(who):
    named = {"id": who, "username": f"user{who}", "discriminator": "0", "avatar": None}
    return named | ({"bot": True} if who in TOKENS else {})


class World:
    def __init__(self, clock):
        self.clock, self.ahead_ms = clock, 0
        self.channels, self.messages, self.files = {}, defaultdict(list), {}
        self.content_intent, self.joined_ms = True, self.now_ms() - 86_400_000
        self._last_id = 0
        self.add_channel(id=GENERAL)

    def now_ms(self):
        return self.clock.now_ms() + self.ahead_ms

    def stamp(self, at_ms=None):
        return datetime.fromtimestamp((at_ms or self.now_ms()) / 1000, UTC).isoformat()

    def new_id(self):
        self._last_id = max(self._last_id + 1, (self.now_ms() - EPOCH_MS) << 22)
        return str(self._last_id)

    def add_channel(self, **fields):
        channel = {"id": self.new_id(), "type": 0, "guild_id": GUILD, "name": "a", "position": 0}
        channel |= {"permission_overwrites": [], "last_message_id": None, **fields}
        self.channels[channel["id"]] = channel
        return channel["id"]

    def add_thread(self, parent=GENERAL, owner=PERSON, type=11):
        about = {"archived": False, "auto_archive_duration": 60, "archive_timestamp": self.stamp()}
        counts = {"message_count": 0, "member_count": 1}
        fields = {"parent_id": parent, "owner_id": owner, "thread_metadata": about, **counts}
        return self.add_channel(type=type, **fields)

    def archive(self, thread):
        self.channels[thread]["thread_metadata"] |= {
            "archived": True,
            "archive_timestamp": self.stamp(),
        }

    def direct(self, person=PERSON):
        for channel in self.channels.values():
            if channel.get("recipients") == [user(person)]:
                return channel["id"]
        made = self.add_channel(type=1, recipients=[user(person)])
        del self.channels[made]["guild_id"]
        return made

    def deny(self, permissions, channel=GENERAL, who=BOT):
        overwrite = {"id": who, "type": 1, "allow": "0", "deny": str(permissions)}
        self.channels[channel]["permission_overwrites"] = [overwrite]

    def may(self, who, channel, permission):
        channel = self.channels[self.channels[channel].get("parent_id") or channel]
        denied = sum(int(o["deny"]) for o in channel["permission_overwrites"] if o["id"] == who)
        return not denied & (permission | VIEW)

    def roles(self):
        everyone = {"id": GUILD, "name": "@everyone", "permissions": str(VIEW | SEND | HISTORY)}
        own = {"id": BOT_ROLE, "name": "bot", "permissions": "0", "tags": {"bot_id": BOT}}
        return [everyone, own, {"id": "902", "name": "eye", "permissions": str(MANAGE_THREADS)}]

    def member(self, who):
        roles = {BOT: [BOT_ROLE], WITNESS: ["902"]}.get(who, [])
        return {
            "user": user(who),
            "roles": roles,
            "joined_at": self.stamp(self.joined_ms),
            "flags": 0,
        }

    def listed(self, *, threads, archived=False):
        return [
            each
            for each in self.channels.values()
            if "guild_id" in each
            and ("thread_metadata" in each) == threads
            and each.get("thread_metadata", {}).get("archived", False) == archived
        ]

    def find(self, channel, message_id):
        return next((each for each in self.messages[channel] if each["id"] == message_id), None)

    def write(self, channel, who, text, *, file=None, reply_to=None, allowed=None, **more):
        message = {"id": self.new_id(), "channel_id": channel, "author": user(who), "type": 0}
        message |= {"timestamp": self.stamp(), "edited_timestamp": None, "flags": 0, "embeds": []}
        message |= {
            "tts": False,
            "pinned": False,
            "attachments": [self._keep(file)] if file else [],
        }
        self.set_text(message, text, allowed)
        if replied := self.find(channel, reply_to):
            reference = {"message_id": reply_to, "channel_id": channel}
            message |= {"type": 19, "message_reference": reference, "referenced_message": replied}
            if allowed is None or allowed.get("replied_user"):
                message["mentions"].append(replied["author"])
        self.messages[channel].append(message | more)
        self.channels[channel]["last_message_id"] = message["id"]
        return self.messages[channel][-1]

    def set_text(self, message, text, allowed):
        kinds = ("users", "roles", "everyone") if allowed is None else allowed.get("parse", ())
        message["content"] = text.strip()
        message["mentions"] = [user(n) for n in re.findall(r"<@!?(\d+)>", text) if "users" in kinds]
        message["mention_roles"] = re.findall(r"<@&(\d+)>", text) * ("roles" in kinds)
        message["mention_everyone"] = "everyone" in kinds and bool(
            re.search("@everyone|@here", text)
        )

    def _keep(self, file):
        self.files[file_id := self.new_id()] = file
        name = re.sub(r"[^\w.-]", "_", file.name, flags=re.ASCII)
        url = f"{self.url}/cdn/{file_id}/{name}"
        kept = {
            "id": file_id,
            "filename": name,
            "size": len(file.data),
            "url": url,
            "proxy_url": url,
        }
        titled = {"title": PurePosixPath(file.name).stem} if name != file.name else {}
        return kept | titled | {"content_type": file.media_type}
