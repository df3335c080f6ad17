"""Upgrading an OpenClaw home, whose process is the test's own."""

import os
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from midwatch.homes.zstd import zstd
from midwatch.upkeep import owners
from midwatch.upkeep.snapshots.take import take
from midwatch.upkeep.snapshots.vault import Vault
from midwatch.upkeep.upgrade import forward, job
from midwatch.upkeep.upgrade.compare.folders import compare
from midwatch.upkeep.upgrade.job import Caller
from midwatch.upkeep.upgrade.record import Plan
from tests.support.openclaw import Home, put


@pytest.fixture
def home(tmp_path, clock, monkeypatch):
    monkeypatch.setattr(os, "fsync", lambda descriptor: None)
    monkeypatch.setattr(owners, "_writers", lambda folder: ())
    monkeypatch.setattr(job, "SETTLE_S", 0)
    home = Home(tmp_path, clock)
    yield home
    home.close()


@pytest.fixture
def probes(home):
    """Each of `home.answers` gives the status for one /readyz, and the last for all others."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            answer = home.answers.pop(0) if home.answers[1:] else home.answers[0]
            self.send_response_only(answer() if self.path == "/readyz" else 404)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        home.boot(port=server.server_port)
        (home.path / "notes.md").write_text("my notes\n")
        home.close()
        yield
        server.shutdown()


def upgrade(home, *answers):
    home.answers, lock = list(answers), home.lock_path.relative_to(home.path)
    (home.path.parent / "lock").write_bytes(home.lock_path.read_bytes())
    start = f"mkdir -p {lock.parent}; cp ../lock {lock}"
    plan = Plan(run="true", stop=f"rm -f {lock}", start=start)
    return forward.upgrade(Vault(home.path), plan, Caller(witness=None))


def ready():
    return 200


def starting():
    return 503


def test_what_it_loses_while_it_starts_is_seen(home, probes):
    def migrating():
        (home.path / "notes.md").unlink()
        return 503

    report = upgrade(home, ready, starting, migrating, ready)
    assert (report.outcome, [each.where for each in report.losses]) == ("rolled-back", ["notes.md"])
    assert (home.path / "notes.md").exists() and not report.faults


def test_one_that_takes_its_lock_and_then_gives_up_is_rolled_back(home, probes):
    def giving_up():
        home.lock_path.unlink()
        return 503

    report = upgrade(home, ready, giving_up, ready)
    assert report.outcome == "rolled-back" and "is not after --start" in report.failure


@pytest.mark.parametrize(("before", "outcome"), [(ready, "rolled-back"), (starting, "upgraded")])
def test_it_must_get_ready_only_if_it_was(home, probes, monkeypatch, before, outcome):
    monkeypatch.setattr(job, "READY_S", 0)
    assert upgrade(home, before, starting).outcome == outcome


def tell(home, plugins, records, stamp):
    """What `openclaw doctor --fix` rewrites each time, and the plugins that a person installed."""
    index = {"plugins": [{"manifestPath": each} for each in plugins], "installRecords": records}
    put(home.shared, "config_machine_state", state_key="index", value_json={"index": index})
    entry = {"channel": "signal"} if stamp == "before" else {}
    put(home.agent, "session_nodes", session_key="compacted", entry_json=entry)
    put(home.shared, "config_health_entries", config_path="c", good_json={"hash": stamp})
    put(home.shared, "diagnostic_events", event_key="latest", created_at=stamp)
    put(home.agent, "session_conversations", id="c", route_context_json={"writeId": stamp})


SHARED_ROWS = """
CREATE TABLE device_identities AS SELECT 'pem' AS private_key_pem;
CREATE TABLE channel_pairing_requests AS SELECT 'ABCD' AS code;
INSERT INTO cron_jobs (job_id, job_json) VALUES ('job', '{"payload": {"message": "the digest"}}')"""
AGENT_ROWS = """CREATE TABLE auth_profile_store AS
SELECT '{"profiles": {"me@example.org": {"provider": "a", "refresh": "first"}}}' AS store_json"""


@pytest.fixture
def losses(home):
    home.shared.execute("""
        CREATE TABLE config_machine_state (state_key PRIMARY KEY, value_json);
        CREATE TABLE config_health_entries (config_path PRIMARY KEY, good_json);
        CREATE TABLE diagnostic_events (event_key PRIMARY KEY, created_at)""")
    home.agent.execute("""
        CREATE TABLE session_conversations (id PRIMARY KEY, route_context_json);
        CREATE TABLE memory_index_chunks AS SELECT 'likes tea' AS text, '[0.25, 7]' AS embedding""")
    tell(home, ["/old/a", "/old/b"], {"mine": {"spec": "my-plugin"}}, "before")
    for db, sql in (home.shared, SHARED_ROWS), (home.agent, AGENT_ROWS):
        db.execute(sql)
    home.exchange(1, "a question", "an answer")
    for chat in range(2, 6):
        home.ask(chat, f"words of {chat}", key=f"chat {chat}")
        home.answer(f"reply to {chat}", key=f"chat {chat}", isFinal=True)
    snapshot = take(vault := Vault(home.path), "before-upgrade")
    return lambda **how: sorted(e.part for e in compare(vault, snapshot, **how) if e.is_loss)


def pack(home, change=lambda text: text):
    """As the migration to the agent store's schema 23 does."""
    home.agent.create_scalar_function("pack", lambda text: zstd.compress(change(text).encode()))
    home.agent.execute("""
        UPDATE transcript_events SET event_zstd = pack(event_json), event_json = NULL;
        UPDATE memory_index_chunks SET embedding = x'000000000000d03f0000000000001c40'""")


def test_its_bookkeeping_and_its_compression_lose_nothing(home, losses):
    tell(home, ["/new/a"], {"mine": {"spec": "my-plugin"}}, "after")
    pack(home)
    assert losses() == []


def test_a_loss_beside_those_is_still_seen(home, losses):
    tell(home, ["/new/a"], {}, "after")
    pack(home, lambda text: text.replace("a question", "a quest"))
    home.shared.execute("DELETE FROM diagnostic_events")
    home.agent.execute("UPDATE memory_index_chunks SET text = ''")
    lost = ["config_machine_state", "diagnostic_events", "memory_index_chunks", "transcript_events"]
    assert losses() == lost


def test_once_it_runs_it_may_prune_its_queues_but_not_its_transcripts(home, losses):
    home.shared.execute("DELETE FROM plugin_state_entries; DELETE FROM channel_ingress_events")
    assert losses() and losses(live=True) == []
    home.agent.execute("DELETE FROM transcript_events WHERE seq = 1")
    assert "transcript_events" in losses(live=True)


def test_what_it_does_in_its_first_minutes_is_no_loss(home, losses):
    for chat in range(2, 6):
        home.exchange(chat, key=f"chat {chat}")
    home.agent.execute("UPDATE auth_profile_store SET store_json = replace(store_json, 'rst', 'x')")
    home.shared.execute("""
        DELETE FROM channel_pairing_requests; DELETE FROM diagnostic_events;
        UPDATE cron_jobs SET job_json = replace(job_json, 'digest', 'review')""")
    assert losses(live=True) == []


def test_it_may_compress_only_some_events_as_it_starts(home, losses):
    pack(home)
    home.answer("a short one", isFinal=True)
    assert "transcript_events" not in losses()


def test_a_few_rows_spoilt_as_it_starts_do_not_pass_for_its_work(home, losses):
    home.agent.execute("""
        UPDATE transcript_events SET event_json = replace(event_json, 'words of 2', 'words');
        UPDATE session_nodes SET session_key = 'another' WHERE session_key = 'chat 3';
        UPDATE auth_profile_store SET store_json = '{"profiles": {}}'""")
    home.shared.execute("""
        UPDATE cron_jobs SET job_json = '{"payload": {}}';
        UPDATE device_identities SET private_key_pem = 'new'""")
    lost = "auth_profile_store cron_jobs device_identities session_nodes transcript_events"
    assert losses(live=True) == lost.split()
