import asyncio
import os
import signal

import pytest
from aiohttp import web

import midwatch
from midwatch.core.clock import Clock
from midwatch.core.errors import ConfigError
from midwatch.homes import gateway as homes
from midwatch.witness.sources.gateway.check import GatewayCheck
from midwatch.witness.sources.gateway.source import File
from tests.support.checks import Watched, codes
from tests.support.clock import SimulatedClock
from tests.support.rig import READ, failing
from tests.support.server import FakeServer

HOME = 'kind = "midwatch"\nhome = "gateway-state"\n'


def by_url(url, token=READ):
    return f'kind = "midwatch"\nurl = "{url}"\ntoken = "{token}"\n'


class Stranger(FakeServer):
    def __init__(self):
        super().__init__()
        self.headers = []

    async def handle(self, request):
        self.headers.append(request.headers)
        return web.Response(text="OK")


@pytest.mark.slow
async def test_a_frozen_and_then_killed_gateway_is_found_both_ways(gateway, tmp_path, monkeypatch):
    await gateway.configure('[agent]\nkind = "echo"').start()
    await gateway.outcome(await gateway.submit("hello"))
    state = tmp_path / "gateway-state"
    near, far = (Watched(tmp_path, Clock(), toml) for toml in (HOME, by_url(gateway.url)))
    head = File(state / "midwatch.db").page(0, 0).chain.head_seq
    for watched in (near, far):
        result = await watched.once()
        assert result.verdict == "ok" and f"entry {head};" in result.summary
    monkeypatch.chdir("/")
    assert state.resolve() in homes.usual_homes()

    gateway.process.send_signal(signal.SIGSTOP)
    os.waitid(os.P_PID, gateway.process.pid, os.WSTOPPED | os.WNOWAIT)
    assert codes(await near()) == codes(await far.once()) == ["process-frozen"]

    await gateway.end()
    names = set(state.iterdir())
    for watched in (near, far):
        (found,) = (await watched.once()).findings
        assert (found.code, found.cause, found.confirm_s) == ("process-dead", True, 20)
    assert set(state.iterdir()) == names

    starting = asyncio.create_task(gateway.start())
    while not starting.done():  # looking without pause never keeps it from starting
        assert set(codes(await near())) <= {"process-dead"}
    await starting
    assert (await near()).verdict == "ok"


async def test_an_embedded_gateway_is_alive_by_its_lock(tmp_path):
    watched = Watched(tmp_path, Clock(), HOME)
    (found,) = (await watched()).findings
    assert (found.code, found.confirm_s) == ("process-dead", 40)
    assert not (tmp_path / "gateway-state").exists()
    async with midwatch.Gateway(lambda turn: "hi", state=tmp_path / "gateway-state"):
        result = await watched()
    assert not result.findings and "by its lock" in result.coverage["process"]
    assert codes(await watched()) == ["process-dead"]


async def test_no_token_goes_to_whoever_has_a_dead_gateways_address(home, tmp_path, clock):
    async with Stranger() as stranger:
        assert codes(await Watched(tmp_path, clock, by_url(stranger.url))()) == ["process-dead"]
        async with home:
            pass
        (home.folder / "gateway.url").write_text(stranger.url)
        watched = Watched(tmp_path, clock, HOME + f'token = "{READ}"')
        assert codes(await watched()) == ["process-dead"]
        async with home:  # a successor has the lock, and does not listen yet
            await watched()
    assert len(stranger.headers) == 1 and "Authorization" not in stranger.headers[0]


async def test_a_store_on_postgresql_is_read_through_the_api(rig, tmp_path, clock, postgres_server):
    rig.file.write_text(
        f'listen = "127.0.0.1:0"\ndatabase = "{postgres_server.new_database()}"\n',
    )
    rig.reply = failing
    await (await rig.start()).ask("doomed")
    watched = Watched(tmp_path, clock, HOME)
    (found,) = (await watched()).findings
    assert "doomed" in found.evidence and "the handler is broken" in found.evidence
    clock.skip(5 * 86_400)
    while await rig.store.prune(4 * 86_400):
        pass
    assert "unanswered" in codes(await watched.once())
    await rig.stop()
    result = await watched()
    assert codes(result) == ["process-dead"] and "unanswered" in result.doubts[0].codes


async def test_its_own_problems_are_passed_on_as_causes(rig, tmp_path, clock):
    def away(turn):
        raise midwatch.AgentDown("nobody is there")

    rig.reply = away
    await (await rig.start("")).submit("hello")
    await clock.until(rig.problems)
    (found,) = (await Watched(tmp_path, clock, by_url(rig.service.url))()).findings
    assert (found.code, found.cause, found.basis) == ("agent-down", True, "claim")
    assert found.confirm_s > 120 and "nobody is there" in found.evidence


async def test_a_refused_token_is_unknown(rig, tmp_path, clock):
    await rig.start("")
    result = await Watched(tmp_path, clock, by_url(rig.service.url, "not-the-token"))()
    assert result.verdict == "unknown" and "refuses `token`" in result.doubts[0].detail


async def test_a_gateway_whose_clock_is_behind_is_not_late(rig, tmp_path):
    ahead = SimulatedClock()
    ahead.skip(3_600)
    rig.reply = lambda turn: asyncio.Event().wait()
    await (await rig.start("")).submit("hello")
    assert (await Watched(tmp_path, ahead, by_url(rig.service.url))()).verdict == "ok"


@pytest.mark.parametrize("keys", ["", 'url = "http://localhost"', HOME[18:] + 'url = "http://a"'])
async def test_it_needs_a_home_or_an_address_with_a_token(tmp_path, clock, keys):
    with pytest.raises(ConfigError, match="`url`"):
        Watched(tmp_path, clock, f'kind = "midwatch"\n{keys}')
    assert GatewayCheck(name="it", home=tmp_path).footprint().paths == (tmp_path,)


async def test_homes_are_found_from_a_config_even_without_their_database(home, monkeypatch):
    folder = home.folder.parent
    assert not homes.is_home(folder) and homes.state_folder(folder) is None
    async with home:
        pass
    (home.folder / "midwatch.db").unlink()
    moved = home.folder.rename(folder / "données")
    (folder / "gateway.toml").write_text('state = "données"\napi_token = "${UNSET}"', "utf-16")
    (folder / "witness.toml").write_text('state = "witness-state"')
    assert homes.state_folder(folder) == homes.state_folder(folder / "gateway.toml") == moved
    assert homes.state_folder(folder / "witness.toml") is None
    monkeypatch.chdir(folder)
    assert homes.usual_homes()[0] == moved
