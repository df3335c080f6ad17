import asyncio
import csv
import io
import json

from aiohttp import web

from midwatch.cli.cost import cost
from tests.meter import provider as fake
from tests.meter.support import Site, Talk
from tests.support.checks import Watched
from tests.support.process import midwatch
from tests.support.rig import READ

HOUR_S = 3_600


def charge(provider, input_tokens):
    usage = {"input_tokens": input_tokens, "output_tokens": 5}
    provider.answer = lambda *_: web.json_response(fake.message("HEARTBEAT_OK", usage))


async def findings(site):
    await site.report()
    table = f'kind = "midwatch"\nurl = "{site.rig.service.url}"\ntoken = "{READ}"'
    result = await Watched(site.rig.folder, site.rig.clock, table).once()
    assert result.doubts == []
    # After a step of the clock, catching up waits for time that these tests do not let pass.
    return [found for found in result.findings if found.code != "job-missed"]


async def codes(site):
    return [found.code for found in await findings(site)]


async def rewriting(site, count, name=None):
    talk = await Talk(site, named=name).turns()
    for number in range(count):
        talk.system[0] = f"{name} {number} {talk.system[0]}"
        await talk.turns()
    return await site.report()


async def test_cost_gives_the_same_figures_as_a_table_as_json_and_as_csv(
    unstarted, provider, capsys, monkeypatch
):
    async def printed(**options):
        await asyncio.to_thread(cost, **options)
        return capsys.readouterr().out

    monkeypatch.chdir(unstarted.rig.folder)
    site = await unstarted.start("daily_budget_usd = 20")
    await rewriting(site, 2, '=SUM(A1), "é"')
    billed = list(provider.billed)
    await site.ask(model="unheard-of")

    found = (await midwatch("cost", "-c", "gateway.toml", "--json", cwd=site.rig.folder)).json
    assert found["calls"] == 3
    assert found["cache_write_tokens"] == sum(u["cache_creation_input_tokens"] for u in billed)
    assert [(each["cause"], each["count"]) for each in found["rewrites"]] == [("system", 2)]

    shown = await printed()
    for words in (
        f"cost ${found['usd']:.4f}",
        "block 1 changed at its start",
        "1 more were refused",
    ):
        assert words in shown

    sheet = await printed(as_csv=True, by="conversation")
    (row,) = csv.DictReader(io.StringIO(sheet))
    assert (row["conversation"], float(row["usd"])) == ('\'=SUM(A1), "é"', found["usd"])

    later = json.loads(await printed(since="2030-01-01", json=True))
    assert (later["calls"], later["usd"]) == (0, 0)


async def test_metrics_count_what_is_known(unstarted):
    site = await unstarted.start("daily_budget_tokens = 100_000")
    report = await rewriting(site, 1)
    await site.ask(model="qwen3")
    await site.report()
    lines = (await site.rig.call("GET", "/metrics", READ))[1].decode().splitlines()
    found = {name: float(n) for name, _, n in (x.rpartition(" ") for x in lines if x[0] != "#")}
    labels = '{model="claude-sonnet-4-5",upstream="up"}'
    assert found[f"midwatch_model_usd_total{labels}"] == report.usd
    assert found['midwatch_cache_misses_total{cause="system"}'] == 1
    assert 0 < found['midwatch_budget_used_ratio{budget="models.up.daily_budget_tokens"}'] < 1
    assert 'midwatch_model_usd_total{model="qwen3",upstream="up"}' not in found


async def test_twelve_idle_days_of_heartbeats_stop_at_their_budget(unstarted, provider, clock):
    """Field case 34: unchecked, these would cost $259."""
    site = await unstarted.start("[meter.lanes.heartbeat]\nmonthly_budget_usd = 5")
    charge(provider, 150_000)
    seen, history = [], "x" * 300_000
    for beat in range(12 * 48):
        clock.step_wall(HOUR_S / 2)
        if beat < 12 or beat % 96 == 0:  # the rest would be refused in the same way
            await site.ask(f"{history} {beat}", headers={"X_Midwatch_Lane": "heartbeat"})
            now = [(found.code, found.subject) for found in await findings(site)]
            seen += [now] * (seen[-1:] != [now])
        if beat == 6 * 48 - 1:
            await site.restart()
    budget = "the monthly dollar budget of lane heartbeat"
    assert seen == [[], [("budget-low", budget)], [("budget-spent", budget)]]
    assert (len(provider.requests), round((await site.report()).usd, 1)) == (10, 4.5)
    assert (await site.ask("A person writes"))[0] == 200


async def test_raising_a_spent_budget_ends_its_finding(real_rig, provider):
    site = await Site(real_rig, provider).start("daily_budget_usd = 0.001")
    await site.ask()
    checked = await midwatch("check", "gateway-state", "--json", cwd=site.rig.folder)
    assert [found["code"] for found in checked.json["findings"]] == ["budget-spent"]
    await site.rig.stop()
    await site.start("daily_budget_usd = 20")
    assert await codes(site) == []


async def test_the_gateway_s_status_tells_of_a_refused_call_for_ten_minutes(rig, provider, clock):
    site = await Site(rig, provider).start("daily_budget_usd = 0.001")

    async def attention():
        return (await rig.call("GET", "/v1/status"))[1]["attention"]

    assert (await attention(), (await site.ask())[0]) == ([], 402)
    (found,) = await attention()
    assert found["code"] == "model-refused" and "budget" in found["detail"]
    clock.step_wall(601)
    assert await attention() == []


async def test_the_witness_sees_a_spike_against_the_past_week(site, provider, clock):
    charge(provider, 150_000)
    for hours, calls in ((0, 3), (25, 8), (0.5, 0)):
        clock.step_wall(hours * HOUR_S)
        for number in range(calls):
            await site.ask(f"Question {number}")
        assert await codes(site) == []
    await site.ask()
    (found,) = await findings(site)
    assert (found.code, found.detail) == ("spend-spike", "model calls cost $4.05 in the last hour")


async def test_the_witness_sees_a_high_share_of_rewrites(site):
    await rewriting(site, 9)
    assert await codes(site) == []
    await rewriting(site, 16, "second-caller-of-the-meter")
    (found,) = await findings(site)
    assert (found.code, found.evidence.endswith("system")) == ("cache-rewrites", True)


async def test_the_witness_sees_a_loop_that_the_breaker_stopped(unstarted, clock):
    site = await unstarted.start("[meter]\nbreaker = 1")
    assert [(await site.ask())[0] for _ in range(2)] == [200, 429]
    assert await codes(site) == ["model-refused"]
    clock.step_wall(601)
    assert await codes(site) == []
