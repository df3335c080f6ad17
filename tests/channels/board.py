"""A channel from another package: it uses only the public names, and comes by an entry point."""

import itertools

from midwatch import Unavailable
from midwatch.channels import (
    Address,
    Channel,
    ChannelSettings,
    Delivered,
    Hearing,
    Inbound,
    ReadBack,
    ReadBackSettings,
    Seen,
    Token,
    split_markdown,
)


class Board:
    """The platform: one chat, called "hall"."""

    current = None

    def __init__(self, clock):
        self.clock, self.posts, self.texts = clock, [], {}
        self.hidden = set()  # from the gateway, but not from the witness
        self.error = None
        self._ids = itertools.count(1)

    def post(self, text, sender="ann", **more):
        if self.error:
            raise self.error
        key, by_person = str(next(self._ids)), sender != "agent"
        now = self.clock.now_ms()
        self.posts.append(Seen(id=key, at_ms=now, sender=sender, by_person=by_person, **more))
        self.texts[key] = text
        return key

    def delete(self, key):
        if self.error:
            raise self.error
        self.posts = [post for post in self.posts if post.id != key]

    def shown(self):
        return [self.texts[post.id] for post in self.posts if post.sender == "agent"]


class Reading(ReadBackSettings, frozen=True, kw_only=True):
    token: Token

    def url(self):
        return "http://127.0.0.1"

    def build(self, clock):
        return Reader()


class Reader(ReadBack):
    async def since(self, chat, since_ms):
        if chat != "hall":
            raise Unavailable("no such chat")
        return [post for post in Board.current.posts if post.at_ms >= since_ms]


class BoardSettings(ChannelSettings, frozen=True, kw_only=True):
    read_back = Reading

    def build(self, name, clock):
        return BoardChannel(name, self, clock)


class BoardChannel(Channel):
    preview_every_s = 1

    def __init__(self, name, settings, clock):
        self.allow, self.on_unknown = settings.allow, settings.on_unknown
        self.name, self.clock, self.board = name, clock, Board.current
        self.hearing = Hearing(name, clock, quiet_s=60)
        self.problems = self.hearing.problems

    async def receive(self, inbox):
        await self.hearing.keep(lambda: self._poll(inbox))

    async def _poll(self, inbox):
        while True:
            for post in self.board.posts:
                is_new = int(post.id) > int(inbox.cursors.get("read", 0))
                if is_new and post.by_person and post.id not in self.board.hidden:
                    await inbox.keep([self._inbound(post)], {"read": post.id})
            self.hearing.heard()
            await self.clock.sleep(5)

    def _inbound(self, post):
        address, text = self.address(f"{self.name}:hall"), self.board.texts[post.id]
        return Inbound(address=address, text=text, key=post.id, sender=post.sender)

    def address(self, conversation):
        return Address(self.name, conversation, conversation)

    def split(self, reply):
        return split_markdown(reply, 2_000)

    async def send(self, send, mark):
        return Delivered(self.board.post(send.part.text, "agent"))

    async def preview(self, address, text, handle):
        self.board.texts[handle := handle or self.board.post(text, "agent")] = text
        return handle

    async def retract(self, address, handle):
        self.board.delete(handle)
