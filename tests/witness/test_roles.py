import os
import signal
import socket
from contextlib import closing

import msgspec
import psutil
import pytest

from midwatch.core.config import duration
from midwatch.core.errors import ConfigError
from midwatch.homes import gateway as homes
from midwatch.server.config import Process
from midwatch.server.witness.config import load
from midwatch.store.records import Records
from midwatch.witness.board import Board, Inbox, Incident, Own, Track, Trend
from midwatch.witness.once import identity
from midwatch.witness.results import Finding
from midwatch.witness.roles import agents, machine, told
from midwatch.witness.roles.detect import detect
from midwatch.witness.roles.judge import judge
from tests.support.process import midwatch

BOT = "123456:" + "a" * 35
ADDRESSES = {
    "app.test": "192.0.2.1",
    "alias.test": "192.0.2.1",
    "pager.test": "192.0.2.2",
    "beat.test": "192.0.2.3",
    "api.telegram.org": "192.0.2.4",
    "me.test": "127.0.1.1",
    "sibling": "172.31.254.2",
}
HEARTBEAT = 'heartbeat = "https://beat.test/ping"\n'
LOCAL = '[[checks]]\nname = "gw"\nkind = "midwatch"\nhome = "gateway-state"\n'
PING = '[[checks]]\nname = "nightly"\nkind = "ping"\nkey = "k"\nperiod = "24h"\ngrace = "1h"\n'
SITE = '[[checks]]\nname = "site"\nkind = "http"\nurl = "https://app.test/"\n'
COUNT = (
    '[[checks]]\nname = "rows"\nkind = "sql"\ndatabase = "a.db"\nquery = "select count(*) from t"\n'
)
ALL_TOLD = """
[roles]
records_kept = "30d"
evidence_kept = "90d"
approves = "finance"
stops = "operations"
records = "audit"
produce = { host = "app", credential = "app's", queue = "jobs", channel = "telegram" }
record = { host = "app", credential = "app's", queue = "jobs", channel = "telegram" }
alert = { host = "watch", credential = "witness's" }
handle = { host = "paging service", credential = "phone", queue = [] }
"""


def remote(host="app.test"):
    return (
        f'[[checks]]\nname = "gw"\nkind = "midwatch"\nurl = "https://{host}"\ntoken = "read-only"\n'
    )


def canary(host="app.test"):
    return f'[[checks]]\nname = "c"\nkind = "canary"\nurl = "https://{host}"\ntoken = "operator"\n'


def recipient(url="ntfys://pager.test/topic", name="on-call", level=1):
    return f'[[recipients]]\nname = "{name}"\nurl = "{url}"\nlevel = {level}\n'


def trusted():
    return Board(own=Own(heartbeat_ms=1), inboxes={"on-call": Inbox(acked_ms=1)})


def states(found):
    return {drawn.line: drawn.state for drawn in found.checks[0].lines}


def shared(found, line, across=True):
    (drawn,) = (drawn for drawn in found.checks[0].lines if drawn.line == line)
    return {tie.what for tie in drawn.ties if tie.crosses == across}


def codes(remarks):
    return {(remark.code, remark.subject) for remark in remarks}


@pytest.fixture
def roles(tmp_path, monkeypatch):
    def resolve(name, port):
        if name not in ADDRESSES:
            raise socket.gaierror
        return [(0, 0, 0, "", (ADDRESSES[name], 0))]

    monkeypatch.setattr(socket, "getaddrinfo", resolve)
    monkeypatch.setattr(psutil, "net_if_addrs", dict)

    async def roles(toml, board=None):
        (tmp_path / "witness.toml").write_text(toml)
        config = load(tmp_path / "witness.toml")
        said = told.parse(config.file.roles, config.plan.checks)
        return judge(config.plan, said, await detect(config.plan), board or Board(), 0)

    return roles


@pytest.mark.slow
async def test_up_on_one_machine_is_no_independent_check_running_or_not(gateway, tmp_path):
    await gateway.configure('[agent]\nkind = "echo"\n').start("up")
    try:
        assert homes.owner(tmp_path / "witness-state", "witness.lock")
        running = await gateway.cli("roles", "--json")
    finally:
        await gateway.end(signal.SIGTERM)
    assert (running.code, running.json["verdict"]) == (1, "no independent check")
    lines = {drawn["line"]: drawn for drawn in running.json["checks"][0]["lines"]}
    assert [line for line in lines if lines[line]["state"] == "shared"] == [
        "process",
        "host",
        "disk",
        "credential",
    ]
    assert any(
        tie["what"].startswith(f"pid {gateway.process.pid} ") and "alert" in tie["roles"]
        for tie in lines["process"]["ties"]
    )

    stopped = await gateway.cli("roles")
    assert stopped.code == 1
    assert stopped.out.startswith("NO INDEPENDENT CHECK")
    assert "  host           o--------o--------o            shared: this machine" in stopped.out
    assert "  process        ?        ?        ?            unknown" in stopped.out
    assert "no-recipient" in stopped.out


async def test_recorder_reader_alerter_and_ticket_handler_in_one_environment(roles):
    together = '{ process = "sandbox", host = "sandbox", credential = "bot", queue = "tasks" }'
    found = await roles(
        SITE
        + "[roles]\n"
        + "".join(f"{role} = {together}\n" for role in ("produce", "record", "alert"))
        + f"handle = {together}\n"
        + recipient("jsons://app.test/tickets", "tickets")
    )
    assert found.verdict == "no independent check"
    queue = next(drawn for drawn in found.checks[0].lines if drawn.line == "queue")
    assert [tie.roles for tie in queue.ties] == [("produce", "record", "alert", "handle")]
    assert codes(found.findings) == {
        ("never-acknowledged", "tickets"),
        ("witness-unwatched", "(witness)"),
    }


async def test_a_witness_elsewhere_is_unknown_until_it_is_told_the_rest(roles):
    toml = HEARTBEAT + remote() + canary() + recipient()
    untold = await roles(toml, trusted())
    assert (untold.verdict, untold.outcome, untold.findings) == ("unknown", "unknown", [])
    assert set(states(untold).values()) == {"unknown"}

    found = await roles(toml + ALL_TOLD, trusted())
    assert (found.verdict, found.outcome) == ("independent", "ok")
    assert set(states(found).values()) == {"separate"}
    assert shared(found, "queue", across=False) == {"jobs"}


@pytest.mark.parametrize(
    ("alert", "verdict"),
    [
        ('credential = "app\'s", queue = "jobs"', "independent"),
        ('credential = "APP\'S", queue = "jobs", disk = "nas"', "no independent check"),
    ],
)
async def test_the_third_shared_line_ends_independence(roles, alert, verdict):
    toml = ALL_TOLD.replace('credential = "witness\'s"', alert)
    toml += '[roles.checks.gw]\nrecord = { disk = "nas" }\n'
    assert (await roles(remote() + toml)).verdict == verdict


async def test_the_config_cannot_talk_away_what_was_detected(roles):
    found = await roles(LOCAL + recipient() + ALL_TOLD)
    assert found.verdict == "no independent check"
    assert states(found)["process"] == "unknown"


async def test_a_host_is_known_under_its_other_names(roles):
    assert states(await roles(remote("me.test")))["host"] == "shared"
    found = await roles(remote() + recipient("ntfys://alias.test/topic"))
    assert found.checks[0].lines[1].ties[0].roles == ("record", "handle")


@pytest.mark.parametrize(
    ("host", "contained", "state"),
    [("sibling", False, "separate"), ("sibling", True, "unknown"), ("nowhere", False, "unknown")],
)
async def test_a_host_that_might_be_this_one_is_not_separate(
    roles, monkeypatch, tmp_path, host, contained, state
):
    monkeypatch.setattr(machine, "_CONTAINER_SIGNS", [tmp_path] * contained)
    assert states(await roles(canary(host)))["host"] == state


async def test_paging_by_the_agents_own_bot_is_seen_and_its_token_never_shown(
    roles, tmp_path, monkeypatch
):
    monkeypatch.setenv("BOT", BOT)
    (tmp_path / "gateway.toml").write_text(
        '[agent]\nkind = "echo"\n[channels.telegram]\ntoken = "${BOT}"\n'
    )
    found = await roles(LOCAL + recipient(f"tgram://{BOT}/1"))
    assert shared(found, "channel") == {"telegram", "the agent's own Telegram bot"}
    assert "a secret of the agent's" in shared(found, "credential")
    assert b"a" * 35 not in msgspec.json.encode(found)

    other = await roles(LOCAL + recipient(f"tgram://654321:{'b' * 35}/1"))
    assert shared(other, "channel") == {"telegram"}
    assert "a secret of the agent's" not in shared(other, "credential")
    assert states(await roles(LOCAL + recipient()))["channel"] == "separate"


@pytest.mark.parametrize(("key", "borrowed"), [("api_token", True), ("read_token", False)])
async def test_only_the_read_token_is_the_witnesss_own(roles, tmp_path, key, borrowed):
    (tmp_path / "gateway.toml").write_text(f'{key} = "a-long-token"\n[agent]\nkind = "echo"\n')
    found = await roles(LOCAL + 'token = "a-long-token"\n')
    assert ("a secret of the agent's" in shared(found, "credential")) == borrowed


@pytest.mark.parametrize(
    ("kind", "name", "text"),
    [
        ("hermes", ".env", f'\ufeffA=b\r\nexport TELEGRAM_BOT_TOKEN="{BOT}"\r\n'),
        ("hermes", "config.yaml", f"providers:\n- api_key: >-\n    {BOT}\n"),
        ("openclaw", "openclaw.json", f"{{channels: {{telegram: {{botToken: '{BOT}'}}}}}}"),
    ],
)
def test_a_peers_secrets_are_found_but_never_taken_for_all_of_them(tmp_path, kind, name, text):
    (tmp_path / name).write_text(text)
    agent = agents.read(kind, tmp_path, tmp_path)
    assert (agent.secrets, agent.all_secrets) == ({BOT}, False)
    assert agent.platforms == ({"telegram"} if kind == "openclaw" else None)


def test_a_process_belongs_to_its_innermost_unit():
    user = "0::/user.slice/user-1000.slice/user@1000.service/app.slice"
    assert list(machine.unit(f"{user}/a.service/worker\n").values()) == ["the unit a.service"]
    assert not machine.unit(f"{user}/a.service\n").keys() & machine.unit(f"{user}/b.service\n")
    assert machine.unit("4:memory:/x.service\n0::/\n") == {}
    assert f"pid {os.getpid()}" in machine.process(os.getpid())


async def test_who_would_notice_and_how_soon(roles):
    missed = Finding(code="ping-missed", subject="s", detail="d", since_ms=0, allowed_s=100)
    incident = Incident(
        id="1",
        check="nightly",
        code=missed.code,
        findings=[missed],
        count=1,
        seen_ms=101_000,
        opened_ms=101_000,
        accepted={"on-call": 103_000},
    )
    people = recipient() + recipient(name="lead", level=5)
    toml = 'escalate_after = "10m"\n' + PING + SITE + 'for = "0s"\n' + people
    nightly, site = (c.notice for c in (await roles(toml, Board(closed={"1": incident}))).checks)
    worst_s = 25 * 3_600 + 60 + 10 + 2 * 30
    assert [(level.recipients, level.within_s) for level in nightly.levels] == [
        (["on-call"], worst_s),
        (["lead"], worst_s + 600),
    ]
    assert (nightly.measured_s, site.measured_s, site.worst_case_s) == (3, None, 60 + 30)


async def test_a_claim_is_flagged_until_evidence_covers_the_same_thing(roles):
    toml = PING + SITE + remote()
    assert codes((await roles(toml + canary("pager.test"))).findings) >= {
        ("claim-only", "nightly"),
        ("claim-only", "gw"),
    }
    found = await roles(toml + canary() + '[roles.checks.nightly]\nconfirmed_by = "site"\n')
    assert "claim-only" not in {flag.code for flag in found.findings}


@pytest.mark.parametrize(
    ("expect", "trend", "where"),
    [
        ("value > 0", Trend(50, rises=49), "findings"),
        ("value > 0", Trend(3, rises=2), "unknown"),
        ("value > 0", None, "unknown"),
        ("value > 0", Trend(50, rises=49, falls=1), None),
        ("value < 100", Trend(50, rises=49), None),
    ],
)
async def test_a_clock_dressed_as_a_counter(roles, tmp_path, expect, trend, where):
    (tmp_path / "w.toml").write_text(toml := COUNT + f'expect = ["{expect}"]\n')
    target = identity(load(tmp_path / "w.toml").plan.checks["rows"])  # as the witness has it
    found = await roles(toml, Board(tracks={"rows": Track(target, trend=trend)}))
    for part in ("findings", "unknown"):
        assert (("clock-as-counter", "rows") in codes(getattr(found, part))) == (part == where)


@pytest.mark.parametrize(("retention", "short"), [("", True), ('retention = "400d"', False)])
async def test_a_gateways_real_retention_is_held_against_the_records(
    roles, tmp_path, retention, short
):
    assert duration()(agents.RETENTION) == Process().retention_s
    (tmp_path / "gateway.toml").write_text(retention)
    found = await roles(LOCAL + SITE + '[roles]\nrecords_kept = "365d"\n')
    assert (("evidence-short-lived", "gw") in codes(found.findings)) == short
    assert ("evidence-short-lived", "site") in codes(found.unknown)


async def test_one_party_that_approves_stops_and_records(roles):
    duties = '[roles]\napproves = ["ops", "legal"]\nstops = ["Ops", "legal"]\nrecords = "ops"\n'
    flagged = [flag for flag in (await roles(SITE + duties)).findings if flag.code == "one-party"]
    assert [flag.subject for flag in flagged] == ["ops"]


@pytest.mark.parametrize(
    ("toml", "own", "flagged"),
    [
        (SITE, Own(), True),
        ('heartbeat = "http://me.test/ping"\n' + SITE, Own(heartbeat_ms=1), True),
        (HEARTBEAT + SITE, Own(heartbeat_error="HTTP 404"), True),
        (HEARTBEAT + SITE, Own(heartbeat_ms=1), False),
        (SITE + '[roles]\nwatched_by = "the other witness"\n', Own(), False),
    ],
)
async def test_who_watches_the_witness(roles, toml, own, flagged):
    found = await roles(toml, Board(own=own))
    assert (("witness-unwatched", "(witness)") in codes(found.findings)) == flagged


async def test_the_command_reads_the_board_and_says_when_it_cannot(tmp_path):
    here = (HEARTBEAT + SITE + recipient() + ALL_TOLD).replace("app.test", "203.0.113.1")
    here = here.replace("pager.test", "203.0.113.2").replace("beat.test", "203.0.113.3")
    (tmp_path / "witness.toml").write_text(here)
    (state := tmp_path / "witness-state").mkdir()
    with closing(Records(state)) as records:
        records.open()
        records.save({key: msgspec.json.encode(each).decode() for key, each in trusted().records()})
    fine = await midwatch("roles", cwd=tmp_path)
    assert (fine.code, fine.out.partition(":")[0]) == (0, "INDEPENDENT")

    (state / "witness.db").write_bytes(b"not a database" * 500)
    blind = await midwatch("roles", "--json", cwd=tmp_path)
    assert (blind.code, blind.json["findings"]) == (3, [])
    assert {"unreadable", "never-acknowledged"} <= {each["code"] for each in blind.json["unknown"]}


@pytest.mark.parametrize(
    ("toml", "error"),
    [
        ('[roles.alert]\nhots = "a"', "roles.alert.hots: unknown key. Did you mean 'host'"),
        ("[roles.alert]\nhost = 1", "must be a name in quotes"),
        ("[roles.alert]\nhost = []", "`host` cannot be empty"),
        ("[roles.checks.other]", "no check named 'other'"),
        ('[roles.checks.nightly]\nconfirmed_by = "nightly"', "rests on a claim itself"),
    ],
)
def test_a_mistake_under_roles_is_refused_at_load(tmp_path, toml, error):
    (tmp_path / "witness.toml").write_text(PING + toml)
    with pytest.raises(ConfigError, match=error):
        load(tmp_path / "witness.toml")
