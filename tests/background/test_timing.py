import random
from itertools import pairwise

import pytest

from midwatch.core.timing import Timing
from tests.background.support import ms

HOUR = 3_600_000


def occurrences(timing, after, count):
    found = [ms(after)]
    for _ in range(count):
        found.append(timing.following(found[-1]))
    return found[1:]


def new_york(cron):
    return Timing(cron, "America/New_York")


def test_case_28_nine_stays_nine_across_daylight_saving():
    assert occurrences(new_york("0 9 * * *"), "2027-03-13T00:00-05:00", 2) == [
        ms("2027-03-13T09:00-05:00"),
        ms("2027-03-14T09:00-04:00"),
    ]


def test_case_28_the_hour_that_autumn_repeats_fires_once():
    timing = new_york("30 1 * * *")
    assert occurrences(timing, "2027-11-07T00:00-04:00", 2) == [
        ms("2027-11-07T01:30-04:00"),
        ms("2027-11-08T01:30-05:00"),
    ]
    assert timing.following(ms("2027-11-07T01:10-05:00")) == ms("2027-11-08T01:30-05:00")


def test_case_28_a_time_that_spring_leaves_out_fires_as_the_clocks_go_forward():
    assert occurrences(new_york("30 2 * * *"), "2027-03-14T00:00-05:00", 2) == [
        ms("2027-03-14T03:00-04:00"),
        ms("2027-03-15T02:30-04:00"),
    ]


@pytest.mark.parametrize("night", ["2027-03-14T00:00-05:00", "2027-11-07T00:00-04:00"])
def test_case_28_intervals_last_real_hours(night):
    for timing, gap in ((Timing(every_ms=2 * HOUR), 2 * HOUR), (new_york("0 * * * *"), HOUR)):
        assert {b - a for a, b in pairwise(occurrences(timing, night, 5))} == {gap}


def test_the_latest_occurrence_is_the_one_that_stepping_reaches():
    chance = random.Random(9)
    timings = [new_york(cron) for cron in ("*/20 * * * *", "30 1 * * *", "0 9 * * 1-5")]
    for timing in [*timings, Timing(every_ms=7 * HOUR)] * 10:
        steps = occurrences(timing, "2027-11-05T00:00Z", chance.randint(2, 30))
        assert timing.latest(steps[0], chance.randrange(*steps[-2:])) == steps[-2]
