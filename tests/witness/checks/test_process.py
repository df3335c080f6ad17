import os
import signal
import subprocess
import sys
import uuid

import pytest

from midwatch.core.errors import ConfigError
from tests.support.checks import Watched, codes


@pytest.fixture
def app(tmp_path):
    words = ["sh", "-c", "echo; read line", f"app-{uuid.uuid4()}"]
    with subprocess.Popen(words, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        (tmp_path / "app.pid").write_text(f"{process.pid}\r\n")
        yield process
        process.kill()


@pytest.fixture
def watch(tmp_path, clock):
    return lambda toml: Watched(tmp_path, clock, f'kind = "process"\n{toml}')


def send(process, number, until):
    os.kill(process.pid, number)
    os.waitid(os.P_PID, process.pid, until | os.WNOWAIT)


@pytest.mark.parametrize("by", ['pid_file = "app.pid"', 'pattern = "{}$"'])
async def test_a_stopped_process_and_a_zombie_fail(watch, app, by):
    watched = watch(by.format(app.args[-1]) + '\nexpect = "count == 1 && memory_bytes > 0"')
    assert (await watched()).verdict == "ok"
    send(app, signal.SIGSTOP, os.WSTOPPED)
    assert codes(await watched()) == ["process-frozen"]
    send(app, signal.SIGKILL, os.WEXITED)
    assert codes(await watched()) == ["process-dead"]


@pytest.mark.parametrize(
    ("text", "found"),
    [
        ('{{"started": 1, "pid": {}}}', []),
        ("\ufeff{}\n/var/lib/data\n", []),
        ("", ["malformed"]),
        ("0", ["malformed"]),
        (None, ["process-dead"]),
    ],
)
async def test_pid_files_as_programs_write_them(watch, app, tmp_path, text, found):
    if text is not None:
        (tmp_path / "other.pid").write_text(text.format(app.pid))
    assert codes(await watch('pid_file = "other.pid"')()) == found


async def test_a_process_younger_than_its_pid_file_is_not_taken_for_it(watch, app, tmp_path):
    os.utime(tmp_path / "app.pid", (1e9, 1e9))
    assert (await watch('pid_file = "app.pid"')()).verdict == "unknown"
    assert (await watch('pid_file = "app.pid"\npattern = "app-"')()).verdict == "ok"
    assert codes(await watch('pid_file = "app.pid"\npattern = "nginx"')()) == ["process-dead"]


async def test_a_pid_that_comes_back_to_life_is_another_process(watch, app, monkeypatch):
    watched = watch('pid_file = "app.pid"')
    with monkeypatch.context() as patch:
        patch.setattr("psutil.Process.status", lambda _: "dead")
        assert codes(await watched()) == ["process-dead"]
    assert codes(await watched()) == ["process-dead"]


def test_it_matches_neither_the_witness_nor_the_shell_around_it():
    code = """
import asyncio, pathlib, sys
from midwatch.core.clock import Clock
from tests.support.checks import Watched, codes
watched = Watched(pathlib.Path(), Clock(), f'kind = "process"\\npattern = "{sys.argv[1]}"')
print(*codes(asyncio.run(watched.once())))
"""
    words = ["sh", "-c", '"$@"; true', "sh", sys.executable, "-c", code, str(uuid.uuid4())]
    assert subprocess.check_output(words, text=True) == "process-dead\n"


@pytest.mark.parametrize(("toml", "said"), [("", "add pid_file"), ('pattern = "*"', "regular")])
async def test_config_mistakes_are_refused_at_load(watch, toml, said):
    with pytest.raises(ConfigError, match=said):
        watch(toml)
