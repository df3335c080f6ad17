import asyncio
import json
import os
import signal
import socket
import time
from contextlib import closing
from datetime import datetime
from zoneinfo import ZoneInfo

import apsw
import psycopg
import pytest

from midwatch.core.errors import ConfigError
from tests.support.checks import Watched, codes

LATEST = "select max(at) from audit"
FRESH = 'fresh = "10m"'
HOUR = 3_600


@pytest.fixture
def watch(tmp_path, clock):
    def make(toml=FRESH, query=LATEST, database="audit.db"):
        keys = f"database = {json.dumps(database)}\nquery = {json.dumps(query)}"
        return Watched(tmp_path, clock, f'kind = "sql"\n{keys}\n{toml}')

    return make


@pytest.fixture
def record(tmp_path, clock):
    with closing(apsw.Connection(str(tmp_path / "audit.db"))) as db:
        db.execute(
            "pragma journal_mode = wal; pragma synchronous = off; create table audit(at)"
        ).fetchall()

        def write(value):
            db.execute("delete from audit; insert into audit values (?)", (value,))
            for file in tmp_path.glob("audit.db*"):
                os.utime(file, (clock.now_ms() / 1000,) * 2)

        yield write


@pytest.fixture
def machine_in():
    with pytest.MonkeyPatch.context() as patch:
        yield lambda zone: (patch.setenv("TZ", zone), time.tzset())
    time.tzset()


def wall(clock, zone, ago_s=0):
    return f"{datetime.fromtimestamp(clock.now_ms() / 1000 - ago_s, ZoneInfo(zone)):%F %T}"


async def test_a_stopped_recorder_is_stale_from_its_deadline(watch, record, clock, tmp_path):
    record(written_ms := clock.now_ms())
    watched = watch()
    clock.skip(599)
    result = await watched()
    assert (result.verdict, result.value) == ("ok", 599)
    clock.skip(result.again_s)
    (finding,) = (await watched()).findings
    assert (finding.code, finding.since_ms, finding.allowed_s) == ("stale", written_ms, 600)
    assert finding.subject == str(tmp_path / "audit.db")
    assert watched.check.footprint().paths == (tmp_path / "audit.db",)


@pytest.mark.parametrize(
    ("query", "code"),
    [
        (LATEST, "empty-result"),
        ("select at from audit", "empty-result"),
        ("-- nothing", "empty-result"),
        ("select count(*) from audit", "bad-instant"),
        ("select 'yesterday'", "bad-instant"),
        ("select '2099-01-01T00:00:00Z'", "bad-instant"),
        ("select max(at) from dropped", "query-failed"),
        ("selec 1", "query-failed"),
        ("select ?", "query-failed"),
        ("select cast(x'ff' as text)", "query-failed"),
    ],
)
async def test_nothing_and_nonsense_are_failures(watch, record, query, code):
    assert codes(await watch(query=query)()) == [code]


async def test_a_missing_emptied_or_damaged_file_is_found_and_left_alone(watch, tmp_path):
    assert codes(await watch()()) == ["missing"]
    assert not list(tmp_path.iterdir())
    for content in (b"", b"SQLite format 3\0" + b"\xff" * 8_000):
        (tmp_path / "audit.db").write_bytes(content)
        assert codes(await watch()()) == ["store-corrupt"]
        assert (tmp_path / "audit.db").read_bytes() == content


async def test_a_query_cannot_write_to_sqlite(watch, record):
    record(7)
    assert (await watch("", "commit; delete from audit; select 1")()).verdict != "ok"
    assert (await watch("", LATEST)()).value == 7


@pytest.mark.parametrize("writer", ["UTC", "local"])
@pytest.mark.parametrize("machine", ["Asia/Tokyo", "America/New_York"])
async def test_a_zoneless_recorder_that_stopped_never_looks_fresh_again(
    watch, record, clock, machine_in, machine, writer
):
    machine_in(machine)
    record(wall(clock, machine if writer == "local" else "UTC"))
    watched = watch()
    assert (await watched()).verdict == "ok"
    for _ in range(10):
        clock.skip(HOUR)
        assert codes(await watched()) == ["stale"]
        assert codes(await watched.once()) == ["stale"]  # by the file's own time


async def test_the_zone_stays_pinned_when_the_value_changes(watch, record, clock, machine_in):
    machine_in("Asia/Tokyo")
    watched = watch()
    record(wall(clock, "Asia/Tokyo"))
    assert (await watched()).verdict == "ok"
    record(wall(clock, "Asia/Tokyo", ago_s=9 * HOUR))  # which is now, in UTC
    assert codes(await watched()) == ["stale"]


async def test_a_pin_that_proves_impossible_is_given_up(watch, record, clock, machine_in):
    machine_in("Asia/Tokyo")
    watched = watch()
    for writer in ("UTC", "Asia/Tokyo"):
        record(wall(clock, writer))
        assert (await watched()).verdict == "ok"


async def test_timezone_decides(watch, record, clock):
    record(wall(clock, "America/Chicago"))
    assert (await watch(f'{FRESH}\ntimezone = "America/Chicago"')()).verdict == "ok"
    assert codes(await watch(f'{FRESH}\ntimezone = "UTC"')()) == ["stale"]


async def test_the_repeated_hour_of_autumn_neither_pages_nor_hides(watch, record, clock):
    clock.step_wall(datetime.fromisoformat("2027-10-31T00:30Z").timestamp() - clock.now_ms() / 1000)
    watched = watch(f'{FRESH}\ntimezone = "Europe/Berlin"')
    record("2027-10-31 02:30:00")
    assert (await watched()).verdict == "ok"
    clock.skip(HOUR)
    assert codes(await watched()) == ["stale"]
    record("2027-10-31 02:30:01")
    assert (await watched()).verdict == "ok"


async def test_conditions_see_the_value_the_row_and_the_rows(watch, record):
    query = "select 3 as n, 'a' as tag union all select 4, 'b'"
    watched = watch("""expect = ["value < 3.5", "row.tag == 'a'", "rows.all(r, r.n < 4)"]""", query)
    result = await watched()
    assert result.value == 3 and watched.check.footprint().bounded
    assert '{"n": 4, "tag": "b"}' in result.findings[0].detail
    assert not watch('expect = "value > 0"', query).check.footprint().bounded


async def test_too_many_rows_are_not_judged_in_part(watch, record):
    endless = "with recursive c(n) as (select 1 union all select n + 1 from c) select n from c"
    assert (await watch('expect = "rows.all(r, r.n < 5000)"', endless)()).verdict == "unknown"
    assert "only the first" in (await watch('expect = "value == 1"', endless)()).advice[0]


@pytest.mark.parametrize(
    ("database", "toml", "said"),
    [
        ("mysql://host/db", "", "path of a SQLite file"),
        ("postgresql://me:pass@word@host/db", "", "%-escapes"),
        ("audit.db", 'timezone = "Berlin"', "not a time zone"),
    ],
)
async def test_config_mistakes_are_refused_at_load(watch, database, toml, said):
    with pytest.raises(ConfigError, match=said):
        watch(toml, database=database)


@pytest.fixture(scope="module")
def pg(postgres_server):
    url = postgres_server.new_database()
    with psycopg.connect(url) as db:
        db.execute("create table audit as select to_timestamp(1800001000) at; create sequence s")
    return url


@pytest.mark.parametrize(
    "query",
    [
        f"{LATEST};",
        "select at at time zone 'UTC' from audit where 'a' like '%' -- no zone",
        "select extract(epoch from at) from audit",
        "select at::text from audit",
    ],
)
async def test_postgresql_instants_are_read(watch, pg, clock, query):
    watched = watch(query=query, database=pg)
    assert (await watched()).verdict == "ok"
    clock.skip(601)
    assert codes(await watched()) == ["stale"]


async def test_postgresql_types_reach_conditions(watch, pg):
    query = """select 2.50 n, interval '1 min' lag, '{"a": [1]}'::jsonb j, at from audit"""
    expect = (
        'expect = "value == 2.5 && row.lag == 60 && row.j.a == [1] && timestamp(row.at) == now"'
    )
    assert (await watch(expect, query, pg)()).verdict == "ok"


@pytest.mark.parametrize(
    "query",
    [
        "delete from audit returning 1",
        "select 1; commit; delete from audit",
        "select 1; set transaction read write; delete from audit; commit",
        "with d as (delete from audit returning 1) select * from d",
        "select set_config('transaction_read_only', 'off', true), nextval('s')",
        "select nextval('s')",
    ],
)
async def test_a_query_cannot_write_to_postgresql(watch, pg, query):
    assert codes(await watch("", query, pg)()) == ["query-failed"]
    untouched = "select count(*) from audit, s where not s.is_called"
    assert (await watch("", untouched, pg)()).value == 1


async def test_a_slow_query_is_ended_on_the_server(watch, pg):
    result = await watch('timeout = "1s"', "select pg_sleep(600)", pg)()
    assert result.verdict != "ok" and not result.value
    with psycopg.connect(pg) as db:
        sleeping = "select count(*) from pg_stat_activity where wait_event = 'PgSleep'"
        assert db.execute(sleeping).fetchone() == (0,)


async def test_a_server_that_freezes_in_the_query_gives_no_answer(watch, pg):
    watched = watch('timeout = "2s"', "select pg_sleep(600)", pg)
    looking = asyncio.create_task(watched())
    async with await psycopg.AsyncConnection.connect(pg, autocommit=True) as db:
        sleeping = "select pid from pg_stat_activity where wait_event = 'PgSleep'"
        while not (found := await (await db.execute(sleeping)).fetchone()):
            assert not looking.done()
    os.kill(found[0], signal.SIGSTOP)
    try:
        assert codes(await looking) == ["no-answer"]
    finally:
        os.kill(found[0], signal.SIGCONT)


async def test_failures_to_connect_are_told_apart(watch, pg, monkeypatch):
    assert codes(await watch(database=f"{pg}_dropped")()) == ["missing"]
    stranger = await watch(database=pg.replace("test@", "stranger:db-password@"))()
    assert stranger.verdict == "unknown" and "db-password" not in repr(stranger)
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        refused = watch(database=f"postgresql://127.0.0.1:{closed.getsockname()[1]}/db")
        assert codes(await refused()) == ["no-answer"]

    def look_up(*_, **__):
        raise socket.gaierror(socket.EAI_NONAME, "Name or service not known")

    monkeypatch.setattr(socket, "getaddrinfo", look_up)
    assert codes(await watch(database="postgresql://db.invalid/db")()) == ["unreachable"]
