"""What a release's commands left behind is still read, and still gives its way back."""

import json
from pathlib import Path

import apsw
import pytest

from midwatch.drill import baseline
from tests.support.attaching import main


def command(*words):
    result = main([*words, "--json"])
    assert result.code == 0, result
    return result.json


def test_snapshots_verify_restore_and_are_built_upon(kept):
    command("backup", "verify", "notes")
    Path("notes/state.db").unlink()
    Path("notes/bin/run").unlink()
    command("restore", "notes", "1")
    assert Path("notes/latest").read_text() == "first\n"
    assert Path("notes/bin/run").stat().st_mode & 0o777 == 0o750
    assert apsw.Connection("notes/state.db").execute("SELECT count(*) FROM chats").get == 2
    command("backup", "notes")
    assert len(list(kept.glob("notes.midwatch-backups/*/snapshot.json"))) == 4


def test_a_gateways_backup_restores_its_store(kept):
    Path("gateway/gateway-state/midwatch.db").write_bytes(b"damaged")
    command("restore", "gateway/gateway.toml")
    command("journal", "verify", "-c", "gateway/gateway.toml")
    listed = command("messages", "list", "-c", "gateway/gateway.toml")
    assert [each["state"] for each in listed] == ["answered", "held", "queued"]


@pytest.mark.parametrize("name", ["upgraded", "interrupted"])
def test_an_upgrade_rolls_back(kept, name):
    command("rollback", name)
    found = {file.name: file.read_text() for file in Path(name).iterdir()}
    assert found == {"jobs.txt": "water the plants\n"}
    assert Path("undone").exists() == (name == "upgraded")


def test_what_was_swept_or_shielded_comes_back(kept):
    assert "report" in json.dumps(command("scratch", "log", "scratch"))
    Path("cache/there.txt").unlink()
    command("scratch", "shield", "cache")
    for name in ("scratch/report/draft.txt", "cache/pruned.txt", "cache/there.txt"):
        command("scratch", "restore", *name.split("/")[:2])
        assert Path(name).read_text() == f"{name}\n"


def test_a_scratch_folders_marks_keep_their_form(kept):
    """An adoption is bound to its inode, and holds only while a fresh mark would equal it."""
    mark = Path("scratch/.midwatch-scratch")
    before = json.loads(mark.read_text())
    command("scratch", "adopt", "scratch")
    assert json.loads(mark.read_text()).keys() == before.keys()
    plan = json.dumps(command("scratch", "sweep", "scratch"))
    assert "still unread" in plan and "not understood" not in plan


@pytest.mark.parametrize(
    ("agent", "file"), [("hermes", ".hermes/config.yaml"), ("openclaw", ".openclaw/openclaw.json")]
)
def test_an_attachment_is_undone_byte_for_byte(kept, agent, file):
    config, original = kept / agent / file, (kept / agent / "original").read_bytes()
    assert config.read_bytes() != original
    command("init", "--for", agent, "--undo", "-c", f"{agent}/gateway.toml")
    assert config.read_bytes() == original


def test_an_export_still_has_every_row_and_column_that_it_had(kept):
    def rows(file):
        head, *lines, end = map(json.loads, Path(file).read_bytes().splitlines())
        assert (head["format"], head["version"], end["end"]) == ("midwatch-export", 1, True)
        return [{"table": line["table"], **line["row"]}.items() for line in lines]

    command("export", "-c", "gateway/gateway.toml", "--to", "now.jsonl")
    before, now = rows("gateway/export.jsonl"), rows("now.jsonl")
    assert len(before) > 30
    assert [row for row in before if not any(row <= each for each in now)] == []


def test_a_drills_result_serves_as_a_baseline(kept):
    card = baseline.read(kept / "drill.json")
    assert [(each.name, each.verdict) for each in card.scenarios] == [("baseline", "pass")]
    assert card.scenarios[0].answered == len(card.scenarios[0].messages) > 0
