"""The gateway as a process of its own."""

import logging
import signal
from collections.abc import Callable

from midwatch.core.clock import Clock
from midwatch.core.logs import log
from midwatch.server import lifetime
from midwatch.server.config import Config
from midwatch.server.service import Service


def run(config: Config, on_ready: Callable[[str], None] | None = None) -> None:
    lifetime.run("gateway", _serve(config, on_ready))


async def _serve(config: Config, on_ready: Callable[[str], None] | None) -> None:
    service = Service(config, Clock())
    patience_s = [config.process.drain_s]

    def stop() -> None:
        service.stop()
        lifetime.abandon_after("gateway", patience_s.pop() if patience_s else 0)

    lifetime.on_signal(signal.SIGINT, stop)
    lifetime.on_signal(signal.SIGTERM, stop)
    running = await service.start()
    log(logging.INFO, "gateway.listening", url=service.url, state=str(config.process.state))
    if on_ready and service.url:
        on_ready(service.url)
    await running
