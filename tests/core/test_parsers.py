"""Properties of the parsers in `core`."""

import re
from contextlib import suppress
from datetime import datetime, timedelta, timezone
from pathlib import Path
from unittest.mock import patch

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from midwatch.core import config, expressions, schedules, secrets, timing, toml
from midwatch.core.errors import ConfigError, InvalidInput
from midwatch.core.expressions import Failed

few = settings(max_examples=20)
FILE = Path("a.toml")
NOW_MS = 1_800_000_000_000


def made_of(*pieces, most=12):
    return st.lists(st.sampled_from(pieces), max_size=most).map("".join)


@few
@given(st.integers(1, 36_500 * 86_400), st.sampled_from(["", " "]))
def test_a_duration_is_the_sum_of_its_parts(seconds, gap):
    parts = (seconds // 86_400, seconds // 3_600 % 24, seconds // 60 % 60, seconds % 60)
    written = gap.join(f"{n}{gap}{unit}" for n, unit in zip(parts, "dhms", strict=True) if n)
    assert config.duration()(written) == seconds


@few
@given(made_of(*"019.,-e smhdM\n\u0663\u00b2", "9" * 400, most=5))
def test_a_duration_or_a_count_is_within_its_bounds_or_is_refused(written):
    for parse, most in ((config.duration(), 36_500 * 86_400), (config.count(1, 99), 99)):
        with suppress(ValueError):
            assert 1 <= parse(written) <= most


class Note(config.Settings, frozen=True):
    said: str


@few
@given(made_of(*"${}a\n\\", "${PATH}"))
def test_any_text_can_be_kept_from_the_environment(said):
    escaped = re.sub(r"\$\{[^}]*\}", r"$\g<0>", said)
    assert config.Table({"said": escaped}, FILE).parse(Note).said == said
    assert config.variables_in(escaped) == []


@few
@given(
    st.lists(st.text("a \u00e9\u0915\U0001f600\u2028", max_size=3), max_size=5),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"]),
    st.sampled_from(["\n", "\r\n", "\r", "\r\r\n"]),
)
def test_a_text_of_several_lines_is_the_same_however_it_is_saved(
    tmp_path_factory, lines, encoding, newline
):
    file = tmp_path_factory.getbasetemp() / "saved.toml"
    file.write_bytes(newline.join(["said = '''", *lines, "'''"]).encode(encoding))
    assert toml.read_toml(file) == {"said": "".join(f"{line}\n" for line in lines)}


@few
@given(made_of(*"a=\"'[]{}.,:#\\\n\r 1\0\u201c\u2028", "2026-13-01", "True", "\\ud800"))
def test_bad_toml_is_a_config_error_that_names_its_file(text):
    try:
        toml.parse(text, FILE)
    except ConfigError as error:
        assert str(error).startswith("a.toml: ")


_FIELD = st.sampled_from(["*", "*", "1", "2"]) | made_of(
    *"*0125-/,L#W?\u00b2\u0663", "31", "mon", "FEB", most=4
)
_ZONE = st.sampled_from(["UTC", "America/New_York", "Australia/Lord_Howe", "Europe", "../a", "\0"])


@few
@given(st.lists(_FIELD, min_size=5, max_size=6).map(" ".join), _ZONE)
def test_a_cron_that_is_taken_moves_forwards_and_can_be_traced_back(cron, zone):
    with suppress(InvalidInput):
        found = schedules.when(schedules.Schedule(name="a", cron=cron, timezone=zone))
        first = found.following(NOW_MS)
        second = found.following(first)
        assert NOW_MS < first < second
        assert (found.latest(first, second - 1), found.latest(first, second)) == (first, second)


@few
@given(st.integers(10**9, 3 * 10**10), st.integers(-14 * 60, 14 * 60), st.sampled_from("T "))
def test_a_time_with_an_offset_is_its_instant_in_any_zone(seconds, offset, between):
    at = datetime.fromtimestamp(seconds, timezone(timedelta(minutes=offset)))
    assert timing.moment(at.isoformat(between), "Asia/Tokyo") == seconds * 1000


_VALUE = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | made_of(*"a\0\ud800\u00e9", most=3),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from("a\0"), inner),
    max_leaves=4,
)
_SOURCE = st.recursive(
    st.sampled_from(["x", "x.a", "x[0]", "x['']", "1", "0", "'('", "b'\\xff'", "'\\x00'", "null"]),
    lambda inner: st.builds(
        str.format,
        st.sampled_from(
            [
                *("{} == {}", "{} / {}", "{}[{}]", "[{}, {}]", "{{{}: {}}}", "{} {}", "{} // {}"),
                *("{}.matches({})", "{}.exists(y, y == {})", "{}.substring({})", "{}.split({})"),
                *("string({})", "int({})", "timestamp({})", "duration({})", "type({})", "has({})"),
            ]
        ),
        inner,
        inner,
    ),
    max_leaves=4,
)


@few
@given(_SOURCE, _VALUE)
def test_an_expression_that_compiles_gives_a_value_or_a_reason_and_never_raises(source, value):
    try:
        compiled = expressions.expression(source, {"x": object})
    except ValueError as error:
        assert type(error) is ValueError
        return
    outcome = compiled.evaluate({"x": value})
    assert not isinstance(outcome, Failed) or outcome.reason
    assert "\n" not in compiled.explain(outcome, {"x": value})


@few
@given(made_of(*'x \n\t"\u00e9', most=4), made_of(*"a :/@\n", "Bearer ", "." * 95))
def test_no_part_of_a_secret_is_shown_wherever_the_text_is_cut(middle, before):
    with patch.object(secrets, "_known", frozenset()):  # or one example's would hide the next's
        said = before + secrets.Secret(f"\u01c2\u01c2\u01c2{middle}\u01c2\u01c2\u01c2") + "."
        shown = secrets.recordable(said, 100), secrets.excerpt(said), expressions.show([said])
    assert "\u01c2" not in "".join(shown)


@pytest.mark.parametrize(
    ("typed", "zone"),
    [
        ("2027-03-01 14:30:00 UTC", None),
        ("2027-03-01t14:30z", None),
        ("2027-03-01 15:30 +01:00", None),
        ("20270301T1430", "utc"),
        ("2027-03-01_14:30", "UTC"),
        ("2027-W09T14:30", "UTC"),
        ("2027-03-01 09:30", "america/new york"),
    ],
)
def test_a_time_is_read_as_people_type_it(typed, zone):
    assert timing.written(timing.moment(typed, zone)) == "2027-03-01 14:30:00 UTC"


@pytest.mark.parametrize("rest", ["T09.30", "+01:00", "-05", " 09:00p+01:00", "T09:00+01:75"])
def test_a_time_that_would_be_taken_for_another_is_refused(rest):
    with pytest.raises(ValueError, match="is not a time"):
        timing.moment("2027-03-01" + rest, "UTC")
