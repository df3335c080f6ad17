"""Tells an outside service that the witness is alive, but only while it is really doing its job."""

import logging
from collections.abc import Callable

from midwatch.core.clock import Clock
from midwatch.core.errors import MidwatchError
from midwatch.core.logs import log
from midwatch.core.secrets import recordable
from midwatch.witness.board import Own
from midwatch.witness.checks import web

EVERY_S = 60
_RETRY_S = 10
_LOOK_S = 1
_WITHIN_S = 10


async def beat(url: str, own: Own, unfit: Callable[[], list[str]], clock: Clock) -> None:
    """`unfit` gives the reasons, if any, why the witness cannot be relied on just now."""
    error: str | None
    while True:
        if reasons := unfit():
            error, wait_s = f"withheld: {reasons[0]}", _LOOK_S
        else:
            error = await call(url)
            wait_s = _RETRY_S if error else EVERY_S
        if error is None:
            own.heartbeat_ms = clock.now_ms()
        elif own.heartbeat_error is None and own.heartbeat_ms:
            log(logging.WARNING, "heartbeat.failing", error=error)
        own.heartbeat_error = error
        await clock.sleep(wait_s)


async def call(url: str) -> str | None:
    """Gives the error, if there was one."""
    try:
        answer = await web.fetch(url, _WITHIN_S)
    except MidwatchError as error:
        return recordable(str(error))
    return None if 200 <= answer.status < 300 else f"it was answered with HTTP {answer.status}"
