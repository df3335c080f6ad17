"""A dump is read however it was saved, or is refused with the place of the fault."""

import gzip
import json
from unittest.mock import patch

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from midwatch.core.errors import InvalidInput, MidwatchError, TooLarge
from midwatch.radar import dumps, issues, stream
from midwatch.radar.rows import read_row
from tests.radar.conftest import codes, numbers
from tests.radar.rows import as_gh, day, issue, pull

ROWS = [
    issue(1, 0, 2, "P1", title='消息丢失 "[]" \U0001f99e', comments=2),
    issue(2, 1, comments=0.0),
    issue(3, 1, 3, state_reason="not_planned"),
]
SHAPES = {
    "array": lambda rows: json.dumps(rows, ensure_ascii=False),
    "indented": lambda rows: json.dumps(rows, indent=2).replace("\n", "\r\n"),
    "paginate": lambda rows: json.dumps(rows[:2]) + json.dumps(rows[2:]) + "[]",
    "slurp": lambda rows: json.dumps([rows[:1], rows[1:]]),
    "lines": lambda rows: "".join(f"{json.dumps(row)}\n\n" for row in rows),
    "joined": lambda rows: f"{json.dumps(rows[:1])}\n\ufeff{json.dumps(rows[1:])}",
    "search": lambda rows: json.dumps({"total_count": len(rows), "items": rows}),
    "searches": lambda rows: json.dumps([{"items": rows[:1]}, {"items": rows[1:]}]),
    "gh": lambda rows: json.dumps([as_gh(row) for row in rows]),
}
ENCODINGS = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be")
_TITLES = st.lists(st.sampled_from('[]{}",\\\n\x00u\ufeff消\U0001f99e'), max_size=9).map("".join)
quick = settings(max_examples=30, suppress_health_check=[HealthCheck.function_scoped_fixture])


@pytest.mark.parametrize("shape", SHAPES)
def test_every_shape_gives_the_same_issues_in_every_encoding(save, shape):
    for encoding in ENCODINGS:
        for pack in (bytes, gzip.compress):
            data = dumps.read(save(pack(SHAPES[shape](ROWS).encode(encoding))))
            assert data.rows == [read_row(row) for row in ROWS]
    assert (data.name, data.caveats) == ("acme/agent", [])
    first = data.rows[0]
    assert (first.title, first.labels, first.comments) == (ROWS[0]["title"], ("P1",), 2)
    assert [row.is_open for row in data.rows] == [False, True, False]


@quick
@given(st.lists(_TITLES, max_size=4), st.sampled_from(list(SHAPES)), st.integers(1, 99))
def test_it_does_not_matter_where_the_chunks_end(save, titles, shape, chunk):
    rows = [issue(n, title=t, locked=False, score=-1.5e-7) for n, t in enumerate(["", *titles])]
    with patch.object(stream, "CHUNK_CHARS", chunk):
        assert dumps.read(save(SHAPES[shape](rows))).rows == [read_row(row) for row in rows]


def test_an_array_that_is_cut_anywhere_is_refused(save):
    text = json.dumps([as_gh(row, "number", "createdAt") for row in ROWS[:2]])
    for end in range(len(text)):
        with pytest.raises(InvalidInput, match=r"cut off|empty"):
            dumps.read(save(text[:end]))


_ODD = [None, True, -1, 1.5, 10**30, "", "x", "\ud800", "9999-12-31T23:59-05:00", [], [None], [[]]]
_ODD += [{}, {"nodes": 1}, {"name": 1}, [{"name": 1}], {"login": []}, {"merged_at": 1}]


async def test_any_value_in_any_field_gives_a_report_or_names_the_row(save):
    fields = {*ROWS[0], *as_gh(ROWS[0]), "closedByPullRequestsReferences", "repository"}
    for field in sorted(fields | {"pull_request", "closed"}):
        for value in _ODD:
            try:
                row = read_row(ROWS[0] | {field: value})
            except ValueError as error:
                assert str(error).startswith("has ")
            else:
                assert (row.number, row.created_at.year) == (1, 2026)
                f"{row.title}{row.reason}{row.closer}{row.labels}".encode()


@quick
@given(st.integers(0, 1_500), st.binary(max_size=3), st.integers(0, 3), st.booleans())
def test_damage_gives_issues_or_our_own_error(save, at, junk, lost, is_packed):
    data = (gzip.compress if is_packed else bytes)(json.dumps(ROWS).encode())
    at %= len(data)
    try:
        assert len(dumps.read(save(data[:at] + junk + data[at + lost :])).rows) == len(ROWS)
    except MidwatchError as error:
        assert "issues.json" in str(error)


@pytest.mark.parametrize(
    ("content", "said"),
    [
        (" \n", "is empty"),
        ("12\tOPEN\tIt broke\n", r"line 1: expected issues as JSON.*OPEN"),
        ("[1]", "expected issues"),
        (SHAPES["lines"]([ROWS[0], {"number": 7}]), r"row 2 \(line 3, #7\) has no created_at"),
        ([issue(7, created_at="1/2/2026")], "#7.* has created_at '1/2/2026', and not a time"),
        ([issue(7, state="pending")], "neither open nor closed"),
        ({"items": [None]}, "row 1 .* is None"),
        ('[\n{"number": 1,\n"title": oops, "body": "and much more"}]', "line 3: not JSON"),
        ({"message": "Not Found", "status": "404"}, "an error from GitHub: Not Found"),
        ('[{"title": "é"}]'.encode("cp1252"), "Save it as UTF-8"),
        (gzip.compress(json.dumps(ROWS).encode())[:-9], "cut-off gzip"),
        ('{"a":' * 500_000, "nested too deeply"),
    ],
    ids=range(12),
)
def test_a_fault_is_named(save, content, said):
    with pytest.raises(InvalidInput, match=said):
        dumps.read(save(content))


def test_each_limit_is_held(save, monkeypatch):
    with (huge := save("")).open("wb") as file:
        file.truncate(stream.MOST_BYTES + 1)
    with pytest.raises(TooLarge, match="2,000,000,000 bytes"):
        dumps.read(huge)
    for module, limit, content, said in (
        (issues, "MOST_ROWS", [ROWS[1]] * 101, "100 rows"),
        (stream, "MOST_ARRAYS", "[]" * 101, "100 arrays"),
        (stream, "MOST_BYTES", gzip.compress(b" " * 999), "unpacks to more than 100"),
        (stream, "MOST_OBJECT_CHARS", '{"a": "' + "x" * 999, "longer than 100"),
    ):
        with patch.object(module, limit, 100), pytest.raises(InvalidInput, match=said):
            dumps.read(save(content))


async def test_pull_requests_and_repeats_are_not_issues(project):
    rows = [issue(1, 0, 5), issue(1, 0), issue(2, pull_request=None), pull(3), as_gh(pull(4))]
    rows += [
        issue(5, 0, 1),
        issue(5, 0, updated=2),
        as_gh(issue(2), "number", "createdAt", "state"),
    ]
    found = await project(rows)
    assert (found.opened, found.closed, found.open) == (3, 1, 2)
    assert (found.pull_requests_left_out, found.repeats_left_out) == (2, 3)


async def test_rows_without_numbers_are_counted_and_not_cited(project):
    rows = [issue(1, 0, 1), issue(2, 0, None, "P0"), issue(3, 0, None, "P0")]
    found = await project([as_gh(row, "createdAt", "closedAt", "labels") for row in rows])
    assert (found.opened, found.closed) == (3, 1) and "no-numbers" in codes(found)
    assert (found.urgent["P0"].count, found.cited()) == (2, [])
    found = await project(
        [as_gh(row, "createdAt", "closedAt", "labels", "url") for row in rows * 2]
    )
    assert (found.opened, numbers(found.cited())) == (3, [2, 3])


async def test_repositories_do_not_collide_by_number(project):
    found = await project([issue(1), issue(1, repo="acme/other"), issue(1, repo="ACME/Agent")])
    assert (found.opened, found.repos) == (2, ["acme/agent", "acme/other"])
    unnamed = [as_gh(issue(1, opened), "number", "createdAt") for opened in (0, 1, 1)]
    assert (await project(unnamed)).opened == 2


@pytest.mark.parametrize("count", [29, 30, 100, 101, 1_000])
def test_a_round_number_of_rows_may_be_a_cap(save, count):
    rows = [
        issue(1, 0, 1),
        pull(2),
        *({"number": n, "createdAt": day(0)} for n in range(count - 2)),
    ]
    assert codes(dumps.read(save(rows))) == ({"capped"} if count % 10 == 0 else set())


@pytest.mark.parametrize(
    ("content", "code"),
    [
        ({"total_count": 3, "incomplete_results": True, "items": ROWS}, "incomplete-search"),
        ({"total_count": 4_000, "incomplete_results": False, "items": ROWS}, "capped"),
        (json.dumps(ROWS) + '{"message": "API rate limit exceeded"}', "interrupted"),
        ([issue(1)], "no-closed-issues"),
        ([issue(1, 0, 1)], "no-open-issues"),
        ([], "no-issues"),
        ([issue(4_512), issue(4_511, 0, 1)], "starts-late"),
        ([issue(n % 30) for n in range(33)], "capped"),
    ],
    ids=range(8),
)
async def test_other_signs_of_a_partial_dump(report, save, content, code):
    found = await report(save(content))
    assert found.partial and code in codes(found.projects[0])
