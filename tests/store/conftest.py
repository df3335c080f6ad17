"""Every test that takes `site` runs once on SQLite and once on PostgreSQL."""

from contextlib import AsyncExitStack, closing

import apsw
import psycopg
import pytest

from midwatch.core.rules import Rules, TurnRules
from midwatch.core.states import LANES, MESSAGE_STATES
from midwatch.core.work import LOCAL, Address, Delivered, Finished, Inbound, Part
from midwatch.store.database import database_for
from midwatch.store.store import Store


def inbound(text="hello", conversation="c", channel=LOCAL, **more):
    return Inbound(address=Address(channel, conversation, conversation), text=text, **more)


def answer(*texts):
    return Finished(parts=tuple(Part(text) for text in texts or ["ok"]))


class Site:
    def __init__(self, folder, url, clock):
        self.folder, self.url, self.clock = folder, url, clock
        self._stack = AsyncExitStack()

    async def open(self, **rules):
        await self.close()
        opening = Store.open(
            database_for(self.folder, self.url),
            self.folder,
            Rules(turns=TurnRules(**rules)),
            self.clock,
        )
        self.store = await self._stack.enter_async_context(opening)
        self.crashes = await self.store.start()
        return self.store

    async def close(self):
        await self._stack.aclose()

    def tamper(self, sql):
        if self.url:
            with psycopg.connect(
                self.url, autocommit=True, options="-c search_path=midwatch"
            ) as db:
                db.execute(sql)
        else:
            with closing(apsw.Connection(str(self.folder / "midwatch.db"))) as db:
                db.execute(sql).fetchall()

    async def accept(self, *args, **options):
        (accepted,) = await self.store.accept([inbound(*args, **options)])
        return accepted.id

    async def lease(self, slots=100):
        return (await self.store.lease(dict.fromkeys(LANES, slots))).jobs

    async def turn(self, result):
        (job,) = await self.lease()
        assert await self.store.settle([(job, result)]) == [True]
        return job

    async def sends(self):
        return (await self.store.lease_sends({"tg": 100})).sends

    async def send(self, result=None):
        (send,) = await self.sends()
        assert await self.store.settle_sends([(send, result or Delivered("r"))]) == [True]
        return send

    async def tend(self):
        await self.store.tend(["tg"])

    async def get(self, message_id):
        return await self.store.read.message(message_id)

    async def states(self):
        return [m.state for m in await self.store.read.page(MESSAGE_STATES, 0, 1_000)]

    async def faults(self):
        return (await self.store.read.verify()).faults


@pytest.fixture(params=["sqlite", "postgres"])
def url(request):
    if request.param == "postgres":
        return request.getfixturevalue("postgres_server").new_database()
    return None


@pytest.fixture
async def site(url, tmp_path, clock):
    site = Site(tmp_path / "state", url, clock)
    await site.open()
    yield site
    await site.close()


@pytest.fixture
async def sqlite(tmp_path, clock):
    site = Site(tmp_path / "state", None, clock)
    yield site
    await site.close()
