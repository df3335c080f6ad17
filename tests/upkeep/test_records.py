"""A snapshot's own files, and those of unfinished work, when they are cut short or edited."""

import json
from contextlib import suppress

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from midwatch.core.errors import MidwatchError
from midwatch.upkeep.doctor.repair import repair
from midwatch.upkeep.scratch.names import printable, spelled, unspelled
from midwatch.upkeep.snapshots.manifest import BadSnapshot
from midwatch.upkeep.snapshots.restore import interrupted, restore
from midwatch.upkeep.snapshots.take import back_up
from midwatch.upkeep.snapshots.vault import Vault
from midwatch.upkeep.upgrade import record


def backed_up(place):
    (folder := place / "home").mkdir()
    (folder / "notes").write_text("one")
    return (vault := Vault(folder)), back_up(vault, 7)


def test_an_older_snapshot_is_not_silently_taken_for_the_latest(tmp_path):
    vault, first = backed_up(tmp_path)
    (vault.path / back_up(vault, 7).id / "snapshot.json").write_bytes(b"")
    with pytest.raises(BadSnapshot, match=f"It may be the latest.* name {first.id}"):
        vault.find(None)
    assert vault.find("1") == first
    assert back_up(vault, 7) == vault.find(None)


@pytest.mark.parametrize(
    "text", ["", '{"steps": 1, "in": 2}', "[" * 100_000], ids=["empty", "edited", "deep"]
)
def test_a_garbled_record_of_unfinished_work_is_named_and_changes_nothing(tmp_path, text):
    vault, first = backed_up(tmp_path)
    for work, goes_on in [
        ("restore", lambda: restore(vault, first)),
        ("restore", lambda: interrupted(vault)),
        ("repair", lambda: repair(vault)),
        ("upgrade", lambda: record.pending(vault)),
    ]:
        (file := vault.path / f"{work}.pending").write_text(text)
        with pytest.raises(MidwatchError, match=f"{work}.pending is garbled"):
            goes_on()
        file.unlink()
    assert vault.snapshots() == [first]


@pytest.fixture(scope="module")
def kept(tmp_path_factory):
    vault, first = backed_up(tmp_path_factory.mktemp("kept"))
    files = [vault.path / first.id / name for name in ("snapshot.json", "manifest.jsonl")]
    return vault, vault.entries(first), {file: file.read_bytes() for file in files}


@settings(max_examples=60)
@given(st.integers(0, 1), st.integers(0, 450), st.integers(0, 450), st.binary(max_size=3))
@example(0, 0, 0, b"[" * 100_000)
def test_an_edited_snapshot_lists_its_true_files_or_is_refused(kept, which, at, cut, put):
    vault, entries, files = kept
    for number, (file, data) in enumerate(files.items()):
        file.write_bytes(data[:at] + put + data[at + cut :] if number == which else data)
    with suppress(BadSnapshot):
        assert vault.entries(vault.find("1")) == entries


@given(st.lists(st.sampled_from([b"\\", b"x", b"5c", b" ", b"\xcc\x81"]) | st.binary(max_size=2)))
def test_any_name_can_be_typed_back_as_it_is_shown(parts):
    name = b"".join(parts).decode(errors="surrogateescape")
    shown = printable(json.loads(json.dumps(spelled(name), ensure_ascii=False).encode()))
    assert shown.isprintable() and unspelled(shown) == name
