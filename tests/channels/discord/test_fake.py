"""discord.py was written against the real thing, so the imitation must satisfy it too."""

import asyncio
import io

import pytest
import yarl

from midwatch.core.clock import Clock
from tests.channels.discord.fake import FakeDiscord
from tests.channels.discord.world import BOT, GENERAL, HISTORY, PERSON, TOKENS


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::DeprecationWarning")
async def test_discord_py_connects_resumes_sends_and_reads(monkeypatch):
    import discord as sdk

    async with FakeDiscord(Clock()) as fake:
        monkeypatch.setattr(sdk.http.Route, "BASE", f"{fake.url}/api/v10")
        monkeypatch.setattr(
            sdk.gateway.DiscordWebSocket, "DEFAULT_GATEWAY", yarl.URL(fake.socket_url)
        )
        fake.archive(closed := fake.add_thread())
        intents = sdk.Intents(guilds=True, messages=True, message_content=True)
        async with sdk.Client(intents=intents, guild_ready_timeout=0.05) as client:
            await client.login(TOKENS[BOT])
            ready = asyncio.ensure_future(client.wait_for("ready", timeout=20))
            running = asyncio.create_task(client.connect())
            await ready
            heard = asyncio.ensure_future(client.wait_for("message", timeout=20))
            await fake.gateway.sockets()[0].send_json({"op": 7, "d": None})
            await fake.ask("hello")
            message = await heard
            assert message.author.id == int(PERSON) and client.user in message.mentions
            channel = message.channel
            sent = await message.reply("hi", file=sdk.File(io.BytesIO(b"abc"), "a.txt"))
            assert message.author in sent.mentions and await sent.attachments[0].read() == b"abc"
            assert (await channel.send("a", nonce="n")).id == (
                await channel.send("b", nonce="n")
            ).id
            await (await sent.edit(content="ho")).delete()
            later = [fake.write(GENERAL, PERSON, "more")["id"] for _ in range(150)]
            found = [str(each.id) async for each in channel.history(after=message, limit=None)]
            assert found[1:] == later
            assert [str(each.id) async for each in channel.archived_threads()] == [closed]
            assert channel.permissions_for(channel.guild.me).value & HISTORY
            assert fake.gateway.resumes == 1
            assert client.application.flags.gateway_message_content_limited
        await running
