import json
from contextlib import closing
from decimal import Decimal

import apsw
import pytest
from aiohttp import web

from midwatch.core.errors import ConfigError
from midwatch.witness.checks import amounts
from tests.support.checks import Watched, codes
from tests.support.site import Site

FILE = 'path = "theirs"\n'
REFUNDS = [{"id": "a", "amount": 10}, {"id": "b", "amount": "0.10"}, {"id": "c", "amount": 1234.5}]


@pytest.fixture
def ours(tmp_path):
    with closing(apsw.Connection(str(tmp_path / "shop.db"))) as db:
        db.execute("create table refunds(ref, total)")
        db.execute("insert into refunds values ('a', '10.00'), ('b', 0.1), ('c', 1234.5)")
        yield db


@pytest.fixture
def watch(tmp_path, clock, ours):
    def make(left=FILE, top=""):
        right = 'database="shop.db"\nquery="select * from refunds"\nkey="ref"\nvalue="total"'
        toml = (
            f'kind="reconcile"\n{top}\n[left]\nkey="id"\nvalue="amount"\n{left}\n[right]\n{right}'
        )
        return Watched(tmp_path, clock, toml)

    return make


@pytest.fixture
def theirs(tmp_path):
    def write(content):
        text = json.dumps(content) if isinstance(content, list | dict) else content
        (tmp_path / "theirs").write_bytes(text.encode() if isinstance(text, str) else text)

    return write


@pytest.fixture
async def site():
    async with Site() as fake:
        yield fake


async def test_it_lists_what_is_unmatched_differs_or_is_there_twice(watch, theirs, ours):
    ours.execute("insert into refunds values ('only-ours', 1)")
    theirs("id,amount\na,10\na,10\nb,0.11\nc,1234.50\nonly-theirs,5\n")
    result = await watch()()
    assert sorted((finding.code, finding.subject) for finding in result.findings) == [
        ("duplicated", "a"),
        ("mismatched", "b"),
        ("unmatched", "only-ours"),
        ("unmatched", "only-theirs"),
    ]
    assert result.value == 4 and "1 matched" in result.summary


@pytest.mark.parametrize(
    ("left", "right", "same"),
    [
        (10, "10.00", True),
        (0.1, Decimal("0.100"), True),
        (True, 1, True),
        ("Zoe\u0308\u00a0M", "Zo\u00eb M", True),
        ("1,234.50", "1.234,5", True),
        ("$10.00", 10, True),
        ("(5.00)", -5, True),
        (1e-7, "0.0000001", True),
        ("2027-01-15 09:00:00+01:00", "2027-01-15T08:00:00Z", True),
        ("$10", "€10", False),
        (2**63 - 1, str(2**63 - 2), False),
        ("0.1000000000000000000000000000001", 0.1, False),
        (1_800_000_000, 1_800_000_000_000, False),
        (None, 0, False),
        (-5, 5, False),
    ],
)
def test_values_are_compared_exactly(left, right, same):
    assert amounts.same(amounts.canonical(left), amounts.canonical(right)) is same


@pytest.mark.parametrize(
    "content",
    [
        REFUNDS,
        {"data": REFUNDS, "has_more": False, "total": 1244},
        "\r\n".join(map(json.dumps, REFUNDS)) + "\r\n\r\n",
        '\ufeffRefunds\r\n\r\nID; Amount\r\na;10\r\n;\r\nb;0,10\r\nc;"1.234,50"',
        "id\tamount\na\t10\nb\t.1\nc\t1234.5\n".encode("utf-16"),
    ],
)
async def test_files_are_read_as_people_save_them(watch, theirs, content):
    theirs(content)
    assert (await watch()()).summary == "3 and 3 rows: 3 matched"


@pytest.mark.parametrize(
    ("content", "found"),
    [
        (None, ["missing"]),
        ("", ["empty-result"]),
        (json.dumps(REFUNDS)[:-1], ["malformed"]),
        ("\n".join(map(json.dumps, REFUNDS)) + '\n{"id": "d', ["malformed"]),
        ("id,amount\na,10\nb,0.1\nc,1234.5\nd", ["malformed"]),
        ('id,amount\na,10\nb,0.1\nc,"1234.5', ["malformed"]),
        ("id,amount\na,10\nb,0.1\nc,1,234.5", ["malformed"]),
        ("id,sum\na,10", ["malformed"]),
        ({"data": REFUNDS, "has_more": True}, []),
        ([{"id": "a"}], []),
        ("id,amount\n,10", []),
        ('id,amount\na,10\nb,0.1\nc,"1,234"', []),
    ],
)
async def test_a_side_that_is_not_read_whole_is_no_match(watch, theirs, content, found):
    if content is not None:
        theirs(content)
    result = await watch()()
    assert codes(result) == found and result.verdict != "ok"


async def test_two_empty_sides_are_no_match(watch, theirs, ours):
    theirs([])
    assert codes(await watch()()) == ["unmatched"] * 3
    ours.execute("delete from refunds")
    assert (await watch()()).verdict == "unknown"


async def test_a_row_gets_time_to_settle_from_its_first_sight(watch, theirs, clock):
    theirs([*REFUNDS, {"id": "new", "amount": 1}])
    watched, first_ms = watch(top='settle = "15m"'), clock.now_ms()
    assert (await watched.once()).verdict == "unknown"
    result = await watched()
    assert result.verdict == "ok" and "1 settling" in result.summary
    clock.skip(result.again_s)
    (finding,) = (await watched()).findings
    assert (finding.subject, finding.since_ms) == ("new", first_ms)


async def test_a_dated_row_settles_from_its_own_time(watch, theirs, clock):
    now = clock.now_ms()
    extra = [{"id": "new", "amount": 1, "at": now}, {"id": "old", "amount": 1, "at": now - 901_000}]
    theirs([refund | {"at": now} for refund in REFUNDS] + extra)
    result = await watch(FILE + 'at = "at"', 'settle = "15m"').once()
    assert [finding.subject for finding in result.findings] == ["old"] and not result.doubts


async def test_where_leaves_rows_out_but_never_by_an_error(watch, theirs):
    theirs([*REFUNDS, {"id": "d", "amount": 1, "state": "failed"}])
    assert (await watch(FILE + 'where = "!has(row.state)"')()).verdict == "ok"
    assert (await watch(FILE + """where = "row.state != 'failed'" """)()).verdict == "unknown"


async def test_findings_are_bounded(watch, theirs):
    theirs(REFUNDS + [{"id": n, "amount": 1} for n in range(300)])
    result = await watch(top='expect = "matched == 3 && left == 303"')()
    assert len(result.findings) == 201 and result.findings[-1].detail == "100 more are unmatched"


async def by_cursor(request):
    start = "_abc".index(request.query.get("after", "_"))
    assert request.query["limit"] == "1"
    return web.json_response({"data": REFUNDS[start : start + 1], "has_more": start < 2})


async def by_link(request):
    page = int(request.query.get("page", 1))
    link = f'</?page=1>; rel="first", </?page={page + 1}>; rel="next"' if page < 3 else ""
    return web.json_response(REFUNDS[page - 1 : page], headers={"Link": link})


@pytest.mark.parametrize(
    ("pages", "paging", "verdict"),
    [
        (by_link, "", "ok"),
        (by_link, 'cursor = "page"\nnext = "size(items) > 0 ? page + 1 : 0"', "ok"),
        (by_cursor, """cursor = "after"\nnext = "json.has_more ? items[0].id : ''" """, "ok"),
        (by_cursor, "", "unknown"),
        (by_cursor, """cursor = "after"\nnext = "'a'" """, "unknown"),
        (by_cursor, 'next = "json.absent"', "unknown"),
    ],
)
async def test_a_list_is_followed_to_its_last_page(watch, site, pages, paging, verdict):
    site.pages["/"] = pages
    assert (await watch(f'url = "{site.url}/?limit=1"\n{paging}')()).verdict == verdict


async def test_a_page_that_fails_or_is_elsewhere_spoils_the_side(watch, site):
    watched = watch(f'url = "{site.url}"')
    site.serve(json.dumps(REFUNDS), headers={"Link": "</2>; rel=next"})
    assert codes(await watched()) == ["bad-status"]
    async with Site() as other:
        site.serve(json.dumps(REFUNDS), headers={"Link": f"<{other.url}>; rel=next"})
        assert (await watched()).verdict == "unknown" and not other.requests


@pytest.mark.parametrize(
    ("left", "said"),
    [
        ("", r"left: give exactly one"),
        ('database = "a.db"', "go together"),
        (FILE + 'next = "1"', "url"),
    ],
)
async def test_config_mistakes_are_refused_at_load(watch, left, said):
    with pytest.raises(ConfigError, match=said):
        watch(left)
