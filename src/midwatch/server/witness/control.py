"""How a command reaches the witness: through its API while it runs, or else through its store."""

import asyncio
from pathlib import Path

import msgspec

from midwatch.core.clock import Clock
from midwatch.core.errors import NotFound, Unavailable
from midwatch.server.client import Client
from midwatch.server.witness import config as configs
from midwatch.server.witness.api import ACTION_PATHS
from midwatch.witness.actions import Action
from midwatch.witness.board import Board
from midwatch.witness.keeper import Keeper, read_board
from midwatch.witness.plan import OWN
from midwatch.witness.report import Remark
from midwatch.witness.status import Status, status


async def read_status(path: Path) -> Status:
    client = Client(configs.locate(path, "read"), "read")
    try:
        return await client.request("GET", "/v1/status", Status)
    except Unavailable as error:
        config = configs.load(path)
        found = status(
            read_board(config.file.state) or Board(), config.plan, Clock().now_ms(), None
        )
        found.unknown.insert(0, Remark(OWN, str(error)))
        return found


async def act(path: Path, action: Action) -> list[str]:
    home = configs.locate(path)
    if (lock := home.lock()).is_held():
        client = Client(configs.locate(path, "operator"), "operator")
        body = msgspec.to_builtins(action)
        answer = await client.request(
            "POST", ACTION_PATHS[type(action)], dict[str, list[str]], body
        )
        return answer["said"]
    if read_board(home.state) is None:
        raise NotFound(f"no witness has run in {home.state} yet. Start it first.")
    await asyncio.to_thread(lock.acquire)
    try:
        keeper = Keeper(home.state, clock := Clock())
        await asyncio.to_thread(keeper.open)
        said = action.apply(keeper.board, clock.now_ms())
        await keeper.close()
        if keeper.error:
            raise Unavailable(keeper.error)
    finally:
        lock.release()
    return [*said, "The witness is not running; this takes effect when it starts."]
