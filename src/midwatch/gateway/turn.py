"""One turn, from a leased message to a result that the store can record."""

import logging
from collections.abc import Awaitable, Callable, Mapping

from msgspec import Struct
from msgspec.structs import replace

from midwatch.core import current, limits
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
    Origin,
    RemoteFile,
    TurnResult,
    Unfinished,
    check_attachments,
)
from midwatch.gateway.availability import Availability
from midwatch.gateway.desk import Desk
from midwatch.gateway.histories import Histories
from midwatch.gateway.previews import Previews
from midwatch.gateway.routing import Routes
from midwatch.store.store import Store

_TYPING_AFTER_S = 0.3  # an instant reply needs none
_TYPING_EVERY_S = 4


class Staff(Struct, frozen=True):
    """Whoever can be given a message."""

    agent: Agent
    named: Mapping[str, Agent] = {}
    commands: Agent | None = None
    chores: Mapping[Origin, Callable[[Job], Awaitable[Finished]]] = {}

    def agent_for(self, job: Job) -> Agent | None:
        if name := job.envelope.background.agent:
            return self.named.get(name)
        return self.commands if job.origin == "command" else self.agent


class TurnRunner:
    def __init__(
        self,
        store: Store,
        staff: Staff,
        routes: Routes,
        previews: Previews,
        rules: Rules,
        clock: Clock,
    ) -> None:
        self._previews = previews
        self.availability = Availability(staff.agent, clock)
        self.desks: dict[str, Desk] = {}  # of the turns under way, by message
        self._store = store
        self._staff = staff
        self._routes = routes
        self._rules = rules
        self._clock = clock
        self._histories = Histories(store.read, rules.turns.history_chars)

    async def run(self, job: Job) -> TurnResult:
        """Never raises: whatever goes wrong is the turn's result."""
        channel = job.address.channel
        if channel != LOCAL and channel not in self._routes.channels:
            return Unfinished("held", f"its channel {channel!r} is no longer in the config")
        if job.origin in ("chore", "memory"):
            return await self._do_chore(job)
        if (agent := self._staff.agent_for(job)) is None:
            name = job.envelope.background.agent
            return Unfinished("hopeless", f"the agent {name!r} is no longer in the config")
        desk = self.desks[job.id] = Desk(job, self._staff.named, self._store.read)
        current.desk.set(desk)  # each turn is a task of its own
        current.draft.set(draft := self._previews.draft(job))
        try:
            return await self._take_turn(job, agent, desk)
        except Exception as error:  # noqa: BLE001
            return self._unfinished(error, is_own=agent is self._staff.agent)
        finally:
            if draft:
                draft.end()
            desk.close()
            if self.desks.get(job.id) is desk:
                del self.desks[job.id]

    async def _take_turn(self, job: Job, agent: Agent, desk: Desk) -> TurnResult:
        is_own = agent is self._staff.agent
        is_wanted = agent.wants_history or (is_own and self._rules.memory is not None)
        keeps_history = is_wanted and self._rules.turns.history_chars > 0
        try:
            turn = await self._prepare(job, keeps_history)
        except Hopeless as error:
            return Unfinished("hopeless", recordable(str(error)), notice=self._rules.notices.file)
        answer = await agent.run(turn, job)
        if is_own:
            self.availability.worked()
        finished = await self._judge(job, turn, answer, keeps_history)
        return replace(finished, errands=errands) if (errands := desk.close()) else finished

    async def _do_chore(self, job: Job) -> TurnResult:
        if (chore := self._staff.chores.get(job.origin)) is None:
            return Finished(silence="the config no longer asks for it")
        try:
            return await chore(job)
        except Exception as error:  # noqa: BLE001
            return self._unfinished(error, is_own=False)

    def recorded(self, job: Job, result: TurnResult) -> None:
        if isinstance(result, Finished) and result.exchange:
            self._histories.append(job, result.exchange)

    def _unfinished(self, error: Exception, *, is_own: bool) -> Unfinished:
        """Only the gateway's own agent stops the others' messages by being down."""
        text = recordable(describe(error))
        match error:
            case AgentDown():
                if is_own:
                    self.availability.refused(error)
                return Unfinished("deferred", text, wait_s=0 if is_own else 2)
            case Unavailable():
                return Unfinished("deferred", text, wait_s=2)
            case AgentCrashed():
                if is_own:
                    self.availability.doubt()
                return Unfinished("crashed", text)
            case Hopeless():
                return Unfinished("hopeless", text)
        return Unfinished("failed", text)

    async def _prepare(self, job: Job, keeps_history: bool) -> Turn:
        attachments = [await self._fetched(job.address, *file) for file in job.files]
        return Turn(
            text=job.text,
            conversation=job.address.conversation,
            message_id=job.id,
            attempt=job.attempt,
            history=await self._histories.before(job) if keeps_history else (),
            attachments=tuple(attachments),
            channel=job.address.channel,
            sender=job.sender,
            sender_name=job.envelope.sender_name,
            direct=job.envelope.direct,
            quoted=job.envelope.quoted,
            lane=job.lane,
            notes=job.notes,
            schedules=job.schedules,
            result=job.envelope.background.result,
        )

    async def _fetched(
        self, address: Address, file_id: int, file: Attachment | RemoteFile
    ) -> Attachment:
        if isinstance(file, Attachment):
            return file
        data = await self._routes.channels[address.channel].fetch(file.handle)
        await self._store.fill_file(file_id, data)
        return Attachment(file.name, data, file.media_type)

    async def _judge(self, job: Job, turn: Turn, answer: Answer, keeps_history: bool) -> Finished:
        reply = _interpret(answer.reply)
        if isinstance(reply, Silence):
            if self._rules.turns.require_reply and turn.direct and turn.lane == "chat":
                raise TurnFailed(f"silence, where turns.require_reply forbids it: {reply.reason}")
            exchange = _exchange(turn, None) if keeps_history else None
            return Finished(silence=reply.reason, exchange=exchange, session=answer.session)
        exchange = _exchange(turn, reply.text) if keeps_history else None
        if answer.cut_short:
            reply = replace(reply, text=f"{reply.text}\n\n{self._rules.notices.cut_short}")
        if not (parts := await self._routes.split(job.address, reply)):
            raise TurnFailed("the agent's reply holds nothing that can be shown")
        return Finished(parts=parts, exchange=exchange, session=answer.session)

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


def _exchange(turn: Turn, reply: str | None) -> Exchange:
    return Exchange(turn.text, reply, turn.attachments, turn.sender_name, turn.quoted)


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
