"""An honest migration is told from a loss. Each case changes the same small home."""

import gzip
import json
import os
import shutil
from contextlib import closing
from pathlib import Path

import apsw
import pytest

from midwatch.upkeep.snapshots.take import take
from midwatch.upkeep.snapshots.vault import Vault
from midwatch.upkeep.upgrade.compare import ledger
from midwatch.upkeep.upgrade.compare.folders import compare
from tests.upkeep.folders import damage

JOBS = [
    {"id": f"j{n}", "name": f"job {n}", "prompt": f"do task {n}", "on": True} for n in range(19)
]
CONFIG = {
    "version": 1,
    "model": "opus",
    "retries": 3,
    "legacy_streaming": "partial",
    "timezone": "Asia/Tokyo",
    "db": "hunter",
    "telegram": {"token": "${BOT_TOKEN}", "allow": [111, 222]},
}
SESSION = "9f8e7d6c5b4a39281706f5e4"
FILES = {
    "jobs.json": json.dumps({"jobs": JOBS}),
    "config.json": json.dumps(CONFIG),
    "auth.json": json.dumps({"api_key": "swordfish", "sessions": {SESSION: {"user": "ann"}}}),
    ".env": "PASSWORD=opensesame\nREGION=eu\n",
    "settings.yaml": "voice: alto\nlimits:\n  daily: 20\n",
    "chat.jsonl": "".join(json.dumps({"n": n, "said": f"line {n}"}) + "\n" for n in range(2, 9)),
    "people.csv": "name,city\nAnn,Oslo\nBo,Lima\n",
    "notes/plan.md": "# Plan\nfirst this\nthen that\n",
    "notes/photo.jpg": "\0\1pixels",
    "logs/agent.log": "started\n",
    "cache/models.json": "[1, 2, 3]",
    "app.py": "print('one')\n",
    "VERSION": "1.0\n",
}


def sql(statements, file="state.db", rows=None):
    with closing(apsw.Connection(file)) as db, db:
        db.executemany(statements, rows) if rows else db.execute(statements)


def write(name, text):
    Path(name).write_text(text)


def config(**changes):
    write("config.json", json.dumps({k: v for k, v in (CONFIG | changes).items() if v is not None}))


def jobs_to_sqlite(count):
    sql("CREATE TABLE jobs (key, title, body, enabled)")
    sql("INSERT INTO jobs VALUES (?, ?, ?, ?)", rows=[tuple(j.values()) for j in JOBS[:count]])
    Path("jobs.json").unlink()


def rebuild(columns="id, chat, body", where="true"):
    sql(
        f"CREATE TABLE new AS SELECT {columns} FROM messages WHERE {where} ORDER BY id DESC;"
        "DROP TABLE messages; ALTER TABLE new RENAME TO messages"
    )


def rotate(name):
    Path(f"{name}.1.gz").write_bytes(gzip.compress(Path(name).read_bytes()))
    write(name, "")


def move(old, new):
    Path(old).rename(new)


def jobs(kept, **more):
    write("jobs.json", json.dumps({"jobs": kept, **more}))


HONEST = {
    "an added column": lambda: sql("ALTER TABLE messages ADD COLUMN seen DEFAULT 0"),
    "a renamed column": lambda: sql("ALTER TABLE messages RENAME body TO text"),
    "a renamed table": lambda: sql("ALTER TABLE messages RENAME TO history"),
    "a rebuilt table": rebuild,
    "a split table": lambda: sql(
        "CREATE TABLE archive AS SELECT * FROM messages WHERE id < 20;"
        "DELETE FROM messages WHERE id < 20"
    ),
    "a vacuum": lambda: apsw.Connection("state.db").execute("VACUUM"),
    "a new schema number": lambda: sql("UPDATE meta SET value = '2' WHERE key = 'schema_version'"),
    "new rows": lambda: sql("INSERT INTO messages VALUES (99, 'a', 'new')"),
    "a renamed file": lambda: move("notes/plan.md", "notes/計画.md"),
    "a renamed folder": lambda: move("notes", "memory"),
    "a database renamed and migrated": lambda: (
        sql("ALTER TABLE messages ADD COLUMN seen"),
        move("state.db", "main.sqlite"),
    ),
    "records moved from JSON to SQLite": lambda: jobs_to_sqlite(19),
    "records moved to JSON Lines": lambda: (
        write("jobs.jsonl", "".join(json.dumps(each) + "\n" for each in JOBS)),
        Path("jobs.json").unlink(),
    ),
    "records moved to a file each": lambda: (
        [write(f"{each['id']}.json", json.dumps(each)) for each in JOBS],
        Path("jobs.json").unlink(),
    ),
    "records now kept by id": lambda: jobs(
        {each["id"]: {k: v for k, v in each.items() if k != "id"} for each in JOBS}
    ),
    "records reordered and given a field": lambda: jobs(
        [each | {"tz": "UTC"} for each in JOBS[::-1]], version=2
    ),
    "a list unwrapped": lambda: write("jobs.json", json.dumps(JOBS)),
    "a reformatted config": lambda: write(
        "config.json", "\ufeff" + json.dumps(CONFIG, indent=2, sort_keys=True).replace("\n", "\r\n")
    ),
    "reformatted YAML": lambda: write(
        "settings.yaml", "# mine\nlimits: {daily: 20}\nvoice: 'alto'"
    ),
    "YAML made TOML": lambda: (
        write("settings.toml", 'voice = "alto"\n[limits]\ndaily = 20\n'),
        Path("settings.yaml").unlink(),
    ),
    "a moved setting": lambda: config(model=None, agent={"model": "opus"}, version=2),
    "a retired setting": lambda: config(legacy_streaming=None, version=2),
    "a reformatted .env": lambda: write(".env", 'REGION=eu\nPASSWORD="opensesame"\nNEW=1\n'),
    "a rotated log": lambda: rotate("logs/agent.log"),
    "a rotated transcript": lambda: rotate("chat.jsonl"),
    "a line put into a note": lambda: write("notes/plan.md", "# Plan\nfirst this\nnew\nthen that"),
    "a column put into a CSV": lambda: write("people.csv", "n,name,city\n7,Ann,Oslo\n8,Bo,Lima\n"),
    "a cleared cache": lambda: shutil.rmtree("cache"),
    "a new program": lambda: (write("app.py", "print('two')\n"), write("VERSION", "2.0\n")),
}

LOSSES = {
    "a vanished file": ("notes/plan.md", lambda: Path("notes/plan.md").unlink()),
    "a vanished program": ("app.py", lambda: Path("app.py").unlink()),
    "an emptied file": ("notes/plan.md", lambda: write("notes/plan.md", "")),
    "a shortened note": ("notes/plan.md", lambda: write("notes/plan.md", "# Plan\nfirst this\n")),
    "an overwritten picture": ("notes/photo.jpg", lambda: write("notes/photo.jpg", "\0\1PIXELS")),
    "a database of no bytes": ("state.db", lambda: write("state.db", "")),
    "a database of rubbish": ("state.db", lambda: write("state.db", "x" * 9_000)),
    "a damaged database": ("state.db", lambda: damage(Path("state.db"))),
    "an emptied table": ("state.db:messages", lambda: sql("DELETE FROM messages")),
    "a dropped table": ("state.db:messages", lambda: sql("DROP TABLE messages")),
    "one lost row": ("state.db:messages", lambda: rebuild(where="id != 7")),
    "a dropped column": ("state.db:messages", lambda: rebuild("id, chat")),
    "blanked cells": ("state.db:messages", lambda: sql("UPDATE messages SET body = ''")),
    "as many rows, but others": (
        "state.db:messages",
        lambda: sql("UPDATE messages SET id = id + 100, body = 'sample ' || id"),
    ),
    "a renamed table that lost rows": (
        "state.db:messages",
        lambda: sql("DELETE FROM messages WHERE id > 25; ALTER TABLE messages RENAME TO history"),
    ),
    "a renamed database that lost rows": (
        "state.db",
        lambda: (sql("DELETE FROM messages WHERE id > 25"), move("state.db", "main.sqlite")),
    ),
    "a loss beside the tool's own copy": (
        "state.db:messages",
        lambda: (shutil.copy("state.db", "state-v1.db"), sql("DELETE FROM messages")),
    ),
    "a file put away as a backup": ("jobs.json", lambda: move("jobs.json", "jobs.json.bak")),
    "19 jobs made 1": ("jobs.json:jobs", lambda: jobs(JOBS[:1])),
    "one job replaced by another's twin": ("jobs.json:jobs", lambda: jobs([*JOBS[1:], JOBS[1]])),
    "jobs switched off": ("jobs.json:jobs", lambda: jobs([each | {"on": False} for each in JOBS])),
    "a move to SQLite that left one out": ("jobs.json", lambda: jobs_to_sqlite(18)),
    "JSON cut short": ("jobs.json", lambda: write("jobs.json", FILES["jobs.json"][:-9])),
    "a transcript cut short": ("chat.jsonl", lambda: write("chat.jsonl", FILES["chat.jsonl"][:54])),
    "a row lost from a CSV": ("people.csv", lambda: write("people.csv", "name,city\nAnn,Oslo\n")),
    "a changed setting": ("config.json:retries", lambda: config(retries=5)),
    "a stripped setting": ("config.json:timezone", lambda: config(timezone=None)),
    "a lost section": ("config.json:telegram", lambda: config(telegram=None)),
    "a shortened list": (
        "config.json:telegram.allow",
        lambda: config(telegram=CONFIG["telegram"] | {"allow": [111]}),
    ),
    "a lost password": (".env:PASSWORD", lambda: write(".env", "REGION=eu\n")),
    "a masked password": (".env:PASSWORD", lambda: write(".env", "PASSWORD=***\nREGION=eu\n")),
}


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    folder = tmp_path_factory.mktemp("original") / "home"
    for name, text in FILES.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    file = str(folder / "state.db")
    sql("CREATE TABLE meta (key, value); INSERT INTO meta VALUES ('schema_version', '1')", file)
    sql("CREATE TABLE messages (id INTEGER PRIMARY KEY, chat, body)", file)
    rows = [(n, "ab"[n % 2], f"message {n}") for n in range(1, 31)]
    sql("INSERT INTO messages VALUES (?, ?, ?)", file, rows)
    return folder, take(Vault(folder), "before-upgrade")


@pytest.fixture
def losses(original, tmp_path, monkeypatch):
    """The test works in a copy of the home; this then says what has been lost."""
    folder, snapshot = original
    monkeypatch.chdir(shutil.copytree(folder, tmp_path / "home"))
    vault = Vault(tmp_path / "home", folder.parent)
    return lambda **options: [each for each in compare(vault, snapshot, **options) if each.is_loss]


@pytest.mark.parametrize("case", HONEST)
def test_an_honest_migration_loses_nothing(losses, case):
    HONEST[case]()
    assert losses() == []


@pytest.mark.parametrize("case", LOSSES)
def test_a_loss_is_found_and_named(losses, case):
    where, change = LOSSES[case]
    change()
    found = losses()
    assert where in {each.where for each in found}
    assert all(each.is_named_by([where]) for each in found)


def after(tmp_path, old, new):
    """What is lost when a folder of these files becomes one of those."""

    def fill(files):
        shutil.rmtree(tmp_path / "home", ignore_errors=True)
        for name, text in files.items():
            (file := tmp_path / "home" / name).parent.mkdir(parents=True, exist_ok=True)
            file.write_text(text)

    fill(old)
    snapshot = take(vault := Vault(tmp_path / "home"), "before-upgrade")
    fill(new)
    return [each.path for each in compare(vault, snapshot) if each.is_loss]


def test_a_new_version_is_no_loss_however_it_is_written(tmp_path):
    cases = {
        "version.json": ('{"app": "1.0"}', '{"app": "2.0"}'),
        "VERSION.md": ("one", "two"),
        "release.txt": ("old", "new"),
        "stamp": ("1", "2"),
        "app.txt": ("app 1.0", "app 1.1"),
        "app.conf": ("schema = 1\nname = x", "schema = 2\nname = x"),
        "config.json": ('{"version": "1.0 beta"}', '{"version": "2.0 beta"}'),
    }
    old, new = ({name: texts[side] for name, texts in cases.items()} for side in (0, 1))
    assert after(tmp_path, old | {"a/.keep": ""}, new | {"b/.keep": ""}) == []


def test_neither_a_name_nor_a_new_version_hides_a_loss(tmp_path):
    cases = {
        "ids.json": ('{"version": 1, "jobs": [{"id": 2}]}', '{"version": 2, "jobs": []}'),
        "config.json": ('{"version": 1, "retries": 3}', '{"version": 3}'),
        "tasks.json": ('{"ann": {"status": "open"}}', "{}"),
        "bin/jobs.json": ('["a", "b"]', '["a"]'),
        "requirements.md": ("must\nshould", "must"),
        "backup-codes.txt": ("first\nsecond", "first"),
        "final_version.txt": ("chapter\n" * 99, "chapter\n"),
        "travel-journal": ("day one\nday two", "day one"),
        "tool.py": ("print()", "\n"),
        "total": ("4711", "error"),
    }
    old, new = ({name: texts[side] for name, texts in cases.items()} for side in (0, 1))
    gone = {"number": "77", "report1.py": "mine", ".onboarded": ""}
    same, fresh = {"travel": "plans"}, {"other": "88", "report2.py": "theirs"}
    assert after(tmp_path, old | gone | same, new | fresh | same) == sorted(cases | gone)


def test_a_new_schema_number_does_not_vouch_for_a_lost_row(tmp_path):
    (home := tmp_path / "home").mkdir()
    file = str(home / "a.db")
    sql("CREATE TABLE t AS SELECT 2 AS id; CREATE TABLE meta AS SELECT 1 AS version", file)
    snapshot = take(vault := Vault(home), "before-upgrade")
    sql("DELETE FROM t; UPDATE meta SET version = 2", file)
    assert [each.where for each in compare(vault, snapshot) if each.is_loss] == ["a.db:t"]


def test_a_running_agent_may_update_its_records_but_not_drop_them(losses):
    sql("UPDATE messages SET body = 'edited' WHERE id = 3; INSERT INTO messages VALUES (99, 1, 2)")
    assert losses() and not losses(live=True)
    sql("DELETE FROM messages WHERE id = 4")
    assert [each.where for each in losses(live=True)] == ["state.db:messages"]


def test_differences_show_no_secret(losses):
    config(db="gatherer", telegram=CONFIG["telegram"] | {"token": "plaintoken"})
    write("auth.json", json.dumps({"api_key": "marlin", "sessions": {}}))
    write(".env", "PASSWORD=abracadabra\nREGION=eu\n")
    said = "\n".join(map(str, found := losses()))
    assert len(found) == 5
    secrets = ("hunter", "gatherer", "plaintoken", "swordfish", "marlin", "sesame", "cadabra")
    assert not [each for each in (*secrets, SESSION) if each in said]


def test_a_comparison_that_reaches_its_limit_is_no_pass(losses, monkeypatch):
    monkeypatch.setattr(ledger, "MOST_VALUES", 10)
    rebuild()
    assert "could not tell" in str(*losses())


def test_a_name_that_is_not_utf8_is_shown_and_can_be_accepted(tmp_path):
    (folder := tmp_path / "home").mkdir()
    (file := folder / os.fsdecode(b"bad\xff [1].txt")).write_text("words")
    snapshot = take(vault := Vault(folder), "before-upgrade")
    file.unlink()
    [found] = compare(vault, snapshot)
    assert str(found) == "bad\\xff [1].txt: is gone"
    assert found.is_named_by([file.name]) and found.is_named_by([found.where])
    assert not found.is_named_by(["bad"])
