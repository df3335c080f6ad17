"""Changes by an operator's command: through the running gateway, or else under the store's lock."""

from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Literal
from urllib.parse import quote

from midwatch.core.clock import Clock
from midwatch.core.errors import Conflict, MidwatchError, NotFound
from midwatch.core.rules import Rules
from midwatch.core.types import Message
from midwatch.server.client import Client
from midwatch.server.place import locate
from midwatch.store.store import Store


def running(config: Path) -> Client | None:
    is_running = locate(config).lock().is_held()
    return Client(locate(config, "operator"), "operator") if is_running else None


@asynccontextmanager
async def stopped(config: Path, rules: Rules | None = None) -> AsyncIterator[Store]:
    place = locate(config)
    async with place.read():  # refuses where there is no store, which opening it would create
        pass
    async with Store.open(place.store(), place.state, rules or Rules(), Clock()) as store:
        yield store


async def change(
    config: Path, action: Literal["retry", "cancel"], ids: Sequence[str]
) -> tuple[bool, list[Message | MidwatchError]]:
    """Returns whether the gateway is running, and what became of each message."""
    if client := running(config):

        async def remotely(message: str) -> Message:
            path = f"/v1/messages/{quote(message, safe='', errors='replace')}/{action}"
            return await client.request("POST", path, Message)

        return True, await _each(remotely, ids)

    async with stopped(config) as store:

        async def directly(message: str) -> Message:
            await (store.retry if action == "retry" else store.cancel)(message)
            return await store.read.message(message)

        return False, await _each(directly, ids)


async def _each(
    apply: Callable[[str], Awaitable[Message]], ids: Sequence[str]
) -> list[Message | MidwatchError]:
    results: list[Message | MidwatchError] = []
    for message in ids:
        try:
            results.append(await apply(message))
        except (Conflict, NotFound) as error:
            results.append(error)
    return results
