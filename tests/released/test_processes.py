"""Both processes take up the state that a release left, and go on from there."""

import asyncio
import json
from contextlib import closing

import apsw
import psycopg
import pytest

from midwatch.gate import records
from tests.gate.support import KEY
from tests.support.attaching import main
from tests.support.rig import Rig, replies
from tests.support.telegram import TOKEN
from tests.support.witness import FakePager, WitnessRig


@pytest.fixture
async def start(kept, then):
    rigs = []

    async def start(kind, name):
        rigs.append(rig := kind(kept / name, then))
        return await rig.start()

    yield start
    for rig in reversed(rigs):
        await rig.close()


@pytest.fixture(params=["gateway", "postgres"])
def name(request, kept, monkeypatch):
    if request.param == "postgres":
        url = request.getfixturevalue("postgres_server").new_database()
        with psycopg.connect(url) as db:
            db.execute((kept / "postgres/dump.sql").read_bytes())
        monkeypatch.setenv("DATABASE_URL", url)
    return request.param


@pytest.mark.slow
async def test_a_gateway_has_its_history_costs_approval_and_halt(start, kept, name):
    async def command(*words):
        result = await asyncio.to_thread(main, [*words, "--json", "-c", f"{name}/gateway.toml"])
        assert result.code == 0, result
        return result.json

    rig = await start(Rig, name)
    assert replies(await rig.ask("again", "demo")) == ["1 before: again"]
    before = json.loads((kept / name / "messages.json").read_bytes())
    now = (await rig.call("GET", "/v1/messages"))[1][:-1]
    assert all(old.items() <= new.items() for old, new in zip(before, now, strict=True))
    cost = await command("cost")
    assert (cost["calls"], cost["usd"]) == (2, pytest.approx(0.02))  # one was only reserved

    read = rig.store.read  # by the real clock, which a command goes by, it has long expired
    (asked,) = await read.view(records.pending, read.now_ms(), 9)
    await rig.call("POST", f"/v1/approvals/{asked.approval.id}", KEY, json={"approve": True})
    await command("resume", "paused")
    ended = [await rig.outcome(each["id"]) for each in before[1:]]
    assert list(map(replies, ended)) == [["refunded 300"], ["0 before: later"]]
    await command("replay")


async def test_a_relay_hands_over_the_update_that_it_holds(start, real_telegram, monkeypatch):
    monkeypatch.setenv("TELEGRAM_URL", real_telegram.url)
    rig = await start(Rig, "relay")
    _, answer = await rig.call("GET", f"/bot{TOKEN}/getUpdates?timeout=30", None)
    assert [update["message"]["text"] for update in answer["result"]] == ["for the agent"]


@pytest.mark.slow
async def test_a_witness_has_its_incident_pings_silence_link_and_mirror(
    start, kept, about, then, monkeypatch
):
    def mirrored():
        (file,) = kept.glob("gateway/witness-state/checks/gateway/*.db")
        with closing(apsw.Connection(str(file))) as db:
            db.set_busy_timeout(30_000)
            return db.execute("SELECT * FROM journal ORDER BY seq").fetchall()

    before = mirrored()
    await (await start(Rig, "gateway")).stop()  # which adds to the journal
    async with FakePager(then) as pager:
        monkeypatch.setenv("PAGER_URL", pager.url)
        rig = await start(WitnessRig, "gateway")
        while len(mirrored()) == len(before):
            await asyncio.sleep(0.05)
        assert (await rig.call("POST", f"/ack/{about['ack']}", None))[0] == 200
        status = await rig.status()
    assert mirrored()[: len(before)] == before
    checks = {each["name"]: (each["verdict"], each["quiet"]) for each in status["checks"]}
    assert checks["nightly"] == ("ok", "silenced: moving house")
    (incident,) = (each for each in status["incidents"] if each["check"] == "weekly")
    assert (incident["state"], incident["code"]) == ("acknowledged", "job-failed")
    assert {each["code"] for each in status["findings"]} <= {
        "job-failed",
        "approval-waiting",
        "process-dead",
    }
