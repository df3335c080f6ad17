from datetime import UTC, date, datetime
from decimal import Decimal

import pytest
from hypothesis import given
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
        "2027-13-01",
        float("nan"),
        1e300,
        b"\xff",
    ],
)
def test_what_is_no_instant_is_not_guessed_at(stored):
    assert instants.parse(stored) is None


@given(st.text() | st.floats() | st.integers() | st.datetimes().map(str))
def test_whatever_is_read_can_be_placed(stored):
    found = instants.parse(stored)
    assert found is None or len(instants.readings_ms(found, None)) in (1, 2)
