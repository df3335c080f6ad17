import io
import json
import stat
import tracemalloc
from base64 import b64decode

import pytest

from midwatch.cli.export import export as command
from midwatch.core.errors import Conflict, StoreUnusable
from midwatch.core.types import Attachment
from midwatch.store.database import database_for
from midwatch.store.export import export
from tests.store.conftest import answer, site, sqlite, url  # noqa: F401
from tests.support.process import midwatch

TEXT = 'two\nlines\u2028 "報告" \x1b[31m'


def exported(site, out=None):  # noqa: F811
    export(database_for(site.folder, site.url), site.folder, out := out or io.BytesIO())
    head, *lines, end = map(json.loads, out.getvalue().splitlines())
    tables = {name: [x["row"] for x in lines if x["table"] == name] for name in head["tables"]}
    assert end == {"end": True, "rows": {name: len(found) for name, found in tables.items()}}
    return head, tables


async def test_every_table_is_exported_and_so_is_one_that_is_added_later(site):  # noqa: F811
    message = await site.accept(TEXT, files=(Attachment("a.bin", b"\0\xff", "x/y"),))
    await site.turn(answer("fine"))
    site.tamper("""CREATE TABLE "a ""new"" %s" ("order" INTEGER PRIMARY KEY, x TEXT);
        INSERT INTO "a ""new"" %s" VALUES (2, NULL), (1, 'one')""")
    head, tables = exported(site)
    assert (head["format"], head["version"], head["store"]) == ("midwatch-export", 1, site.store.id)
    assert [(row["id"], row["text"]) for row in tables["messages"]] == [(message, TEXT)]
    assert b64decode(tables["files"][0]["data"]["base64"]) == b"\0\xff"
    assert tables['a "new" %s'] == [{"order": 1, "x": "one"}, {"order": 2, "x": None}]
    assert [row["seq"] for row in tables["journal"]] == [1, 2, 3, 4, 5] and "claims" in tables


async def test_it_is_one_view_whatever_is_written_meanwhile(site):  # noqa: F811
    class Overtaken(io.BytesIO):
        def write(self, data):
            if not self.tell():
                site.tamper("UPDATE messages SET text = 'later'")
            return super().write(data)

    await site.accept("earlier")
    assert exported(site, Overtaken())[1]["messages"][0]["text"] == "earlier"
    assert exported(site)[1]["messages"][0]["text"] == "later"


async def test_memory_does_not_grow_with_the_store(site, tmp_path):  # noqa: F811
    site.tamper(f"""WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 400)
        INSERT INTO sessions SELECT CAST(i AS TEXT), '{"x" * 10_000}' FROM n""")
    with (file := tmp_path / "out").open("wb") as out:
        tracemalloc.start()
        export(database_for(site.folder, site.url), site.folder, out)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert file.stat().st_size > 4_000_000 and peak < 1_000_000


async def test_a_file_is_private_whole_or_absent_and_never_over_another(sqlite, tmp_path):  # noqa: F811
    await sqlite.open()
    await sqlite.accept(TEXT)
    (config := tmp_path / "gateway.toml").write_text('state = "state"')
    piped = await midwatch("export", cwd=tmp_path)
    command(config=config, to=(file := tmp_path / "out.jsonl"))
    assert piped.out.split("\n")[1:] == file.read_text().split("\n")[1:] and piped.code == 0
    assert stat.S_IMODE(file.stat().st_mode) == 0o600
    with pytest.raises(Conflict, match="not overwritten"):
        command(config=config, to=sqlite.folder / "midwatch.db")
    sqlite.tamper("UPDATE messages SET text = CAST(x'ff' AS TEXT)")
    with pytest.raises(StoreUnusable, match="row 1 of the table messages is garbled"):
        command(config=config, to=tmp_path / "second.jsonl")
    assert {each.name for each in tmp_path.iterdir()} == {"gateway.toml", "out.jsonl", "state"}
