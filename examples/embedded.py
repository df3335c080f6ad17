"""The gateway inside your own asyncio program. Run it twice, and it remembers."""

import asyncio

import midwatch


async def reply(turn: midwatch.Turn) -> str:
    return f"You said {turn.text!r}, after {len(turn.history)} earlier messages."


async def main() -> None:
    async with midwatch.Gateway(reply, state="gateway-state") as gateway:
        message_id = await gateway.submit("demo", "hello")  # on disk when this returns
        message = await gateway.wait(message_id)
        print(f"{message.state}: {message.replies[0].text}")


if __name__ == "__main__":
    asyncio.run(main())
