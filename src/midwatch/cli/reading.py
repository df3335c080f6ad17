"""How a command that only reports gets at a gateway's store."""

from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

if TYPE_CHECKING:
    from midwatch.store.database import Connection
    from midwatch.store.reader import Reader

T = TypeVar("T")


def read(config: Path, work: "Callable[[Reader], Awaitable[T]]") -> T:
    import asyncio

    from midwatch.server.place import locate

    async def once() -> T:
        async with locate(config).read() as reader:
            return await work(reader)

    return asyncio.run(once())


def view(config: Path, query: "Callable[[Connection], T]") -> T:
    return read(config, lambda reader: reader.view(query))
