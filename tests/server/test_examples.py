"""The examples that bring an agent framework, each behind a real gateway process."""

import asyncio
import json
import os
import shutil
import sys
from pathlib import Path

import pytest
from aiohttp import web

from tests.docs.pages import ROOT, blocks
from tests.support.rig import HEAD

pytestmark = pytest.mark.slow

EXAMPLES = Path(__file__).parents[2] / "examples"
# Loaded by the gateway and its workers. It keeps a record, since telemetry swallows its errors.
LOOPBACK_ONLY = """
import pathlib, sys

def watch(event, args):
    if event in ("socket.getaddrinfo", "socket.connect"):
        host = args[0] if event == "socket.getaddrinfo" else args[1][0]
        host = host.decode() if isinstance(host, bytes) else host
        with pathlib.Path(__file__).with_name("hosts").open("a") as file:
            print(host, file=file)
        if host != "127.0.0.1":
            raise OSError("not loopback")

sys.addaudithook(watch)
"""


def obey(request, body):
    """`TOOL {arguments}` has it call that tool. Anything else it says back."""
    said = body["messages"][-1]["content"]
    name, _, arguments = said.partition(" ")
    message = {"role": "assistant", "content": f"re: {said}"}
    if name in tools(body) and arguments.startswith("{"):
        call = {"id": "1", "type": "function", "function": {"name": name, "arguments": arguments}}
        message = {"role": "assistant", "content": None, "tool_calls": [call]}
    finish = "stop" if message["content"] else "tool_calls"
    choice = {"index": 0, "message": message, "finish_reason": finish}
    head = {"id": "c", "object": "chat.completion", "created": 1, "model": body["model"]}
    return web.json_response(head | {"choices": [choice]})


def tools(body):
    return {each["function"]["name"]: each["function"] for each in body["tools"]}


def conversation(body):
    return [each["content"] for each in body["messages"] if each["role"] in ("user", "assistant")]


@pytest.fixture
async def example(gateway, model):
    async def start(name):
        shutil.copytree(EXAMPLES / name, gateway.folder, dirs_exist_ok=True)
        file = gateway.folder / "gateway.toml"
        file.write_text(HEAD + file.read_text().replace("http://127.0.0.1:11434", model.url))
        await gateway.start(env={"PYTHONPATH": str(site)})

    (site := gateway.folder / "site").mkdir()
    (site / "sitecustomize.py").write_text(LOOPBACK_ONLY)
    model.answer = obey
    yield start
    assert set((site / "hosts").read_text().split()) == {"127.0.0.1"}


async def reply_to(gateway, message_id):
    message = await gateway.outcome(message_id)
    assert message["state"] == "answered", message["reason"]
    return message["replies"][0]["text"]


async def say(gateway, text, /, **arguments):
    text += f" {json.dumps(arguments)}" if arguments else ""
    return await reply_to(gateway, await gateway.submit(text))


async def test_the_pydantic_ai_agent_is_gated_and_scheduled(gateway, model, example):
    await example("pydantic_agent")
    assert await say(gateway, "hello") == "re: hello"
    assert "Ordered 2 of tea" in await say(gateway, "order", item="tea", quantity=2)
    assert conversation(model.requests[1])[:2] == ["hello", "re: hello"]
    assert set(tools(model.requests[0])["order"]["parameters"]["properties"]) == {
        "item",
        "quantity",
    }
    assert "from 1 to 10" in await say(gateway, "order", item="tea", quantity=200)

    wish = {"name": "tea", "prompt": "Is there tea?"}
    assert "not a cron expression" in await say(gateway, "schedule", **wish, cron="daily")
    assert "tea is set" in await say(gateway, "schedule", **wish, cron="0 9 1 1 *")
    _, listed = await gateway.call("GET", "/v1/schedules")
    found = {each["source"]: each for each in listed}
    for source, to, said in (("config", "terminal", "lunch"), ("agent", "c", "Is there tea?")):
        run = await gateway.cli("schedules", "run", found[source]["name"], "--json")
        assert found[source]["to"] == to
        assert said in await reply_to(gateway, run.json["id"])


async def test_the_langgraph_agent_comes_back_with_its_history(gateway, model, example):
    await example("langgraph_agent")
    assert await say(gateway, "hello") == "re: hello"
    assert "after:" in await say(gateway, "follow_up", text="the oven", after="whenever")
    assert "is set" in await say(gateway, "follow_up", text="the oven", after="1s")
    await model.wait_for(lambda: len(model.requests) == 6)
    assert conversation(model.requests[-1])[:2] == ["hello", "re: hello"]
    _, messages = await gateway.call("GET", "/v1/messages")
    (callback,) = (each for each in messages if each["origin"] == "callback")
    assert callback["conversation"] == "c"
    assert (await reply_to(gateway, callback["id"])).endswith("the oven")


async def test_the_manuals_metered_agent_passes_the_manuals_test(gateway, model):
    _, agent, test = blocks(ROOT / "docs/agents.md", "python")
    (gateway.folder / "my_agent.py").write_text(agent)
    (gateway.folder / "test.toml").write_text(
        f'{HEAD}agent = {{kind = "python", target = "my_agent:reply"}}\n'
        f'models.openai.upstream = "{model.url}"\n'
    )
    environment = os.environ | {"OPENAI_API_KEY": "none"}
    process = await asyncio.create_subprocess_exec(
        sys.executable, "-c", test, cwd=gateway.folder, env=environment
    )
    assert await process.wait() == 0
    assert model.requests[0]["messages"] == [{"role": "user", "content": "hello"}]
