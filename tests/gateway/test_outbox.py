"""Unknown sends on platforms that offer more than Telegram does."""

import asyncio

import pytest

from midwatch.core.work import Delivered, Part, Undelivered
from midwatch.outbox.outbox import Outbox
from midwatch.outbox.replies import Replies
from tests.store.conftest import Site


class Platform:
    """Loses the answer to its first send, which did or did not arrive."""

    on_unknown = "resend"

    def __init__(self, arrives, resolution):
        self.shown = {}
        self.tries = 0
        self._arrives, self._resolution = arrives, resolution

    async def send(self, send, mark):
        self.tries += 1
        if self.tries > 1 or self._arrives:
            slot = send.key if self._resolution == "key" else (send.key, self.tries)
            self.shown.setdefault(slot, (mark, send.part.text))
        return Delivered("second") if self.tries > 1 else Undelivered("unknown", "timeout")

    async def resolve(self, send):
        if self._resolution == "read back":
            return Delivered("found") if self.shown else "safe"
        return "safe" if self._resolution == "key" else "unknown"


@pytest.mark.parametrize(
    ("arrives", "resolution", "shown", "receipt"),
    [
        (True, "read back", [(None, "hi")], "found"),
        (False, "read back", [(None, "hi")], "second"),
        (True, "key", [(None, "hi")], "second"),
        (True, None, [(None, "hi"), ("mark", "hi")], "second"),
    ],
)
async def test_a_repeat_is_marked_only_where_it_cannot_be_ruled_out(
    tmp_path, clock, arrives, resolution, shown, receipt
):
    site, platform = Site(tmp_path, None, clock), Platform(arrives, resolution)
    outbox = Outbox(Replies(await site.open()), {"tg": platform}, "mark", clock)
    running = asyncio.create_task(outbox.run())
    message_id = await site.accept("hi", "tg:1", "tg", origin="post", parts=(Part("hi"),))
    outbox.drain()
    await clock.until(running.done)
    assert list(platform.shown.values()) == shown
    assert (await site.get(message_id)).replies[0].receipt == receipt
    await site.close()
