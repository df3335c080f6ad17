"""Where a conversation's history is cut.

Providers cache a prompt by its prefix, so a window that slid on every turn would be paid for in
full on every turn. This one only grows, and drops its older half at once when it is full. The cut
depends on nothing but the history's total length, so a restart cannot move it.
"""

from midwatch.core.types import Exchange

_EXCHANGE_WEIGHT = 200  # bounds the number of very short exchanges
_FILE_WEIGHT = 4_000  # about what a picture costs a model
_FILE_BYTES_PER_CHAR = 200  # bounds the bytes that are sent again with every turn


def weight(exchange: Exchange) -> int:
    total = _EXCHANGE_WEIGHT + len(exchange.text) + len(exchange.quoted) + len(exchange.reply or "")
    for file in exchange.attachments:
        total += max(_FILE_WEIGHT, len(file.data) // _FILE_BYTES_PER_CHAR)
    return total


def window_start(end: int, limit: int) -> int:
    """Exchanges that begin before this offset are dropped."""
    if end <= limit:
        return 0
    step = max(limit // 2, 1)
    return -((limit - end) // step) * step


def tail(exchanges: tuple[Exchange, ...], end: int, limit: int) -> tuple[Exchange, ...]:
    """What a smaller limit would have kept of `exchanges`, which end at `end`."""
    start, cut = end - sum(map(weight, exchanges)), window_start(end, limit)
    for number, exchange in enumerate(exchanges):
        if start >= cut:
            return exchanges[number:]
        start += weight(exchange)
    return ()
