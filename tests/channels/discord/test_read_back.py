import pytest

from midwatch.channels.discord.channel import DiscordReadBackSettings
from midwatch.conformance import FastClock
from midwatch.core.errors import Unavailable
from tests.channels.discord.fake import FakeDiscord
from tests.channels.discord.world import (
    BOT,
    GENERAL,
    HISTORY,
    MANAGE_THREADS,
    PERSON,
    TOKENS,
    VIEW,
    WITNESS,
)


@pytest.fixture
async def discord():
    async with FakeDiscord(FastClock(100)) as fake:
        yield fake


async def read(discord, chat=GENERAL, who=WITNESS, **keys):
    settings = DiscordReadBackSettings(token=TOKENS[who], api_url=f"{discord.url}/api", **keys)
    await (reading := settings.build(discord.clock)).open()
    try:
        return await reading.since(chat, discord.now_ms() - 3_600_000)
    finally:
        await reading.close()


async def test_it_sees_every_page_and_thread_and_only_reads(discord):
    first = await discord.ask("one", thread := discord.add_thread(type=12))
    await discord.post("", thread, BOT, type=21)  # Discord's notice of who began it
    discord.archive(thread)
    for _ in range(120):
        await discord.post("beep", who=BOT)
    asked, *others = await read(discord)
    assert (asked.id, asked.sender, asked.thread) == (first["id"], PERSON, thread)
    assert asked.by_person and asked.mentions == {BOT}
    assert [each.by_person for each in others] == [False] * 120
    assert {call[:3] for call in discord.rest.calls} == {"GET"} and not discord.gateway.identifies


@pytest.mark.parametrize(
    ("lack", "said"),
    [(HISTORY, "Read Message History"), (VIEW, "Missing Access"), (MANAGE_THREADS, "private")],
)
async def test_a_missing_permission_raises(discord, lack, said):
    discord.deny(lack, who=WITNESS)
    with pytest.raises(Unavailable, match=said):
        await read(discord)


async def test_a_thread_that_cannot_be_read_raises(discord):
    await discord.post("one", thread := discord.add_thread())
    discord.rest.broken = {f"GET /channels/{thread}/messages": 429}
    with pytest.raises(Unavailable, match="429"):
        await read(discord)


async def test_it_works_without_private_threads_and_in_a_direct_chat(discord):
    for chat in (GENERAL, discord.direct()):
        await discord.post("one", chat)
        assert len(await read(discord, chat, BOT, private_threads=False)) == 1
