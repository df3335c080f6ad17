"""Commands against a gateway that has done some work."""

import asyncio
import gzip
import shutil
from pathlib import Path

import pytest

from midwatch.store import opening
from tests.docs.pages import ROOT

REPORTS = """status, messages list, schedules list, memory show, cost, journal verify, halt, resume,
approvals list, approvals key, why, resolve, replay, policy test, export --to all.jsonl, doctor,
schedules add a --every 1h --command true, schedules show a, schedules run a, schedules remove a,
messages retry --state failed, messages cancel --state held, check gateway.toml,
backup gateway.toml, backup list gateway.toml, backup verify gateway.toml, restore gateway.toml"""


@pytest.fixture
def store(run):
    shutil.copytree(ROOT / "tests/released/format-8", ".", dirs_exist_ok=True)
    Path("gateway-state").mkdir()
    Path("gateway-state/midwatch.db").write_bytes(
        gzip.decompress(Path("midwatch.db.gz").read_bytes())
    )


@pytest.mark.slow
def test_each_report_is_one_json_value(run, store):
    for line in REPORTS.split(","):
        done = run(*line.split(), "--json")
        assert done.code != 2 and "error" not in done.json, (line, done.err)


def test_a_report_of_several_parts_opens_the_store_once(run, store, monkeypatch):
    run("schedules", "add", "a", "--every", "1h", "--command", "true")
    remembered = next(m["conversation"] for m in run("memory", "show", "--json").json if m["notes"])
    opened, real = [], opening.open_for_reading
    monkeypatch.setattr(opening, "open_for_reading", lambda *a: opened.append(a) or real(*a))
    assert run("schedules", "show", "a", "--json").json["schedule"]["name"] == "a"
    assert run("memory", "diff", remembered, "--json").json["added"]
    assert len(opened) == 2


async def test_chat_shows_once_what_a_job_delivers_meanwhile(real_rig, run):
    async def job(name):
        wish = {"name": name, "every": "1d", "prompt": name, "to": "terminal"}
        await real_rig.call("POST", "/v1/schedules", json=wish)
        _, queued = await real_rig.call("POST", f"/v1/schedules/{name}/run")
        await real_rig.parts.wait(queued["id"])

    async def reply(turn):
        if turn.text == "hello":
            await job("meanwhile")
        return f"re: {turn.text}"

    real_rig.reply = reply
    await real_rig.start("")
    await job("before")
    code, out, _ = await asyncio.to_thread(run, "chat", stdin=b"hello\ncaf\xe9\n")
    assert code == 1
    assert sorted(out.splitlines()) == [
        "(not sent: text is not valid UTF-8)",
        "(schedule) re: meanwhile",
        "re: hello",
    ]
