"""Polls the mailbox, and stores each mail before it marks it as read."""

import asyncio
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from midwatch.channels.email import threads
from midwatch.channels.email.head import HEAD_BYTES, Head
from midwatch.channels.email.imap import Imap
from midwatch.channels.email.reading import BOUNCE, MAIL_BYTES, Reader
from midwatch.channels.email.servers import Account
from midwatch.channels.hearing import Hearing
from midwatch.core.clock import Clock, spoken
from midwatch.core.errors import describe
from midwatch.core.protocols import Inbox
from midwatch.core.work import Inbound, Problem, Verdict

_POLL_S = 5
_QUIET_S = 600  # time for the largest mail on a slow line. A silent socket is noticed sooner
_OVERLAP_MS = 86_400_000
_IDLE_WRITE_MS = 3_600_000
_SKEW_MS = 300_000
# Mail from this far below the floor may still be moved in, from a spam folder for instance.
# With the overlap it must stay under the least time for which the store keeps a key.
_RESCUE_MS = 2 * 86_400_000
_FETCH_TRIES, _FETCH_PATIENCE_S = 5, 600
_BOUNCE_MATTERS_MS = 3_600_000
_POSITION, _BOUNCE = "position", "bounce"


class _Position(msgspec.Struct, frozen=True):
    """Mail that was there when we first met this UIDVALIDITY, up to `found`, can be told from old
    mail only by its time. Whatever arrived before `floor_ms` is stored already or not for us, and
    the store knows the repeats among the rest by their keys."""

    mailbox: str  # with its account and UIDVALIDITY
    uid: int
    found: int
    floor_ms: int


class _Bounce(msgspec.Struct, frozen=True):
    reason: str = ""
    arrived_ms: int = 0
    taken_ms: int = 0


class _Stuck(NamedTuple):
    mail: str
    since_s: float
    tries: int = 0
    error: str = "it took too long"


class Receiver:
    def __init__(self, account: Account, mailbox: str, reader: Reader, clock: Clock) -> None:
        self._account = account
        self._mailbox = mailbox
        self._reader = reader
        self._clock = clock
        self._hearing = Hearing(reader.channel, clock, _QUIET_S)
        self._inbox: Inbox | None = None
        self._stuck: _Stuck | None = None

    async def run(self, inbox: Inbox) -> None:
        self._inbox = inbox
        await self._hearing.keep(lambda: self._listen(inbox))

    def latest_in(self, conversation: str) -> str:
        return threads.recall(self._inbox.cursors, conversation) if self._inbox else ""

    def problems(self) -> list[Problem]:
        found = self._hearing.problems()
        bounce = self._latest_bounce()
        if bounce.reason and self._clock.now_ms() - bounce.taken_ms < _BOUNCE_MATTERS_MS:
            detail = f"{bounce.reason}. See `midwatch messages list --state rejected`"
            found.append(Problem("mail-bounced", f"{self._reader.channel}: {detail}"))
        return found

    def _latest_bounce(self) -> _Bounce:
        stored = self._inbox.cursors.get(_BOUNCE) if self._inbox else None
        return msgspec.json.decode(stored or "{}", type=_Bounce)

    async def _listen(self, inbox: Inbox) -> None:
        async with Imap(self._account) as imap:
            while True:
                await self._catch_up(imap, inbox)
                self._hearing.heard()
                await self._clock.sleep(_POLL_S)

    async def _catch_up(self, imap: Imap, inbox: Inbox) -> None:
        floor_ms = self._clock.now_ms() - _OVERLAP_MS
        at = await self._position(imap, inbox)
        if at.uid < at.found:
            for uid in await imap.since(at.floor_ms):
                if at.uid < uid <= at.found:
                    at = await self._take(imap, inbox, replace(at, uid=uid))
            await inbox.keep([], _moved(at := replace(at, uid=at.found)))
        for uid in await imap.after(at.uid):
            at = await self._take(imap, inbox, replace(at, uid=uid))
        if floor_ms - at.floor_ms > _IDLE_WRITE_MS:
            await inbox.keep([], _moved(replace(at, floor_ms=floor_ms)))

    async def _position(self, imap: Imap, inbox: Inbox) -> _Position:
        """Selecting each time notices a mailbox that was replaced under the connection."""
        validity = await imap.select(self._mailbox)
        mailbox = f"{self._account.user} {self._account.host} {self._mailbox} {validity}"
        floor_ms = inbox.began_ms // 1000 * 1000  # a mail's time is in whole seconds
        if stored := inbox.cursors.get(_POSITION):
            if (at := msgspec.json.decode(stored, type=_Position)).mailbox == mailbox:
                return at
            floor_ms = at.floor_ms
        at = _Position(mailbox, 0, await imap.last_uid(), floor_ms)
        await inbox.keep([], _moved(at))
        return at

    async def _take(self, imap: Imap, inbox: Inbox, at: _Position) -> _Position:
        """One mail at a time, which bounds the memory that it takes."""
        mail, now = f"{at.mailbox} {at.uid}", self._clock.monotonic()
        stuck = self._stuck if self._stuck and self._stuck.mail == mail else _Stuck(mail, now)
        if stuck.tries >= _FETCH_TRIES and now - stuck.since_s > _FETCH_PATIENCE_S:
            reason = f"mail {at.uid} is left unread, since it cannot be fetched: {stuck.error}"
            await inbox.keep([self._reader.unfetched(mail, reason)], _moved(at))
            return at
        self._stuck = stuck = stuck._replace(tries=stuck.tries + 1)
        try:
            head = await asyncio.to_thread(Head, *await imap.fetch(at.uid, HEAD_BYTES))
            inbound = await self._read(imap, head, at, inbox.began_ms)
        except Exception as error:
            self._stuck = stuck._replace(error=describe(error))
            raise
        self._stuck = None
        if inbound:
            await inbox.keep([inbound], _moved(at) | self._noted(head, inbound, inbox))
            await imap.mark_read(at.uid)
        else:
            await inbox.keep([], _moved(at))
        self._hearing.heard()
        return at

    async def _read(self, imap: Imap, head: Head, at: _Position, began_ms: int) -> Inbound | None:
        reader = self._reader
        if reader.is_ours(head) or (at.uid <= at.found and head.arrived_ms < at.floor_ms):
            return None
        verdict = await asyncio.to_thread(reader.verdict, head)
        if head.arrived_ms < max(began_ms - _SKEW_MS, at.floor_ms - _RESCUE_MS):
            age = spoken((self._clock.now_ms() - head.arrived_ms) / 1000)
            verdict = Verdict("silent", f"old mail that was put here: it first arrived {age} ago")
        if verdict:
            return await asyncio.to_thread(reader.unanswered, head, verdict)
        data = head.header + head.body if reader.is_allowed(head) else None
        if data and len(data) >= HEAD_BYTES:
            data = (await imap.fetch(at.uid, MAIL_BYTES + 1)).data
        return await asyncio.to_thread(reader.message, head, data)

    def _noted(self, head: Head, inbound: Inbound, inbox: Inbox) -> dict[str, str | None]:
        if parent := inbound.envelope.reply_to:
            return threads.remember(inbox.cursors, inbound.address.conversation, parent)
        reason = inbound.verdict.reason if inbound.verdict else ""
        # A rebuilt mailbox offers old bounces again.
        if reason.startswith(BOUNCE) and head.arrived_ms > self._latest_bounce().arrived_ms:
            bounce = _Bounce(reason, head.arrived_ms, self._clock.now_ms())
            return {_BOUNCE: msgspec.json.encode(bounce).decode()}
        return {}


def _moved(at: _Position) -> dict[str, str | None]:
    return {_POSITION: msgspec.json.encode(at).decode()}
