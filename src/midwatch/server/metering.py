"""Puts the meter in the gateway's two paths to a model: the proxy's, and its own agents'."""

import asyncio
from collections.abc import Mapping
from contextlib import AsyncExitStack
from functools import partial
from urllib.parse import urlsplit

from aiohttp import web

from midwatch.core.clock import Clock
from midwatch.core.errors import CallRefused
from midwatch.core.protocols import Metering
from midwatch.meter.meter import Meter
from midwatch.meter.proxy import Proxy, refusal
from midwatch.meter.settings import Upstream
from midwatch.server import guard
from midwatch.server.config import Config
from midwatch.store.store import Store

_NEEDS_KEY = "from another machine the base URL begins /key/AGENT_TOKEN/models/"


class MeterPaths:
    """Importing this loads the table of prices, so it waits until a config needs it."""

    def __init__(self, meter: Meter, proxy: Proxy, own: Mapping[str, Metering]) -> None:
        self.meter = meter
        self.own = own  # by the table of the agent that calls a model itself
        self._proxy = proxy

    @classmethod
    async def open(
        cls, config: Config, store: Store, clock: Clock, stack: AsyncExitStack
    ) -> "MeterPaths":
        upstreams, own = dict(config.models), {}
        for table, (name, url) in sorted(config.callers.items()):
            own[table] = name or _add(upstreams, table.rpartition(".")[2], url)
        meter = await asyncio.to_thread(
            Meter, upstreams, config.meter, config.process.state, store, clock
        )
        stack.push_async_callback(meter.books.close)
        await meter.books.recover()
        await (proxy := Proxy(meter, config.models)).open(stack)
        return cls(meter, proxy, {table: partial(meter.call, up) for table, up in own.items()})

    def routes(self, key: str) -> list[guard.Route]:
        def forbid(request: web.Request) -> web.Response:
            return refusal(request, CallRefused(_NEEDS_KEY, 403))

        paths = ("/models/{name}", "/models/{name}/{path:.*}")
        return guard.keyed(("*",), paths, key, self._proxy.handle, forbid)


def _add(upstreams: dict[str, Upstream], name: str, address: str) -> str:
    if name in upstreams:
        return _add(upstreams, f"{name}_", address)
    url = urlsplit(address)
    upstreams[name] = Upstream(upstream=url._replace(netloc=url.netloc.rpartition("@")[2]).geturl())
    return name
