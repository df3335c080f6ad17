from contextlib import closing

import apsw
import pytest

from midwatch.core.errors import InvalidInput
from midwatch.radar.report import Shift
from tests.radar.conftest import numbers
from tests.radar.rows import issue

THEN = [issue(1, 0, None, "P0"), issue(2), issue(3), issue(4, 0, 1), issue(5, 0, None, "P1")]
NOW = [issue(1, 0, 5, "P0"), issue(2, 0, None, "P1"), issue(4, updated=5), THEN[4]]
NOW += [issue(6, 5, None, "P0", "needs-decision"), issue(7, 5)]


async def test_the_change_is_from_the_last_snapshot_or_from_a_baseline(project, save):
    assert (await project(THEN)).change is None
    assert (await project(THEN)).change is None
    change = (await project(NOW)).change
    assert (change.open, change.urgent) == (Shift(4, 5), Shift(2, 3))
    assert (change.newly_open, change.closed, change.absent) == (3, 1, 1)
    assert (change.awaiting_decision, numbers(change.newly_urgent)) == (Shift(0, 1), [6, 2])
    assert (await project(NOW)).change == change
    assert (await project(THEN)).change is None
    elsewhere = save(NOW, "now.json")
    assert (await project(elsewhere)).change is None
    assert (await project(elsewhere, baseline=save(THEN))).change == change
    with pytest.raises(InvalidInput, match="other way round"):
        await project(THEN, baseline=elsewhere)


async def test_a_change_from_partial_data_says_so(project):
    await project(THEN[:2])
    assert (await project(THEN)).change.partial
    assert not (await project(NOW)).change.partial


async def test_a_damaged_snapshot_is_named_and_does_not_stop_the_report(project, tmp_path):
    await project(THEN)
    (kept,) = (tmp_path / "cache").iterdir()
    with closing(apsw.Connection(str(kept))) as db:
        db.execute("UPDATE notes SET value = x'00'")
    found = await project(NOW)
    assert (found.opened, found.change) == (6, None) and kept.name in found.caveats[0].detail


async def test_an_edit_of_the_rules_is_no_change(github, project, save, clock):
    github.add(*THEN)
    first = await project()
    clock.skip(86_400)
    change = (await project(rules=save('priorities.top.labels = ["P0"]', "own.toml"))).change
    assert (change.since, change.urgent, change.newly_urgent) == (first.taken_at, Shift(1, 1), [])
