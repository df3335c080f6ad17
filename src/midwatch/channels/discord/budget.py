"""Rations new sessions. At 1,000 IDENTIFYs in a day, Discord resets the bot's token."""

from midwatch.channels.discord.api import Api
from midwatch.channels.web import CallFailed
from midwatch.core import http
from midwatch.core.clock import Clock, spoken
from midwatch.core.protocols import Inbox

_CURSOR = "identified"  # when all the sessions so far will have been paid off
_EVERY_MS, _BURST = 180_000, 20  # at most 500 a day
_RESERVE = 100  # of Discord's own count, which other programs and other stores draw on too
_ASK_AGAIN_S = 180


class Spent(CallFailed):
    def __init__(self, why: str, wait_s: float) -> None:
        said = f"{why}, and Discord resets the token at 1,000 a day; next in {spoken(wait_s)}"
        super().__init__("limited", said, min(wait_s, _ASK_AGAIN_S))


async def spend(api: Api, inbox: Inbox, clock: Clock) -> str:
    """Give the URL at which to identify once. It is recorded first, so no crash can lose count."""
    offer = await api.get("/gateway/bot")
    limit = offer["session_start_limit"]
    if limit["remaining"] <= _RESERVE:
        reset_s = http.seconds(limit["reset_after"] / 1000)
        raise Spent(f"this bot has only {limit['remaining']} sessions left", reset_s)
    now, stored = clock.now_ms(), int(inbox.cursors.get(_CURSOR, 0))
    owed_ms = min(max(stored - now, 0), _BURST * _EVERY_MS)
    if (wait_ms := owed_ms - (_BURST - 1) * _EVERY_MS) > 0:
        if now + owed_ms < stored:  # the clock was set back
            await inbox.keep([], {_CURSOR: str(now + owed_ms)})
        raise Spent("sessions have been starting too often", wait_ms / 1000)
    await inbox.keep([], {_CURSOR: str(now + owed_ms + _EVERY_MS)})
    return str(offer["url"])
