import random
import shutil
from contextlib import closing

import apsw
import pytest

from midwatch.upkeep.doctor.salvage.pages import Unsalvageable
from midwatch.upkeep.doctor.salvage.rebuild import salvage
from tests.upkeep.folders import mostly_slow

PAGE = 512
RICH = """
CREATE TABLE notes (id INTEGER PRIMARY KEY AUTOINCREMENT, body TEXT NOT NULL, score REAL,
    twice AS (score * 2), size INT AS (length(body)) STORED);
CREATE INDEX notes_score ON notes (score DESC);
CREATE TABLE "odd ""name" (rowid TEXT, data);
CREATE TABLE pairs (value BLOB, b INT, a TEXT, PRIMARY KEY (a, b)) WITHOUT ROWID;
CREATE UNIQUE INDEX pairs_b ON pairs (b) WHERE b > 5;
CREATE TABLE log (what TEXT UNIQUE ON CONFLICT REPLACE) STRICT;
CREATE VIEW long AS SELECT body FROM notes WHERE size > 9;
CREATE VIRTUAL TABLE search USING fts5(body);
CREATE VIRTUAL TABLE outer_search USING fts5(body, content=notes, content_rowid=id);
CREATE VIRTUAL TABLE old_search USING fts4(body);
CREATE VIRTUAL TABLE boxes USING rtree(id, low, high);
CREATE TRIGGER searched AFTER INSERT ON notes BEGIN
    INSERT INTO search (rowid, body) VALUES (new.id, new.body);
END;
CREATE TRIGGER logged AFTER INSERT ON notes BEGIN INSERT INTO log VALUES ('note ' || new.id); END;
WITH n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 600)
INSERT INTO notes (body, score) SELECT 'word' || i || ' common', i FROM n;
INSERT INTO outer_search (outer_search) VALUES ('rebuild');
DELETE FROM notes WHERE id = 600; DELETE FROM search WHERE rowid = 600;
INSERT INTO old_search VALUES ('hello');
INSERT INTO boxes VALUES (1, 2, 3);
INSERT INTO "odd ""name" (_rowid_, rowid, data) VALUES (-9223372036854775808, 'a', zeroblob(3000)),
    (7, CAST(x'ff00fe41' AS TEXT), -1.5), (9223372036854775807, '報告', -140737488355329);
INSERT INTO pairs SELECT randomblob(id), id, body FROM notes WHERE id < 200;
ALTER TABLE "odd ""name" ADD COLUMN added TEXT NOT NULL DEFAULT 'old';
ANALYZE;
PRAGMA user_version = 23; PRAGMA application_id = -5;
"""
PRAGMAS = ("user_version", "application_id", "page_size", "journal_mode", "auto_vacuum", "encoding")


def connect(path):
    db = apsw.Connection(str(path))
    db.pragma("synchronous", "off")
    return db


def make(path, sql, before=""):
    with closing(connect(path)) as db:
        db.execute(f"PRAGMA page_size = {PAGE}; {before}; BEGIN; {sql}; COMMIT").fetchall()
    return path


def numbered(table, count, value="printf('%s %040d', 'row', i)"):
    series = f"WITH n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < {count})"
    return f"{series} INSERT INTO {table} SELECT {value} FROM n;"


def ask(path, sql):
    with closing(connect(path)) as db:
        return db.execute(sql).get


def dump(path):
    """Every row of every real table, exactly: with its rowid, its types and its bytes."""
    with closing(connect(path)) as db:
        found = {}
        listed = "SELECT name, wr FROM pragma_table_list WHERE type IN ('table', 'shadow')"
        for name, no_rowid in db.execute(f"{listed} AND name NOT LIKE '%_schema'").fetchall():
            columns = db.execute("SELECT name FROM pragma_table_xinfo(?)", (name,))
            exact = [f'typeof("{c}") || hex("{c}")' for (c,) in columns]
            rowid = [] if no_rowid or name.startswith("sqlite_") else ["_rowid_"]
            table = name.replace('"', '""')
            found[name] = set(db.execute(f'SELECT {", ".join(exact + rowid)} FROM "{table}"'))
        return found


def definitions(path):
    with closing(connect(path)) as db:
        found = set(db.execute("SELECT type, name, tbl_name, sql FROM sqlite_schema"))
        return found, [db.pragma(name) for name in PRAGMAS]


def pages_of(path, table, kind):
    with closing(connect(path)) as db:
        query = "SELECT pageno FROM dbstat WHERE name = ? AND pagetype = ? ORDER BY path"
        return [number for (number,) in db.execute(query, (table, kind))]


def overwrite(path, page, data=b"\xa5" * PAGE):
    with path.open("r+b") as file:
        file.seek((page - 1) * PAGE)
        file.write(data)


def saved(path, lender=None):
    new = path.with_name("new.db")
    new.unlink(missing_ok=True)
    before = path.read_bytes()
    done = salvage(path, new, lender)
    assert path.read_bytes() == before and ask(new, "PRAGMA integrity_check") == "ok"
    return new, {count.table: count for count in done.tables}, " ".join(done.notes)


@pytest.fixture
def rich(tmp_path):
    return make(tmp_path / "a.db", RICH, "PRAGMA journal_mode = wal")


@pytest.mark.parametrize(
    "before",
    ["PRAGMA journal_mode = wal", "PRAGMA auto_vacuum = 2", "PRAGMA encoding = 'UTF-16be'"],
)
def test_a_damaged_index_costs_nothing(tmp_path, before):
    sql = RICH.replace("ff00fe41", "0041") if "UTF" in before else RICH
    file = make(tmp_path / "a.db", sql, before)
    rows, defined = dump(file), definitions(file)
    overwrite(file, pages_of(file, "notes_score", "leaf")[2])
    new, counts, notes = saved(file)
    assert dump(new) == rows and definitions(new) == defined
    assert {count.lost for count in counts.values()} == {0} and not notes


def test_a_bad_leaf_costs_its_own_rows_and_search_still_works(rich):
    rows = dump(rich)
    leaves = pages_of(rich, "notes", "leaf")
    cells = ask(rich, f"SELECT sum(ncell) FROM dbstat WHERE pageno IN ({leaves[5]}, {leaves[-1]})")
    for page in (leaves[5], leaves[-1], pages_of(rich, "search_content", "leaf")[0]):
        overwrite(rich, page)
    new, counts, _ = saved(rich)
    assert counts["notes"].lost == cells == len(rows["notes"] - dump(new)["notes"])
    assert dump(new)["log"] == rows["log"]
    assert ask(new, "SELECT rowid FROM search('word1')") == 1
    assert ask(new, "SELECT count(*) FROM outer_search('common')") == 599 - cells
    assert ask(new, "INSERT INTO notes (body) VALUES ('fresh') RETURNING id") == 601
    assert ask(new, "SELECT rowid FROM search('fresh')") == 601


def test_a_search_index_that_disagrees_with_its_text_is_rebuilt(rich):
    ask(rich, "DELETE FROM search_data WHERE id > 10")
    done = salvage(rich, new := rich.with_name("new.db"))
    assert ask(new, "SELECT count(*) FROM search('common')") == 599 and not done.is_whole


@pytest.mark.parametrize("table", ["notes", "pairs"])
def test_the_leaves_under_a_bad_root_are_found(rich, table):
    rows, root = dump(rich)[table], pages_of(rich, table, "internal")[0]
    in_root = ask(rich, f"SELECT ncell FROM dbstat WHERE pageno = {root}") * (table == "pairs")
    overwrite(rich, root)
    new, counts, _ = saved(rich)
    assert dump(new)[table] <= rows and len(rows - dump(new)[table]) == in_root
    assert counts[table].lost == (0 if table == "notes" else None)


@pytest.mark.parametrize("indexed", [False, True])
def test_loose_pages_of_twin_tables_are_placed_only_on_an_indexes_word(tmp_path, indexed):
    sql = "CREATE TABLE a (x TEXT); CREATE TABLE b (x TEXT); CREATE TABLE c (n); "
    sql += numbered("a", 99) + numbered("b", 99, "printf('b%040d', i)") + numbered("c", 1)
    sql += "CREATE INDEX ax ON a (x); CREATE INDEX bx ON b (x)" * indexed
    rows = dump(file := make(tmp_path / "a.db", sql))
    overwrite(file, 2, bytes(2 * PAGE))
    new, counts, notes = saved(file)
    if indexed:
        assert dump(new) == rows
    else:
        assert not dump(new)["a"] and "198 rows on intact pages were left out" in notes
        assert str(counts["a"]) == "a: 0 rows saved, an unknown number lost"


@pytest.mark.parametrize("also", ["nothing", "header", "free list", "both"])
def test_deleted_rows_stay_deleted(tmp_path, also):
    sql = "CREATE TABLE t (x TEXT); CREATE TABLE u (n);" + numbered("t", 400) + numbered("u", 1)
    file = make(tmp_path / "a.db", sql)
    ask(file, "DELETE FROM t WHERE rowid BETWEEN 100 AND 300")
    rows, trunk = dump(file), int.from_bytes(file.read_bytes()[32:36])
    assert b"row %040d" % 200 in file.read_bytes()
    overwrite(file, 2)
    if also in ("header", "both"):
        overwrite(file, 1, bytes(100))
    if also in ("free list", "both"):
        overwrite(file, trunk, bytes(PAGE))
    new, counts, notes = saved(file)
    if also in ("nothing", "header"):
        assert dump(new) == rows
    else:
        assert not dump(new)["t"] and counts["t"].lost is None and "had been deleted" in notes


@pytest.mark.parametrize("length", mostly_slow([PAGE, 16, 40, 100], 2))
@pytest.mark.parametrize("lent", [False, True])
def test_an_overwritten_start_loses_no_row(rich, length, lent):
    rows, (defined, pragmas) = dump(rich), definitions(rich)
    lender = shutil.copy(rich, rich.with_name("backup.db")) if lent else None
    overwrite(rich, 1, b"X" * length)
    new, _, notes = saved(rich, lender)
    assert dump(new) == rows and definitions(new)[0] == defined
    assert ("user_version" in notes) == (length >= 100)
    if lent or length == 16:
        assert definitions(new)[1] == pragmas


@pytest.mark.parametrize("since", ["", "VACUUM"])
def test_a_backup_lends_definitions_and_never_a_row(tmp_path, since):
    sql = "CREATE TABLE a (x TEXT UNIQUE); CREATE INDEX ax ON a (x); CREATE TABLE b (n INT, m INT);"
    file = make(tmp_path / "a.db", sql + numbered("a", 50) + numbered("b", 300, "i, i"))
    lender = shutil.copy(file, tmp_path / "backup.db")
    ask(file, f"DELETE FROM a WHERE rowid < 9; INSERT INTO b VALUES (0, 0); {since}")
    rows = dump(file)
    overwrite(file, 1, bytes(120))
    assert dump(saved(file)[0]) == rows  # its definitions outlive the start of their page
    overwrite(file, 1)
    with pytest.raises(Unsalvageable, match="definitions of its tables are lost"):
        saved(file)
    new, _, notes = saved(file, lender)
    assert dump(new) == rows and "taken from the backup: a, b, ax" in notes


def test_a_file_is_not_made_without_a_table_that_it_is_known_to_have_had(tmp_path):
    sql = "CREATE TABLE a (x); CREATE TABLE b (x); CREATE INDEX bx ON b (x);" + numbered("a", 9)
    file = make(tmp_path / "a.db", sql)
    file.write_bytes(file.read_bytes().replace(b"CREATE TABLE b", b"#" * 14))
    with pytest.raises(Unsalvageable, match="definition of the table b is lost"):
        saved(file)


def test_a_truncated_file_gives_what_is_left_and_bounds_the_rest(tmp_path):
    sql = "CREATE TABLE t (id INTEGER PRIMARY KEY AUTOINCREMENT, x TEXT);"
    file = make(tmp_path / "a.db", sql + numbered("t (x)", 300))
    file.write_bytes(file.read_bytes()[: file.stat().st_size // 2 + 7])
    new, counts, _ = saved(file)
    kept, count = ask(new, "SELECT count(*) FROM t"), counts["t"]
    assert 120 < kept < 160 and count.lost is None and 0 < count.at_least < count.at_most
    assert count.at_most == 300 - kept


def with_lost_writes(tmp_path, sql, work, choose):
    """The pages that `choose` picks are as they were before `work`. With the rows after it."""
    file = make(tmp_path / "a.db", sql)
    old = file.read_bytes()
    ask(file, work)
    rows = dump(file)
    for page in choose(file):
        overwrite(file, page, old[(page - 1) * PAGE : page * PAGE])
    return file, rows


@pytest.mark.parametrize("indexed", [False, True])
@pytest.mark.parametrize("had", [3, 100])
def test_rows_behind_an_older_root_are_saved_on_an_indexes_word_or_reported(tmp_path, indexed, had):
    sql = "CREATE TABLE t (x TEXT);" + "CREATE INDEX i ON t (x);" * indexed + numbered("t", had)
    file, rows = with_lost_writes(tmp_path, sql, numbered("t", 100), lambda _: [2])
    done = salvage(file, new := tmp_path / "new.db")
    assert (dump(new) == rows) == indexed
    assert done.tables[0].lost is None and not done.is_whole


@pytest.mark.parametrize(
    ("index", "work"),
    [
        ("(x)", "DELETE FROM t WHERE rowid = 2"),
        ("(x)", "UPDATE t SET x = 'edited' WHERE rowid = 2"),
        ("(upper(x))", "UPDATE t SET x = 'edited' WHERE rowid = 2"),
        ("(x) WHERE x < 'f'", "INSERT INTO t VALUES ('added')"),
    ],
)
def test_a_table_that_any_index_contradicts_is_in_doubt(tmp_path, index, work):
    sql = f"CREATE TABLE t (x TEXT); CREATE INDEX i ON t {index}; CREATE TABLE u AS SELECT 1;"
    file, _ = with_lost_writes(tmp_path, sql + numbered("t", 3), work, lambda _: [2])
    _, counts, notes = saved(file)
    assert (counts["t"].lost, counts["u"].lost) == (None, 0) and "had been deleted" in notes


def test_rows_on_pages_that_were_freed_are_kept_but_put_their_table_in_doubt(tmp_path):
    sql = "CREATE TABLE t (x TEXT);" + numbered("t", 100)
    file, rows = with_lost_writes(tmp_path, sql, "DELETE FROM t WHERE rowid > 50", lambda _: [2])
    new, counts, notes = saved(file)
    assert dump(new)["t"] - rows["t"] and "had been deleted" in notes
    assert (counts["t"].at_least, counts["t"].at_most) == (0, None)


def test_a_table_made_on_a_page_that_seems_free_is_not_taken_for_no_loss(tmp_path):
    sql = "CREATE TABLE t AS SELECT 1; CREATE TABLE gone (x); DROP TABLE gone"
    file, _ = with_lost_writes(tmp_path, sql, "CREATE TABLE u AS SELECT 2", lambda _: [1])
    assert not salvage(file, tmp_path / "new.db").is_whole


def test_rows_that_only_an_index_remembers_are_not_taken_for_no_loss(tmp_path):
    sql = "CREATE TABLE t (x TEXT); CREATE INDEX i ON t (x);" + numbered("t", 3)
    file, _ = with_lost_writes(tmp_path, sql, numbered("t", 2), lambda _: [2])
    _, counts, notes = saved(file)
    assert (counts["t"].saved, counts["t"].lost) == (3, None) and "may lack rows: t" in notes


def test_the_rows_of_a_table_whose_making_was_lost_are_not_taken_for_no_loss(tmp_path):
    sql = "CREATE TABLE t (x TEXT);" + numbered("t", 3)
    file = make(tmp_path / "a.db", sql)
    listing = file.read_bytes()[100:PAGE]
    ask(file, "CREATE TABLE u (a INT, b INT);" + numbered("u", 2, "i, i"))
    overwrite(file, 1, file.read_bytes()[:100] + listing)
    done = salvage(file, tmp_path / "new.db")
    assert not done.is_whole and "2 rows on intact pages were left out" in done.notes[0]


def test_a_page_in_use_that_is_also_listed_as_free_keeps_its_rows(tmp_path):
    file = make(tmp_path / "a.db", "CREATE TABLE t (x TEXT);" + numbered("t", 200))
    ask(file, "DELETE FROM t WHERE rowid > 100")
    rows, trunk = dump(file), int.from_bytes(file.read_bytes()[32:36])
    head = file.read_bytes()[(trunk - 1) * PAGE :][:8]
    overwrite(file, trunk, head + pages_of(file, "t", "leaf")[1].to_bytes(4))
    assert dump(saved(file)[0]) == rows


def crashed(tmp_path, mode, work):
    """The files as a kill would leave them."""
    (tmp_path / "left").mkdir()
    file = make(tmp_path / "a.db", "CREATE TABLE t (x TEXT);" + numbered("t", 100))
    with closing(connect(file)) as db:
        db.execute(f"PRAGMA journal_mode = {mode}; PRAGMA cache_size = 1").fetchall()
        db.execute(f"{work}; BEGIN; UPDATE t SET x = 'never committed' || x")
        for each in tmp_path.glob("a.db*"):
            shutil.copy(each, tmp_path / "left")
    return tmp_path / "left/a.db", dump(file)


@pytest.mark.parametrize("mode", ["wal", "delete"])
def test_what_was_committed_is_saved_and_nothing_else(tmp_path, mode):
    file, rows = crashed(tmp_path, mode, "DELETE FROM t WHERE rowid < 30;" + numbered("t", 200))
    assert b"never committed" in b"".join(each.read_bytes() for each in file.parent.iterdir())
    overwrite(file, 1, bytes(16))
    assert dump(saved(file)[0]) == rows and len(rows["t"]) == 271


def test_commits_behind_a_bad_frame_of_the_wal_make_every_count_unknown(tmp_path):
    file, _ = crashed(tmp_path, "wal", numbered("t", 1) * 9)
    overwrite(file.with_name("a.db-wal"), 4)
    _, counts, notes = saved(file)
    assert (counts["t"].lost, counts["t"].at_most) == (None, None) and "WAL is damaged" in notes


@pytest.mark.parametrize("damaged", [1, 3, 6])
def test_a_bad_wal_does_not_take_back_what_a_checkpoint_had_saved(tmp_path, damaged):
    file = make(tmp_path / "a.db", "CREATE TABLE t (x TEXT);", "PRAGMA journal_mode = wal")
    with closing(connect(file)) as db:
        db.config(apsw.SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, 1)
        db.execute(numbered("t", 5) * 9 + "PRAGMA wal_checkpoint").fetchall()
    overwrite(file.with_name("a.db-wal"), damaged + 1, b"\xa5" * 8)
    assert ask(saved(file)[0], "SELECT count(*) FROM t") == 45


def test_circles_and_absurd_sizes_end(tmp_path):
    sql = (
        "CREATE TABLE t (x); CREATE TABLE big (x); INSERT INTO big VALUES (randomblob(5000)), (1);"
    )
    file = make(tmp_path / "a.db", sql + numbered("t", 200))
    data, link = bytearray(file.read_bytes()), pages_of(file, "big", "overflow")[2]
    data[PAGE + 8 : PAGE + 12] = (2).to_bytes(4)
    data[(link - 1) * PAGE : (link - 1) * PAGE + 4] = link.to_bytes(4)
    data[28:32] = b"\xff" * 4
    file.write_bytes(data)
    _, counts, _ = saved(file)
    assert (counts["t"].saved, counts["big"].saved, counts["big"].lost) == (200, 1, 1)


def test_a_file_that_needs_its_programs_collation_is_refused(tmp_path):
    with closing(connect(tmp_path / "a.db")) as db:
        db.create_collation("backwards", lambda a, b: (a < b) - (a > b))
        db.execute("CREATE TABLE t (x); CREATE INDEX i ON t (x COLLATE backwards)")
    with pytest.raises(Unsalvageable, match="only its own program can make i"):
        saved(tmp_path / "a.db")


@pytest.fixture(scope="module")
def used(tmp_path_factory):
    """With overflow, free pages and old versions of rows; and where each row lies."""
    sql = f"""
    CREATE TABLE a (id INTEGER PRIMARY KEY, x TEXT, n INT); CREATE INDEX an ON a (n);
    CREATE TABLE b (x TEXT, y REAL); CREATE TABLE c (k INT PRIMARY KEY, x TEXT, y) WITHOUT ROWID;
    {numbered("a", 700, "i * 3, printf('%.*c', iif(i % 40, 50, 1500), 'a'), i % 13")}
    {numbered("b", 700, "printf('b%030d', i), i / 2.0")}
    {numbered("c", 300, "i, printf('c%020d', i), NULL")}
    """
    file = make(tmp_path_factory.mktemp("used") / "a.db", sql)
    ask(file, "DELETE FROM a WHERE id BETWEEN 300 AND 700 OR n = 5; DELETE FROM c WHERE k > 250")
    ask(file, "DELETE FROM b WHERE rowid % 100 < 30; UPDATE b SET y = -y")
    with closing(connect(file)) as db:
        query = "SELECT pageno, iif(pagetype = 'overflow', 1, ncell) FROM dbstat WHERE name = 'c'"
        query += " OR (name IN ('a', 'b') AND pagetype <> 'internal')"
        return file.read_bytes(), dump(file), dict(db.execute(query))


@pytest.mark.parametrize("seed", mostly_slow(range(10), 3))
def test_random_damage_invents_nothing_costs_little_and_is_counted_truly(tmp_path, used, seed):
    (data, rows, held), chance = used, random.Random(seed)
    (file := tmp_path / "a.db").write_bytes(data)
    count, trunk = len(data) // PAGE, int.from_bytes(data[32:36])
    branches = [n for n in range(2, count + 1) if data[(n - 1) * PAGE] in (2, 5)]
    hit = {*chance.sample(range(2, count + 1), chance.randint(1, 12)), chance.choice(branches)}
    for page in hit:
        overwrite(file, page, chance.choice([bytes(PAGE), b"\xff" * PAGE, chance.randbytes(PAGE)]))
    new, counts, _ = saved(file)
    found = dump(new)
    for table, count in counts.items():
        lost = len(rows[table] - found[table])
        assert found[table] <= rows[table] and count.saved == len(found[table])
        assert count.lost in (None, lost) and count.at_least <= lost
        assert count.at_most is None or lost <= count.at_most
    if trunk not in hit:
        lost = sum(len(rows[table] - found[table]) for table in rows)
        assert lost <= sum(held.get(page, 0) for page in hit)
