"""`midwatch cost` without the meter."""

import asyncio
import json

import pytest

from midwatch.homes import gateway as gateways
from midwatch.homes.zstd import zstd
from tests.support import openclaw
from tests.support.attaching import main
from tests.witness.sources import hermes_home

SONNET = "claude-sonnet-4-5"  # $3 in, $0.30 read and $15 out; and dearer past 200,000 tokens
DAY_S = 1_790_000_000  # 2026-09-21
COUNTS = "model, billing_base_url, api_call_count, input_tokens, cache_read_tokens, output_tokens"
COSTS = "cache_write_tokens, estimated_cost_usd, actual_cost_usd"
SESSIONS = f"CREATE TABLE sessions (id PRIMARY KEY, started_at, {COUNTS}, {COSTS});"
BY_MODEL = f"""
CREATE TABLE session_model_usage (session_id, task, last_seen, {COUNTS}, {COSTS});
CREATE TABLE messages (session_id, role, timestamp);
"""
ARCHIVES = """
DROP TABLE session_transcript_archives;
CREATE TABLE session_transcript_archives (session_key, encoding, archive_blob, created_at);
"""


@pytest.fixture(autouse=True)
def alone(tmp_path, monkeypatch):
    monkeypatch.setattr(gateways, "_held_locks", list)  # other tests' gateways
    monkeypatch.setenv("HOME", str(tmp_path))
    for name in ("HERMES_HOME", "OPENCLAW_HOME", "OPENCLAW_STATE_DIR"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def hermes(tmp_path, clock):
    return hermes_home.Home(tmp_path, clock, SESSIONS + BY_MODEL)


@pytest.fixture
def claw(tmp_path, clock):
    home = openclaw.Home(tmp_path, clock)
    home.agent.execute(ARCHIVES)
    yield home
    home.close()


def cost(*args):
    return main(["cost", *map(str, args), "--json"])


def counts(calls, tokens, read=0, output=0, model=SONNET):
    found = {"input_tokens": tokens, "cache_read_tokens": read, "output_tokens": output}
    return found | {"api_call_count": calls, "model": model}


def rows(report, by, field):
    return {row["name"]: row[field] for row in report[f"by_{by}"]}


def reply(number, **message):
    usage = {"input": 1_000, "output": 100, "cacheRead": 0, "cost": {"total": 0}}
    usual = {"role": "assistant", "model": SONNET, "usage": usage, "timestamp": DAY_S * 1000}
    return json.dumps({"type": "message", "id": f"e{number}", "message": usual | message}).encode()


def store(claw, session, seq, **event):
    openclaw.put(
        claw.agent, "transcript_events", session_id=session, seq=seq, created_at=1, **event
    )


def test_hermes_totals_count_once_and_a_sum_is_not_priced_as_one_long_call(hermes):
    hermes.insert("sessions", id="s", started_at=DAY_S, **counts(30, 1_500_000, 1_000_000, 100_001))
    used = {"session_id": "s", "last_seen": DAY_S + 86_400}
    hermes.insert("session_model_usage", task="", **used, **counts(20, 10**6, 10**6, 100_001))
    hermes.insert("session_model_usage", task="title", **used, **counts(1, 50, model="mine"))
    before = hermes_home.contents(hermes.path)
    report = cost(hermes.path).json
    assert (report["calls"], report["input_tokens"], report["rewrites"]) == (31, 1_500_050, None)
    assert rows(report, "model", "usd") == {SONNET: pytest.approx(6.300015), "mine": None}
    assert rows(report, "day", "calls") == {"2026-09-21": 10, "2026-09-22": 21}
    assert "rewrites" in report["cannot_show"][0]
    assert cost(hermes.path, "--since", "2026-09-22").json["calls"] == 21
    assert hermes_home.contents(hermes.path) == before


def test_a_bill_goes_before_our_prices_and_those_before_the_agents(hermes):
    hermes.sql("DROP TABLE session_model_usage")  # as in an older Hermes
    for name, more in {
        "billed": counts(1, 1_000) | {"actual_cost_usd": 2},
        "listed": counts(0, 10**6) | {"estimated_cost_usd": 9},
        "own": counts(1, 1_000, model="mine") | {"estimated_cost_usd": 0.5},
        "uncounted": counts(0, 0),
    }.items():
        hermes.insert("sessions", id=name, started_at=DAY_S, **more)
    hermes.insert("messages", session_id="uncounted", role="assistant", timestamp=DAY_S)
    found = rows(cost(hermes.path).json, "conversation", "usd")
    assert found == {"billed": 2, "listed": pytest.approx(3), "own": 0.5, "uncounted": None}


@pytest.mark.parametrize(
    "harm",
    [
        lambda home: (home.path / "state.db").write_bytes(b""),
        lambda home: (home.path / "state.db").write_bytes(b"SQLite format 3\0" + b"x" * 5_000),
        lambda home: (home.path / "state.db").unlink(),
        lambda home: home.sql("ALTER TABLE sessions DROP COLUMN input_tokens"),
        lambda home: home.sql("DROP TABLE sessions"),
        lambda home: home.insert("sessions", id="s", started_at=DAY_S, **counts(1, "many")),
        lambda home: home.insert("sessions", id="s", started_at=DAY_S, **counts(1, -5)),
    ],
)
def test_a_store_that_cannot_be_read_is_never_a_cost_of_zero(hermes, harm):
    harm(hermes)
    result = cost(hermes.path)
    assert (result.code, list(result.json)) == (3, ["error"])
    assert "could not tell" in result.err


def test_openclaws_replies_count_once_whether_plain_compressed_forked_or_archived(claw):
    claw.session("done")
    main = f"id of {openclaw.MAIN}"
    for seq in range(501):  # more than a page
        store(claw, main, seq, event_json=reply(seq).decode())
    store(claw, main, 600, event_zstd=zstd.compress(reply(600, content="long " * 999)))
    store(claw, main, 601, event_json=reply(601, provider="openclaw").decode())
    store(claw, "fork", 1, event_json=reply(1).decode())
    failed = reply(700, usage={"input": 0, "output": 0}, stopReason="error")
    store(claw, "failed", 1, event_json=failed.decode())
    blob = zstd.compress(b"\n".join([reply(2), reply(800, model="mine"), b""]))
    archive = {"session_key": "old", "encoding": "zstd", "archive_blob": blob, "created_at": 1}
    openclaw.put(claw.agent, "session_transcript_archives", **archive)
    report = cost(claw.path).json
    assert rows(report, "conversation", "calls") == {openclaw.MAIN: 502, "failed": 1, "old": 1}
    assert rows(report, "model", "usd") == {SONNET: pytest.approx(502 * 0.0045), "mine": None}
    assert [report[name] for name in ("failed", "unknown_usage", "unknown_price")] == [1, 1, 1]


@pytest.mark.parametrize(
    "event", [{"event_json": "{"}, {"event_zstd": zstd.compress(reply(1))[:-9]}, {}]
)
def test_an_event_that_cannot_be_read_is_named(claw, event):
    store(claw, "s", 1, **event)
    result = cost(claw.path)
    assert (result.code, "row 1 of transcript_events" in result.err) == (3, True)


def test_with_no_config_the_homes_on_this_machine_are_read(tmp_path, hermes, claw, monkeypatch):
    assert (cost().code, cost(tmp_path / "hermes/state").code, cost("absent").code) == (2, 2, 2)
    assert "not both" in cost(hermes.path, "-c", "gateway.toml").err
    hermes.insert("sessions", id="s", started_at=DAY_S, **counts(2, 10))
    store(claw, "s", 1, event_json=reply(1).decode())
    monkeypatch.setenv("HERMES_HOME", str(hermes.path))
    monkeypatch.setenv("OPENCLAW_STATE_DIR", str(claw.path))
    assert rows(cost().json, "conversation", "calls") == {"hermes/s": 2, "openclaw/s": 1}


async def test_a_gateway_is_named_by_its_config_its_folder_or_its_state(tmp_path, gateway):
    await gateway.configure('[agent]\nkind = "echo"\n').start()
    state = gateways.state_folder(tmp_path)
    for named in (tmp_path / "gateway.toml", tmp_path, state):
        report = (await asyncio.to_thread(cost, named)).json
        assert (report["source"], report["rewrites"]) == (str(state / "midwatch.db"), [])
