import pytest
from aiohttp import web

from midwatch import Attachment
from midwatch.channels import base
from midwatch.channels.matrix.api import Homeserver
from midwatch.channels.matrix.read_back import MatrixReadBack
from midwatch.channels.matrix.sender import Sender
from midwatch.channels.web import CallFailed
from midwatch.core.errors import Unavailable
from midwatch.core.work import Delivered, Part, Send
from midwatch.store.accept import new_id
from tests.channels.matrix.stubs import ROOM, Scripted, said
from tests.support.server import FakeServer

ADDRESS, SENT = base.address("m", ROOM), {"event_id": "$sent"}


def send(part):
    fixed = {"seq": 1, "fence": 1, "reply_to": "", "doubt_since_ms": None, "insist": False}
    return Send(key="k", address=ADDRESS, part=part, message=new_id(0), **fixed)


def endless():
    return [{"chunk": [said("x")], "end": f"t{n}"} for n in range(300)]


async def test_refused_formatting_goes_plain(clock):
    api = Scripted(send=[CallFailed("rejected", "HTTP 413"), SENT])
    assert await Sender(api, clock).send(send(Part("*a*", "<em>a</em>")), None) == Delivered(
        "$sent"
    )
    assert "formatted_body" not in api.calls[-1][1]["json"]


async def test_after_a_limit_sends_are_paced_and_previews_dropped(clock):
    sender = Sender(Scripted(send=[CallFailed("limited", "HTTP 429", 2), SENT]), clock)
    assert (await sender.send(send(Part("a")), None)).wait_s == 2
    assert await sender.preview(ADDRESS, "a", None) is None
    assert await sender.send(send(Part("a")), None) == Delivered("$sent", 5)


async def test_a_lost_answer_before_the_event_leaves_no_doubt(clock):
    sender = Sender(Scripted(state=CallFailed("unknown", "HTTP 502")), clock)
    file = Part(attachment=Attachment("a", b"a"))
    assert (await sender.send(send(file), None)).kind == "refused"


async def test_a_room_that_cannot_be_read_back_leaves_a_send_unknown(clock):
    for pages in (endless(), CallFailed("unreachable", "HTTP 403")):
        assert await Sender(Scripted(messages=pages), clock).resolve(send(Part("a"))) == "unknown"


async def test_reading_back_never_gives_a_short_list():
    for pages in (endless(), CallFailed("limited", "HTTP 429")):
        with pytest.raises(Unavailable):
            await MatrixReadBack(Scripted(messages=pages, state={"membership": "join"})).since(
                ROOM, 0
            )


async def test_a_redirected_download_goes_without_the_token():
    class Files(FakeServer):
        async def handle(self, request):
            if request.path == "/_matrix/client/v1/media/download/x.org/a":
                return web.Response(status=307, headers={"Location": f"{self.url}/store"})
            return web.Response(text=request.headers.get("Authorization", "the file"))

    async with Files() as server:
        await (api := Homeserver(server.url, "token")).open()
        assert await api.download("mxc://x.org/a") == b"the file"
        await api.close()
