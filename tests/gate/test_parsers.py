"""Whatever a trace or a policy holds, it is read, or is refused in our own words."""

import json
from contextlib import suppress
from pathlib import Path

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from midwatch.core.errors import ConfigError, InvalidInput
from midwatch.gate import audit, cases, policy, traces, transcripts
from tests.gate.test_audit import ANTHROPIC, OPENAI

few = settings(max_examples=20)
POLICY = """
[[rules]]
name = "few"
require = "totals.calls < 2.0 && now > timestamp(0) && history.all(h, h.ok) && call.text == ''"
[totals.calls]
when = "true"
"""
_KEYS = """role content type text tool_calls function name arguments id message messages timestamp
input output response choices reward context simulations tool_messages task_id call_id"""
_ODD = st.sampled_from(
    [
        *(None, True, 0, -1, 10**400, float("inf"), "", "\ud800\0", "{", '{"a": 1e999}'),
        *("assistant", "tool", "user", "text", "tool_use", "function_call", "x_call_output"),
        *("0001-01-01T00:00+14:00", "9999-12-31T23:59-14:00"),
    ]
)
_JSON = st.recursive(
    _ODD,
    lambda inner: (
        st.lists(inner, max_size=2)
        | st.dictionaries(st.sampled_from(_KEYS.split()), inner, max_size=3)
    ),
    max_leaves=4,
)


def tables_in(value):
    if isinstance(value, dict):
        yield value
        value = list(value.values())
    for item in value if isinstance(value, list) else ():
        yield from tables_in(item)


@few
@given(
    st.sampled_from([OPENAI, ANTHROPIC]),
    st.lists(st.tuples(st.integers(0, 20), st.sampled_from(_KEYS.split()), _JSON), max_size=3),
)
def test_a_damaged_trace_is_audited_or_refused(tmp_path_factory, messages, changes):
    run = json.loads(json.dumps({"reward": 1, "messages": messages}))
    tables = list(tables_in(run))
    for place, key, value in changes:
        tables[place % len(tables)][key] = value
    file = tmp_path_factory.getbasetemp() / "damaged.json"
    file.write_text(json.dumps(run))
    with suppress(InvalidInput):
        report = audit.audit(policy.parse(POLICY, file), traces.read(file), 1)
        assert report.rewarded_and_violating <= report.violating <= report.runs
        assert bool(report.violations) == bool(report.violating)
        msgspec.json.encode(report)


_TOML = st.recursive(
    st.sampled_from(
        [
            *("1", "-1", "9" * 400, "inf", "nan", "true", '""', '"a\\u0000"', '"${X}"', '"call"'),
            *("2026-01-01", "09:00:00", "0001-01-01T00:00:00+14:00", "9999-12-31T23:59:00-14:00"),
        ]
    ),
    lambda inner: (
        inner.map("[{}]".format)
        | st.builds("{{{} = {}}}".format, st.sampled_from(["calls", "tool", "type"]), inner)
    ),
    max_leaves=3,
)
_PLACES = [
    *(("", key) for key in policy.Case.__struct_encode_fields__),
    *(("[tools.a]", key) for key in policy.Tool.__struct_encode_fields__),
    *(("[totals.b]\nwhen = 'true'", key) for key in ("add", "per", "period")),
]


@few
@given(st.sampled_from(_PLACES), _TOML)
def test_a_policy_with_an_odd_value_is_tested_or_refused(place, value):
    case = '[[cases]]\nname = "a"\ntool = "a"\nverdict = "deny"'
    with suppress(ConfigError):
        found = policy.parse(f"{POLICY}{case}\n{place[0]}\n{place[1]} = {value}", Path("a.toml"))
        (tried,) = cases.run(found, 1).cases
        assert tried.passed <= (tried.verdict == "deny")


def failing(require, case):
    text = f"""[[rules]]\nname = "a"\nrequire = "{require}"\n[totals.n]\nwhen = "true"
[[cases]]\nname = "c"\ntool = "a"\nverdict = "allow"\n{case}"""
    return [each for each in cases.run(policy.parse(text, Path("a")), 1).cases if not each.passed]


@pytest.mark.parametrize(
    ("case", "said"),
    [
        (f"args = {{ n = {'9' * 400} }}", r"cases\[c\].args: a number"),
        ("context = { at = 0001-01-01T00:00:00+14:00 }", "out of range"),
        ("now = 9999-12-31T23:59:00-14:00", "in the years"),
        ("totals = { n = inf }", "totals.n: must be a number"),
        ("totals = { m = 1 }", "there is no"),
    ],
)
def test_a_case_with_a_value_out_of_range_is_refused_by_name(case, said):
    with pytest.raises(ConfigError, match=said):
        failing("true", case)


def test_the_history_of_a_case_is_as_the_gate_would_have_stored_it():
    history = """history = [{tool = "a", result = '{"id": 2}'}, {tool = "a", state = "unknown"}]"""
    assert not failing("history[0].result.id == 2 && !history[1].ok", history)


@pytest.mark.parametrize("words", ["${", "${HOME}", "${a${b}", "$${a}"])
def test_a_policy_holds_the_words_of_a_shell_just_as_they_are_written(words):
    assert not failing(f"call.args.run == '{words}'", f"args = {{ run = '{words}' }}")
    named = policy.parse(f"[totals.args]\nwhen = \"call.tool == '{words}'\"", Path("a"))
    assert named.tables.totals["args"].when.source == f"call.tool == '{words}'"


def test_a_name_with_a_dot_is_told_to_take_quotes():
    with pytest.raises(ConfigError, match=r'needs quotes: tools\."github\.merge"'):
        policy.parse("[tools.github.merge]\nempty_ok = true", Path("a"))


@pytest.mark.parametrize("at", [1701011200123, 1701011200.123, "2023-11-26T15:06:40.123Z"])
def test_a_traces_time_may_be_a_number(at):
    run = traces.Run("", None, [OPENAI[-1] | {"timestamp": at}], {})
    assert [call.at for call in transcripts.calls(run)] == [1701011200123]
