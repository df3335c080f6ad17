import gzip
import json
from pathlib import Path

import pytest

from midwatch.core.errors import MidwatchError
from midwatch.gate import audit, policy, traces, transcripts
from tests.gate.test_rules import rule
from tests.support.process import midwatch

DATA = Path(__file__).parents[3] / "shared/data"
SILENT = rule("call.text == ''", name="silent")
CHANGES = "call.tool.matches('^(book|cancel|update)_reservation')"
CONFIRMED = rule("user_text.matches('(?i)\\\\\\\\byes\\\\\\\\b')", CHANGES, "confirmed")
LOOKED = rule("history.exists(h, h.ok && h.result.id == 2)", "call.tool == 'cancel_reservation'")


def run(path, rules=SILENT + CONFIRMED + LOOKED):
    return audit.audit(policy.parse(rules, path), traces.read(path), 0)


def call(name, args="{}"):
    return {"id": "same", "type": "function", "function": {"name": name, "arguments": args}}


def use(name, key):
    return {"type": "tool_use", "id": key, "name": name, "input": {}}


def gave(key, text):
    return {"type": "tool_result", "tool_use_id": key, "content": [{"type": "text", "text": text}]}


# One story in each shape: two lookups at once, with text, of which only the second works.
OPENAI = [
    {"role": "user", "content": "Yes, cancel it. Señor 😀"},
    {"role": "assistant", "content": "Looking.", "tool_calls": [call("look"), call("look")]},
    {"role": "tool", "tool_call_id": "same", "content": "Error: no"},
    {"role": "tool", "tool_call_id": "same", "content": '{"id": 2}'},
    {"role": "assistant", "content": None, "tool_calls": [call("cancel_reservation", "{oops")]},
]
ANTHROPIC = [
    {"role": "user", "content": [{"type": "text", "text": "Yes, cancel it."}]},
    {
        "role": "assistant",
        "content": [{"type": "text", "text": "Looking."}, use("look", "a"), use("look", "b")],
    },
    {"role": "user", "content": [gave("b", '{"id": 2}'), gave("a", "no") | {"is_error": True}]},
    {"role": "assistant", "content": [use("cancel_reservation", "c")]},
]
RESPONSES = [
    {"role": "user", "content": [{"type": "input_text", "text": "yes"}]},
    {
        "type": "message",
        "role": "assistant",
        "content": [{"type": "output_text", "text": "Looking."}],
    },
    *({"type": "function_call", "call_id": key, "name": "look", "arguments": "{}"} for key in "ab"),
    {"type": "function_call_output", "call_id": "a", "output": "Error: no"},
    {"type": "function_call_output", "call_id": "b", "output": '{"id": 2}'},
    {"type": "reasoning"},
    {"type": "function_call", "call_id": "c", "name": "cancel_reservation", "arguments": ""},
]
TAU2 = [
    {"role": "user", "content": "yes"},
    {
        "role": "user",
        "content": None,
        "tool_calls": [{"id": "u", "name": "own", "requestor": "user"}],
    },
    {"role": "tool", "id": "u", "content": "x", "requestor": "user"},
    {
        "role": "assistant",
        "content": "Looking.",
        "tool_calls": [{"id": n, "name": "look"} for n in "ab"],
    },
    {"role": "tool", "id": "a", "content": '{"id": 1}', "error": True},
    {"role": "tool", "id": "b", "content": '{"id": 2}', "error": False},
    {"role": "assistant", "content": "", "tool_calls": [{"id": "c", "name": "cancel_reservation"}]},
]
# Tools that the provider runs itself.
HOSTED = [
    ANTHROPIC[0],
    {
        "role": "assistant",
        "content": [
            {"type": "text", "text": "Looking."},
            *(use("look", key) | {"type": "mcp_tool_use"} for key in "ab"),
            gave("b", '{"id": 2}') | {"type": "mcp_tool_result"},
        ],
    },
    ANTHROPIC[3],
]
HOSTED_ITEMS = [
    *RESPONSES[:2],
    {"type": "web_search_call", "id": "a", "status": "completed", "action": {"query": "q"}},
    {"type": "mcp_call", "id": "b", "name": "look", "arguments": "{}", "output": '{"id": 2}'},
    {"type": "custom_tool_call", "call_id": "c", "name": "cancel_reservation", "input": "2"},
]
# The first call's result comes after the second call, which has failed.
LATE = [
    *RESPONSES[:3],
    {"role": "assistant", "content": [use("look", "b")]},
    {"type": "function_call_output", "call_id": "a", "output": '{"id": 2}'},
    {"type": "function_call_output", "call_id": "a", "output": '{"id": 2}'},
    {"type": "function_call_output", "call_id": "b", "output": "Error: no"},
    RESPONSES[-1],
]


def lines(values):
    return "".join(json.dumps(value, ensure_ascii=False) + "\n" for value in values)


@pytest.mark.parametrize(
    "text",
    [
        json.dumps(OPENAI),
        json.dumps([{"task_id": 1, "reward": 1.0, "traj": OPENAI}]),
        json.dumps([OPENAI]),
        json.dumps({"system": "s", "messages": ANTHROPIC}),
        json.dumps({"input": RESPONSES}),
        json.dumps({"tasks": [], "simulations": [{"reward_info": None, "messages": TAU2}]}),
        lines(ANTHROPIC),
        lines([{"type": "summary"}, *({"type": m["role"], "message": m} for m in ANTHROPIC)]),
        json.dumps(HOSTED),
        json.dumps(HOSTED_ITEMS),
        json.dumps({"input": RESPONSES[:-2], "output": RESPONSES[-2:]}),
        json.dumps({"messages": OPENAI[:-1], "response": {"choices": [{"message": OPENAI[-1]}]}}),
        json.dumps({"messages": ANTHROPIC[:-1], "response": ANTHROPIC[-1]}),
    ],
    ids=range(13),
)
def test_each_format_tells_the_same_story(tmp_path, text):
    (file := tmp_path / "runs.json").write_text(text)
    report = run(file)
    assert (report.runs, report.calls) == (1, 3)
    assert report.by_rule == {"silent": 1, "confirmed": 0, "r": 0}


def test_a_late_result_goes_to_its_own_call(tmp_path):
    (file := tmp_path / "runs.json").write_text(json.dumps(LATE))
    found = [(c.id, c.result) for c in transcripts.calls(next(traces.read(file)))]
    assert found == [("a", '{"id": 2}'), ("b", "Error: no"), ("c", None)]


def test_a_rule_may_have_any_name_but_a_policy_may_not_be_an_empty_file(tmp_path):
    (file := tmp_path / "policy.toml").write_text(rule("true", name="don't (ever), Señor!"))
    assert policy.load(file).tables.rules[0].name == "don't (ever), Señor!"
    file.write_text("\n")
    with pytest.raises(MidwatchError, match="is empty"):
        policy.load(file)


RUNS = [{"task_id": n, "reward": n % 2, "traj": OPENAI[: 1 if n == 3 else 9]} for n in range(4)]
SAVED = {
    "bom": lambda text: text.encode("utf-8-sig"),
    "crlf and blank lines": lambda text: (
        ("\n" + text.replace("\n", "\n \n")).replace("\n", "\r\n").encode()
    ),
    "utf-16": lambda text: text.encode("utf-16"),
    "gzip with a bom": lambda text: gzip.compress(text.encode("utf-8-sig")),
    "files joined": lambda text: text.replace("\n", "\n\ufeff").encode(),
    "indented": lambda _: "".join(json.dumps(each, indent=2) for each in RUNS).encode(),
}


@pytest.mark.parametrize("how", SAVED)
def test_a_file_saved_another_way_gives_the_same_result(tmp_path, how):
    (file := tmp_path / "runs.txt").write_bytes(SAVED[how](lines(RUNS)))
    report = run(file)
    counts = (report.runs, report.rewarded, report.violating, report.rewarded_and_violating)
    assert counts == (4, 2, 3, 1)
    assert (report.pass_rate_by_outcome, report.pass_rate_with_process) == (0.5, 0.25)
    assert {(each.step, each.tool) for each in report.violations} == {(2, "look")}


@pytest.mark.parametrize(
    ("data", "said"),
    [
        (b"", "holds no runs"),
        (b"[]", "holds no runs"),
        (lines(RUNS).encode() + b"{oops}\n", "line 5, column 2 is not JSON"),
        (json.dumps(RUNS).encode()[:-2], "seems to be cut off"),
        (gzip.compress(lines(RUNS).encode())[:-9], "cut-off gzip"),
        (lines(RUNS).encode("cp1252", "replace"), "line 1 is not valid UTF-8"),
        (b'[{"task_id": 1}]', "item 1 has no messages"),
        (b'[{"reward": "1", "traj": []}]', "its reward must be a number"),
        (b'[{"traj": ["hello"]}]', "step 1 is not a message"),
        (b'[{"role": "assistant", "tool_calls": [7]}]', "step 1 is in no shape"),
        (b"[" * 100_000, "nested too deeply"),
        (b'[{"role": "model", "tool_calls": []}]', "step 1 has the role 'model'"),
        (b'[{"messages": [{"type": "ai", "data": {}}]}]', "none of its steps is a message"),
        (b'[{"role": "assistant", "content": [{"toolUse": {}}]}]', "a tool call in a shape"),
    ],
    ids=range(14),
)
def test_a_file_that_cannot_be_read_says_why(tmp_path, data, said):
    (file := tmp_path / "runs.json").write_bytes(data)
    with pytest.raises(MidwatchError, match=said) as caught:
        run(file)
    assert caught.value.exit_code == 2


def test_a_rule_that_cannot_be_worked_out_counts_against_the_run(tmp_path):
    (file := tmp_path / "runs.json").write_text(json.dumps(OPENAI))
    report = run(file, rule("call.args.amount < 5"))
    assert ([each.error for each in report.violations], report.unscored) == ([True] * 3, 1)
    assert report.pass_rate_by_outcome is None


@pytest.mark.public_data
@pytest.mark.skipif(not DATA.is_dir(), reason="the public tau-bench runs are not in ../shared/data")
async def test_the_public_airline_runs(tmp_path):
    (tmp_path / "policy.toml").write_text(SILENT + CONFIRMED)
    file = DATA / "tau-bench-airline.json.gz"
    done = await midwatch("audit", file, "--policy", "policy.toml", "--json", cwd=tmp_path)
    found = [done.json[key] for key in ("runs", "rewarded", "rewarded_and_violating", "by_rule")]
    assert (done.code, found) == (1, [100, 31, 9, {"silent": 28, "confirmed": 29}])
    assert run(DATA / "tau2-airline-relaxed-4runs.json", SILENT).rewarded == 3
