"""Finds the records that `midwatch cost` should read: a gateway's, or an agent's own."""

import asyncio
import importlib
from collections.abc import Iterator
from pathlib import Path

from midwatch.core.errors import InvalidInput, NotFound
from midwatch.core.paths import exists, is_dir
from midwatch.homes import gateway, hermes, openclaw
from midwatch.homes.sqlite import Unreadable
from midwatch.homes.usage import Spent
from midwatch.meter import report as reports
from midwatch.meter.report import Report
from midwatch.server.place import Place, locate

_CONFIG = Path("gateway.toml")
_ONLY_THE_METER = "cache rewrites or their causes: only the meter sees the prompts."
_LIST_PRICES = "what a subscription or a discount covered: these are list prices."

_Home = tuple[str, Path]  # its kind first


def report(home: Path | None, config: Path | None, since: int) -> Report:
    if home and config:
        raise InvalidInput("name either a home or, with -c, a gateway's config, and not both")
    if config or (not home and exists(_CONFIG)):
        return _of_gateway(locate(config or _CONFIG), since)
    home = home and home.expanduser()
    if home and gateway.state_folder(home) and not (hermes.is_home(home) or openclaw.is_home(home)):
        return _of_gateway(locate(home / _CONFIG if is_dir(home) else home), since)
    found = _homes(home)
    gateways = [path for kind, path in found if kind == "midwatch"]
    if agents := [each for each in found if each[0] != "midwatch"]:
        return _of_agents(agents, gateways, since)
    if len(gateways) > 1:
        raise InvalidInput(f"name one of these gateways: {', '.join(map(str, gateways))}")
    return _of_gateway(Place(state=gateways[0]), since)


def _homes(named: Path | None) -> list[_Home]:
    from midwatch.witness import discovery

    if found := discovery.at(named) if named else discovery.usual():
        return list(found)
    if named:
        raise NotFound(
            f"{named} is not a Hermes or OpenClaw home, nor a gateway's config or state folder"
        )
    raise NotFound(
        f"there is no {_CONFIG} here, and no Hermes, OpenClaw or gateway in the usual places. "
        "Name an agent's home, or a gateway's config with -c."
    )


def _of_gateway(place: Place, since: int) -> Report:
    async def read() -> Report:
        async with place.read() as reader:
            return reports.of_account(place.store().name, await reader.account(since))

    return asyncio.run(read())


def _of_agents(homes: list[_Home], gateways: list[Path], since: int) -> Report:
    """A gateway's record is never added to an agent's: a call may be in both."""
    from midwatch.server import spending

    modules = {kind: importlib.import_module(f"midwatch.homes.{kind}.usage") for kind, _ in homes}

    def records() -> Iterator[Spent]:
        for kind, path in homes:
            prefix = f"{path.name}/" * (len(homes) > 1)
            for spent in modules[kind].read(path):
                yield spent._replace(conversation=prefix + spent.conversation)

    source = ", ".join(str(path) for _, path in homes)
    try:
        lines = spending.lines(records(), since)
    except Unreadable as error:
        others = f" Name one of {source} to see it alone." * (len(homes) > 1)
        raise Unreadable(f"could not tell what was spent: {error}.{others}") from None
    gaps = [gap for module in modules.values() for gap in module.CANNOT_SHOW]
    gaps += [f"what a gateway has metered: see `midwatch cost {path}`." for path in gateways]
    return reports.of_lines(source, lines, [_ONLY_THE_METER, *gaps, _LIST_PRICES])
