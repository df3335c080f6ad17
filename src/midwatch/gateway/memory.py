"""Consolidates one chunk. The thinking is done elsewhere: by a model, or in a worker process."""

from msgspec import Struct
from msgspec.structs import replace

from midwatch.core import limits
from midwatch.core.errors import AgentDown, TurnFailed
from midwatch.core.protocols import Agent
from midwatch.core.rules import MemoryRules
from midwatch.core.types import Silence, Turn
from midwatch.core.work import NO_REPLY, Consolidated, Finished, Job
from midwatch.gateway import notes
from midwatch.store.background import memory
from midwatch.store.store import Store


class Scribes(Struct, frozen=True):
    writer: Agent
    is_model: bool
    checker: Agent | None


class Consolidator:
    def __init__(self, store: Store, scribes: Scribes, rules: MemoryRules) -> None:
        self._store = store
        self._scribes = scribes
        self._rules = rules
        self._refusal = ("", "")  # the latest, and its message: the next attempt is told of it

    async def __call__(self, job: Job) -> Finished:
        chunk = await self._store.transact(memory.begin, job)
        if isinstance(chunk, str):
            return Finished(silence=chunk)
        try:
            new, why = await self._rewrite(job, chunk)
        except AgentDown:  # it never began, and waits as any turn does
            await self._store.transact(memory.refund, chunk)
            raise
        changed = None if new == chunk.notes else new
        done = Consolidated(
            start=chunk.start, end=chunk.end, base=chunk.base, notes=changed, why=why
        )
        outcome = "nothing to note" if changed is None else f"notes version {chunk.base + 1}"
        return Finished(
            silence=f"read to {chunk.end:,} of {chunk.total:,}: {outcome}", consolidated=done
        )

    async def _rewrite(self, job: Job, chunk: memory.Chunk) -> tuple[str, str]:
        scribes, most_chars = self._scribes, self._rules.notes_chars
        turn = Turn(
            text="", conversation=job.address.conversation, message_id=job.id, lane=job.lane
        )
        if scribes.is_model:
            refusal = self._refusal[1] if self._refusal[0] == job.id else ""
            asked = replace(
                turn, text=notes.request(chunk.notes, chunk.exchanges, most_chars, refusal)
            )
        else:
            asked = replace(turn, notes=chunk.notes, history=chunk.exchanges)
        answer = await scribes.writer.run(asked, job)
        if isinstance(answer.reply, Silence) or answer.reply.text.strip() == NO_REPLY:
            return chunk.notes, ""
        try:
            if answer.cut_short:
                raise TurnFailed("the reply was cut short by the model's length limit")
            written = limits.storable(answer.reply.text)
            if scribes.is_model:
                written = notes.with_changes(chunk.notes, written)
            new, why = notes.accept(chunk.notes, written, most_chars)
            if scribes.checker and new != chunk.notes:
                await scribes.checker.run(replace(turn, text=new, notes=chunk.notes), job)
        except AgentDown as error:  # the check is, and each try before it is paid for
            raise TurnFailed(str(error)) from error
        except TurnFailed as error:
            self._refusal = job.id, str(error)
            raise
        return new, why
