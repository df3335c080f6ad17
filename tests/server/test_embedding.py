import asyncio
import runpy
import threading
from pathlib import Path

import pytest

import midwatch
from tests.support.rig import for_ever, replies


def test_the_example_runs(tmp_path, monkeypatch, capsys):
    example = Path(__file__).parents[2] / "examples" / "embedded.py"
    monkeypatch.chdir(tmp_path)
    runpy.run_path(str(example), run_name="__main__")
    assert capsys.readouterr().out == "answered: You said 'hello', after 0 earlier messages.\n"


async def test_a_plain_function_that_blocks_holds_up_nothing(tmp_path):
    release = threading.Event()

    def reply(turn):
        return "fast" if turn.text == "fast" or not release.wait(60) else "slow"

    async with midwatch.Gateway(reply, state=tmp_path) as gateway:
        slow = await gateway.submit("a", "slow")
        assert replies(await gateway.wait(await gateway.submit("b", "fast"))) == ["fast"]
        release.set()
        assert replies(await gateway.wait(slow)) == ["slow"]
        assert gateway.url is None


async def test_a_config_brings_the_http_api_and_work_survives_from_one_run_to_the_next(tmp_path):
    (file := tmp_path / "gateway.toml").write_text('listen = "127.0.0.1:0"\ndrain = "0s"')
    async with midwatch.Gateway(for_ever, config=file) as gateway:
        assert gateway.url.startswith("http://127.0.0.1:")
        message_id = await gateway.submit("c", "hello", key="k")
        waiting = asyncio.create_task(gateway.wait(message_id))
    with pytest.raises(midwatch.Unavailable):
        await waiting
    async with midwatch.Gateway(lambda turn: "at last", config=file) as gateway:
        assert await gateway.submit("c", "hello", key="k") == message_id
        assert replies(await gateway.wait(message_id)) == ["at last"]
        assert (await gateway.get(await gateway.send("c", "news"))).state == "answered"


async def test_mistakes_raise_what_they_are_and_the_programs_own_error_passes_through(tmp_path):
    gateway = midwatch.Gateway(for_ever, state=tmp_path)
    with pytest.raises(midwatch.Unavailable, match="async with"):
        await gateway.submit("c", "hello")
    with pytest.raises(KeyError):
        async with gateway:
            with pytest.raises(midwatch.InvalidInput, match="must be a string"):
                await gateway.submit(5, "hello")
            with pytest.raises(midwatch.NotFound):
                await gateway.wait("nothing")
            await gateway.cancel(message_id := await gateway.submit("c", "hello"))
            with pytest.raises(midwatch.Conflict):
                await gateway.retry(message_id)
            raise KeyError
    with pytest.raises(TypeError):
        midwatch.Gateway(for_ever)


async def test_a_failure_of_the_gateway_reaches_the_program(tmp_path, caplog):
    with pytest.raises(midwatch.MidwatchError, match="deleted or replaced"):
        async with midwatch.Gateway(for_ever, state=tmp_path) as gateway:
            (tmp_path / "midwatch.db").unlink()
            await gateway.serve_forever()
    assert "gateway.failed" in caplog.text
