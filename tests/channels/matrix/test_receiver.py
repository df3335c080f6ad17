import pytest

from midwatch.channels.hearing import Hearing
from midwatch.channels.matrix.reading import Policy
from midwatch.channels.matrix.receiver import Receiver
from tests.channels.matrix.stubs import ADA, ME, NOT_FOUND, ROOM, Scripted, said


class Inbox:
    began_ms = 0

    def __init__(self, cursors):
        self.cursors, self.commits = cursors, []

    async def keep(self, batch, cursors=None):
        self.commits.append(([each.text for each in batch], (cursors or {}).get("sync")))


async def follow(clock, cursors, *syncs):
    api = Scripted(sync=[*syncs, NOT_FOUND], joined_members={"joined": {ME: {}, ADA: {}}})
    inbox, policy = Inbox(cursors), Policy("m", frozenset("*"), frozenset(), True)
    with pytest.raises(ExceptionGroup) as ended:
        await Receiver(api, policy, inbox, Hearing("m", clock, 150), clock).listen()
    assert ended.value.exceptions == (NOT_FOUND,)
    return inbox.commits, [request["params"] for path, request in api.calls if path == "/sync"]


async def test_an_idle_channel_does_not_store_every_token(clock):
    commits, asked = await follow(clock, {}, *({"next_batch": f"s{n}"} for n in range(5)))
    assert len(commits) == 1 and asked[-1]["since"] == "s4"


async def test_the_token_goes_with_the_last_of_the_messages_that_it_passes(clock):
    timeline = {"events": [said(str(n), event_id=f"${n}") for n in range(150)]}
    sync = {"next_batch": "s1", "rooms": {"join": {ROOM: {"timeline": timeline}}}}
    commits, _ = await follow(clock, {}, sync)
    assert [(len(texts), bool(token)) for texts, token in commits] == [(100, False), (50, True)]


async def test_another_account_s_token_is_not_used(clock):
    _, (asked,) = await follow(clock, {"sync": '{"user": "@old:x.org", "token": "s9"}'})
    assert "since" not in asked
