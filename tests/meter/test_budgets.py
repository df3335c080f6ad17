import asyncio

import pytest
from aiohttp import web

from midwatch.core.errors import ConfigError, StoreRefused
from midwatch.server import config
from tests.meter import provider as fake
from tests.meter.support import CHAT, GPT, SONNET
from tests.support.rig import for_ever

DAY_S = 86_400
USAGE = {"input_tokens": 10, "output_tokens": 1_000}  # $0.01503


@pytest.fixture
def dear(provider):
    provider.answer = lambda *_: web.json_response(fake.message("Hi", USAGE))


async def statuses(site, count, conversation=None, **more):
    asks = (site.ask(f"Hello {n}", conversation, max_tokens=1_000, **more) for n in range(count))
    return [(await ask)[0] for ask in asks]


async def spent(site):
    return [budget.spent for budget in (await site.report()).budgets]


async def test_calls_at_once_cannot_overshoot(unstarted, provider):
    site, release = await unstarted.start("daily_budget_usd = 0.1"), asyncio.Event()

    async def held(*_):
        await release.wait()
        return web.json_response(fake.message("Hi", USAGE))

    provider.answer = held
    asks = [asyncio.create_task(site.ask(f"Hello {n}", max_tokens=1_000)) for n in range(30)]
    await site.rig.clock.until(lambda: sum(ask.done() for ask in asks) == 24)
    release.set()
    found = await asyncio.gather(*asks)
    assert sorted(status for status, _ in found) == [200] * 6 + [402] * 24
    assert (
        "is reserved for calls under way" in max(found, key=lambda f: f[0])[1]["error"]["message"]
    )
    assert await spent(site) == [pytest.approx(6 * 0.01503)]


async def test_far_from_its_cap_a_burst_still_cannot_overshoot(unstarted, provider):
    site, release = await unstarted.start("daily_budget_usd = 0.5"), asyncio.Event()
    await site.ask(max_tokens=1)
    await site.report()

    async def held(*_):
        await release.wait()
        return web.json_response(fake.message("Hi", USAGE))

    provider.answer = held
    asks = [asyncio.create_task(site.ask(f"Hello {n}", max_tokens=1_000)) for n in range(40)]
    await site.rig.clock.until(lambda: sum(ask.done() for ask in asks) == 8)
    release.set()
    assert sorted(status for status, _ in await asyncio.gather(*asks)) == [200] * 32 + [402] * 8


async def test_a_call_that_costs_more_than_it_reserved_counts_at_once(unstarted, provider):
    site = await unstarted.start("daily_budget_usd = 1")
    assert await statuses(site, 2) == [200, 200]
    usage = {"input_tokens": 190_000, "output_tokens": 1}
    provider.answer = lambda *_: web.json_response(fake.message("Hi", usage))
    assert await statuses(site, 3) == [200, 200, 402]


async def test_what_was_reserved_and_not_used_is_given_back(unstarted):
    site = await unstarted.start("daily_budget_usd = 0.02")
    assert await statuses(site, 10) == [200] * 10


@pytest.mark.parametrize(
    ("table", "refused"),
    [
        ("daily_budget_tokens = 2_500", "the daily token budget of upstream up"),
        ("[meter]\nmonthly_budget_usd = 0.04", "the monthly dollar budget of all model calls"),
        ("[meter.lanes.night]\ndaily_budget_usd = 0.04", "the daily dollar budget of lane night"),
        (
            "[meter.conversation]\nmonthly_budget_tokens = 2_500",
            "the monthly token budget of conversation c",
        ),
    ],
)
async def test_a_budget_holds_over_a_restart_until_its_period_ends(
    unstarted, dear, clock, table, refused
):
    site, night = await unstarted.start(table), {"headers": {"X_Midwatch_Lane": "night"}}
    assert await statuses(site, 3, "c", **night) == [200, 200, 402]
    await site.restart()
    assert await statuses(site, 1, "c", **night) == [402]
    assert [(each.subject, each.count) for each in (await site.report()).refused] == [(refused, 2)]
    concerns_others = "lane" not in refused and "conversation" not in refused
    assert await statuses(site, 1, "other") == [402 if concerns_others else 200]
    clock.step_wall(DAY_S)
    assert await statuses(site, 1, "c", **night) == [402 if "monthly" in refused else 200]
    clock.step_wall(16 * DAY_S)
    assert await statuses(site, 1, "c", **night) == [200]


async def test_a_conversation_that_is_found_by_its_content_has_its_budget(unstarted, dear):
    site, said = await unstarted.start("[meter.conversation]\ndaily_budget_usd = 0.04"), []
    found = []
    for number in range(3):
        said.append({"role": "user", "content": f"Question {number}"})
        found.append((await site.ask(messages=said, max_tokens=1_000))[0])
        said.append({"role": "assistant", "content": "Hi"})
    assert [*found, *await statuses(site, 1)] == [200, 200, 402, 200]


async def test_with_no_max_tokens_the_default_is_reserved_and_with_no_usage_it_is_kept(unstarted):
    site = await unstarted.start("daily_budget_tokens = 10_000")
    body = {"model": GPT, "stream": True, "messages": []}
    assert [(await site.post(CHAT, body))[0] for _ in range(3)] == [200, 200, 402]
    assert await spent(site) == [pytest.approx(2 * 4_096, abs=100)]


async def test_a_refusal_by_the_provider_costs_nothing_but_a_timeout_may(unstarted, provider):
    site = await unstarted.start("daily_budget_tokens = 10_000")
    for status, charged in ((429, 0), (500, 0), (504, 1_000)):
        provider.answer = lambda *_, status=status: web.Response(status=status)
        assert await statuses(site, 1) == [status]
        assert await spent(site) == [pytest.approx(charged, rel=0.1)]


async def test_a_call_that_a_crash_cuts_off_keeps_its_reservation(unstarted, provider):
    site = await unstarted.start("daily_budget_usd = 0.02")
    provider.answer = for_ever
    asking = asyncio.create_task(statuses(site, 1))
    await provider.wait_for(lambda: provider.requests)
    await site.rig.clock.settle()
    site.rig.store.transact = for_ever
    asking.cancel()  # or the server would wait for it
    await asyncio.gather(asking, return_exceptions=True)
    await site.rig.crash()
    await site.rig.start()
    assert await statuses(site, 1) == [402]
    report = await site.report()
    assert [(each.outcome, each.count) for each in report.failures] == [("interrupted", 1)]
    assert report.usd is None


async def test_a_call_that_a_crash_keeps_from_the_store_altogether_counts_too(unstarted):
    site = await unstarted.start("daily_budget_tokens = 100_000")
    await site.ask()
    await site.report()
    (before,) = await spent(site)
    site.rig.store.transact = for_ever
    assert await statuses(site, 2) == [200, 200]
    await site.rig.crash()
    for _ in range(2):
        await site.rig.start()
        assert await spent(site) == [pytest.approx(before + 2_000, abs=200)]
        await site.rig.stop()


async def test_under_a_dollar_cap_a_model_needs_a_price_and_the_refusal_gives_the_line(
    unstarted, provider
):
    site = await unstarted.start("daily_budget_usd = 5")
    status, said = await site.ask(model="qwen3.5")
    assert (status, provider.requests) == (402, [])
    await site.rig.stop()
    await site.start("daily_budget_usd = 5\n" + said["error"]["message"].partition(" write ")[2])
    assert (await site.ask(model="qwen3.5"))[0] == 200


@pytest.mark.parametrize(("budget", "status"), [("", 200), ("daily_budget_usd = 5", 503)])
async def test_a_failing_store_stops_only_calls_with_a_budget(
    unstarted, clock, monkeypatch, budget, status
):
    site = await unstarted.start(budget)

    async def full(*_, **__):
        raise StoreRefused("the disk is full")

    with monkeypatch.context() as failing:
        failing.setattr(site.rig.store, "transact", full)
        assert (await site.ask())[0] == status
        await clock.run(5)
    await clock.run(5)
    report = await site.report()
    assert (report.calls, report.failed) == (1, status != 200)


async def test_a_call_that_the_store_failed_to_take_still_counts(unstarted, provider, monkeypatch):
    site, release = await unstarted.start("daily_budget_tokens = 100_000"), asyncio.Event()
    await site.ask()
    await site.report()

    async def full(*_, **__):
        raise StoreRefused("the disk is full")

    async def held(*_):
        provider.answer = None
        await release.wait()
        return web.json_response(fake.message("Hi", {"input_tokens": 1, "output_tokens": 9_000}))

    provider.answer = held
    with monkeypatch.context() as failing:
        failing.setattr(site.rig.store, "transact", full)
        asking = asyncio.create_task(site.ask(max_tokens=9_000))
        await provider.wait_for(lambda: len(provider.requests) == 2)
        assert (await site.ask(max_tokens=95_000))[0] == 503
    assert (await site.ask(max_tokens=95_000))[0] == 402
    release.set()
    assert (await asking)[0] == 200
    await site.rig.clock.run(5)
    assert (await site.ask(max_tokens=90_000))[0] == 200


async def test_the_breaker_stops_a_request_that_is_given_up_and_sent_again(unstarted, provider):
    site = await unstarted.start("[meter]\nbreaker = 1")
    provider.answer = for_ever
    asking = asyncio.create_task(site.ask())
    await provider.wait_for(lambda: provider.requests)
    asking.cancel()
    await site.report()
    provider.answer = None
    assert [(await site.ask(text))[0] for text in ("Hello", "Something else")] == [429, 200]


async def test_the_breaker_stops_the_same_request_for_a_while(unstarted, provider, clock):
    site = await unstarted.start("[meter]\nbreaker = 3")
    found = [await site.ask("Again") for _ in range(5)]
    assert [status for status, _ in found] == [200, 200, 200, 429, 429]
    assert "the same request was made 3 times" in found[-1][1]["error"]["message"]
    assert (await site.ask("Something else"))[0] == 200
    clock.skip(301)
    assert (await site.ask("Again"))[0] == 200


async def test_the_breaker_slows_failing_calls_until_one_works(unstarted, provider, clock):
    site = await unstarted.start("[meter]\nbreaker = 3")
    provider.answer = lambda *_: web.Response(status=500)
    assert await statuses(site, 5) == [500, 500, 500, 429, 429]
    assert await statuses(site, 1, model="claude-opus-4-5") == [500]
    clock.skip(11)
    assert await statuses(site, 2) == [500, 429]
    provider.answer = None
    clock.skip(11)
    assert await statuses(site, 3, model=SONNET) == [200] * 3


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ('[models.a]\nupstream = "api.openai.com"', "must be an address"),
        ('[models.a]\nupstream = "http://127.0.0.1:8700/models/a"', "is this gateway"),
        ('[models.a]\nupstream = "http://u:p@h"', "no user or password"),
        ('[models."a/b"]\nupstream = "http://h"', "name an upstream with"),
        ('[models.a]\nupstream = "http://h"\ndaily_budget_usd = nan', "a number of dollars"),
        ('[models.a]\nupstream = "http://h"\ndaily_budget_usd = "$5"', "a number of dollars"),
        ('[models.a]\nupstream = "http://h"\ndaily_budget = 5', "Did you mean 'daily_budget_usd'"),
        ('[models.a]\nupstream = "http://h"\nprices.m = { input = 1 }', "prices.m.output: missing"),
        ('[agent]\nkind = "echo"\n[meter]\ndaily_budget_usd = 5', "no model call passes through"),
    ],
)
def test_a_mistake_in_the_config_is_named(tmp_path, text, said):
    (file := tmp_path / "gateway.toml").write_text(text)
    with pytest.raises(ConfigError, match=said):
        config.load(file)
