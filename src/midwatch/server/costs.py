"""Finds the records that `midwatch cost` should read: a gateway's, or an agent's own."""

import asyncio
from pathlib import Path

from midwatch.meter import report as reports
from midwatch.meter.report import Report
from midwatch.server.place import Place, locate

_CONFIG = Path("gateway.toml")


def report(home: Path | None, config: Path | None, since: int) -> Report:
    return asyncio.run(_of_gateway(locate(config or _CONFIG), since))


async def _of_gateway(place: Place, since: int) -> Report:
    async with place.read() as reader:
        return reports.of_account(place.store().name, await reader.account(since))
