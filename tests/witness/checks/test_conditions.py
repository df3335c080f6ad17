import subprocess
import sys
from datetime import UTC, datetime
from decimal import Decimal

import pytest

from midwatch.core.expressions import Failed, condition, expression
from midwatch.core.secrets import Secret
from midwatch.witness.checks import conditions

VARIABLES = {"status": int, "body": str, "json": object, "now": datetime}


def objection(source, **values):
    return condition(source, VARIABLES).objection(values)


@pytest.mark.parametrize(
    ("source", "said"),
    [
        ("staus == 200", "unknown variable 'staus'. Did you mean 'status'"),
        ("body == Welcome", "Put text in quotes"),
        ("status == 200 and true", "written with ==, &&"),
        ("status = 200", "at column 8"),
        ("body.contain('x')", "no function 'contain'"),
        ("status == '200'", "int, string"),
        ("status", "gives int, not true or false"),
        (" ", "1 to 10,000 characters"),
        ("(" * 4000 + "true" + ")" * 4000, "recursion"),
    ],
    ids=lambda text: text[:30],
)
def test_a_mistake_is_named_when_it_is_compiled(source, said):
    with pytest.raises(ValueError, match=said):
        condition(source, VARIABLES)


def test_a_false_condition_shows_the_values_that_it_names_and_no_others():
    said = objection(
        "json.items[1]['n'] > status && json.tag != 'body'",
        json={"items": [{}, {"n": 3}], "tag": "x", "other": "unrelated"},
        status=5,
        body="unrelated",
    )
    assert said.endswith("""is false: json.items[1]['n'] = 3, status = 5, json.tag = "x\"""")


def test_a_missing_key_fails_and_shows_what_is_there():
    said = objection("json.a.cuont != 0", json={"a": {"count": 1}})
    assert "could not be worked out" in said
    assert 'json.a = {"count": 1}' in said


@pytest.mark.parametrize("value", [1, "true", None, [True]])
def test_only_true_passes(value):
    assert "not true or false" in objection("json", json=value)
    assert objection("json", json=True) is None


def test_what_is_shown_is_bounded_and_holds_no_secret():
    secret = Secret('qu"oted-password')
    said = objection("size(json) == 0", json=[f"the {secret} " + "x" * 10_000] * 5_000)
    assert "oted-pass" not in said and "[secret]" in said
    assert len(said) < 400


def test_values_that_the_runtime_would_cut_or_refuse_are_read_whole():
    assert objection("body.contains('error')", body="fine\0error\udc80") is None
    odd = {"at": datetime(2027, 1, 1, tzinfo=UTC), "n": Decimal("2.5"), "big": 2**70, "t": (1,)}
    source = "timestamp(json.at) < now && json.n > 2 && json.big > 1 && json.t == [1]"
    assert objection(source, json=odd, now=datetime(2027, 1, 2, tzinfo=UTC)) is None


def test_runaway_inputs_are_errors_and_not_exceptions():
    assert "10,000 steps" in objection("json.all(n, n >= 0)", json=list(range(20_000)))
    nested = []
    for _ in range(5_000):
        nested = [nested]
    assert "nested too deeply" in objection("size(json) == 1", json=nested)


def test_a_variable_that_could_not_be_had_fails_only_what_needs_it():
    values = {"json": Failed("it is not JSON"), "status": 404}
    assert expression("json.a", VARIABLES).evaluate(values) == Failed("it is not JSON")
    assert objection("status == 404 || json.a", **values) is None


@pytest.mark.parametrize(
    ("source", "capped"),
    [
        ("value > 0", False),
        ("0 < value", False),
        ("value != 0", False),
        ("row.n >= 1", False),
        ("value > 0 && value < 100", True),
        ("100 > value", True),
        ("value * 2 < 10", True),
        ("row.n <= 5", True),
    ],
)
def test_only_an_upper_bound_caps_a_number(source, capped):
    expect = conditions.parser({"value": object, "row": object})(source)
    assert conditions.caps(expect, "row") is capped


def test_the_runtime_is_not_loaded_until_an_expression_needs_it():
    code = "import sys, midwatch.witness.checks.sql; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert "midwatch.core.expressions" in loaded
    assert not {"cel_expr_python", "psycopg"} & set(loaded)
