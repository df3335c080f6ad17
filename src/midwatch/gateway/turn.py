"""One turn, from a leased message to a result that the store can record."""

import logging

from msgspec.structs import replace

from midwatch.core import limits
from midwatch.core.clock import Clock
from midwatch.core.errors import (
    AgentCrashed,
    AgentDown,
    Hopeless,
    TurnFailed,
    Unavailable,
    describe,
)
from midwatch.core.logs import log
from midwatch.core.protocols import Agent
from midwatch.core.rules import Rules
from midwatch.core.secrets import recordable
from midwatch.core.types import Attachment, Exchange, Reply, Silence, Turn
from midwatch.core.work import (
    LOCAL,
    NO_REPLY,
    Address,
    Answer,
    Finished,
    Job,
    RemoteFile,
    TurnResult,
    Unfinished,
    check_attachments,
)
from midwatch.gateway.availability import Availability
from midwatch.gateway.histories import Histories
from midwatch.gateway.routing import Routes
from midwatch.store.store import Store

_TYPING_AFTER_S = 0.3  # an instant reply needs none
_TYPING_EVERY_S = 4


class TurnRunner:
    def __init__(
        self, store: Store, agent: Agent, routes: Routes, rules: Rules, clock: Clock
    ) -> None:
        self.availability = Availability(agent, clock)
        self._store = store
        self._agent = agent
        self._routes = routes
        self._rules = rules
        self._clock = clock
        limit = rules.turns.history_chars if agent.wants_history else 0
        self._histories = Histories(store.read, limit) if limit else None

    async def run(self, job: Job) -> TurnResult:
        """Never raises: whatever goes wrong is the turn's result."""
        channel = job.address.channel
        if channel != LOCAL and channel not in self._routes.channels:
            return Unfinished("held", f"its channel {channel!r} is no longer in the config")
        try:
            try:
                turn = await self._prepare(job)
            except Hopeless as error:
                notice = self._rules.notices.file
                return Unfinished("hopeless", recordable(str(error)), notice=notice)
            answer = await self._agent.run(turn, job)
            self.availability.worked()
            return await self._judge(job, turn, answer)
        except Exception as error:  # noqa: BLE001
            return self._unfinished(error)

    def recorded(self, job: Job, result: TurnResult) -> None:
        if self._histories and isinstance(result, Finished) and result.exchange:
            self._histories.append(job, result.exchange)

    def _unfinished(self, error: Exception) -> Unfinished:
        text = recordable(describe(error))
        match error:
            case AgentDown():
                self.availability.refused(error)
                return Unfinished("deferred", text)
            case Unavailable():
                return Unfinished("deferred", text, wait_s=2)
            case AgentCrashed():
                self.availability.doubt()
                return Unfinished("crashed", text)
            case Hopeless():
                return Unfinished("hopeless", text)
        return Unfinished("failed", text)

    async def _prepare(self, job: Job) -> Turn:
        attachments = [await self._fetched(job.address, *file) for file in job.files]
        return Turn(
            text=job.text,
            conversation=job.address.conversation,
            message_id=job.id,
            attempt=job.attempt,
            history=await self._histories.before(job) if self._histories else (),
            attachments=tuple(attachments),
            channel=job.address.channel,
            sender=job.sender,
            sender_name=job.envelope.sender_name,
            direct=job.envelope.direct,
            quoted=job.envelope.quoted,
            lane=job.lane,
        )

    async def _fetched(
        self, address: Address, file_id: int, file: Attachment | RemoteFile
    ) -> Attachment:
        if isinstance(file, Attachment):
            return file
        data = await self._routes.channels[address.channel].fetch(file.handle)
        await self._store.fill_file(file_id, data)
        return Attachment(file.name, data, file.media_type)

    async def _judge(self, job: Job, turn: Turn, answer: Answer) -> Finished:
        reply = _interpret(answer.reply)
        if isinstance(reply, Silence):
            if self._rules.turns.require_reply and turn.direct and turn.lane == "chat":
                raise TurnFailed(f"silence, where turns.require_reply forbids it: {reply.reason}")
            exchange = self._exchange(turn, None)
            return Finished(silence=reply.reason, exchange=exchange, session=answer.session)
        exchange = self._exchange(turn, reply.text)
        if answer.cut_short:
            reply = replace(reply, text=f"{reply.text}\n\n{self._rules.notices.cut_short}")
        if not (parts := await self._routes.split(job.address, reply)):
            raise TurnFailed("the agent's reply holds nothing that can be shown")
        return Finished(parts=parts, exchange=exchange, session=answer.session)

    def _exchange(self, turn: Turn, reply: str | None) -> Exchange | None:
        if self._histories is None:
            return None
        return Exchange(turn.text, reply, turn.attachments, turn.sender_name, turn.quoted)

    async def show_typing(self, address: Address) -> None:
        """Until cancelled. It is only a courtesy, so it yields to a rate limit."""
        await self._clock.sleep(_TYPING_AFTER_S)
        while channel := self._routes.channels.get(address.channel):
            try:
                if not await self._store.read.rate_limited(address):
                    await channel.typing(address)
            except Unavailable as error:
                log(logging.INFO, "typing.failed", chat=address.chat, error=str(error))
                return
            await self._clock.sleep(_TYPING_EVERY_S)


def _interpret(reply: Reply | Silence) -> Reply | Silence:
    """Silence is judged before anything is stripped, and only an exact NO_REPLY declares it."""
    if isinstance(reply, Silence):
        return Silence(recordable(reply.reason.strip() or "the agent gave no reason"))
    text = limits.storable(reply.text)
    limits.check_text("the reply", text, limits.REPLY_CHARS)
    if reply.attachments:
        check_attachments(tuple(reply.attachments))
    elif text.strip() == NO_REPLY:
        return Silence(f"the agent said {NO_REPLY}")
    elif not text.strip():
        raise TurnFailed("the agent's reply was empty")
    return Reply(text, reply.attachments)
