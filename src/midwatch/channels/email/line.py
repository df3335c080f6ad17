"""A thread for one blocking connection. Whoever waits on it can be cancelled at once."""

import asyncio
import socket
import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from functools import partial
from queue import SimpleQueue
from typing import Any, TypeVar

T = TypeVar("T")


class Line:
    """Not an executor, whose threads are waited for at exit however long a server hangs."""

    def __init__(self) -> None:
        self._calls: SimpleQueue[tuple[Callable[[], Any], Future[Any]] | None] = SimpleQueue()
        self._latest: Future[Any] | None = None
        threading.Thread(target=self._serve, name="midwatch-mail", daemon=True).start()

    def _serve(self) -> None:
        while item := self._calls.get():
            call, future = item
            if future.set_running_or_notify_cancel():
                try:
                    future.set_result(call())
                except Exception as error:  # noqa: BLE001 (it is raised in whoever waits)
                    future.set_exception(error)

    async def run(self, call: Callable[..., T], *args: object) -> T:
        future: Future[T] = Future()
        self._latest = future
        self._calls.put((partial(call, *args), future))
        return await asyncio.wrap_future(future)

    def close(self, sock: socket.socket | None, hang_up: Callable[[], None]) -> None:
        """Break off any call under way. `hang_up` runs last, and nobody waits for it."""
        if sock and self._latest and not self._latest.done():
            with suppress(OSError):
                # SSLSocket's own shutdown would take the encryption from under the other thread.
                socket.socket.shutdown(sock, socket.SHUT_RDWR)
        self._calls.put((hang_up, Future()))
        self._calls.put(None)
