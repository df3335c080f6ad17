"""After a repair, a gateway runs on its own store; or the doctor says that none can."""

import asyncio
import json
import random
import shutil
from contextlib import closing
from itertools import count

import apsw
import pytest

from midwatch.core.errors import Conflict, StoreUnusable
from midwatch.core.rules import Notices
from midwatch.core.types import Attachment
from midwatch.core.work import Part, Undelivered, Unfinished, Update
from midwatch.store import migrations
from midwatch.store.mending.work import STAND_IN
from midwatch.upkeep.doctor import swap
from midwatch.upkeep.doctor.examine import examine
from midwatch.upkeep.doctor.repair import repair
from midwatch.upkeep.snapshots.vault import Vault
from tests.store.conftest import Site, answer, inbound
from tests.support.clock import SimulatedClock
from tests.support.formats import undoing
from tests.support.rig import replies, telegram_table
from tests.upkeep.folders import mostly_slow
from tests.upkeep.test_doctor import other_processes  # noqa: F401
from tests.witness.sources.gateway.conftest import home  # noqa: F401

PAGE = 4_096
CHAT = {"conversation": "telegram:1", "channel": "telegram"}


async def fill(site):
    """Messages in most states, with files, claims, and replies on their way."""
    store, file = await site.open(), Attachment("a.txt", b"x" * 900, "text/plain")
    for turn in range(5):
        await store.accept(
            [inbound(f"question {turn} " * 20, f"c{n}", files=(file,) * (n < 3)) for n in range(20)]
            + [inbound("chat", f"tg:{turn}{n}", "tg") for n in range(4)]
        )
        results = [answer("one " * 30, "two")] * 5 + [Unfinished("hopeless", "no")]
        await store.settle([(job, results[n % 6]) for n, job in enumerate(await site.lease())])
        await store.settle_sends([(s, Undelivered("held", "?")) for s in (await site.sends())[:1]])
        await store.claim("report", "done", {"n": turn}, None)
    relayed = {"lane": "relay", "update": Update(1, "{}", "answer")}
    await store.accept([inbound("relayed", "r:1", "r", **relayed)])
    await store.accept([inbound("waiting " * 40, f"c{n % 4}") for n in range(12)])
    await site.lease(2)
    await site.close()


@pytest.fixture(scope="module")
def used(tmp_path_factory):
    folder = tmp_path_factory.mktemp("used") / "state"

    async def make():
        await fill(Site(folder, None, SimulatedClock()))

    asyncio.run(make())
    ask(folder, "PRAGMA wal_checkpoint(TRUNCATE)")
    return folder


@pytest.fixture
def state(used, tmp_path):
    return shutil.copytree(used, tmp_path / "gateway-state")


def ask(folder, sql):
    with closing(apsw.Connection(str(folder / "midwatch.db"))) as db:
        return db.execute(sql).fetchall()


def overwrite(folder, pages, make=lambda: b"\xa5" * PAGE):
    with (folder / "midwatch.db").open("r+b") as file:
        for page in pages:
            file.seek((page - 1) * PAGE)
            file.write(make())


def spoil(folder, table, which=slice(None)):
    query = f"SELECT pageno FROM dbstat WHERE name = '{table}' AND pagetype = 'leaf' ORDER BY path"
    overwrite(folder, [page for (page,) in ask(folder, query)][which])


def mended(folder):
    (repaired,), after = repair(Vault(folder))
    assert after.findings == after.unknown == []
    return repaired.gateway


async def answers(rig):
    """The rig verifies the journal when it closes."""
    await rig.start("")
    assert replies(await rig.ask("there?", "c0")) == ["re: there?"]
    assert "store.repaired" in await rig.events()


@pytest.mark.parametrize("seed", mostly_slow(range(6), 2))
async def test_a_gateway_answers_after_random_damage_and_no_loss_is_hidden(state, rig, seed):
    chance, had = random.Random(seed), set(ask(state, "SELECT id, text FROM messages"))
    hit = chance.sample([page for (page,) in ask(state, "SELECT pageno FROM dbstat")], seed * 2 + 1)
    overwrite(state, hit, lambda: chance.choice([bytes(PAGE), chance.randbytes(PAGE)]))
    (repaired,), after = repair(Vault(state))
    has = set(ask(state, "SELECT id, text FROM messages"))
    (counted,) = (each for each in repaired.tables if each.table == "messages")
    lost = len(had - has) - repaired.gateway.left_out.get("messages", 0)
    assert after.verdict == "ok" and has <= had and not (repaired.is_whole and had - has)
    assert counted.lost in (None, lost) and counted.at_least <= lost <= (counted.at_most or lost)
    await answers(rig)


async def test_lost_messages_that_were_owed_an_answer_are_named_and_recorded(state, rig):
    query = "SELECT id, conversation, state FROM messages WHERE closed_at IS NULL"
    owed = set(ask(state, query))
    spoil(state, "messages", slice(-3, None))
    lost = {(each.id, each.conversation, each.state) for each in mended(state).lost}
    assert len(lost) > 9 and {each[0] for each in lost} == {each[0] for each in owed} - {
        each[0] for each in ask(state, query)
    }
    ((detail,),) = ask(state, "SELECT detail FROM journal WHERE event = 'store.lost'")
    assert lost <= owed and {each[0] for each in lost} <= set(json.loads(detail)["messages"])
    await answers(rig)


@pytest.mark.parametrize("which", [slice(3, 4), slice(-1, None), slice(None)])
async def test_the_journal_goes_on_above_its_gap_and_no_entry_is_rewritten(state, rig, which):
    had = set(ask(state, "SELECT * FROM journal"))
    spoil(state, "journal", which)
    floor = mended(state).unverified_to
    gone = had - set(ask(state, "SELECT * FROM journal"))
    assert 0 <= floor - max(entry[1] for entry in gone) <= 1
    assert set(ask(state, f"SELECT * FROM journal WHERE seq <= {len(had)}")) == had - gone
    await answers(rig)


@pytest.mark.parametrize(
    "table", mostly_slow(["facts", "files", "counters", "chains", "claims", "updates"], 2)
)
async def test_a_gateway_answers_without_any_row_of_a_table(state, rig, table):
    spoil(state, table)
    stopped = {each.state for each in mended(state).stopped}
    assert stopped == {"updates": {"cancelled"}, "files": {"held"}}.get(table, set())
    await answers(rig)


async def test_a_reply_that_has_lost_a_part_is_held_and_a_retry_says_so(rig, clock, telegram):
    await (site := Site(rig.folder / "gateway-state", None, clock)).open()
    done = await site.accept()
    await site.turn(answer())
    halved = await site.accept(**CHAT)
    await site.turn(answer("first", "second"))
    await site.close()
    site.tamper("""DELETE FROM sends WHERE text <> 'first';
        UPDATE sends SET state = 'delivered', receipt = '1', in_line = 0, head_at = NULL""")
    assert [(each.id, each.state) for each in mended(site.folder).stopped] == [(halved, "held")]
    await rig.start(telegram_table(telegram))
    assert replies(await rig.get(done)) == [STAND_IN] and telegram.texts() == []
    await rig.store.retry(halved)
    await rig.until_states("answered", "answered")
    assert telegram.texts() == [STAND_IN]


async def went_back(folder, clock):
    await (site := Site(folder, None, clock)).open()
    await site.accept("news", origin="post", parts=(Part("news"),), **CHAT)
    await site.close()
    site.tamper("PRAGMA wal_checkpoint(TRUNCATE)")
    old = (folder / "midwatch.db").read_bytes()
    await site.open()
    for _ in range(3):
        await site.accept("later")
    await site.close()
    site.tamper("PRAGMA wal_checkpoint(TRUNCATE)")
    (folder / "midwatch.db").write_bytes(old)
    return folder


async def test_a_store_that_went_back_has_unknown_losses_and_marks_its_sends(rig, clock, telegram):
    state = await went_back(rig.folder / "gateway-state", clock)
    with pytest.raises(StoreUnusable, match="midwatch doctor"):
        await rig.start(telegram_table(telegram))
    (repaired,), _ = repair(Vault(state))
    assert {each.lost for each in repaired.tables} == {None} and not repaired.is_whole
    await rig.start()
    await rig.until_states("answered")
    assert telegram.texts() == [f"{Notices().repeat}\nnews"]


@pytest.mark.parametrize("renames", [1, 2])
async def test_a_store_that_is_half_replaced_is_refused_and_its_loss_is_not_forgotten(
    rig, clock, monkeypatch, renames
):
    def dying(*args, left=count(renames, -1), rename=swap.replace_durably):  # noqa: B008
        if not next(left):
            raise SystemExit
        rename(*args)

    vault = Vault(await went_back(rig.folder / "gateway-state", clock))
    monkeypatch.setattr(swap, "replace_durably", dying)
    with pytest.raises(SystemExit):
        repair(vault)
    with pytest.raises(StoreUnusable, match="midwatch doctor"):
        await rig.start("")
    assert mended(vault.folder).went_back


async def test_a_store_in_an_older_format_is_known_by_its_tables(state, rig):
    for statement in undoing(migrations.steps()[-1:]):
        ask(state, statement)
    spoil(state, "facts")
    mended(state)
    await answers(rig)


async def test_garbled_rows_are_left_out_but_kept_for_a_person(state, rig):
    ask(state, "UPDATE messages SET text = CAST(x'41ff' AS TEXT) WHERE conversation = 'c1'")
    assert mended(state).left_out["messages"] == 8
    (kept,) = Vault(state).path.glob("*/salvaged")
    assert ask(kept, "SELECT count(*) FROM messages WHERE conversation = 'c1'") == [(8,)]
    await answers(rig)


@pytest.mark.parametrize(
    ("sql", "code"),
    [
        ("DROP TABLE history", "store-corrupt"),
        ("UPDATE facts SET value = 'other' WHERE name = 'id'", "store-replaced"),
        ("UPDATE messages SET text = 'forged'", "store-altered"),
    ],
)
def test_what_no_repair_can_put_right_points_to_a_restore(state, sql, code):
    ask(state, sql)
    before = (state / "midwatch.db").read_bytes()
    repaired, after = repair(Vault(state))
    (finding,) = after.findings
    assert (repaired, finding.code) == ([], code) and "midwatch restore" in finding.action
    assert (state / "midwatch.db").read_bytes() == before


async def test_the_witness_still_reports_a_lost_message_and_goes_on(home):  # noqa: F811
    async with home:
        lost = await home.accept(**CHAT)
    assert await home.codes() == []
    home.tamper("DELETE FROM messages; DELETE FROM journal WHERE seq = 1")
    assert [each.id for each in mended(home.folder).lost] == [lost]
    home.clock.skip(3_600)
    async with home:
        pass
    found = {each.code: each.evidence for each in await home.look()}
    assert lost in found["unanswered"] and found.keys() == {"unanswered", "store-repaired"}


async def test_a_running_gateway_is_examined_but_not_repaired(gateway):
    await gateway.configure('[agent]\nkind = "echo"').start()
    await gateway.outcome(await gateway.submit("hello"))
    vault = Vault(gateway.folder / "gateway-state")
    assert examine(vault).verdict == "ok"
    ask(vault.folder, "UPDATE counters SET value = 9 WHERE name = 'answered'")
    with pytest.raises(Conflict, match="Midwatch gateway"):
        repair(vault)
