"""The `chat` kind: reads a chat back from its platform, with the witness's own credential."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Annotated, Literal, NamedTuple

import msgspec
from msgspec import Struct
from msgspec.structs import astuple, replace

from midwatch.channels.base import Arrival, ReadBackSettings, Senders
from midwatch.channels.kinds import KINDS
from midwatch.channels.web import CallFailed
from midwatch.core import config
from midwatch.core.clock import spoken
from midwatch.core.config import Seconds, Table, Text
from midwatch.core.errors import ConfigError, Unavailable
from midwatch.core.secrets import Secret
from midwatch.core.states import MOVING
from midwatch.core.threads import in_thread
from midwatch.core.timing import written
from midwatch.core.work import Seen
from midwatch.store.accept import id_time
from midwatch.store.record import Record
from midwatch.store.retention import SHORTEST_DAYS
from midwatch.witness.checks import web
from midwatch.witness.checks.base import CannotTell, Check, Footprint, Look, NoPath
from midwatch.witness.results import Doubt, Finding, Result
from midwatch.witness.sources.gateway.check import GatewayCheck
from midwatch.witness.sources.gateway.source import Source

_DAY_MS = 86_400_000  # how far `midwatch check` looks back, and how long a finding is pursued
_SKEW_MS = 120_000  # between the platform's clock and the gateway's
_NAMED = 20
_WORDS = {
    "unrecorded": (
        "message(s) from people never reached the gateway",
        "Read them on the platform. Then check the channel's connection and permissions.",
    ),
    "receipt-missing": (
        "part(s) that the gateway calls delivered are not on the platform",
        "See whether someone deleted them, or whether the gateway talks to another server.",
    ),
    "unanswered": ("message(s) have had no answer from the agent", "Look at the agent's log."),
}


class _Platform(Struct, frozen=True):
    kind: str
    settings: ReadBackSettings


def _platform(value: object) -> _Platform:
    if not isinstance(value, dict) or not isinstance(kind := value.get("kind"), str):
        raise ValueError('must be a table, [checks.platform], with a `kind` such as "slack"')
    try:
        if kind not in KINDS or (shape := KINDS[kind].read_back) is None:
            raise ValueError(f"{kind!r} is no platform that can be read back")
        keys = {key: each for key, each in value.items() if key != "kind"}
        return _Platform(kind, Table(keys, Path("?")).parse(shape))
    except ConfigError as error:
        raise ValueError(str(error).removeprefix("?: ")) from None


def _chats(value: object) -> tuple[str, ...]:
    if not isinstance(value, list) or not value or not all(type(c) in (str, int) for c in value):
        raise ValueError("must be a list of the chats' ids on the platform")
    return tuple(dict.fromkeys(config.text(str(chat)) for chat in value))


def _found_no_server(error: Unavailable) -> bool:
    return isinstance(error, CallFailed) and error.kind == "refused" and not error.status


class _Memory(Struct, omit_defaults=True):
    clear_to: dict[str, int] = {}  # by chat: everything before this is accounted for
    came: dict[str, int] = {}  # by chat, once that is known: see _Coming


class _Gap(Struct, frozen=True):
    code: str  # "" where it is too early to tell
    at_ms: int
    what: str


class _Coming(NamedTuple):
    at_ms: int  # when the agent came to a chat, or 0 if that was earlier
    is_known: bool  # otherwise it is the latest that this can have been


class ChatCheck(Check, frozen=True, kw_only=True):
    platform: Annotated[_Platform, _platform]
    chats: Annotated[tuple[str, ...], _chats]
    gateway: Text | None = None
    channel: Text | None = None
    agent: Text | None = None
    allow: Senders = frozenset("*")
    groups: Literal["all", "mentioned"] = "all"
    answer_within_s: Seconds = msgspec.field(default=300, name="answer_within")

    def __post_init__(self) -> None:
        if (self.gateway is None) == (self.agent is None):
            raise ValueError(
                "give either `gateway`, the name of a midwatch check, or `agent`, the id under "
                "which some other agent writes there"
            )

    def relate(self, checks: Mapping[str, Check]) -> None:
        if self.gateway and not isinstance(checks.get(self.gateway), GatewayCheck):
            raise ValueError(f'gateway: no check of kind "midwatch" is named {self.gateway!r}')

    def footprint(self) -> Footprint:
        settings = self.platform.settings
        return Footprint(
            target=f"{self.platform.kind}: {', '.join(self.chats)}",
            host=web.remote_host(settings.url()),
            credentials=tuple(each for each in astuple(settings) if isinstance(each, Secret)),
            deadline_s=self.answer_within_s,
        )

    async def run(self, look: Look) -> Result:
        now, result, clear_to = look.clock.now_ms(), Result(), look.recall(_Memory).clear_to
        record, kept_from = None, 0
        starts = {chat: clear_to.get(chat, now - _DAY_MS * look.once) for chat in self.chats}
        if self.gateway:  # first, so that each receipt has had its time to show on the platform
            record, kept_from = await self._record(look, min(starts.values()))
        reader, count = self.platform.settings.build(look.clock), 0
        if not (record or reader.sees_replies):
            raise CannotTell(f"{self.platform.kind} shows no replies, and so needs `gateway`")
        await reader.open()
        try:
            for chat, start in starts.items():
                if start < kept_from:
                    result.advice.append(
                        f"{chat} was not compared from {written(start)} to {written(kept_from)}: "
                        "the gateway's retention has removed its record of that time"
                    )
                clear_to[chat] = start = max(start, kept_from)
                try:
                    seen = await reader.since(chat, start - _SKEW_MS)
                except Unavailable as error:
                    if _found_no_server(error):
                        raise NoPath(str(error)) from error
                    result.doubt(f"{chat} cannot be read: {error}")
                    continue
                gaps = list(self._owed(chat, seen, record, look, result))
                seen = [each for each in seen if not isinstance(each, Arrival)]
                count += len(seen)
                if record and reader.sees_replies:
                    gaps += self._unshown(chat, seen, record, start)
                result.findings += self._findings(chat, gaps)
                oldest = now - max(_DAY_MS, 2000 * self.answer_within_s)
                pursued = (gap.at_ms for gap in gaps if gap.at_ms > oldest)
                clear_to[chat] = max(start, min(now - _SKEW_MS, min(pursued, default=now)))
        finally:
            await reader.close()
        result.summary = f"{count:,} recent message(s) read back from {len(self.chats)} chat(s)"
        return result

    @property
    def _channel(self) -> str:
        return self.channel or self.platform.kind

    async def _record(self, look: Look, since_ms: int) -> tuple[Record, int]:
        """Also from when on retention has left it whole."""

        def read(source: Source) -> tuple[Record, int]:
            whole = page = source.record(self._channel, since_ms - _SKEW_MS, "")
            while len(page.messages) == source.page_rows:
                page = source.record(self._channel, since_ms - _SKEW_MS, page.messages[-1].id)
                whole = Record(whole.began_ms, whole.messages + page.messages)
            # Retention takes messages and entries at one age. Read last, in case it is at work.
            oldest = [entry for entry in source.page(0, 1).entries if entry.seq > 1]
            # A quiet gateway's oldest entry may be of just now, but nothing so young is removed.
            at_latest = look.clock.now_ms() - SHORTEST_DAYS * _DAY_MS
            return whole, min(oldest[0].at, at_latest) + _SKEW_MS if oldest else 0

        gateway = look.checks[self.gateway or ""]
        assert isinstance(gateway, GatewayCheck)
        record, kept_from = await in_thread(read, await gateway.source(look))
        if record.began_ms is None:
            raise CannotTell(f"the gateway has no channel {self._channel!r}. Set `channel`")
        return record, kept_from

    def _owed(
        self, chat: str, seen: Sequence[Seen], record: Record | None, look: Look, result: Result
    ) -> Iterable[_Gap]:
        """People's messages that the gateway lacks, or that the agent has not answered."""
        memory, now = look.recall(_Memory), look.clock.now_ms()
        coming = self._coming(chat, seen, record)
        if coming.is_known:
            memory.came.setdefault(chat, coming.at_ms)
        due = max(memory.clear_to[chat], memory.came.get(chat, 0))
        messages = [each for each in seen if not isinstance(each, Arrival)]
        if record is None:
            return self._unanswered(messages, due, now)
        gaps = list(self._unrecorded(messages, record, due, now))
        before = 0 if chat in memory.came else coming.at_ms
        if unsure := sum(gap.at_ms < before for gap in gaps):
            detail = (
                f"{unsure:,} message(s) in {chat} are not at the gateway, and may be from "
                "before it was invited. Its first reply there will tell"
            )
            result.doubts.append(Doubt(detail, ("unrecorded",), passing=True))
        return [replace(gap, code="") if gap.at_ms < before else gap for gap in gaps]

    def _coming(self, chat: str, seen: Sequence[Seen], record: Record | None) -> _Coming:
        """A gateway's account is known only by its replies. Until then it may be anyone who has
        come and is not seen to be a person. One that had been there before was put out, and that
        is a loss."""
        stored = record.messages if record else []
        keys = {message.key for message in stored if message.chat == f"{self._channel}:{chat}"}
        receipts = {receipt.id for message in stored for receipt in message.receipts}
        agents = {each.sender for each in seen if each.id in receipts} | {self.agent} - {None}
        people, guess = {each.sender for each in seen if each.by_person}, 0
        for each in seen:
            if each.sender in agents:
                return _Coming(each.at_ms if isinstance(each, Arrival) else 0, True)
            if each.id in keys:
                return _Coming(guess, not guess)
            if isinstance(each, Arrival) and not agents and each.sender not in people:
                guess = each.at_ms
        return _Coming(guess, False)

    def _late(self, code: str, message: Seen, now: int) -> _Gap:
        is_late = now - message.at_ms > 1000 * self.answer_within_s
        return _Gap(code * is_late, message.at_ms, f"{message.id} from {message.sender}")

    def _unrecorded(
        self, seen: Sequence[Seen], record: Record, start: int, now: int
    ) -> Iterable[_Gap]:
        """What becomes of one that is recorded is for the gateway's own check to follow."""
        keys, start = {each.key for each in record.messages}, max(start, record.began_ms or 0)
        for each in seen:
            if each.by_person and each.at_ms >= start and each.id not in keys:
                yield self._late("unrecorded", each, now)

    def _unshown(
        self, chat: str, seen: Sequence[Seen], record: Record, start: int
    ) -> Iterable[_Gap]:
        shown, ours = {each.id for each in seen}, f"{self._channel}:{chat}"
        for message in record.messages:
            if (at := id_time(message.id)) < start:
                continue
            if message.chat == ours and message.state in MOVING:
                yield _Gap("", at, message.id)
            for receipt in message.receipts:
                if receipt.chat == ours and receipt.id not in shown:
                    yield _Gap("receipt-missing", at, f"{receipt.id}, for message {message.id}")

    def _unanswered(self, seen: Sequence[Seen], start: int, now: int) -> Iterable[_Gap]:
        """An answer is whatever the agent next writes in that thread, or in one that it begins."""
        threads: set[str] = set()
        for each in reversed(seen):
            if each.sender == self.agent:
                threads.add(each.thread)
            elif each.by_person and each.at_ms >= start and self._is_for_agent(each):
                begun = any(thread and each.id.endswith(thread) for thread in threads)
                if each.thread not in threads and not begun:
                    yield self._late("unanswered", each, now)

    def _is_for_agent(self, message: Seen) -> bool:
        is_addressed = self.groups == "all" or self.agent in message.mentions
        return is_addressed and bool(self.allow & {"*", message.sender})

    def _findings(self, chat: str, gaps: Sequence[_Gap]) -> Iterable[Finding]:
        for code, (words, action) in _WORDS.items():
            if found := sorted((g for g in gaps if g.code == code), key=lambda gap: gap.at_ms):
                latest = found[-_NAMED:]
                waited = f" within {spoken(self.answer_within_s)}" * (code != "receipt-missing")
                yield Finding(
                    code=code,
                    subject=f"{self._channel}:{chat}",
                    detail=f"{len(found):,} {words}{waited}",
                    evidence="\n".join(f"{written(gap.at_ms)}: {gap.what}" for gap in latest),
                    action=action,
                    since_ms=found[0].at_ms,
                    occurrence="\n".join(gap.what for gap in latest),
                )
