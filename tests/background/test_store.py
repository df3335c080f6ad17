"""Each table of background work, on SQLite and on PostgreSQL."""

from msgspec.structs import replace

from midwatch.core import schedules as planning
from midwatch.core.rules import MemoryRules, Rules
from midwatch.core.schedules import Appointment, Schedule
from midwatch.core.types import Exchange
from midwatch.core.work import LOCAL, Address, Consolidated, Delegation, Finished
from midwatch.store.background import memory, schedules, views
from tests.store.conftest import answer, site, url  # noqa: F401


def plan(name, **keys):
    wish = Schedule(name=name, prompt="News?", to="c", **keys)
    return planning.plan(wish, lambda to: Address(LOCAL, to, to))


async def test_case_26_a_stored_plan_that_is_garbled_stops_no_other(site, clock):  # noqa: F811
    jobs = {name: plan(name, every="1m") for name in "ab"}
    await site.store.transact(schedules.declare, jobs, {})
    site.tamper("UPDATE schedules SET plan = '{' WHERE name = 'a'")
    clock.skip(60)
    for _ in range(2):
        await site.store.transact(schedules.fire, True)
    await site.turn(answer())
    bad, good = await site.store.read.view(lambda db: views.schedules(db, "", 10))
    assert (bad.state, good.last_run.state) == ("broken", "answered")
    (trouble,) = (await site.store.read.overview()).troubles
    assert trouble.code == "schedule-broken" and await site.faults() == []


async def test_errands_commit_with_their_turn_and_outlive_retention(site, clock):  # noqa: F811
    await site.accept()
    errands = (Delegation("helper", "dig", 60), Appointment("daily", plan("daily", every="400d")))
    await site.turn(replace(answer(), errands=errands))
    await site.open()
    assert (await site.turn(answer("gold"))).envelope.background.agent == "helper"
    callback = await site.turn(answer())
    result = callback.envelope.background.result
    assert (result.summary, callback.schedules, callback.hops) == ("gold", ("daily",), 2)
    assert await site.store.read.view(lambda db: views.result(db, result.message_id)) == "gold"
    assert await site.lease() == []
    clock.skip(90 * 86_400)
    await site.accept("later", "other")
    while await site.store.prune(30 * 86_400):
        pass
    assert await site.states() == ["queued"] and await site.faults() == []
    assert len(await site.store.read.view(lambda db: views.schedules(db, "", 10))) == 1


async def test_notes_and_cursor_commit_together_unless_a_revert_came_between(site, clock):  # noqa: F811
    async def read_a_chunk(meanwhile=None):
        (job,) = await site.lease()
        chunk = await site.store.transact(memory.begin, job)
        if meanwhile:
            await site.store.transact(meanwhile, "c", 0)
        read = {"start": chunk.start, "end": chunk.end, "base": chunk.base}
        done = Consolidated(**read, notes=chunk.exchanges[0].text, why="")
        await site.store.settle([(job, Finished(silence="read", consolidated=done))])
        (found,) = await site.store.read.view(lambda db: views.memories(db, rules))
        return found.notes, found.read_chars == found.total_chars

    async def say(text):
        await site.accept(text)
        await site.turn(replace(answer(), exchange=Exchange(text, "ok")))
        clock.skip(rules.quiet_s)
        await site.tend()

    site.store.rules = Rules(memory=(rules := MemoryRules()))
    await say("tea")
    assert await read_a_chunk() == ("tea", True)
    await say("Lyon")
    assert await read_a_chunk(memory.revert) == ("", False)
    clock.skip(60)
    assert await read_a_chunk() == ("Lyon", True) and await site.faults() == []
