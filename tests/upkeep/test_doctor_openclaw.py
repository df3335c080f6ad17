"""A repaired store must be one that OpenClaw will start on."""

import os
from contextlib import closing

import apsw
import pytest

from midwatch.upkeep import owners
from midwatch.upkeep.doctor.examine import examine
from midwatch.upkeep.doctor.repair import repair
from midwatch.upkeep.snapshots.vault import Vault

AGENT = "agents/main/agent/openclaw-agent.sqlite"
SCHEMA = """
CREATE TABLE conversations (conversation_id TEXT PRIMARY KEY);
CREATE TABLE session_nodes (session_key TEXT PRIMARY KEY, current_session_id TEXT NOT NULL,
    entry_json TEXT NOT NULL, updated_at INTEGER NOT NULL);
CREATE TABLE session_windows (session_id TEXT PRIMARY KEY,
    session_key TEXT NOT NULL REFERENCES session_nodes (session_key) ON DELETE CASCADE,
    created_at INTEGER NOT NULL, updated_at INTEGER NOT NULL,
    chat TEXT REFERENCES conversations ON DELETE SET NULL);
CREATE TABLE transcript_events (session_id REFERENCES session_windows ON DELETE CASCADE, seq, text,
    PRIMARY KEY (session_id, seq));
CREATE TABLE identities (session_id, seq, PRIMARY KEY (session_id, seq),
    FOREIGN KEY (session_id, seq) REFERENCES transcript_events (session_id, seq)) WITHOUT ROWID;
INSERT INTO conversations VALUES ('chat');
INSERT INTO session_nodes VALUES ('main', 'new', '{"sessionId":"new","updatedAt":2}', 2);
INSERT INTO session_windows VALUES ('new', 'main', 2, 2, 'chat'), ('old', 'main', 1, 1, NULL);
INSERT INTO transcript_events VALUES ('old', 1, 'hello'), ('new', 1, 'again');
INSERT INTO identities VALUES ('old', 1), ('new', 1);
"""


@pytest.fixture
def store(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "fsync", lambda descriptor: None)
    monkeypatch.setattr(owners, "_writers", lambda folder: ())
    (store := tmp_path / "home" / AGENT).parent.mkdir(parents=True)
    query(store, f"PRAGMA synchronous = off; {SCHEMA}")
    return store


def query(file, sql):
    with closing(apsw.Connection(str(file))) as db:
        return db.execute(sql).fetchall()


def overwrite(store, table):
    [(page,)] = query(store, f"SELECT rootpage FROM sqlite_schema WHERE name = '{table}'")
    with store.open("r+b") as file:
        file.seek((page - 1) * 4_096)
        file.write(b"\xff" * 4_096)


@pytest.mark.parametrize(
    ("table", "kept"),
    [
        ("session_nodes", ["again", "hello"]),
        ("conversations", ["again", "hello"]),
        ("session_windows", ["again"]),
    ],
)
def test_a_repair_leaves_no_orphan_and_keeps_the_transcripts_that_it_can(store, table, kept):
    overwrite(store, table)
    [repaired], after = repair(vault := Vault(store.parents[3]))
    assert after.verdict == "ok" and not repaired.is_whole
    assert not query(store, "PRAGMA foreign_key_check")
    assert query(store, "SELECT text FROM transcript_events ORDER BY 1") == [(t,) for t in kept]
    [(session, entry)] = query(store, "SELECT current_session_id, entry_json FROM session_nodes")
    assert (session, entry) == ("new", '{"sessionId":"new","updatedAt":2}')
    [events] = (each for each in repaired.tables if each.table == "transcript_events")
    assert (events.saved, events.lost) == (len(kept), 2 - len(kept))
    assert ("1 of session_windows" in " ".join(repaired.notes)) == (table == "conversations")
    if "hello" not in kept:
        assert "1 of transcript_events, 1 of identities" in " ".join(repaired.notes)
        whole = vault.path / repaired.snapshot / "salvaged" / AGENT
        assert ("hello",) in query(whole, "SELECT text FROM transcript_events")


def test_sound_pages_with_an_orphan_are_a_finding(store):
    vault = Vault(store.parents[3])
    assert examine(vault).verdict == "ok"
    query(store, "DELETE FROM session_nodes")
    [found] = examine(vault).findings
    assert (found.code, found.repairable) == ("store-inconsistent", True)


def test_its_empty_lock_databases_are_not_remarked_on(store):
    for name in ("a.sqlite.generation-lock.sqlite", "gateway.state.lock.sqlite", "block.sqlite"):
        store.with_name(name).touch()
    [note] = examine(Vault(store.parents[3])).notes
    assert "block.sqlite is empty" in note
