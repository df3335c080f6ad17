"""Each kind of home through discovery and the real command, and what the kinds have in common."""

import fcntl
import time

import pytest

from midwatch.core.clock import Clock
from midwatch.homes import gateway
from midwatch.witness import discovery
from midwatch.witness.checks.base import Look
from midwatch.witness.looking import look_at
from midwatch.witness.results import Result
from midwatch.witness.sources import storage
from tests.support import openclaw
from tests.support.checks import codes
from tests.support.process import GatewayProcess, midwatch
from tests.witness.sources import hermes_home


class Now(Clock):
    def skip(self, seconds):
        pass


async def assert_is_only(kind, path):
    assert discovery.at(path) == [(kind, path)]
    said = await midwatch("check", str(path), "--json", cwd=path.parent)
    assert (said.code, [check["kind"] for check in said.json["checks"]]) == (0, [kind]), said


async def test_a_hermes_home_is_not_a_gateways_though_its_lock_has_that_name(tmp_path):
    home = hermes_home.Home(tmp_path, Now())
    home.exchange(home.session(1))
    home.write("gateway.lock", {"pid": home.pid})
    with (home.path / "gateway.lock").open() as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        assert home.path not in gateway.usual_homes()
        await assert_is_only("hermes", home.path)


async def test_an_openclaw_home_is_only_that(tmp_path):
    home = openclaw.Home(tmp_path, Now())
    home.exchange(1)
    home.close()
    await assert_is_only("openclaw", home.path)


async def test_a_gateways_home_is_only_that(tmp_path):
    running = GatewayProcess(tmp_path).configure("", "async def reply(message): return 'hi'")
    await running.start()
    try:
        await assert_is_only("midwatch", tmp_path / "gateway-state")
    finally:
        running.process.kill()
        await running.process.wait()


@pytest.mark.parametrize(
    ("kind", "part"),
    [("hermes", "store.advance"), ("openclaw", "answers.report"), ("gateway", "audit.Audit")],
)
async def test_a_bug_in_one_part_does_not_hide_a_dead_process(
    tmp_path, clock, monkeypatch, kind, part
):
    if kind == "hermes":
        (home := hermes_home.Home(tmp_path, clock)).kill()
    elif kind == "openclaw":
        (home := openclaw.Home(tmp_path, clock)).close()
        home.lock_path.write_text(f'{{"pid": {hermes_home.gone_pid()}}}')
    else:
        await (home := GatewayProcess(tmp_path).configure('[agent]\nkind = "echo"')).start()
        home.process.kill()
        await home.process.wait()
        home.path = tmp_path / "gateway-state"
    monkeypatch.setattr(f"midwatch.witness.sources.{kind}.{part}", lambda *_, **__: 1 / 0)
    [check] = discovery.checks(discovery.at(home.path)).values()
    result = (await look_at(check, Look(clock=clock, base=tmp_path, once=True))).result
    assert codes(result) == ["process-dead"]
    assert "ZeroDivisionError" in result.doubts[0].detail


async def test_one_look_searches_a_large_store_whole_or_says_that_it_did_not(
    tmp_path, clock, monkeypatch
):
    monkeypatch.setattr(storage, "_WHOLE_BYTES", 0)
    monkeypatch.setattr(storage, "_SLICE_ROWS", 1)
    monkeypatch.setattr(storage, "ONE_LOOK_S", 60)
    home = hermes_home.Home(tmp_path, clock)
    home.say(home.session(1), "assistant", "x" * 400_000)
    home.exchange("s1")
    with (home.path / "state.db").open("r+b") as file:
        file.seek(50 * 4096)
        file.write(b"\xab" * 4096)
    home.sql("UPDATE sessions SET source = 'cli'")
    assert codes(await home.watched.once()) == ["store-corrupt"]
    scan, result = storage.Scan(walked=True), Result()
    storage.search_rest(home.path / "state.db", scan, 0, time.monotonic(), result)
    assert result.verdict == "ok" and "no time" in "".join(result.coverage.values())
