from midwatch.core.usage import Usage
from midwatch.store.accept import id_prefix
from midwatch.store.meter import budgets, calls
from midwatch.store.meter.budgets import ALL, EACH_CONVERSATION, Cap
from midwatch.store.meter.calls import Ending, Miss, Opening, Trace

DAY_S = 86_400
CAPS = [Cap(ALL, "month", "usd", 100, "total"), Cap(EACH_CONVERSATION, "day", "tokens", 99, "each")]


async def begin(site, name, nano=40, keys=(), seen=None):
    def link(found):
        (seen if seen is not None else []).extend(found)
        return "c"

    now = site.clock.now_ms()
    about = {"upstream": "up", "model": "m", "lane": "", "message": None, "request_bytes": 1}
    call = Opening(id=id_prefix(now) + name, at=now, nano=nano, tokens=9, **about)
    found = await site.store.transact(calls.begin, call, CAPS, keys, link)
    return call if isinstance(found, list) else found


async def end(site, call, how):
    await site.store.transact(calls.end, call, lambda: ("c", how))


def ending(nano=10, continues=None):
    return Ending(
        outcome="ok",
        usage=Usage(input=1, cache_read=2, cache_write=3, output=4),
        nano=nano,
        charged_nano=nano,
        charged_tokens=10,
        fresh=3,
        miss=Miss("tools", "tool-set", "added a", 3, 5, -(2**63), 2**63 - 1),
        trace=Trace(b"\0shape", [-(2**63), 7], continues),
    )


async def spent(site):
    return {each.key: each.spent for each in (await site.store.read.spending()).budgets}


async def test_a_call_is_reserved_then_settled_once_and_found_again(site):
    await site.store.transact(budgets.declare, CAPS)
    first, _, refused = [await begin(site, name) for name in "abc"]
    assert refused.code == "over-budget"
    for _ in range(2):
        await end(site, first, ending())
    await site.open()
    assert await spent(site) == {"total": 50, "each": 19}
    await begin(site, "d", keys=[7, 8], seen=(seen := []))
    assert [(each.id, each.shape, each.usage.cache_write) for each in seen] == [
        (first.id, b"\0shape", 3)
    ]
    account = await site.store.read.account(0)
    tally = account.lines[0].tally
    assert (tally.calls, tally.unknown_usage, tally.cache_read, tally.nano) == (2, 1, 2, 10)
    assert (account.misses, account.fresh_tokens) == ([("c", ending().miss)], 3)
    assert ([each.count for each in account.refused], await site.faults()) == ([1], [])


async def test_retention_removes_calls_but_not_the_months_spend(site, clock):
    async def prune(days):
        clock.skip(days * DAY_S)
        while await site.store.prune(4 * DAY_S):
            pass

    await site.store.transact(budgets.declare, CAPS[:1])
    await end(site, first := await begin(site, "a"), ending())
    await end(site, await begin(site, "b"), ending(continues=first.id))
    await prune(2)
    await end(site, await begin(site, "c", keys=[7], seen=(seen := [])), ending())
    assert [each.id[-1] for each in seen] == ["b"]
    await prune(5)
    assert ((await site.store.read.account(0)).lines, await spent(site)) == ([], {"total": 30})
    assert await site.faults() == []
