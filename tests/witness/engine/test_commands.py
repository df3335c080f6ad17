"""The real commands, as processes, with real Apprise."""

import asyncio
import json
import os
import signal
import socket
import sqlite3
import stat
from contextlib import closing

import pytest

from midwatch.core.clock import Clock
from tests.support.process import GatewayProcess, midwatch
from tests.support.witness import HEAD, FakePager

ECHO = '[agent]\nkind = "echo"\n'


@pytest.fixture
async def pager():
    async with FakePager(Clock()) as fake:
        fake.apprise = fake.url.replace("http", "json") + "/me"
        yield fake


@pytest.fixture
def cli(tmp_path):
    async def cli(*args):
        return await midwatch(*args, cwd=tmp_path, env={"HOME": str(tmp_path)})

    return cli


def audit_table(folder, written_at):
    with closing(sqlite3.connect(folder / "audit.db")) as db, db:
        db.execute("CREATE TABLE IF NOT EXISTS audit (written_at)")
        db.execute(f"INSERT INTO audit VALUES ({written_at})")
    return (
        '[[checks]]\nname = "audit-table"\nkind = "sql"\nevery = "1s"\ndatabase = "audit.db"\n'
        'query = "select max(written_at) from audit"\nfresh = "10m"\n'
    )


@pytest.mark.slow
async def test_the_witness_pages_through_apprise_and_is_run_by_commands(tmp_path, pager, cli):
    checks = audit_table(tmp_path, "strftime('%s', 'now') - 3600")
    recipient = f'[[recipients]]\nname = "on-call"\nurl = "{pager.apprise}"\n'
    (tmp_path / "witness.toml").write_text(HEAD + checks + recipient, "utf-16")
    witness = GatewayProcess(tmp_path)
    try:
        await witness.start("witness", name="witness")
        (page,) = await pager.wait_for(pager.pages)
        assert page.title == "Summary, already failing: audit-table (stale)"
        assert page.json["type"] == "failure" and "/ack/" in page.body
        await witness.logged("page.accepted", "Summary")
        status = await cli("witness", "status")
        assert status.code == 1 and "a page was accepted for on-call" in status.out
        (incident,) = (await cli("witness", "status", "--json")).json["incidents"]
        config = (tmp_path / "witness.toml").read_text("utf-16")
        (tmp_path / "witness.toml").write_text(config + "[[checks")
        assert "is acknowledged" in (await cli("witness", "ack", incident["id"])).out
        (tmp_path / "witness.toml").write_text(config)
        assert (await cli("witness", "ack", "999")).code == 2
        audit_table(tmp_path, "strftime('%s', 'now')")
        await pager.wait_for(lambda: "Recovered: audit-table (stale)" in pager.titles())
        assert (await cli("witness", "status", "--json")).json["checks"][0]["verdict"] == "ok"
        assert await witness.end(signal.SIGTERM) == 0
    finally:
        await witness.end()
    assert "for 2 h" in (await cli("witness", "silence", "audit-table", "--for", "2h")).out
    stopped = await cli("witness", "status", "--json")
    assert (stopped.code, stopped.json["checks"][0]["quiet"]) == (3, "silenced")


async def test_check_with_a_config_needs_no_recipient_and_writes_nothing(tmp_path, cli):
    recipient = '[[recipients]]\nname = "me"\nurl = "${NOT_SET}"\n'
    (tmp_path / "w.toml").write_text(audit_table(tmp_path, "'2020-01-01 00:00:00Z'") + recipient)
    stale = await cli("check", "-c", "w.toml", "--json")
    (finding,) = stale.json["findings"]
    assert (stale.code, stale.json["verdict"], finding["code"]) == (1, "failing", "stale")
    assert (finding["since"], finding["basis"]) == ("2020-01-01T00:00:00Z", "evidence")
    audit_table(tmp_path, "datetime('now')")
    assert (await cli("check", "-c", "w.toml")).out.startswith("OK")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["audit.db", "w.toml"]


async def test_check_of_a_folder_that_is_no_home_is_never_ok(cli):
    nothing = await cli("check", ".", "--json")
    assert (nothing.code, nothing.json["verdict"]) == (3, "unknown")
    assert (await cli("check", "absent")).code == 2


async def test_with_no_recipient_it_refuses_to_run(tmp_path, cli):
    (tmp_path / "witness.toml").write_text(audit_table(tmp_path, 1))
    refused = await cli("witness")
    assert refused.code == 2 and "--trial" in refused.err


@pytest.mark.slow
async def test_init_tries_the_recipient_and_the_heartbeat_before_it_writes(tmp_path, pager, cli):
    answers = ("--recipient", pager.apprise, "--heartbeat", f"{pager.url}/beat")
    pager.down.add("me")
    refused = await cli("init", *answers)
    assert refused.code == 2 and "503" in refused.err and list(tmp_path.iterdir()) == []
    pager.down.clear()
    assert (await cli("init", *answers)).code == 0
    assert [(page.path, page.title) for page in pager.got] == [("me", "Test page"), ("beat", "")]
    written = tmp_path / "witness.toml"
    assert "trial" not in written.read_text() and stat.S_IMODE(written.stat().st_mode) == 0o600


@pytest.mark.slow
async def test_up_runs_both_and_the_witness_outlives_a_killed_gateway(
    tmp_path, gateway, pager, cli
):
    (tmp_path / "witness.toml").write_text(
        f'{HEAD}[[checks]]\nname = "gateway"\nkind = "midwatch"\nhome = "gateway-state"\n'
        f'every = "1s"\nfor = "3s"\n{pager.recipient()}'
    )
    await gateway.configure(ECHO).start("up")
    await gateway.outcome(await gateway.submit("hello"))
    assert (await cli("check", ".")).code == 0
    gateway.process.kill()
    await pager.wait_for(lambda: any("process-dead" in title for title in pager.titles()))
    (finding,) = (await cli("check", "gateway-state", "--json")).json["findings"]
    assert finding["code"] == "process-dead"
    again = await GatewayProcess(tmp_path).start("up")
    try:
        await pager.wait_for(lambda: pager.titles()[-1].startswith("Recovered"))
        await again.logged("was running already")
    finally:
        await again.end()


@pytest.mark.slow
async def test_up_s_witness_does_not_go_on_calling_the_new_gateway_dead(tmp_path, gateway, cli):
    (tmp_path / "witness.toml").write_text(
        f'{HEAD}trial = true\n[[checks]]\nname = "gateway"\nkind = "midwatch"\n'
        'home = "gateway-state"\nevery = "4m"\n'
    )
    await gateway.configure(ECHO).start("up")
    await gateway.logged("config.reloaded")
    async with asyncio.timeout(20):
        while "process-dead" in (await cli("witness", "status")).out:
            pass


@pytest.mark.slow
async def test_up_stops_its_witness_with_itself_and_when_the_gateway_is_refused(
    tmp_path, gateway, cli
):
    await gateway.configure(ECHO).start("up")
    url = json.loads(await gateway.logged("witness.listening"))["url"]
    assert "trial = true" in (tmp_path / "witness.toml").read_text()
    assert await gateway.end(signal.SIGTERM) == 0
    with pytest.raises(ConnectionRefusedError):
        socket.create_connection(("127.0.0.1", int(url.rpartition(":")[2])))
    os.truncate(tmp_path / "gateway-state/midwatch.db", 0)
    refused = await asyncio.wait_for(cli("up"), 30)  # it ends only once both have
    assert refused.code == 1 and "emptied" in refused.err
