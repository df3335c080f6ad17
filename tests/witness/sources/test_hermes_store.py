import shutil
from datetime import datetime

import pytest

from midwatch.core.errors import ConfigError
from midwatch.homes.hermes import is_home, usual_homes
from midwatch.witness.checks.base import Look
from midwatch.witness.sources.hermes.check import HermesCheck
from tests.support.checks import codes
from tests.witness.sources.hermes_home import INDEXES, TABLES, Home, contents


@pytest.fixture
def home(tmp_path, clock):
    home = Home(tmp_path, clock)
    home.exchange(home.session(1), ago=9_000)
    home.route(1, "s1", ago=9_000)
    return home


def begin_afresh(home):
    (home.path / "state.db").write_bytes(b"")
    home.sql(TABLES + INDEXES)


async def test_reading_changes_nothing(home):
    home.reply(1, "failed")
    home.jobs(home.job())
    home.run("digest", "completed", 60)
    before = contents(home.path)
    assert codes(await home.watched()) == codes(await home.watched.once()) == ["undelivered"]
    assert contents(home.path) == before


@pytest.mark.parametrize(
    "damage",
    [
        lambda data: data[: len(data) // 2],
        lambda data: b"\xff" * 100 + data[100:],
        lambda data: data[:4096] + b"\xff" * 4096 + data[8192:],
        lambda data: b"",
    ],
    ids=["halved", "header", "page", "emptied"],
)
async def test_a_damaged_store_is_found_with_no_memory(home, damage):
    store = home.path / "state.db"
    store.write_bytes(damage(store.read_bytes()))
    assert codes(await home.watched.once()) == ["store-corrupt"]


async def test_a_missing_store_is_corrupt_where_anything_shows_that_there_was_one(home):
    await home.watched()
    (home.path / "state.db").unlink()
    assert codes(await home.watched.once()) == ["store-corrupt"]
    (home.path / "sessions/sessions.json").unlink()
    assert (await home.watched.once()).verdict == "unknown"
    shutil.rmtree(home.path)
    assert codes(await home.watched()) == ["store-corrupt"]


async def test_a_store_begun_afresh_is_found_even_after_it_has_new_messages(home):
    begin_afresh(home)
    assert codes(await home.watched.once()) == ["store-corrupt"]
    home.exchange(home.session(2))
    [finding] = (await home.watched()).findings
    assert (finding.code, finding.event, finding.cause) == ("store-corrupt", True, False)
    assert (await home.watched()).verdict == "ok"


@pytest.mark.parametrize(("gap_s", "expected"), [(70, ["store-corrupt"]), (1, []), (9 * 3_600, [])])
async def test_a_chat_that_went_on_in_an_emptied_store_gives_it_away(home, gap_s, expected):
    begin_afresh(home)
    opened = datetime.fromisoformat(home.local(gap_s))
    home.exchange(name := home.session(1, f"{opened:%Y%m%d_%H%M%S}_ab", started_at=home.at()))
    entry = {"session_id": name, "created_at": str(opened), "updated_at": home.local()}
    home.write("sessions/sessions.json", {"agent:main:telegram:dm:1": entry})
    assert codes(await home.watched.once()) == expected


async def test_a_store_emptied_under_a_running_hermes_that_then_made_its_ledger_is_found(home):
    (home.path / "state.db").write_bytes(b"")
    home.reply(1, "delivered")
    assert codes(await home.watched.once()) == ["store-corrupt"]


async def test_a_store_that_a_later_hermes_set_aside_is_reported_once(home):
    home.write("state.db.zeroed-20270101.bak", "")
    assert [f.event for f in (await home.watched()).findings] == [True]
    assert (await home.watched()).verdict == "ok"


@pytest.mark.parametrize("regrown", [0, 2])
async def test_a_rollback_is_reported_once_and_the_store_is_read_again(home, regrown):
    home.say("s1", "user", "Still there?", ago=900)
    earlier = (home.path / "state.db").read_bytes()
    home.exchange("s1")
    assert (await home.watched()).verdict == "ok"
    (home.path / "state.db").write_bytes(earlier)
    for chat in range(regrown):
        home.exchange(home.session(chat + 2))
    assert codes(await home.watched()) == ["store-shrunk", "unanswered"]
    assert codes(await home.watched()) == ["unanswered"]


async def test_deleting_pruning_and_compacting_are_not_shrinking(home):
    home.say(home.session(2), "user", "Hi", ago=900)
    assert codes(await home.watched()) == ["unanswered"]
    home.sql("DELETE FROM messages WHERE session_id = 's2'; DELETE FROM sessions WHERE id = 's2'")
    assert (await home.watched()).verdict == "ok"
    home.sql("UPDATE messages SET active = 0, compacted = 1")
    home.exchange("s1", ago=9_000)
    assert (await home.watched()).verdict == "ok"
    home.sql("DELETE FROM messages; DELETE FROM sessions; VACUUM")
    assert (await home.after(90 * 86_400)).verdict == (await home.watched.once()).verdict == "ok"


async def test_the_fewest_columns_will_do(tmp_path, clock):
    schema = "CREATE TABLE sessions (id, source); CREATE TABLE messages (id INTEGER PRIMARY KEY,"
    home = Home(tmp_path, clock, schema + "session_id, role, content, timestamp)")
    home.insert(
        "messages", session_id=home.session(None, "a"), role="user", timestamp=home.iso(900)
    )
    home.route(42, "a", ago=900)
    result = await home.watched()
    assert ([f.subject for f in result.findings], result.doubts) == (["telegram:42"], [])


@pytest.mark.parametrize(
    "change",
    [
        "ALTER TABLE messages RENAME COLUMN role TO speaker",
        "ALTER TABLE messages RENAME TO events",
        "CREATE TABLE delivery_obligations (id, phase)",
        "INSERT INTO messages (session_id, role, timestamp) VALUES ('s1', 'user', 'noon')",
    ],
)
async def test_an_unknown_layout_is_a_doubt(home, change):
    home.sql(change)
    assert (await home.watched()).verdict == "unknown"


async def test_a_later_layout_is_read_and_says_what_is_left_out(home):
    home.sql("ALTER TABLE messages ADD message_uid; CREATE TABLE session_admissions (seq, status)")
    home.say("s1", "user", "Hi", ago=900)
    result = await home.watched()
    assert (codes(result), result.doubts) == (["unanswered"], [])
    assert "not covered" in result.coverage["inbox"]


async def test_a_home_used_only_from_a_terminal_is_fine(home):
    home.forget_gateway()
    home.say(home.session(None, "mine", "cli"), "user", "Hi", ago=9_000)
    result = await HermesCheck(name="it", home=home.path).run(Look(clock=home.clock))
    assert result.verdict == "ok"
    assert "not covered" in result.coverage["process"]


async def test_a_folder_that_is_no_home_is_never_ok(home):
    shutil.rmtree(home.path)
    assert "not a Hermes home" in (await home.watched()).doubts[0].detail


async def test_patience_can_be_configured(home):
    home.say("s1", "user", "Hi", ago=61)
    assert codes(await home.watch("answer_within = '1m'")()) == ["unanswered"]
    with pytest.raises(ConfigError, match="answer_within"):
        home.watch("answer_within = 5")


def test_the_usual_homes_are_found_each_once(tmp_path, monkeypatch):
    marks = ["own/gateway.pid", ".hermes/state.db", ".hermes/profiles/work/state.db"]
    for name in (*marks, ".hermes/profiles/bare/notes", ".openclaw/cron/jobs.json"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    homes = [(tmp_path / name).parent for name in marks]
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("HERMES_HOME", str(homes[0]))
    assert usual_homes() == homes
    assert HermesCheck(name="it").home == homes[0]
    monkeypatch.delenv("HERMES_HOME")
    assert usual_homes() == homes[1:]
    assert not is_home(tmp_path / ".openclaw")
