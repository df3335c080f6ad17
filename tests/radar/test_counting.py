"""The figures, against cases worked by hand and a naive count."""

import os
from datetime import timedelta, timezone

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from midwatch.core.errors import InvalidInput
from midwatch.radar import rules
from midwatch.radar.counting import Question, count
from midwatch.radar.issues import Data
from midwatch.radar.rows import read_row
from midwatch.radar.window import Window, periods
from tests.radar.conftest import codes, numbers
from tests.radar.rows import START, as_gh, day, issue, pull, user

RULES = rules.load()
LINKS = "closedByPullRequestsReferences"
_DAYS = st.integers(0, 70)
_LIVES = st.tuples(_DAYS, st.none() | _DAYS, _DAYS, st.integers(-12, 12), st.booleans())


@settings(max_examples=40)
@given(st.lists(_LIVES, max_size=12), _DAYS, _DAYS, st.sampled_from(["day", "week", "month"]))
def test_the_counts_equal_a_naive_count(lives, since, length, step):
    rows, kept, until = [], [], since + length + 1
    for number, (opened, took, idle, offset, is_pull) in enumerate(lives):
        closed = None if took is None else opened + took
        updated = (opened if closed is None else closed) + idle
        local = (START + timedelta(opened)).astimezone(timezone(timedelta(hours=offset)))
        make = pull if is_pull else issue
        rows.append(make(number, opened, closed, updated=updated, created_at=local.isoformat()))
        kept += [] if is_pull else [(opened, 999 if closed is None else closed, updated)]
    window = Window(START + timedelta(since), START + timedelta(until))
    data = Data(name="", rows=list(map(read_row, rows)), taken_at=START + timedelta(300))
    found = count(data, Question(window, window, step, RULES, 3))
    for flow in (found, *found.periods):
        inside = range((flow.since - START).days, (flow.until - START).days)
        still = [life for life in kept if life[0] < inside.stop <= life[1]]
        assert flow.opened == sum(opened in inside for opened, _, _ in kept)
        assert flow.closed == sum(closed in inside for _, closed, _ in kept)
        assert flow.ratio == (flow.opened / flow.closed if flow.closed else None)
        assert flow.open_at_end == len(still)
        assert flow.new_or_active == sum(a in inside or c in inside for a, _, c in still)
    assert sum(period.opened for period in found.periods) == found.opened
    assert sum(period.closed for period in found.periods) == found.closed
    assert sum(filter(None, found.closures.by_kind.values())) == found.closed


async def test_the_window_is_in_utc_and_leaves_out_its_end(project):
    rows = [
        issue(1, -9, 0),  # opened before, closed on the first instant
        issue(2, 0, 7),  # closed on the first instant after
        issue(3, created_at="2026-11-08T00:59:59+01:00"),
        issue(4, created_at="2026-11-07T19:00:00-05:00"),
        issue(5, 1, closed_at=day(2), state_reason="reopened"),
    ]
    found = await project(rows, since="2026-11-01", until="2026-11-08")
    assert (found.opened, found.closed, found.ratio, found.open) == (3, 1, 3.0, 3)
    assert "past-window" in codes(found)


async def test_without_a_window_every_event_counts(report, save):
    found = await report(save([issue(1, -400, 3), issue(2, 3)]))
    assert (found.opened, found.closed, found.step, found.partial) == (2, 1, "month", False)
    assert found.taken_at == START + timedelta(3)
    assert (found.projects[0].last_day.new_or_active, found.projects[0].last_day.closed) == (1, 1)


async def test_no_period_is_shown_past_the_data(project):
    found = await project([issue(1, 0, 1), issue(2, 2)], since="1970-01-01", until="2999-01-01")
    assert [period.opened for period in found.periods] == [1, 0, 1]
    assert found.partial and "ends-early" in codes(found)


async def test_a_fresh_copy_of_an_old_dump_does_not_pass_for_a_quiet_project(project, save):
    os.utime(path := save([issue(1, 0, 1), issue(2)]), (START.timestamp() + 90 * 86_400,) * 2)
    assert "quiet-end" in codes(await project(path, until=day(30)))
    assert (await project(path, since=day(30))).partial


@pytest.mark.parametrize(
    "window",
    [{"since": "01/02/2026"}, {"until": "2026-11-01 09.30"}, {"since": "1d", "until": "2d"}],
)
async def test_a_bad_window_is_refused(project, window):
    with pytest.raises(InvalidInput, match=f"--{next(iter(window))} must"):
        await project([], **window)


async def test_a_far_year_means_no_bound(project):
    found = await project([issue(1, 0, 1)], since="0001-01-01T00:00+01:00", until="9999-12-31")
    assert (found.opened, found.closed) == (1, 1)


def test_periods_follow_the_calendar():
    def starts(days, step):
        span = Window(START + timedelta(3.5), START + timedelta(days))
        return [f"{period.since:%m-%d}" for period in periods(span, step)]

    assert starts(16, "week") == ["11-04", "11-09", "11-16"]
    assert starts(125, "month") == ["11-04", "12-01", "01-01", "02-01", "03-01"]
    assert starts(125, "year") == ["11-04", "01-01"]


@pytest.mark.parametrize(
    ("kind", "labels", "fields"),
    [
        ("fixed", ["stale"], {LINKS: [{"number": 9}], "closed_by": user("merger[bot]")}),
        ("completed", [], {LINKS: [{"state": "CLOSED"}]}),
        ("completed", [], {LINKS: [{"state": "OPEN"}]}),
        ("completed", ["stale"], {"closed_by": user("abbot")}),
        ("completed", ["no-stale"], {}),
        ("stale", ["lifecycle/Stale"], {}),
        ("stale", ["stale"], {"closed_by": user("sweep[bot]"), "state_reason": "not_planned"}),
        ("bot", [], {"closed_by": {"login": "sweep", "type": "Bot"}}),
        ("bot", [], {"closed_by": user("ci-robot")}),
        ("not_planned", [], {"state_reason": "NOT_PLANNED", LINKS: [{"number": 9}]}),
        ("duplicate", ["stale"], {"state_reason": "duplicate"}),
        ("duplicate", ["duplicate"], {}),
        ("unknown", [], {"state_reason": None}),
    ],
)
async def test_bots_and_staleness_are_apart_from_fixes(project, kind, labels, fields):
    found = await project([issue(1, 0, 1, *labels, **fields)])
    assert [name for name, n in found.closures.by_kind.items() if n] == [kind]


async def test_what_a_dump_leaves_out_is_unknown_and_not_zero(project):
    rows = [issue(1, 0, 1), issue(2, 0, None, "P0")]
    found = await project(rows)
    kinds = found.closures.by_kind
    assert (kinds["bot"], kinds["fixed"], kinds["stale"], kinds["completed"]) == (None, None, 0, 1)
    assert (found.urgent["P0"].without_fix, found.urgent["P0"].fix_unknown) == (None, 1)
    assert codes(found) == {"no-closers", "no-links", "unmarked"}

    found = await project([as_gh(row, "number", "createdAt", "state") for row in rows])
    assert (found.opened, found.open, found.partial) == (2, 1, True)
    assert {found.closed, found.ratio, found.new_or_active, found.open_at_end} == {None}
    assert {found.closures, found.urgent, found.awaiting_decision, found.classes} == {None}
    assert found.most_discussed is None

    found = await project([as_gh(row, "number", "createdAt") for row in rows])
    assert (found.open, found.closed) == (None, None) and "no-state" in codes(found)


async def test_labels_that_the_rules_do_not_know_give_unknown_and_not_zero(project):
    await project([issue(1, 0, None, "on fire")])
    found = await project([issue(1, 0, None, "on fire"), issue(2, 1)])
    assert (found.urgent, found.awaiting_decision, found.change.urgent) == (None, None, None)
    assert "unmarked" in codes(found)
    found = await project([issue(1, 0, 1, "P1", "needs-decision"), issue(2)])
    assert (found.urgent["P0"].count, found.awaiting_decision.count) == (0, 0)
    assert "unmarked" not in codes(found)


@pytest.mark.parametrize(
    ("links", "reason", "fix"),
    [
        ([{"state": "MERGED"}], None, "linked"),
        ([{"state": "MERGED"}], "reopened", "none"),
        ([{"state": "MERGED"}, {"state": "OPEN"}], "reopened", "linked"),
        ([{"number": 2}], "reopened", "unknown"),
        (None, "reopened", "unknown"),
        ([None, {"state": "CLOSED"}], None, "unknown"),
    ],
)
async def test_a_fix_that_failed_or_is_hidden_is_not_counted_on(project, links, reason, fix):
    rows = [issue(1, 0, None, "P0", state_reason=reason, **{LINKS: links})]
    rows += [pull(2, 0, 1, merged=True, body="Fixes #1")] if reason else []
    found = await project([*rows, issue(3, **{LINKS: []})])
    assert found.urgent["P0"].issues[0].fix == fix
    assert not any(LINKS in caveat.detail for caveat in found.caveats)


async def test_urgent_issues_without_a_fix_come_first(project):
    rows = [
        issue(1, 0, None, "P1", **{LINKS: [{"number": 9}]}),
        issue(2, 4, None, "priority: high", "needs-decision", **{LINKS: []}),
        issue(3, 2, None, "p1", "bot:linked-pr-open"),
        issue(4, 3, None, "P1"),
        issue(5, 6, None, "P1"),
        issue(6, 1, None, "P1", "P0"),
        issue(7, 0, 10, "P0", "needs-decision"),
        issue(8, 0, None, "P10"),
        pull(9, body="Fixes #4, and mentions #5"),
        pull(10, 0, 1, body="Closes #5"),
        pull(11, body="Closes #5", repo="acme/other"),
    ]
    found = await project(rows, top=4)
    p1 = found.urgent["P1"]
    assert (p1.count, p1.without_fix, p1.fix_unknown) == (5, 1, 1)
    assert (p1.median_age_days, p1.oldest_days) == (7, 10)
    fixes = [(each.number, each.fix) for each in p1.issues]
    assert fixes == [(2, "none"), (5, "unknown"), (1, "linked"), (3, "claimed")]
    assert numbers(found.urgent["P0"].issues) == [6]
    assert numbers(found.awaiting_decision.issues) == [2]


async def test_the_most_discussed_were_open_in_the_window(project):
    rows = [issue(1, 0, 1, comments=99), issue(2, 0, 5, comments=7), issue(3, 0, comments=8)]
    found = await project([*rows, issue(4), pull(5, comments=50)], since=day(2))
    assert numbers(found.most_discussed) == [3, 2]


async def test_a_class_has_its_density_and_its_time_to_fix(project):
    rows = [issue(n, 0, n, title="Gateway HANGS after upgrading") for n in (1, 2, 9)]
    rows += [
        issue(10, 0, 30, "stale", title="It hangs"),
        issue(11, -50, title="网关卡死了"),
        issue(12, title="Change the changelog"),
        issue(13, 0, None, "enhancement", title="Warn when it hangs"),
        issue(14, 0, 4, "impact:message-loss", state_reason=None),
        issue(15),
        pull(16, 0, 4, merged=True, body="resolves: #14"),
    ]
    classes = (await project(rows, since=day(0))).classes
    assert " ".join(classes) == "delivery state blocking upgrade clock cost platform"
    blocking = classes["blocking"]
    assert (blocking.opened, blocking.density, blocking.open, blocking.fixed) == (4, 0.5, 1, 3)
    assert (blocking.median_days_to_fix, blocking.p90_days_to_fix) == (2, 9)
    assert (classes["upgrade"].opened, classes["delivery"].median_days_to_fix) == (3, 4)
    assert (classes["cost"].opened, classes["cost"].median_days_to_fix) == (0, None)
