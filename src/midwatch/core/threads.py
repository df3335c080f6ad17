"""Blocking work that may never return, such as a read from a disk that has hung."""

import asyncio
import contextvars
import threading
from collections.abc import Callable
from concurrent.futures import Executor, Future
from typing import Any, TypeVar

R = TypeVar("R")

# Where set, it collects the calls that this task has made and that have not returned.
unfinished: contextvars.ContextVar[set[Future[Any]]] = contextvars.ContextVar("unfinished")


class _ThreadEach(Executor):
    """A pool would fill up with stuck calls, and would wait for them when the process exits."""

    def submit(self, fn: Callable[..., R], /, *args: Any, **kwargs: Any) -> Future[R]:
        future: Future[R] = Future()
        future.set_running_or_notify_cancel()
        calls = unfinished.get(set())
        calls.add(future)

        def work() -> None:
            try:
                try:
                    result = fn(*args, **kwargs)
                finally:
                    calls.discard(future)
            except BaseException as error:  # noqa: BLE001 (raised again in the caller)
                future.set_exception(error)
            else:
                future.set_result(result)

        threading.Thread(target=work, name="midwatch-look", daemon=True).start()
        return future


async def in_thread(function: Callable[..., R], *args: object) -> R:
    return await asyncio.get_running_loop().run_in_executor(_ThreadEach(), function, *args)
