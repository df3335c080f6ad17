"""Terminals, pipes and shells as they really are."""

import os
import pty
import re
import signal
import subprocess
from contextlib import suppress

import pytest

from tests.support.process import COMMAND

COLOUR = re.compile(rb"\x1b\[(\d+;)*[349][0-8]")
COMPLETING = """
source ./script
read -ra COMP_WORDS <<< "$1"
COMP_CWORD=$((${#COMP_WORDS[@]} - 1)) COMP_LINE=$1 COMP_POINT=${#1}
"$(complete -p midwatch | sed 's/.*-F \\([^ ]*\\).*/\\1/')"
echo "${COMPREPLY[@]}"
"""


def test_bash_completes_commands_flags_and_choices(run, tmp_path):
    (tmp_path / "script").write_text(run("completion", "bash").out)
    (tmp_path / "mine.toml").touch()
    for line, offered in {
        "mess": "messages",
        "witness sil": "silence",
        "messages list --st": "--state",
        "init --for her": "hermes",
        "status -c min": "mine.toml",
    }.items():
        command = ["bash", "-c", COMPLETING, "bash", f"midwatch {line}"]
        assert subprocess.check_output(command, text=True).split() == [offered]


@pytest.mark.slow
def test_zsh_s_script_calls_the_function_that_it_defines_and_fish_has_one(run):
    script = run("completion", "zsh").out
    (name,) = re.findall(r"(?m)^(\w+)\(\) \{", script)
    assert f'{name} "$@"' in script and f"compdef {name} midwatch" in script
    assert "complete -c midwatch" in run("completion", "fish").out


def in_a_terminal(*words, **env):
    ours, theirs = pty.openpty()
    env = {k: v for k, v in os.environ.items() if "COLOR" not in k} | {"TERM": "xterm"} | env
    with subprocess.Popen([*COMMAND, *words], stdout=theirs, stderr=theirs, env=env):
        os.close(theirs)
        shown = b""
        with suppress(OSError):  # which is how a terminal ends
            while chunk := os.read(ours, 4_096):
                shown += chunk
    os.close(ours)
    return shown


@pytest.mark.slow
def test_no_color_is_honoured():
    assert COLOUR.search(in_a_terminal("status", "--help"))
    plain = in_a_terminal("status", "--help", NO_COLOR="1")
    assert b"Examples" in plain and not COLOUR.search(plain)


@pytest.mark.slow
@pytest.mark.parametrize(("line", "code"), [("--help", 0), ("config check a.toml --json", 2)])
def test_a_closed_pipe_changes_nothing(tmp_path, line, code):
    reading, writing = os.pipe()
    os.close(reading)
    ran = subprocess.run(
        [*COMMAND, *line.split()], cwd=tmp_path, stdout=writing, stderr=subprocess.PIPE
    )
    os.close(writing)
    assert (ran.returncode, ran.stderr) == (code, b"")


@pytest.mark.slow
def test_a_terminal_that_is_not_utf_8_gets_escapes(tmp_path):
    assert b"Examples" in in_a_terminal("status", "--help", PYTHONIOENCODING="ascii")
    (tmp_path / "日.toml").write_text('default = "allow"')
    shown = in_a_terminal("policy", "test", str(tmp_path / "日.toml"), PYTHONIOENCODING="ascii")
    assert b"\\u65e5.toml is valid" in shown


@pytest.mark.slow
async def test_ctrl_c_ends_a_command_quietly(gateway):
    await gateway.configure('agent.kind = "echo"').start()
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    env = os.environ | {"PYTHONUNBUFFERED": "1"}
    with subprocess.Popen([*COMMAND, "chat"], cwd=gateway.folder, env=env, **pipes) as chat:
        os.write(chat.stdin.fileno(), b"hello\n")
        assert b"hello" in chat.stdout.readline()
        chat.send_signal(signal.SIGINT)
        assert (chat.wait(), chat.stderr.read()) == (130, b"")
