"""For what a real server cannot be made to do, or only slowly."""

from midwatch.channels.matrix.api import Homeserver
from midwatch.channels.web import CallFailed

ME, ADA, ROOM = "@me:x.org", "@ada:x.org", "!r:x.org"
NOT_FOUND = CallFailed("rejected", "HTTP 404 M_NOT_FOUND", status=404)


def said(body, more=None, **fields):
    content = {"msgtype": "m.text", "body": body} | (more or {})
    envelope = {"type": "m.room.message", "event_id": "$e", "sender": ADA, "origin_server_ts": 50}
    return envelope | {"content": content} | fields


def moved(before, after):
    return said(
        f"{before}>{after}",
        {"membership": after},
        type="m.room.member",
        state_key=ME,
        unsigned={"prev_content": {"membership": before}},
    )


class Scripted(Homeserver):
    """An answer is chosen by a word of the path. Those in a list are given in turn."""

    def __init__(self, **answers):
        super().__init__("http://127.0.0.1:1", "unused")
        self.answers, self.calls = {"whoami": {"user_id": ME}} | answers, []

    async def call(self, method, path, **request):
        self.calls.append((path, request))
        answer = next((each for word, each in self.answers.items() if word in path), NOT_FOUND)
        answer = answer.pop(0) if isinstance(answer, list) else answer
        if isinstance(answer, Exception):
            raise answer
        return answer
