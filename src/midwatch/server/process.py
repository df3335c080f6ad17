"""The gateway as a process of its own: signals and logging."""

import asyncio
import logging
import signal
import traceback
from collections.abc import Callable

from midwatch.core.clock import Clock
from midwatch.core.errors import MidwatchError, describe
from midwatch.core.logs import log, logging_to_stderr
from midwatch.server.config import Config
from midwatch.server.service import Service


def run(config: Config, on_ready: Callable[[str], None] | None = None) -> None:
    with logging_to_stderr():
        try:
            asyncio.run(_serve(config, on_ready))
        except MidwatchError:
            raise
        except Exception as error:
            # Python's own report would go around the logger, and so around its redaction.
            log(logging.CRITICAL, "gateway.failed", traceback=traceback.format_exc())
            raise MidwatchError(f"the gateway failed: {describe(error)}") from error


async def _serve(config: Config, on_ready: Callable[[str], None] | None) -> None:
    service, loop = Service(config, Clock()), asyncio.get_running_loop()
    for number in (signal.SIGINT, signal.SIGTERM):
        try:
            loop.add_signal_handler(number, service.stop)
        except NotImplementedError:  # Windows
            signal.signal(number, lambda *_: loop.call_soon_threadsafe(service.stop))
    running = await service.start()
    log(logging.INFO, "gateway.listening", url=service.url, state=str(config.process.state))
    if on_ready and service.url:
        on_ready(service.url)
    await running
