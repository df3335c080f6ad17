import shutil
from contextlib import closing

import apsw
import pytest

from midwatch.witness.sources.gateway import mirror
from midwatch.witness.sources.gateway.source import File
from tests.store.conftest import answer

DAY = 86_400


async def talk(home, count=3):
    async with home:
        for _ in range(count):
            await home.accept()
            await home.turn(answer())


def mirrored(home):
    found = []
    for path in sorted(home.mirrors.iterdir()):
        with closing(apsw.Connection(str(path))) as db:
            found.append([seq for (seq,) in db.execute("SELECT seq FROM journal")])
    return found


async def prune(home):
    async with home:
        while await home.store.prune(4 * DAY):
            pass


async def test_every_entry_is_mirrored_and_nothing_is_left_in_its_folder(home, monkeypatch):
    monkeypatch.setattr(File, "page_rows", 4)
    await talk(home)
    assert await home.codes() == []
    await talk(home)
    before = {path: path.read_bytes() for path in home.folder.iterdir()}
    assert await home.codes() == []
    assert not home.result.doubts and "http" in home.result.coverage
    assert mirrored(home) == [list(range(1, 29))]
    assert {path: path.read_bytes() for path in home.folder.iterdir()} == before


async def test_a_single_look_writes_nothing(home):
    await talk(home)
    assert await home.codes(once=True) == []
    assert not home.mirrors.parent.exists()


EDIT = "UPDATE journal SET at = at + 1 WHERE seq = 3"
HARMS = [
    (EDIT, "journal-rewritten"),
    ("UPDATE journal SET detail = 'not json' WHERE seq = 4", "journal-rewritten"),
    ("UPDATE journal SET note = 'added' WHERE seq = 3", "journal-rewritten"),
    ("DELETE FROM journal WHERE seq = 4", "journal-truncated"),
    ("DELETE FROM journal WHERE seq = 1", "journal-truncated"),
    ("DELETE FROM journal WHERE seq > 9", "journal-truncated"),
    ("DELETE FROM journal", "journal-truncated"),
    (
        "UPDATE chains SET floor_seq = 5, floor_hash = (SELECT hash FROM journal WHERE seq = 5);"
        "DELETE FROM journal WHERE seq <= 5",
        "journal-truncated",
    ),
]


@pytest.mark.parametrize(("sql", "code"), HARMS)
async def test_a_change_behind_what_was_read_is_reported_once(home, sql, code):
    await talk(home)
    await home.look()
    home.tamper(sql)
    assert code in await home.codes(once=True)
    (found,) = [each for each in await home.look() if each.code.startswith("journal")]
    assert (found.code, found.event, found.basis) == (code, True, "evidence")
    for _ in range(2):
        assert await home.codes() == [] and not home.result.doubts
    assert list(range(1, 15)) in mirrored(home)


async def test_a_second_edit_is_found_after_the_first_was_reported(home):
    await talk(home)
    home.tamper(EDIT)
    assert await home.codes() == ["journal-rewritten"]
    assert await home.codes() == []
    home.tamper("UPDATE journal SET at = at + 1 WHERE seq = 2")
    assert await home.codes() == ["journal-rewritten"]


async def test_a_long_journal_is_gone_over_again_stretch_by_stretch(home, monkeypatch):
    monkeypatch.setattr(File, "page_rows", 4)
    await talk(home)
    await home.look()
    home.tamper("UPDATE journal SET at = 0 WHERE seq = 11")
    assert [await home.codes() for _ in range(4)] == [[], [], ["journal-rewritten"], []]


async def test_a_rewrite_with_a_whole_chain_is_found_and_the_new_history_followed(home, clock):
    await talk(home)
    await home.look()
    home.tamper(EDIT)
    home.rechain()
    async with home:
        await home.accept("later")
    (found,) = await home.look()
    assert found.code == "journal-rewritten" and "-0.db" in found.action
    clock.skip(301)
    assert await home.codes() == ["unanswered"]
    assert [len(each) for each in mirrored(home)] == [14, 17]


@pytest.mark.parametrize(("more", "code"), [(0, "journal-truncated"), (5, "journal-rewritten")])
async def test_a_backup_that_was_put_back_is_found(home, more, code):
    await talk(home)
    restore = home.back_up()
    await talk(home)
    await home.look()
    restore()
    assert await home.codes(once=True) == ["journal-truncated"]
    if more:
        (home.folder / "store.json").unlink()
        await talk(home, more)
    assert [await home.codes(), await home.codes()] == [[code], []]


async def test_a_replaced_store_is_reported_once(home):
    await talk(home)
    await home.look()
    shutil.rmtree(home.folder)
    assert await home.codes() == ["store-corrupt"]
    await talk(home, 9)
    (found,) = await home.look()
    assert found.code == "journal-rewritten" and "replaced" in found.evidence
    assert await home.codes() == []


@pytest.mark.parametrize("away", [False, True])
async def test_retention_is_no_fault_and_hides_no_dead_letter(home, clock, away):
    await talk(home)
    await home.look()
    async with home:
        await home.open(attempts=1)
        await home.accept("doomed")
        await home.lease()
    if not away:
        await home.look()
    clock.skip(5 * DAY)
    await prune(home)
    for once in (False, False, True):
        (found,) = await home.look(once=once)
        assert found.code == "unanswered" and "doomed" in found.evidence
        assert not home.result.doubts


async def test_the_mirror_keeps_to_its_own_retention(home, clock, monkeypatch):
    monkeypatch.setattr(mirror, "KEEP_ENTRIES", 10)
    await talk(home)
    await home.look()
    assert mirrored(home) == [list(range(5, 15))]
    clock.skip(91 * DAY)
    assert await home.codes() == []
    assert mirrored(home) == [[]]


async def test_a_mirror_that_cannot_be_written_blinds_nothing(home, clock):
    home.mirrors.parent.write_text("a file, where a folder should be")
    await talk(home)
    async with home:
        await home.accept()
    clock.skip(301)
    assert await home.codes() == ["unanswered"]
    assert "not being mirrored" in home.result.doubts[0].detail
    home.tamper(EDIT)
    home.rechain()
    assert await home.codes() == ["journal-rewritten", "unanswered"]
    assert await home.codes() == ["unanswered"]


async def test_a_damaged_mirror_is_made_again(home):
    await talk(home)
    await home.look()
    next(home.mirrors.iterdir()).write_bytes(b"damaged" * 1000)
    assert await home.codes() == [] and home.result.doubts
    assert await home.codes() == [] and not home.result.doubts


@pytest.mark.parametrize("harm", ["empty", "delete", "scramble", "drop"])
async def test_a_lost_or_damaged_store_is_found(home, harm):
    await talk(home)
    path = home.folder / "midwatch.db"
    match harm:
        case "empty":
            path.write_bytes(b"")
        case "delete":
            path.unlink()
        case "scramble":
            path.write_bytes(path.read_bytes()[:8192] + b"\xff" * (path.stat().st_size - 8192))
        case "drop":
            home.tamper("DROP TABLE journal")
    assert await home.codes(once=True) == ["store-corrupt"]


async def test_a_store_from_a_newer_release_is_unknown(home):
    await talk(home)
    home.tamper("UPDATE facts SET value = '99' WHERE name = 'format'")
    assert await home.codes() == []
    assert "newer Midwatch" in home.result.doubts[0].detail


async def test_only_starts_that_follow_no_stop_make_a_crash_loop(home, clock):
    for _ in range(5):
        await talk(home, 0)
    assert await home.codes() == []
    for _ in range(4):
        await home.open()
    await home.close()
    assert await home.codes() == ["crash-loop"]
    clock.skip(601)
    assert await home.codes() == []


async def test_a_truncation_is_found_even_after_an_earlier_break_was_reported(home):
    await talk(home)
    assert await home.codes() == []
    home.tamper(EDIT)
    assert "journal-rewritten" in await home.codes()
    assert await home.codes() == []
    home.tamper("DELETE FROM journal WHERE seq > 9")
    assert "journal-truncated" in await home.codes()
    assert "journal-truncated" not in await home.codes()
