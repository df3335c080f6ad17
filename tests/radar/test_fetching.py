"""Against the imitation of GitHub, on the simulated clock."""

import os

import pytest
from aiohttp import web

from midwatch.core.errors import ConfigError, NotFound, Unavailable
from midwatch.radar import cache
from tests.radar.conftest import codes
from tests.radar.github import TOKEN, FakeGitHub, refusal
from tests.radar.rows import day, issue, pull, stamp
from tests.support.server import drop


@pytest.fixture
def three_pages(github):
    github.page_rows = 2
    github.add(*(issue(n, n, n + 1 if n % 2 else None) for n in range(1, 6)), pull(6, 6))
    return github


def figures(project):
    return project.opened, project.closed, project.partial


async def test_cursors_go_deeper_than_page_numbers(github, project, told):
    github.add(*((pull if n % 3 else issue)(n, n / 100) for n in range(1, 1_102)))
    found = await project()
    assert figures(found) == (367, 0, False) and found.pull_requests_left_out == 734
    assert found.taken_at == github.now() and found.source == "github"
    assert "acme/agent: 1,101 issues and pull requests are read" in told


async def test_a_server_that_refuses_deep_pages_gives_a_partial_report(github, report):
    github.has_cursors = False
    github.add(*(issue(n) for n in range(1_001)))
    found = await report("acme/agent")
    assert (found.opened, found.partial, found.interrupted) == (1_000, True, True)
    assert "HTTP 422" in found.projects[0].caveats[0].detail


@pytest.mark.parametrize("has_cursors", [True, False])
async def test_rows_that_change_or_shift_between_pages_count_once(
    three_pages, project, has_cursors
):
    github, github.has_cursors = three_pages, has_cursors

    def meanwhile(_):
        github.close(4)
        github.add(issue(7, created_at=stamp(github.now()), updated_at=stamp(github.now())))

    github.script += [None, None, meanwhile]
    assert figures(await project()) == (6, 4, False)


async def test_a_later_run_asks_only_for_updates(three_pages, project, clock):
    await project()
    clock.skip(600)
    three_pages.statuses.clear()
    found = await project()
    assert three_pages.statuses == [304] and found.taken_at == three_pages.now()
    three_pages.close(2)
    assert figures(await project()) == (5, 4, False)
    assert all("since" in request.query for request in three_pages.requests[3:])


async def test_a_window_fetches_only_what_it_needs_and_can_be_widened(github, project):
    github.add(issue(1, 0, 1), issue(2, 0, None, "P0"), issue(3, 0, 20), issue(4, 21))
    found = await project(since=day(10))
    assert (found.issues, found.urgent["P0"].count, *figures(found)) == (3, 1, 1, 1, False)
    assert figures(await project()) == (4, 2, False)


async def test_the_last_day_is_whole_however_short_the_window(github, project, clock):
    github.add(issue(1))
    github.close(1)
    clock.skip(7_200)
    found = await project(since="1h")
    assert (found.closed, found.last_day.closed) == (0, 1)


async def test_a_deleted_issue_leaves_the_cache_within_a_week(three_pages, project, clock):
    await project()
    three_pages.deleted.add(2)
    clock.skip(7 * 86_400 + 1)
    found = await project()
    assert (found.opened, found.change.absent) == (4, 1)


@pytest.mark.parametrize("pages", [0, 1])
async def test_a_weekly_refresh_that_is_cut_short_loses_nothing(three_pages, project, clock, pages):
    first = await project()
    three_pages.deleted.add(2)
    clock.skip(7 * 86_400 + 1)
    three_pages.script += [None] * pages + [lambda _: refusal(429, "Wait", retry_after=3_600)]
    found = await project()
    assert (*figures(found), found.taken_at) == (5, 3, True, first.taken_at)
    found = await project()
    assert (*figures(found), found.taken_at) == (4, 3, False, three_pages.now())


async def test_a_closure_before_the_window_is_not_taken_for_a_deletion(three_pages, project, clock):
    await project(since="1d")
    three_pages.close(2)
    clock.skip(8 * 86_400)
    change = (await project(since="1d")).change
    assert (change.closed, change.absent) == (1, 0)


async def test_one_run_at_a_time_fetches_into_a_cache(three_pages, project, clock, tmp_path):
    with cache.opened(tmp_path / "cache", f"{three_pages.url} acme/agent") as other:
        assert other.claim()
        with pytest.raises(Unavailable, match="Another run is fetching"):
            await project(most_wait_s=3)
        assert three_pages.requests == []

        async def sleep(_):
            other.release()

        clock.sleep = sleep
        assert figures(await project()) == (5, 3, False) and other.claim()
        other.release()


async def test_only_caches_that_are_long_unused_are_dropped(project, save, tmp_path):
    for name in ("a.json", "b.json"):
        await project(save([issue(1)], name))
    own = save("", "cache/own.v1.db")
    for path in own.parent.iterdir():
        os.utime(path, (0, 0))
    assert (await project(save([issue(1), issue(2, 1)], "a.json"))).change.newly_open == 1
    assert own.exists() and len(list(own.parent.iterdir())) == 2


async def test_a_long_limit_stops_the_fetch_and_the_next_run_goes_on(three_pages, project, clock):
    three_pages.remaining = 2
    found = await project()
    assert figures(found) == (3, 2, True) and "GITHUB_TOKEN" in found.caveats[0].detail
    clock.skip(3_600)
    three_pages.requests.clear()
    found = await project()
    assert figures(found) == (5, 3, False) and found.change is None
    assert three_pages.requests[0].query["page"] == "3"


async def test_a_refused_cursor_starts_the_walk_again(three_pages, project, clock):
    three_pages.remaining = 1
    await project()
    clock.skip(3_600)
    three_pages.script.append(lambda _: refusal(422, "Invalid cursor"))
    assert figures(await project()) == (5, 3, False)


async def test_a_reset_is_awaited_by_the_server_s_clock(three_pages, project, clock, told):
    three_pages.remaining, three_pages.skew_s, start = 1, -7_200, clock.monotonic()
    assert figures(await project(most_wait_s=4_000)) == (5, 3, False)
    assert clock.monotonic() - start == 3_601 and three_pages.statuses.count(403) == 1
    assert "GitHub's rate limit is reached; waiting 60 min" in told


@pytest.mark.parametrize(
    ("trouble", "waited_s"),
    [
        (lambda _: refusal(429, "Slow down", retry_after=17), 34),
        (lambda _: refusal(403, "Slow down", retry_after=5), 10),
        (lambda _: refusal(403, "You have exceeded a secondary rate limit"), 180),
        (lambda _: web.Response(status=502, text="<html>"), 3),
        (lambda _: web.Response(text='[{"number"'), 3),
    ],
)
async def test_passing_trouble_is_waited_out(three_pages, project, clock, trouble, waited_s):
    three_pages.script += [None, trouble, trouble]
    start = clock.monotonic()
    assert figures(await project()) == (5, 3, False)
    assert clock.monotonic() - start == waited_s


@pytest.mark.parametrize(
    "trouble",
    [
        drop,
        lambda _: refusal(429, "Slow down", retry_after=0),
        lambda _: web.json_response({"message": "Welcome"}),
        lambda _: web.json_response([{"number": 1}]),
        lambda request: refusal(301, "Moved", Location=request.url),
    ],
)
async def test_with_nothing_read_there_is_no_report(github, project, trouble):
    github.script += [trouble] * 20
    with pytest.raises(Unavailable, match="acme/agent could not be read"):
        await project()


async def test_pages_that_go_round_end(github, project):
    github.script += [
        lambda r: web.json_response([issue(1)], headers={"Link": f'<{r.url}>; rel="next"'})
    ] * 9
    assert figures(await project()) == (1, 0, True)


async def test_in_an_outage_the_cache_is_shown_with_its_own_date(three_pages, report, clock):
    first = await report("acme/agent")
    clock.skip(86_400)
    await three_pages.stop()
    found = await report("acme/agent")
    assert (found.opened, found.taken_at, found.interrupted) == (5, first.taken_at, True)


async def test_a_renamed_repository_is_followed(three_pages, project, monkeypatch):
    monkeypatch.setenv("GH_TOKEN", TOKEN)
    three_pages.old_names.add("acme/old")
    found = await project("acme/old")
    assert (found.name, *figures(found)) == ("acme/agent", 5, 3, False)
    assert codes(found) == {"no-closers", "unmarked"}


async def test_a_wrong_name_or_token_is_the_user_s_to_mend(github, project, monkeypatch):
    with pytest.raises(NotFound, match=r"acme/none \(HTTP 404"):
        await project("acme/none")
    github.script.append(lambda _: refusal(410, "Issues are disabled for this repo"))
    with pytest.raises(NotFound, match="Issues are disabled"):
        await project()
    for token, said in (("an-expired-token", "refused the token"), ("two\nlines", "Copy it")):
        monkeypatch.setenv("GITHUB_TOKEN", token)
        with pytest.raises(ConfigError, match=said):
            await project()


@pytest.mark.parametrize("header", ["Link", "Location"])
async def test_the_token_goes_nowhere_else(github, project, clock, monkeypatch, tmp_path, header):
    monkeypatch.setenv("GITHUB_TOKEN", TOKEN)
    github.add(issue(1))
    async with FakeGitHub(clock) as other:
        url = f"{other.url}/repos/acme/agent/issues"
        link = web.json_response([], headers={"Link": f'<{url}>; rel="next"'})
        github.script += [
            None,
            lambda _: link if header == "Link" else refusal(301, "", Location=url),
        ]
        found = await project()
        assert other.requests == [] and "another server" in found.caveats[0].detail
    assert github.requests[0].headers["Authorization"] == f"Bearer {TOKEN}"
    (kept,) = (tmp_path / "cache").glob("*.db")
    assert TOKEN.encode() not in kept.read_bytes() and not kept.parent.stat().st_mode & 0o077


async def test_a_token_that_is_echoed_is_not_shown(github, project, monkeypatch, told):
    monkeypatch.setenv("GITHUB_TOKEN", TOKEN)
    github.script += [lambda _: refusal(500, f"No such {TOKEN}")] * 4
    with pytest.raises(Unavailable, match="No such") as raised:
        await project()
    assert TOKEN not in f"{raised.value}{told}"


async def test_a_damaged_cache_is_named_and_does_not_stop_the_report(
    three_pages, project, tmp_path
):
    await project()
    (kept,) = (tmp_path / "cache").glob("*.db")
    kept.write_bytes(b"not a database" * 99)
    found = await project()
    assert figures(found) == (5, 3, False) and kept.name in found.caveats[0].detail


@pytest.fixture
def with_links(github, monkeypatch):
    monkeypatch.setenv("GITHUB_TOKEN", TOKEN)
    github.add(*(issue(n, 0, None, "P0") for n in (1, 2)), *(issue(n, 0, 1) for n in range(3, 63)))
    bot = {"__typename": "Bot", "login": "sweep"}
    github.links = {1: ["CLOSED", "OPEN"], 2: ["CLOSED"], 3: ["MERGED"], 6: ["OPEN"]}
    github.closings = {4: {"actor": bot, "closer": {"__typename": "Commit"}}, 5: {"actor": bot}}
    return github


@pytest.mark.parametrize("root", ["", "/api/v3/"])
async def test_a_token_brings_fixes_and_closers(with_links, project, monkeypatch, root):
    monkeypatch.setenv("GITHUB_API_URL", with_links.url + root)
    found = await project()
    kinds = found.closures.by_kind
    assert (kinds["fixed"], kinds["bot"], kinds["completed"]) == (2, 1, 57)
    assert [(i.number, i.fix) for i in found.urgent["P0"].issues] == [(2, "none"), (1, "linked")]
    with_links.links[2] = ["OPEN"]
    with_links.requests.clear()
    again = await project()
    assert again.urgent["P0"].without_fix == 0 and again.closures == found.closures
    assert [request.method for request in with_links.requests] == ["GET", "POST"]


async def test_links_that_were_not_read_are_unknown(with_links, report):
    with_links.remaining = 2
    found = await report("acme/agent")
    assert found.interrupted and "rate limit" in found.projects[0].caveats[0].detail
    with_links.remaining, with_links.has_graphql = 9, False
    found = await report("acme/agent")
    assert not found.interrupted and found.projects[0].urgent["P0"].without_fix is None
    assert {"links-unread", "no-links"} <= codes(found.projects[0])
