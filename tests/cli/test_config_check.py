from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from midwatch.drill.target import BUILT_IN
from midwatch.server import checking, kinds
from tests.docs.pages import ROOT

TOKEN = "1:a-secret-token"
FILES = {
    "gateway": 'agent.kind = "echo"\n[channels.telegram]\ntoken = "${BOT}"\n',
    "witness": 'trial = true\n[[checks]]\nname = "données"\nkind = "file"\npath = "x"\n',
    "policy": "[tools.refund]\nempty_ok = true\n",
    "target": 'extends = "hermes"\n',
    "radius": '[witness]\nurl = "http://127.0.0.1:1"\ntoken = "t"\nstop = "a"\nstart = "b"\n',
}
GATEWAY = """
lisen = "x"
retention = "1h"
agent = { kind = "openai", url = "${UNSET_URL}", model = "m", api_key = "${UNSET_KEY}" }
channels.one = { kind = "telegarm" }
channels.two = { kind = "telegram" }
schedules = [{ name = "digest", cron = "at nine", prompt = "News", to = "one:1" }]
"""
WITNESS = """
listen = 8701
checks = [{ name = "a", kind = "htp" }, { name = "b", kind = "file" }]
"""


def errors(run, text):
    Path("a.toml").write_text(text)
    checked = run("config", "check", "a.toml", "--json")
    assert (checked.code, checked.json["verdict"]) == (2, "failing")
    return checked.json["files"][0]["errors"]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_each_kind_is_known_by_its_keys_and_nothing_is_changed(run, monkeypatch, encoding):
    monkeypatch.setenv("BOT", TOKEN)
    for number, text in enumerate([*FILES.values(), '[project]\nname = "a"']):
        Path(f"{number}.TOML").write_text(text, encoding, newline="\r\n")
    before, checked = set(Path().iterdir()), run("config", "check", "--json")
    found = [(each["kind"], each["verdict"]) for each in checked.json["files"]]
    assert found == [*((kind, "ok") for kind in FILES), (None, "skipped")]
    assert (checked.code, set(Path().iterdir())) == (0, before)
    assert run("config", "check", "5.TOML").code == 2


def test_a_folder_with_nothing_of_ours_does_not_pass(run):
    assert run("config", "check").code == 2


def test_our_own_examples_pass(run):
    files = [*ROOT.glob("examples/policies/*.toml"), *BUILT_IN.glob("*.toml")]
    checked = run("config", "check", *map(str, files))
    assert checked.code == 0 and checked.out.count("(policy)") == 4


@pytest.mark.parametrize(
    ("text", "said"),
    [
        (GATEWAY, ["lisen", "retention", "UNSET_URL", ".one", ".two", "digest", "UNSET_KEY"]),
        (WITNESS, ["listen", "checks[a]", "checks[b]"]),
        (
            'agent.kind = "echo"\nschedules = [{name="a", every="1h", prompt="b", to="c:1"}]',
            ["no channel"],
        ),
        (FILES["witness"].replace("trial = true", ""), ["nobody would be told"]),
        ('agent.kind = "echo"\nstart = "a"\nturns.attempts = 1', ["start: unknown key"]),
    ],
)
def test_every_mistake_is_given_once(run, text, said):
    found = errors(run, text)
    assert len(found) == len(said), found
    assert all(words in error for words, error in zip(said, found, strict=True)), found


@pytest.mark.parametrize(
    "text",
    [
        'agent.kind = "${SECRET}"',
        'agent = { kind = "openai", model = "m", url = "htp://me:hunter2@host" }',
        'agent = { kind = "openai", model = "m", url = "http://me:hunter2/2@host" }',
        'agent.kind = "echo"\n[channels.telegram]\ntoken = "1:abc"\nproxy = "http://me:hunter2/2@a"',
        'agent.kind = "echo"\nchannels.telegram.token = "hunter2"',
        'agent.kind = "echo"\napi_token = "hunter2 2"',
        'agent.kind = "echo"\napi_token = hunter2',
        'agent.kind = "echo"\ndatabase = "mysql://me:hunter2@host"',
        FILES["witness"] + '[[recipients]]\nname = "a"\nurl = "nosuch://hunter2/hunter2"',
        'heartbeat = "htps://host/hunter2"\n' + FILES["witness"],
    ],
)
def test_no_secret_is_printed(run, monkeypatch, text):
    monkeypatch.setenv("SECRET", "hunter2")
    assert "hunter2" not in " ".join(errors(run, text))


def _pairs(values):
    tables = st.dictionaries(_WORDS, values, max_size=4)
    return tables.map(lambda table: [f'"{key}" = {value}' for key, value in table.items()])


_VOCABULARY = """agent agents channels models gate schedules turns memory meter backup sweeps checks
recipients maintenance roles rules tools totals cases start extends env witness route state
name kind url path policy upstream telegram echo file http sql ping 1h ${A} ~a/b"""
_WORDS = st.sampled_from(_VOCABULARY.split())
_VALUES = st.recursive(
    _WORDS.map('"{}"'.format) | st.sampled_from(["1", "-1", "true", "nan", '""', "2026-01-01"]),
    lambda inner: (
        st.lists(inner, max_size=2).map(lambda items: f"[{', '.join(items)}]")
        | _pairs(inner).map(lambda pairs: f"{{{', '.join(pairs)}}}")
    ),
    max_leaves=8,
)


@pytest.mark.slow
@settings(max_examples=150, suppress_health_check=list(HealthCheck))
@given(_pairs(_VALUES))
def test_whatever_a_file_holds_each_reader_answers_in_words_that_name_it(tmp_path, pairs):
    (path := tmp_path / "a.toml").write_text("\n".join(pairs))
    for kind in kinds.KINDS:
        assert all("a.toml" in each for each in checking.mistakes(kind, path, {}))
