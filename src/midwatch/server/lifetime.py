"""What it takes to be a process: logging, signals, and an end that always comes."""

import asyncio
import logging
import os
import signal
import traceback
from collections.abc import Callable, Coroutine, Iterator
from contextlib import contextmanager

from midwatch.core.errors import MidwatchError, describe
from midwatch.core.logs import log, logging_to_stderr

_CLOSE_WITHIN_S = 15


def run(name: str, main: Coroutine[None, None, None]) -> None:
    with logging_to_stderr():
        try:
            asyncio.run(main)
        except MidwatchError:
            raise
        except Exception as error:
            # Python's own report would go around the logger, and so around its redaction.
            log(logging.CRITICAL, f"{name}.failed", traceback=traceback.format_exc())
            raise MidwatchError(f"the {name} failed: {describe(error)}") from error


@contextmanager
def ungrouped() -> Iterator[None]:
    """Let an error of ours out of its task groups, as itself."""
    try:
        yield
    except ExceptionGroup as group:
        first: Exception = group
        while isinstance(first, ExceptionGroup):
            first = first.exceptions[0]
        if isinstance(first, MidwatchError):
            raise first from None
        raise


def on_signal(number: int, handler: Callable[[], None]) -> None:
    loop = asyncio.get_running_loop()
    try:
        loop.add_signal_handler(number, handler)
    except NotImplementedError:  # Windows
        signal.signal(number, lambda *_: loop.call_soon_threadsafe(handler))


def abandon_after(name: str, drain_s: float) -> None:
    """A thread that is stuck in a store cannot be cancelled, and would keep us for ever."""

    def abandon() -> None:
        log(logging.CRITICAL, f"{name}.abandoned", detail="it could not be stopped in order")
        logging.shutdown()
        os._exit(1)

    asyncio.get_running_loop().call_later(drain_s + _CLOSE_WITHIN_S, abandon)
