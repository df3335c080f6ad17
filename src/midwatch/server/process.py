"""The gateway as a process of its own: signals and logging."""

import asyncio
import logging
import os
import signal
import traceback
from collections.abc import Callable

from midwatch.core.clock import Clock
from midwatch.core.errors import MidwatchError, describe
from midwatch.core.logs import log, logging_to_stderr
from midwatch.server.config import Config
from midwatch.server.service import Service
from midwatch.server.signals import on_signal

_CLOSE_WITHIN_S = 15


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
    patience_s = [config.process.drain_s]

    def stop() -> None:
        service.stop()
        loop.call_later((patience_s.pop() if patience_s else 0) + _CLOSE_WITHIN_S, _abandon)

    on_signal(signal.SIGINT, stop)
    on_signal(signal.SIGTERM, stop)
    running = await service.start()
    log(logging.INFO, "gateway.listening", url=service.url, state=str(config.process.state))
    if on_ready and service.url:
        on_ready(service.url)
    await running


def _abandon() -> None:
    """A thread that is stuck in the store cannot be cancelled, and would keep us for ever."""
    log(logging.CRITICAL, "gateway.abandoned", detail="it could not be stopped in order")
    logging.shutdown()
    os._exit(1)
