import asyncio
import json
import os

import pytest

from midwatch.core.errors import ConfigError
from tests.support.checks import Watched, codes


@pytest.fixture
def shell(tmp_path, clock):
    def make(script, toml=""):
        command = json.dumps(["sh", "-c", script])
        return Watched(tmp_path, clock, f'kind = "command"\ncommand = {command}\n{toml}')

    return make


@pytest.fixture
async def lifeline(tmp_path):
    """A FIFO, whose reader sees the end only when every process that holds it has ended."""
    os.mkfifo(tmp_path / "line")
    reader = asyncio.StreamReader()
    pipe = os.fdopen(os.open(tmp_path / "line", os.O_RDONLY | os.O_NONBLOCK), "rb")
    transport, _ = await asyncio.get_running_loop().connect_read_pipe(
        lambda: asyncio.StreamReaderProtocol(reader), pipe
    )
    yield reader
    transport.close()


async def test_it_needs_exit_code_zero_unless_a_condition_names_it(shell):
    assert (await shell("true")()).verdict == "ok"
    (finding,) = (await shell("echo disk on fire >&2; exit 3")()).findings
    assert (finding.code, finding.evidence) == ("command-failed", "disk on fire")
    assert "signal 9" in (await shell("kill -9 $$")()).findings[0].detail
    assert (await shell("exit 3", 'expect = "exit_code == 3"')()).verdict == "ok"


async def test_no_shell_reads_the_arguments(tmp_path, clock):
    toml = """kind = "command"\ncommand = "echo '$HOME; *'"\nexpect = "stdout == '$HOME; *'" """
    assert (await Watched(tmp_path, clock, toml)()).verdict == "ok"
    with pytest.raises(ConfigError, match="not run by a shell"):
        Watched(tmp_path, clock, 'kind = "command"\ncommand = "ls | wc"')


async def test_a_program_that_is_not_there_is_unknown(tmp_path, clock):
    result = await Watched(tmp_path, clock, 'kind = "command"\ncommand = "./absent"')()
    assert result.verdict == "unknown" and "./absent cannot be run" in result.doubts[0].detail


async def test_a_number_is_watched(shell):
    watched = shell("echo 42", 'expect = "value > 0"')
    result = await watched()
    assert (result.verdict, result.value, watched.check.footprint().bounded) == ("ok", 42, False)
    for printed in ("nan", "", "many"):
        assert codes(await shell(f"echo {printed}", 'expect = "value != 0"')()) == [
            "condition-failed"
        ]


async def test_what_it_prints_can_be_an_instant_or_json(shell, clock):
    assert (await shell(f"echo {clock.now_ms()}", 'fresh = "1m"')()).verdict == "ok"
    picked = shell("""echo '{"at": "2020-01-01"}'""", 'fresh = "1m"\nat = "json.at"')
    assert codes(await picked()) == ["stale"]


async def test_output_past_the_limit_is_never_judged_in_part(shell):
    script = "yes | head -c 3000000; echo error"
    assert (await shell(script)()).verdict == "ok"
    assert (await shell(script, """expect = "!stdout.contains('error')" """)()).verdict == "unknown"


@pytest.mark.parametrize(("ending", "found"), [("wait", ["no-answer"]), ("true", [])])
async def test_its_children_end_with_it(shell, lifeline, ending, found):
    watched = shell(f"exec 3>line; echo up >&3; sleep 600 & {ending}", 'timeout = "1s"')
    assert codes(await watched()) == found
    assert await lifeline.read() == b"up\n"


async def test_cancelling_it_ends_its_children(shell, lifeline):
    task = asyncio.create_task(shell("exec 3>line; sleep 600 & echo up >&3; wait")())
    assert await lifeline.readline() == b"up\n"
    task.cancel()
    assert await lifeline.read() == b""
    with pytest.raises(asyncio.CancelledError):
        await task
