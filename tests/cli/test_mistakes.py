"""No command gives a traceback for a file that is not what it needs."""

import builtins
import io
import json
import os
import shlex
import sys
from contextlib import chdir
from pathlib import Path

import pytest

from midwatch.cli.helping import walk
from tests.cli.test_help import NO_REPORT

GATEWAY = 'listen = "127.0.0.1:0"\nagent.kind = "echo"\n'
ON_A_GATEWAY = """gateway, up, chat, status, console, cost, halt, resume, why, resolve, replay,
export, migrate, service, journal verify, messages list, messages show a, messages retry a,
messages cancel a, schedules list, schedules show a, schedules remove a, schedules run a,
schedules add a --every 1h --command true, memory show, memory diff a, memory revert a,
memory skip a, approvals list, approvals approve a, approvals refuse a, config check"""
ON_A_WITNESS = """witness, witness status, witness ack a, witness silence a --for 1h,
witness test-page, check, roles"""
# Where {} stands, each takes a file that it reads.
READS = [
    *(f"{each.strip()} -c {{}}" for each in f"{ON_A_GATEWAY},{ON_A_WITNESS}".split(",")),
    "mcp a -c {} -- no-such-server",
    "init --for hermes --undo --home folder -c {}",
    "config check {}",
    "policy test {}",
    "audit {} --policy policy.toml",
    "audit runs.json --policy {}",
    "replay --policy {}",
    "drill {}",
    "drill target.toml --baseline {}",
    "drill radius {}",
    "radar {}",
    "radar issues.json --rules {}",
    "radar issues.json --baseline {}",
]
# And here a folder, or a file that it writes. For those, some of the paths below are no mistake.
MAY_TAKE = [
    *(f"{each} {{}}" for each in ("check", "cost", "doctor", "backup", "restore", "rollback")),
    *(f"backup {each} {{}}" for each in ("list", "verify")),
    *(f"scratch {each} {{}}" for each in ("sweep", "list", "log", "shield", "keep", "adopt")),
    "scratch restore {} a",
    "backup folder --to {}",
    "restore folder --from {}",
    "upgrade {} --run true",
    "upgrade folder --run true --witness {}",
    "upgrade folder --run true --program {}",
    "init --for hermes --home {}",
    "export --to {}",
    "service --to {}",
]
TAKE_NO_PATH = {"completion", "approvals key"}
NO_MISTAKE = {
    **dict.fromkeys(("missing", "~no-such-user/a"), ("up ",)),  # it writes one, and serves
    "unset-variable": ("service ",),  # the unit has an environment of its own
}
PATHS = {
    "missing": lambda path: None,
    "a-folder": Path.mkdir,
    "binary": lambda path: path.write_bytes(bytes(range(253, 0, -1)) * 9),
    "wrong-kind": lambda path: path.write_text('[route]\nstop = "a"\n[outside]\nurl = "a"\n'),
    "unset-variable": lambda path: path.write_text('state = "${NOT_SET_ANYWHERE}"\n' + GATEWAY),
    "unreadable": lambda path: path.touch(0),
    "loop": lambda path: path.symlink_to(path.name),
    "runs.json/under-a-file": lambda path: None,
    "~no-such-user/a": lambda path: None,
    "not-utf-8-\udcff": lambda path: path.write_text("?"),
    "long" * 80: lambda path: None,
}


@pytest.fixture
def unreadable(monkeypatch):
    def refusing(file, *args, open=open, **more):
        """Root may read any file."""
        if str(file).endswith("unreadable"):
            raise PermissionError(13, os.strerror(13), str(file))
        return open(file, *args, **more)

    for module in (io, builtins):
        monkeypatch.setattr(module, "open", refusing)


def furnish():
    Path("folder").mkdir()
    Path("folder/notes").write_text("notes")
    Path("gateway.toml").write_text(GATEWAY)
    Path("policy.toml").write_text('default = "allow"')
    Path("target.toml").write_text('start = "false"')
    Path("issues.json").write_text('[{"number": 1, "created_at": "2026-11-01T00:00:00Z"}]')
    Path("runs.json").write_text('[{"messages": [{"role": "user", "content": "Hello"}]}]')


def test_the_tables_hold_every_command(app):
    tried = {named(app, line) for line in READS + MAY_TAKE}
    every = {" ".join(words) for words, command in walk(app) if command.default_command}
    assert every - tried == TAKE_NO_PATH


def named(app, line):
    return " ".join(app.parse_commands(line.split())[0])


@pytest.mark.parametrize(
    ("path", "as_json"),
    [
        ("binary", True),
        *(pytest.param(path, False, marks=pytest.mark.slow) for path in PATHS),
        pytest.param("not-utf-8-\udcff", True, marks=pytest.mark.slow),
    ],
    ids=lambda value: ascii(value)[:20],
)
def test_a_bad_path_is_explained(run, app, unreadable, tmp_path, monkeypatch, path, as_json):
    monkeypatch.setenv("MIDWATCH_APPROVER_KEY", "a-key")
    refusals, faults = (2, 3) if path == "unreadable" else (2,), []
    for number, line in enumerate(READS + MAY_TAKE):
        if line.startswith(NO_MISTAKE.get(path, ())):
            continue
        flags = ["--json"] * (as_json and named(app, line) not in NO_REPORT)
        (folder := tmp_path / str(number)).mkdir()
        with chdir(folder):
            furnish()
            PATHS[path](Path(path))
            code, out, err = run(*(path if w == "{}" else w for w in shlex.split(line)), *flags)
        if (line in READS and code not in refusals) or not (out or err):
            faults.append(f"{line}: exit {code}: {err or out}")
        if flags:
            assert json.loads(out) is not None, line
    assert not faults, "\n".join(faults)


@pytest.mark.parametrize(
    ("line", "said"),
    [
        ("mesages", 'Did you mean "messages"?'),
        ("messages lst", 'Did you mean "list"?'),
        ("witness stauts", 'Did you mean "status"?'),
        ("status --jsn", "Did you mean --json?"),
        ("status extra", 'Unexpected "extra"'),
        ("-c a.toml status", '"midwatch status ..."'),
        ("witness -c a.toml status", '"midwatch witness status ..."'),
        ("memory revert a --version 2", "--version"),
        ("messages list --limit many", "many"),
        ("journal", "verify"),
    ],
)
def test_bad_usage_exits_2_and_points_the_way(run, line, said):
    code, out, err = run(*line.split())
    assert code == 2 and said in out + err


@pytest.mark.parametrize(
    ("module", "line", "text", "extra"),
    [
        ("mcp", "mcp a -c a.toml -- true", GATEWAY, "mcp"),
        ("psycopg", "messages list -c a.toml", 'database = "postgresql:///a"', "postgres"),
        ("psycopg", "migrate -c a.toml", 'database = "postgresql:///a"', "postgres"),
        ("psycopg", "config check a.toml", 'database = "postgresql:///a"\n' + GATEWAY, "postgres"),
        ("slack_sdk", "gateway -c a.toml", GATEWAY + "[channels.slack]", "slack"),
        ("imapclient", "config check a.toml", GATEWAY + "[channels.email]", "email"),
        ("cryptography", "up -c a.toml", GATEWAY + "[channels.feishu]", "feishu"),
    ],
)
def test_a_missing_extra_is_named(run, monkeypatch, module, line, text, extra):
    ours = (f"midwatch.channels.{extra}", "midwatch.store.postgres", f"{module}.")
    for name in [name for name in sys.modules if name.startswith(ours)]:
        monkeypatch.delitem(sys.modules, name)
    monkeypatch.setitem(sys.modules, module, None)
    Path("a.toml").write_text(text)
    code, out, err = run(*line.split())
    assert code == 2 and f"[{extra}]" in out + err


def test_a_witness_s_command_does_not_act_on_a_gateway_s_config(run):
    Path("a.toml").write_text(GATEWAY)
    code, _, err = run("witness", "ack", "--all", "-c", "a.toml")
    assert code == 2 and "is a gateway file" in err
