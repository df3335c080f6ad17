"""Large stores, made with the store's own operations in big batches."""

import asyncio
import shutil
import sys
from hashlib import sha256
from pathlib import Path

from benchmarks.speed import stores
from benchmarks.speed.trial import REPLY, require
from midwatch.core.clock import Clock
from midwatch.core.rules import Rules, TurnRules
from midwatch.core.types import Exchange
from midwatch.core.work import LOCAL, Address, Finished, Inbound, Part
from midwatch.store.database import database_for
from midwatch.store.migrations import steps
from midwatch.store.store import Store

_BATCH = 2_000


def finished(cache: Path, messages: int, conversations: int) -> Path:
    """Built and verified once for each schema. Use a copy of it."""
    schema = sha256(b"".join(step.read_bytes() for step in steps())).hexdigest()[:8]
    folder = cache / f"finished-{messages}-in-{conversations}-{schema}"
    if not folder.exists():
        print(f"Building {folder}, once.", file=sys.stderr)
        draft = folder.with_suffix(".draft")
        shutil.rmtree(draft, ignore_errors=True)
        draft.mkdir(parents=True)
        asyncio.run(_fill(draft, messages, conversations, answer=True))
        draft.rename(folder)
    found = stores.ask(folder, "SELECT count(*) FROM messages WHERE state = 'answered'")
    require(found == messages, f"{folder} has {found:,} answered messages; delete it")
    return folder


def queued(folder: Path, messages: int, conversations: int) -> None:
    """Never cached, since a backlog that has waited for a day is held and not answered."""
    asyncio.run(_fill(folder, messages, conversations, answer=False))


async def _fill(folder: Path, messages: int, conversations: int, *, answer: bool) -> None:
    state, rules = folder / stores.STATE, Rules(turns=TurnRules(backlog=messages))
    async with Store.open(database_for(state, None), state, rules, Clock()) as store:
        await store.start()
        for first in range(0, messages, _BATCH):
            numbers = range(first, min(first + _BATCH, messages))
            await store.accept([_inbound(number, conversations) for number in numbers])
            while answer and (jobs := (await store.lease({"chat": _BATCH})).jobs):
                await store.settle([(job, _answer(job.text)) for job in jobs])
        await store.stop()
        if answer:
            faults = (await store.read.verify()).faults
            require(not faults, f"the store is not valid: {faults}")


def _inbound(number: int, conversations: int) -> Inbound:
    name = f"c{number % conversations}"
    text = f"earlier {number:07}"  # it sorts before a trial's texts, whose order is checked so
    return Inbound(address=Address(LOCAL, name, name), text=text, key=f"earlier/{number}")


def _answer(text: str) -> Finished:
    return Finished(parts=(Part(REPLY),), exchange=Exchange(text, REPLY))
