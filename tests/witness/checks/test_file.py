import hashlib
import os
import shutil
import subprocess
import sys
from contextlib import closing

import apsw
import pytest

from midwatch.core import files
from tests.support.checks import Watched, codes


@pytest.fixture
def watch(tmp_path, clock):
    return lambda toml="", path="it": Watched(
        tmp_path, clock, f'kind="file"\npath="{path}"\n{toml}'
    )


def touch(path, clock, ago_s=0):
    path.parent.mkdir(exist_ok=True)
    path.touch()
    os.utime(path, (clock.now_ms() / 1000 - ago_s,) * 2)


async def test_a_heartbeat_file_must_exist_and_be_fresh(watch, tmp_path, clock):
    watched = watch('fresh = "1m"')
    assert codes(await watched()) == ["missing"]
    for ago_s, found in [(0, []), (61, ["stale"]), (-86_400, ["bad-instant"])]:
        touch(tmp_path / "it", clock, ago_s)
        assert codes(await watched()) == found


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "cp1252"])
async def test_content_is_read_as_it_was_saved(watch, tmp_path, encoding):
    (tmp_path / "it").write_bytes('{"state": "geprüft"}\r\n'.encode(encoding))
    watched = watch("""expect = ["json.state == 'geprüft'", "text.endsWith('}')"]""")
    assert (await watched()).verdict == "ok"


@pytest.mark.parametrize(("text", "code"), [("", "empty-result"), ('{"errors', "malformed")])
async def test_an_emptied_or_half_written_file_fails(watch, tmp_path, text, code):
    (tmp_path / "it").write_text(text)
    assert codes(await watch('expect = "!has(json.errors)"')()) == [code]


async def test_a_changed_hash_is_shown(watch, tmp_path):
    (tmp_path / "it").write_bytes(b"a" * 600_000)
    watched = watch(f"""expect = "sha256 == '{hashlib.sha256(b"a" * 600_000).hexdigest()}'" """)
    assert (await watched()).verdict == "ok"
    (tmp_path / "it").write_bytes(b"b")
    assert hashlib.sha256(b"b").hexdigest() in (await watched()).findings[0].detail


async def test_a_file_that_is_rewritten_with_old_content_is_stale(watch, tmp_path, clock):
    (tmp_path / "it").write_text('{"at": "2020-01-01T00:00:00Z"}')
    touch(tmp_path / "it", clock)
    assert codes(await watch('fresh = "1m"\nat = "json.at"')()) == ["stale"]


async def test_an_entry_that_vanished_is_reported_once(watch, tmp_path, clock):
    names = ["kept", "draft.tmp", "report", os.fsdecode(b"caf\xe9")]
    for name in names:
        touch(tmp_path / "it" / name, clock)
    watched = watch('may_vanish = ["*.tmp"]')
    assert (await watched()).verdict == "ok"
    for name in names[1:]:
        (tmp_path / "it" / name).unlink()
    found = [(f.code, f.subject.rpartition("/")[2], f.event) for f in (await watched()).findings]
    assert found == [("vanished", "caf\\xe9", True), ("vanished", "report", True)]
    assert (await watched()).verdict == "ok"


async def test_a_folder_that_comes_back_empty_has_lost_its_entries(watch, tmp_path, clock):
    for number in range(250):
        touch(tmp_path / "it" / str(number), clock)
    watched = watch()
    await watched()
    shutil.rmtree(tmp_path / "it")
    assert codes(await watched()) == ["missing"]
    (tmp_path / "it").mkdir()
    findings = (await watched()).findings
    assert len(findings) == 201 and findings[-1].detail.startswith("50 more")


async def test_a_folder_is_as_fresh_as_its_newest_entry(watch, tmp_path, clock):
    (tmp_path / "it").mkdir()
    watched = watch('fresh = "1h"\nexpect = "size(entries) < 2"')
    assert codes(await watched()) == ["empty-result"]
    touch(tmp_path / "it" / "old", clock, 7_200)
    assert codes(await watched()) == ["stale"]
    touch(tmp_path / "it" / "new", clock)
    assert codes(await watched()) == ["condition-failed"]


async def test_a_pipe_and_what_is_huge_are_refused(watch, tmp_path, clock, monkeypatch):
    os.mkfifo(tmp_path / "pipe")
    with (tmp_path / "huge").open("wb") as file:
        file.truncate(2**31)
    touch(tmp_path / "crowd" / "one", clock)
    monkeypatch.setattr("midwatch.witness.checks.file._MOST_ENTRIES", 0)
    for path, said in [("pipe", "not a regular"), ("huge", "larger than"), ("crowd", "more than")]:
        for expect in ("text != ''", "sha256 != ''"):
            assert said in (await watch(f'expect = "{expect}"', path)()).doubts[0].detail
    assert (await watch('expect = "size > 0"', "huge")()).verdict == "ok"


async def test_reading_leaves_the_locks_on_a_database_that_we_are_writing(
    watch, tmp_path, monkeypatch
):
    def another_process_is_kept_out():
        code = "import sqlite3; sqlite3.connect('it', timeout=0).execute('begin immediate')"
        ran = subprocess.run([sys.executable, "-c", code], cwd=tmp_path, capture_output=True)
        return b"database is locked" in ran.stderr

    with closing(apsw.Connection(str(tmp_path / "it"))) as db:
        db.execute("create table t(a); begin immediate; insert into t values (1)")
        monkeypatch.setattr(files, "in_use", {tmp_path / "it"})
        os.link(tmp_path / "it", tmp_path / "alias")
        for path in ("it", "alias"):
            assert (
                "own store" in (await watch("""expect="sha256 != ''" """, path)()).doubts[0].detail
            )
        assert (await watch('expect = "size > 0"')()).verdict == "ok"
        assert (await watch(path=".")()).verdict == "ok"
        assert another_process_is_kept_out()
        (tmp_path / "it").read_bytes()  # what the check must not do
        assert not another_process_is_kept_out()
