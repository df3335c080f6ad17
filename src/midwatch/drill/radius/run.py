"""One run, from setting up its stack to its verdict."""

import asyncio
import signal
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

from midwatch.core.clock import Clock, instant
from midwatch.drill.radius.live import Live
from midwatch.drill.radius.results import ROLES, Figures, Limits, Report
from midwatch.drill.radius.steps import Drill
from midwatch.drill.radius.throwaway import Throwaway

_SIGNALS = ("SIGINT", "SIGTERM", "SIGHUP", "SIGQUIT")


async def run(
    stack: Live | Throwaway | None, limits: Limits, tell: Callable[[str], None]
) -> Report:
    clock, stack = Clock(), stack or Throwaway()
    began, file = clock.monotonic(), str(stack.path) if isinstance(stack, Live) else None
    report = Report(
        stack="live" if file else "throwaway",
        file=file,
        at=instant(clock.now_ms()),
        limits=limits,
        ack_simulated=not file,
        roles=[Figures(role) for role in ROLES],
    )
    drill = Drill(stack, report, tell)
    with _on_signals(drill.interrupt):
        async with stack.opened():
            await drill.run(starting=not file)
    report.seconds = round(clock.monotonic() - began, 1)
    report.conclude()
    return report


@contextmanager
def _on_signals(interrupt: Callable[[], None]) -> Iterator[None]:
    loop = asyncio.get_running_loop()
    with ExitStack() as undo:
        for number in (getattr(signal, name) for name in _SIGNALS if hasattr(signal, name)):
            if signal.getsignal(number) != signal.SIG_IGN:  # as under nohup
                old = signal.signal(number, lambda *_: loop.call_soon_threadsafe(interrupt))
                undo.callback(signal.signal, number, old)
        yield
