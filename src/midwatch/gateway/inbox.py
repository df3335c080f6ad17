"""One channel's way into the store."""

from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from midwatch.core import limits
from midwatch.core.clock import Clock
from midwatch.core.errors import Unavailable
from midwatch.core.limits import storable
from midwatch.core.types import Attachment
from midwatch.core.work import OURS, Accepted, Inbound, RemoteFile
from midwatch.gateway.intake import Intake
from midwatch.store import cursors
from midwatch.store.accept import PLAUSIBLE_AGE_S
from midwatch.store.cursors import BEGAN
from midwatch.store.store import Store
from midwatch.store.tx import Tx

_QUOTED_CHARS = 4_096
# What catching up finds may really be so old that the store would take its date for a wrong clock,
# and run it as new. A day is left for the store's own clock to differ.
_OLDEST_MS = (PLAUSIBLE_AGE_S - 86_400) * 1000


class ChannelInbox:
    """The `Inbox` of core/protocols.py."""

    began_ms: int
    cursors: dict[str, str]

    def __init__(self, channel: str, intake: Intake, clock: Clock) -> None:
        self._channel = channel
        self._intake = intake
        self._clock = clock
        self._shared: Store | None = None  # where other nodes move the cursors too

    async def reload(self, store: Store) -> None:
        """At the start, and on taking the channel over from another node."""

        def load(tx: Tx) -> dict[str, str]:
            if BEGAN not in cursors.of(tx, self._channel):
                cursors.move(tx, self._channel, {BEGAN: str(tx.now)})
            return cursors.of(tx, self._channel)

        stored = await store.transact(load)
        self._shared = store if store.node else None
        self.began_ms = int(stored[BEGAN])
        self.cursors = {name: at for name, at in stored.items() if not name.startswith(OURS)}

    async def refresh(self) -> None:
        if self._shared:
            await self.reload(self._shared)

    async def accept(self, batch: Sequence[Inbound]) -> list[Accepted | Unavailable]:
        return await self._intake.accept(batch)

    async def keep(
        self, batch: Sequence[Inbound], cursors: Mapping[str, str | None] = {}
    ) -> list[Accepted]:
        moves = (self._channel, cursors) if cursors else None
        oldest_ms = self._clock.now_ms() - _OLDEST_MS
        results = await self._intake.accept([_fitted(each, oldest_ms) for each in batch], moves)
        for result in results:
            if isinstance(result, Unavailable):
                raise result
        for name, value in cursors.items():
            if value is None:
                self.cursors.pop(name, None)
            else:
                self.cursors[name] = value
        return [result for result in results if isinstance(result, Accepted)]


def _fitted(inbound: Inbound, oldest_ms: int) -> Inbound:
    """One that the store refused would come again for ever, and hold up all those behind it."""
    text, envelope = storable(inbound.text), inbound.envelope
    if (over := len(text) - limits.TEXT_CHARS) > 0:
        text = f"{text[: limits.TEXT_CHARS]}\n[{over:,} more characters were left out.]"
    files, room = [], limits.ATTACHMENT_BYTES
    for file in inbound.files[: limits.ATTACHMENTS]:
        if (size := len(file.data) if isinstance(file, Attachment) else 0) <= room:
            room -= size
            files.append(_labelled(file))
    if left_out := len(inbound.files) - len(files):
        text += f"\n[{left_out} more attached file(s) were left out: too many, or too large.]"
    quoted, name = storable(envelope.quoted[:_QUOTED_CHARS]), _line(envelope.sender_name)
    return replace(
        inbound,
        text=text,
        files=tuple(files),
        sender=_line(inbound.sender),
        sent_at_ms=inbound.sent_at_ms and max(inbound.sent_at_ms, oldest_ms),
        envelope=replace(envelope, quoted=quoted, sender_name=name),
    )


def _labelled(file: Attachment | RemoteFile) -> Attachment | RemoteFile:
    kind = _line(file.media_type) or "application/octet-stream"
    return replace(file, name=_line(file.name) or "file", media_type=kind)


def _line(text: str) -> str:
    head = storable(text[: limits.NAME_CHARS])
    return "".join(char if char >= " " and char != "\x7f" else " " for char in head).strip()
