"""Whatever an agent's files hold, they give the right value or our own error."""

import json
from contextlib import suppress
from datetime import UTC, datetime

import json5
import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from midwatch.core.errors import ConfigError
from midwatch.homes import documents, values
from midwatch.homes.documents.formats import FORMATS
from midwatch.homes.hermes import cron, gateway, logs
from midwatch.homes.hermes.files import Malformed
from midwatch.homes.openclaw import events, jobs
from tests.witness.checks.test_parsers import soup

few = settings(max_examples=25)
NOW = datetime(2027, 1, 15, tzinfo=UTC)
ODD = st.sampled_from(
    [
        *(None, True, 0, -1, 1.5, 10**30, 1e308, float("nan"), "", "\ud83d", [], {}, [{}]),
        *("2027-01-15T08:00:00", "0001-01-01T00:00+14:00", "8999-12-31T23:00Z", "../x", "UTC"),
        *("0 9 * * *", "0 0 31 2 *", "*/0 * * * *", "@daily", "1 2 3 4 5 6", "² * * * *"),
    ]
)
TREES = st.recursive(
    st.sampled_from([1, "x", "a: #b", "é\n", None, [1, {"a": 2}]]),
    lambda inner: st.dictionaries(st.sampled_from("abc"), inner),
    max_leaves=5,
)


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    home = tmp_path_factory.mktemp("home")
    for folder in ("cron", "logs", "sessions"):
        (home / folder).mkdir()
    return home


def some(names, **fixed):
    return st.fixed_dictionaries(fixed, optional=dict.fromkeys(names.split(), ODD))


@pytest.mark.parametrize("format", ["yaml", "json5", "env"])
@few
@given(
    text=soup(
        *"{}[]:,'\"#=\\\n\r\t ?-",
        *("a", "b", "a: ", "a=", "\n  ", "{a:", "1}", "//", "/*", "*/", "&x ", "*x", "<<: "),
        *("!!int ", "!!set ", "|", "---\n", "2027-13-01", "export ", "\ufeff", "\u2028", "\\u0061"),
    )
)
def test_any_document_is_changed_as_meant_or_refused(home, format, text):
    (file := home / "document").write_bytes(text.encode())
    key = ("a",) if format == "env" else ("a", "b")
    with suppress(ConfigError, documents.Unsafe):
        document = documents.read(file, format)
        assert document.raw == text.encode()
        file.write_bytes(document.put(key, "http://x").raw)
        changed = documents.read(file, format)
        assert documents.dig(changed.data, *key) == "http://x"
        assert documents.dig(changed.drop(key).data, *key) is None


@few
@given(
    st.dictionaries(st.sampled_from("abc"), TREES),
    st.sampled_from([("yaml", False), ("yaml", True), ("json5", None), ("json5", 2)]),
    st.sampled_from(["\n", "\r\n"]),
)
def test_a_new_key_goes_into_any_ordinary_config_and_out_again(home, data, style, newline):
    format, layout = style
    dumped = yaml.safe_dump(data, default_flow_style=bool(layout))
    text = dumped if format == "yaml" else json.dumps(data, indent=layout)
    (file := home / "document").write_text(text, newline=newline)
    key = ("a", "new") if isinstance(data.get("a"), dict) else ("new",)
    changed = documents.read(file, format).put(key, "it")
    assert documents.dig(changed.data, *key) == "it" and changed.drop(key).data == data


@few
@given(
    some(
        "id name state enabled created_at last_run_at next_run_at last_error",
        schedule=some("minutes expr run_at", kind=st.sampled_from(["interval", "cron", "once", 1])),
    )
)
def test_any_job_of_hermess_is_due_at_some_time_or_has_a_fault(home, said):
    (home / "cron/jobs.json").write_text(json.dumps({"jobs": [said]}))
    (job,) = cron.read_jobs(home)
    due = cron.due_after(job, NOW)
    assert due is None or (due.tzinfo and not job.fault)


@few
@given(some("expr tz everyMs anchorMs at atMs", kind=st.sampled_from(["at", "every", "cron"])))
def test_any_schedule_of_openclaws_is_due_later_or_is_refused(said):
    with suppress(ValueError, NotImplementedError):
        schedule = values.decode(jobs._DEFINITION, json.dumps({"schedule": said})).schedule
        assert (schedule.next_ms(now_ms := int(NOW.timestamp() * 1000)) or now_ms + 1) > now_ms


@few
@given(some("content stopReason timestamp provenance", role=st.sampled_from(["user", "assistant"])))
def test_any_row_of_a_transcript_is_described_or_unreadable(said):
    if entry := events.parse(json.dumps({"message": said}), None):
        events.describe(event := events.Event(1, "s", 1, 1, "key"), entry.message, {}, None)
        assert event.kind != "work" and event.text.encode() is not None


@few
@given(some("pid start_time platforms active_agents session_id created_at updated_at") | ODD)
def test_any_record_of_hermess_gateway_is_read_or_named(home, said):
    (home / "gateway_state.json").write_text(json.dumps(said))
    (home / "sessions/sessions.json").write_text(json.dumps({"chat": said}))
    assert isinstance(gateway.read_gateway(home).pid, int | None)
    with suppress(Malformed):
        assert all(route.session for route in gateway.read_routes(home))


@few
@given(
    st.lists(soup("\0", "\xff", "'", "\\", "9999-99-99 00:00:00", "scratch prune: removed ", "x")),
    st.integers(1, 200),
    st.sampled_from(["\n", "\r\n"]),
)
def test_a_log_line_is_read_once_among_any_others_however_it_was_flushed(home, noise, step, end):
    lines = [f"2027-01-15 08:00:00,000 INFO scratch prune: removed '/s/{n}'" for n in range(3)]
    data = "".join(line + end for line in (lines[0], *noise, *lines[1:])).encode("latin-1")
    cursor, found = logs.Cursor(), []
    with (home / "logs/scratch-prune.log").open("wb", buffering=0) as file:
        for at in range(0, len(data), step):
            file.write(data[at : at + step])
            found += [each.what for each in logs.prunes(home, cursor)]
    assert [what for what in found if what.startswith("/s/")] == ["/s/0", "/s/1", "/s/2"]


JSON5 = """// a note, with a "quote
{a: 'it\\'s "so"', $é1: [1, 2,], /* b: 1,
*/ "c, }": 'http://x/*', true: {},}"""


def test_ordinary_json5_needs_no_slow_library(monkeypatch):
    meant = json5.loads(JSON5)
    monkeypatch.delattr(json5, "parse")
    assert FORMATS["json5"].load(JSON5) == meant


@pytest.mark.parametrize("text", ["[,]", "{,}", "[1,,]", "{1a: 1}", "[1/**/2]", "{} /*", "['a]"])
def test_respelling_makes_no_mistake_valid(text):
    with pytest.raises(ValueError, match="line 1 is not valid JSON5"):
        FORMATS["json5"].load(text)


def test_rare_json5_is_read_too():
    assert FORMATS["json5"].load("/*\n*/ {a: 0x1F}") == {"a": 31}
