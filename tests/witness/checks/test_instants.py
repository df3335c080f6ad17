import time
from datetime import UTC, date, datetime, timedelta, timezone
from decimal import Decimal

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from midwatch.witness.checks import instants

S = 1_800_000_000  # 2027-01-15 08:00 UTC


@pytest.mark.parametrize(
    "stored",
    [
        *(S * unit for unit in (1, 10**3, 10**6, 10**9)),
        *(float(S), S * 1e9, Decimal(S), f" {S}\n", f"{S}000", f"{S}.0", str(S).encode()),
        2_461_420.833_333_333_3,
        20270115080000,
        "2027-01-15T08:00:00Z",
        "2027-01-15t08:00:00.000000000z",
        "2027-01-15 08:00:00",
        "2027-01-15 08:00",
        "2027/01/15 08:00:00",
        "2027-01-15 08:00:00 UTC",
        "2027-01-15 17:00:00+09",
        "2027-01-15T02:30:00.000-05:30",
        "2027-01-15 09:00:00 +0100",
        "2027-01-15 09:00:00.0 +0100 CET m=+12.5",
        "2027-01-15T09:00:00+01:00[Europe/Berlin]",
        "20270115T080000Z",
        "Fri, 15 Jan 2027 08:00:00 GMT",
        "Fri Jan 15 08:00:00 2027",
        "Fri, 15 Jan 2027 03:00:00 EST",
        "Friday, 15-Jan-27 08:00:00 GMT",
        "Fri, 15 Jan 2027 09:00:00 +0100 (CET)",
        "Fri Jan 15 12:00:00 AM PST 2027",  # date
        "Fri 15 Jan 08:00:00 UTC 2027",
        "Fri Jan 15 09:00:00 2027 +0100",  # git
        "Fri 2027-01-15 08:00:00 UTC",  # systemd
        "Fri Jan 15 2027 13:30:00 GMT+0530 (India Standard Time)",  # JavaScript
        "Friday, January 15, 2027 8:00:00\u202fAM",  # PowerShell
        "15/Jan/2027:09:00:00 +0100",  # access logs
        "15 Jan 2027 5:00 pm +09:00",
        "15.01.2027 08:00",
        "2027/1/15 8:00",
        "2027年1月15日 16:00 GMT+8",
        "20270115_080000",
        "20270115-080000",
        "20270115 09:00:00 GMT+0100",
        "15 Jan 2027 09:00:00, +0100",
        "15 Jan 2027 09:00:00 +01:00:00",
        "Fri Jan 15 08:00:00 Coordinated Universal Time 2027",  # %Z on Windows
        "15 Jan 2027 8:00 AM W. Europe Standard Time",
        "20270115T090000 +0100",
        "20270115T080000 UTC",
        '"2027-01-15T08:00:00Z"',  # jq
        *(f"2027-01-15{mark}08:00:00" for mark in ",./@|-"),
        "2027/01/15-08:00:00",
        "2027-01-15-08.00.00.000000",  # Db2
        "2027-01-15 08:00:00:000",  # SQL Server
        "Fr, 15 Jan 2027 8:0:0",
        "ven., 15 Jan 2027 08.00",
        "Jan 15, 27 08:00",
        "Jan-15-2027 08:00",
        "2027/01/15 080000",
        "Fri Jan 15 04:00:00 AST 2027",
        "Fri Jan 15 08:00:00 UTC 27",
        "Fri, 15 Jan 2027 08:00:00 GMT (UTC)",
        "Fri, 15 Jan 2027 09:00:00 +01:00 CET",
        "Fri, 15 Jan 2027 09:00:00 +0100 (Europe (west))",
        "Fri, 15 Jan 2027 09:00:00 Europe/Paris",
        datetime(2027, 1, 15, 8, tzinfo=UTC),
    ],
)
def test_an_instant_is_read_however_it_is_stored(stored):
    assert instants.readings_ms(instants.parse(stored), UTC) == [S * 1000]


@pytest.mark.parametrize("stored", ["2027-01-15", 20270115, date(2027, 1, 15)])
def test_a_date_is_its_midnight(stored):
    assert instants.readings_ms(instants.parse(stored), UTC) == [(S - 8 * 3600) * 1000]


@pytest.mark.parametrize(
    "stored",
    [
        0,
        42,
        -S,
        True,
        "",
        "never",
        "08:00",
        "01/02/2027",
        "15/01/2027",
        "Jan 15 08:00:00",
        "15 Jan 08:00:00",
        "2027-01-15 08:30.5",
        "2027-01-15 08:00 Nowhere/Land",
        "2027-01-15 13:00 PM",
        "15 Jan 2027 08:00 failed",
        "15 Jan 2027 08:00 last time",
        "15 Mai 2027",
        "2027-13-01",
        float("nan"),
        1e300,
        b"\xff",
    ],
)
def test_what_is_no_instant_is_not_guessed_at(stored):
    assert instants.parse(stored) is None


def test_a_zones_name_is_this_machines_first_and_otherwise_may_be_none(monkeypatch):
    monkeypatch.setattr(time, "tzname", ("CST", "CST"))
    monkeypatch.setattr(time, "timezone", -8 * 3_600)
    assert instants.parse("Fri Jan 15 16:00:00 CST 2027").timestamp() == S
    for name in ("CET", "MEZ", "WIB"):
        assert instants.parse(f"Jan 15 09:00:00 {name} 2027").isoformat() == "2027-01-15T09:00:00"


DATES = "%Y-%m-%d", "%Y/%m/%d", "%d.%m.%Y", "%a, %d %b %Y", "%A, %B %d, %Y", "%d-%b-%Y"


@settings(max_examples=40)
@given(
    st.datetimes(datetime(1000, 1, 1), datetime(9000, 1, 1)),  # noqa: DTZ001
    st.sampled_from(DATES),
    st.sampled_from([" %H:%M:%S.%f", " %I:%M:%S.%f %p"]),
    st.sampled_from(["%z", " %z", " GMT%z", " %Z"]),
    st.integers(-14 * 60, 14 * 60),
)
def test_whatever_is_written_is_read_back(at, day, clock, zone, ahead):
    at = at.replace(tzinfo=timezone(timedelta(minutes=ahead)))
    assert instants.parse(at.strftime(day + clock + zone)) == at


@given(st.text() | st.floats() | st.integers() | st.datetimes().map(str))
def test_whatever_is_read_can_be_placed(stored):
    found = instants.parse(stored)
    assert found is None or len(instants.readings_ms(found, None)) in (1, 2)
