"""The work for one message must not grow with the store, or with its conversation."""

import re

import apsw
import psycopg
import pytest

from midwatch.store import migrations, moving, postgres
from midwatch.store.database import queries
from tests.store.conftest import Site, answer, inbound


@pytest.mark.parametrize(
    ("query", "index"),
    [
        ("promote_message", "messages_line"),
        ("due_jobs", "messages_ready"),
        ("due_callbacks", "messages_callbacks"),
        ("by_keys", "messages_dedupe"),
        ("rows_running", "messages_open"),
    ],
)
def test_sqlite_uses_the_index_that_was_made_for_it(query, index):
    db, sql = apsw.Connection(":memory:"), queries()[query]
    for step in migrations.steps():
        db.execute(step.read_text())
    sql = re.sub(r"IN \(:\w+\)", "IN (SELECT value FROM json_each('[]'))", sql)
    steps = db.execute(f"EXPLAIN QUERY PLAN {sql}", dict.fromkeys(re.findall(r":(\w+)", sql), 1))
    assert any(index in step[3] for step in steps)


async def test_postgres_does_so_even_if_it_last_saw_the_tables_nearly_empty(
    tmp_path, postgres_server, clock
):
    await (site := Site(tmp_path, postgres_server.new_database(), clock)).open()
    await site.accept()
    await site.turn(answer())
    await site.close()
    with psycopg.connect(site.url, autocommit=True, options="-c search_path=midwatch") as db:
        db.execute(postgres._WRITER_SESSION)
        db.execute("VACUUM ANALYZE")
        for name, sql in queries("postgres").items():
            steps = [step for (step,) in db.execute("EXPLAIN " + sql.replace(":rows", "'[]'"))]
            for step, detail in zip(steps, [*steps[1:], ""], strict=True):
                assert not re.search("Scan.* on messages", step) or "Index Cond" in detail, name


async def test_postgres_does_not_keep_the_plans_that_it_made_for_an_empty_store(
    postgres_server, tmp_path, clock
):
    site = Site(tmp_path, postgres_server.new_database(), clock)
    store = await site.open()
    for number in range(10):  # enough for the queries to be prepared
        await site.accept(key=f"early {number}")
    for batch in range(20):
        await store.accept([inbound(key=f"{batch}/{n}") for n in range(200)])

    def rows_read(tx):
        count = "SELECT pg_stat_get_xact_tuples_returned('messages_dedupe'::regclass)"
        (before,) = tx.db._db.execute(count).fetchone()
        assert len(tx.run("by_keys", channel="http", keys=["3/7"])) == 1
        return tx.db._db.execute(count).fetchone()[0] - before

    assert await store.transact(rows_read) == 1
    await site.close()


@pytest.mark.slow
async def test_postgres_knows_the_size_of_a_store_that_has_just_been_moved(sqlite, postgres_server):
    await (await sqlite.open()).accept([inbound(key=str(n)) for n in range(400)])
    await sqlite.close()
    moving.move(sqlite.folder, url := postgres_server.new_database(), lambda _: None)
    with psycopg.connect(url, options="-c search_path=midwatch") as db:
        assert db.execute(postgres._KNOWN_ROWS).fetchall() == [(400,)]
