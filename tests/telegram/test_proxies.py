import asyncio
from contextlib import asynccontextmanager, suppress

import pytest

from midwatch.channels.telegram.api import ApiError, BotApi
from tests.support.telegram import BOT, TOKEN

ELSEWHERE = "http://telegram.invalid"


async def pipe(reader, writer):
    with suppress(ConnectionError):
        while data := await reader.read(65_536):
            writer.write(data)
    writer.close()


@asynccontextmanager
async def socks_proxy(port, seen):
    """Whatever it is asked for, it connects to `port`."""

    async def serve(reader, writer):
        async def counted():
            return await reader.readexactly((await reader.readexactly(1))[0])

        await reader.readexactly(1), await counted()
        writer.write(b"\x05\x02")
        await reader.readexactly(1)
        seen.extend([await counted(), await counted()])
        writer.write(b"\x01\x00")
        await reader.readexactly(4)
        seen.append(await counted())
        await reader.readexactly(2)
        writer.write(b"\x05\x00\x00\x01" + bytes(6))
        theirs, ours = await asyncio.open_connection("127.0.0.1", port)
        await asyncio.gather(pipe(reader, ours), pipe(theirs, writer))

    async with await asyncio.start_server(serve, "127.0.0.1") as server:
        yield server.sockets[0].getsockname()[1]


async def get_me(proxy):
    api = BotApi(ELSEWHERE, TOKEN, proxy)
    await api.open()
    try:
        return await api.call("getMe", {})
    finally:
        await api.close()


async def test_telegram_is_reached_through_either_kind_of_proxy(real_telegram):
    assert await get_me(real_telegram.url) == BOT
    seen = []
    async with socks_proxy(real_telegram.port, seen) as port:
        assert await get_me(f"socks5://me:p%40ss@127.0.0.1:{port}") == BOT
    assert seen == [b"me", b"p@ss", b"telegram.invalid"]


@pytest.mark.parametrize("scheme", ["http", "socks5"])
async def test_a_call_whose_proxy_is_down_certainly_did_not_arrive(real_telegram, scheme):
    await real_telegram.stop()
    with pytest.raises(ApiError) as failed:
        await get_me(f"{scheme}://127.0.0.1:{real_telegram.port}")
    assert not failed.value.may_have_arrived
