"""Signals as calls on the event loop."""

import asyncio
import signal
from collections.abc import Callable


def on_signal(number: int, handler: Callable[[], None]) -> None:
    loop = asyncio.get_running_loop()
    try:
        loop.add_signal_handler(number, handler)
    except NotImplementedError:  # Windows
        signal.signal(number, lambda *_: loop.call_soon_threadsafe(handler))
