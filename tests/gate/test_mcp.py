"""The MCP proxy between the official client and server; and the Hermes plugin, on its own."""

import asyncio
import json
import os
import socket
import sys
from contextlib import asynccontextmanager
from pathlib import Path
from types import SimpleNamespace as Bag

import anyio
import pytest
from mcp import Client, MCPError, StdioServerParameters, stdio_client, types
from mcp.shared.memory import create_client_server_memory_streams
from mcp.shared.message import SessionMessage

from midwatch.cli import mcp as command
from midwatch.core.errors import ConfigError
from midwatch.gate import client as asking
from midwatch.gate import hermes
from midwatch.gate.mcp import http, link, values
from midwatch.gate.mcp.calls import Calls
from midwatch.gate.mcp.session import Session
from midwatch.server import guard, sockets
from midwatch.server import mcp as proxy
from midwatch.server.place import locate
from tests.gate.shop import Shop
from tests.gate.support import Site
from tests.support.process import COMMAND
from tests.support.rig import AGENT

STALL = [sys.executable, "-S", str(Path(__file__).with_name("stall.py"))]
POLICY = """
tools.refund.key = ["order"]
tools.photo.key = ["order"]
[[rules]]
name = "limit"
when = "call.tool == 'refund'"
require = "call.args.amount <= 100"
message = "too much."
[[rules]]
name = "wires"
when = "call.tool == 'wire'"
approval = true
[[rules]]
name = "asked"
when = "call.tool == 'erase'"
require = "user_text == 'yes'"
"""
ERAS = pytest.mark.parametrize("mode", ["legacy", "auto"])


@pytest.fixture
async def site(real_rig, monkeypatch):
    site = await Site(real_rig).start(POLICY)
    site.shop, site.calls = (
        Shop(),
        Calls(proxy._located(locate(real_rig.file, "agent")), "mcp:shop"),
    )
    monkeypatch.setattr(asking, "ASK_WAITS_S", ())
    return site


@asynccontextmanager
async def running(function, *args):
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(function, *args)
        yield
        tasks.cancel_scope.cancel()


@asynccontextmanager
async def in_memory(serve):
    async with create_client_server_memory_streams() as (near, far), running(serve, far):
        yield near


def directly(shop):
    server = shop.server._lowlevel_server
    return in_memory(lambda far: server.run(*far, server.create_initialization_options()))


def proxied(site):
    return in_memory(lambda far: Session(site.calls, lambda: directly(site.shop), far).run())


@asynccontextmanager
async def served(serve):
    with socket.create_server(("127.0.0.1", 0)) as bound:
        async with running(serve, bound):
            yield sockets.url_of(bound) + "/mcp"


@asynccontextmanager
async def shop_by_http(shop):
    app = shop.server.streamable_http_app()
    async with shop.server.session_manager.run(), served(lambda at: http.serve(app, at)) as url:
        yield url


def listening(site, connect, token=None):
    return served(
        http.Front(site.calls, connect, guard.Hosts([], any_address=False).knows, token).serve
    )


async def agree(context, params):
    return types.ElicitResult(action="accept", content={"sure": True})


def error(result):
    assert result.is_error
    return " ".join(block.text for block in result.content)


def seen(result):
    return result.content, result.structured_content, result.is_error


async def all_but_calls(client):
    return [
        client.protocol_version,
        client.instructions,
        client.server_capabilities,
        await client.list_tools(),
        await client.list_resources(),
        await client.read_resource("shop://terms"),
        await client.get_prompt("greet", {"name": "Åsa"}),
    ]


async def go_shopping(client, order="A1"):
    steps = []

    async def progress(*step):
        steps.append(step)

    first = await client.call_tool("refund", {"order": order, "amount": 5}, None, progress)
    assert (first.structured_content, steps) == ({"refunded": order, "amount": 5}, [(1, 2, None)])
    assert seen(await client.call_tool("refund", {"order": order, "amount": 6})) == seen(first)
    assert "too much" in error(await client.call_tool("refund", {"order": "B", "amount": 101}))


@ERAS
async def test_all_but_tool_calls_passes_unchanged_even_with_the_gate_down(site, mode):
    await site.rig.stop()
    async with (
        Client(directly(Shop()), mode=mode) as plain,
        Client(proxied(site), mode=mode) as ours,
    ):
        assert await all_but_calls(ours) == await all_but_calls(plain)
        said = error(await ours.call_tool("refund", {"order": "A1", "amount": 5}))
        assert ("the gateway is not running" in said, site.shop.ran) == (True, [])
        await site.rig.start()  # on another port
        await go_shopping(ours)


async def test_results_are_checked_and_a_repeat_keeps_its_image_and_its_meta(site):
    async with Client(proxied(site)) as client:
        call = client.call_tool
        assert (await call("look", {"words": ["a"]})).structured_content == {"result": ["a"]}
        assert "it returned nothing" in error(await call("look", {"words": []}))
        assert "the user's words cannot be seen" in error(
            await call("erase", meta={"user_text": "yes"})
        )
        first, again = [await call("photo", {"order": "A1"}) for _ in range(2)]
        assert (seen(again), first.content[1].type, site.shop.ran) == (seen(first), "image", ["A1"])
        assert (again.meta, again.meta["shelf"]) == (first.meta, 7)
        for _ in range(2):  # an error of its own had no effect, so it may be tried again
            said = error(
                await call("refund", {"order": "none", "amount": 1, "idempotency_key": "x"})
            )
            assert said.startswith("refund failed:") and said.endswith("at all")
    (key,) = {key for keys in site.shop.ran[1:] for key in keys}
    assert (len(key), len(site.shop.ran)) == (64, 3)


def test_a_stored_value_is_served_only_as_the_schema_allows():
    tool = {"outputSchema": {"properties": {"result": {"type": "string"}}}}
    value = values.outcome(tool, {"structuredContent": {"result": "done"}}).result
    assert values.repeated(tool, value)["structuredContent"] == {"result": "done"}
    assert values.repeated(tool, 7) is None
    for broken in ({"structuredContent": {"result": 7}}, {"content": []}):
        assert "outputSchema" in values.outcome(tool, broken).unknown
    assert values.outcome({}, {"content": [], "_meta": {"large": "x" * 40_000}}).meta is None
    assert "'task'" in values.outcome({}, {"resultType": "task"}).unknown


async def test_rounds_of_input_are_one_call_with_one_approval(site):
    async with Client(proxied(site), elicitation_callback=agree) as client:
        assert "needs a person's approval" in error(await client.call_tool("wire", {"amount": 5}))
        (waiting,) = await site.pending()
        assert await site.answer(waiting.id) == 200
        asked = await client.session.call_tool("wire", {"amount": 5}, allow_input_required=True)
        given = {"sure": await agree(None, None)}
        more = {"request_state": asked.request_state, "input_responses": given}
        assert "no call with these" in error(await client.call_tool("wire", {"amount": 6}, **more))
        done = await client.call_tool("wire", {"amount": 5}, **more)
        assert done.structured_content == {"result": "wired 5: accept"}
        assert "no call with these" in error(await client.call_tool("wire", {"amount": 5}, **more))
    assert (len(site.shop.ran), len(set(site.shop.ran))) == (2, 1)


async def test_what_cannot_be_gated_never_reaches_the_server(site):
    call = {"name": "refund", "arguments": {"order": "A1", "amount": 5}}
    refused = [
        ("tools/call", call | {"task": {"ttl": 1}}),
        ("tools/call", call | {"Arguments": {"amount": 500}}),
        ("tools/call", call | {"arguments": "{}"}),
        ("tools/call", None),
        ("tasks/result", {"taskId": "1"}),
        ("shop/run", call),
    ]
    heard = []

    async def server(far):
        async for item in far[0]:
            heard.append(item.message.method)
            answer = types.JSONRPCResponse(jsonrpc="2.0", id=item.message.id, result={})
            await far[1].send(SessionMessage(answer))

    async def send(**message):
        parsed = types.jsonrpc_message_adapter.validate_python({"jsonrpc": "2.0", **message})
        await write.send(SessionMessage(parsed))

    async with in_memory(lambda far: Session(site.calls, lambda: in_memory(server), far).run()) as (
        read,
        write,
    ):
        await send(method="tools/call", params=call)
        for method, params in refused:
            await send(id="a", method=method, params=params)
            assert "Refused by Midwatch" in (await read.receive()).message.error.message
        await send(id="b", method="ping")
        assert ((await read.receive()).message.id, heard) == ("b", ["ping"])


@ERAS
async def test_http_on_both_sides_with_a_call_that_is_cancelled(site, mode):
    async with (
        shop_by_http(site.shop) as behind,
        listening(site, link.by_url(behind, None)) as url,
        Client(url, mode=mode, elicitation_callback=agree) as client,
    ):
        await go_shopping(client)
        if mode == "legacy":
            assert (await client.call_tool("confirm")).content[0].text == "accept"
        else:
            async with client.listen(tools_list_changed=True) as changes:
                await client.call_tool("restock")
                assert type(await anext(changes)).__name__ == "ToolsListChanged"
        async with running(client.call_tool, "hang"):
            await site.shop.hanging.wait()
        await site.shop.given_up.wait()
        assert "is not known" in error(await client.call_tool("hang"))
    assert "effect.unknown" in await site.rig.events()


async def test_http_before_a_stdio_server_that_dies_and_its_guards(site):
    async with listening(site, link.by_command(STALL, {}), "sesame-sesame") as url:
        ours = {"Authorization": "Bearer sesame-sesame"}
        for headers, status in [
            ({}, 401),
            ({"Authorization": "Bearer not-the-token"}, 401),
            (ours | {"Host": "shop.example"}, 403),
            (ours | {"Origin": "http://shop.example"}, 403),
            (ours | {"Mcp-Session-Id": "lost"}, 404),
            (ours, 400),
        ]:
            async with site.rig.http.post(url, json={}, headers=headers) as response:
                assert response.status == status
        async with Client(link.by_url(url, "sesame-sesame")()) as client:
            await go_shopping(client)
            assert "may or may not have taken effect" in error(await client.call_tool("die"))
            with pytest.raises(MCPError, match=r"Session not found|ended without a response"):
                await client.list_resources()


async def test_stdio_before_an_http_server_that_goes_away(site):
    async def session(far):
        await Session(site.calls, link.by_url(url, None), far).run()

    async with anyio.create_task_group() as tasks:

        async def serve(task_status):
            async with shop_by_http(site.shop) as url:
                task_status.started(url)
                await site.shop.hanging.wait()

        url = await tasks.start(serve)
        async with Client(in_memory(session)) as client:
            await go_shopping(client)
            assert "may or may not have taken effect" in error(await client.call_tool("hang"))


async def taken_over(site):
    """A message whose second attempt is running."""
    running = asyncio.Event()

    async def reply(turn):
        running.set()
        await asyncio.Event().wait()

    site.rig.reply = reply
    message = await site.rig.submit("refund me")
    await running.wait()
    running.clear()
    await site.restart()
    await running.wait()
    return message


async def test_a_call_from_a_turn_that_was_taken_over_is_refused(site, monkeypatch):
    async def refund(turn=None):
        meta = turn and {"midwatch/turn": turn}
        return await client.call_tool("refund", {"order": "A1", "amount": 5}, meta=meta)

    def assembled():
        return proxy.assemble("shop", STALL, None, None, site.rig.file).args[0]

    message = await taken_over(site)
    for name, value in {"MESSAGE_ID": message, "ATTEMPT": "1", "TURN": "turn.json"}.items():
        monkeypatch.setenv(f"MIDWATCH_{name}", value)
    site.calls = assembled()
    async with Client(proxied(site)) as client:
        assert "has ended" in error(await refund())
        assert "has ended" in error(await refund({"message": message, "attempt": 1}))
        assert "no message" in error(await refund({"message": "none such", "attempt": 2}))
        assert "midwatch/turn must be" in error(await refund(message))
        assert not (await refund({"message": message, "attempt": 2})).is_error
    monkeypatch.delenv("MIDWATCH_TURN")  # as in a Python worker, which may keep it for later turns
    site.calls = assembled()
    async with Client(proxied(site)) as client:
        assert not (await refund()).is_error


async def test_the_command_on_stdio_keeps_its_token_and_ends_with_its_server(site, tmp_path):
    env = {"MIDWATCH_AGENT_TOKEN": AGENT, "COPY": AGENT, "SHOP_KEY": "its own"}
    args = [*COMMAND[1:], "mcp", "shop", "-c", str(site.rig.file), "--", *STALL, "--flag"]
    with (tmp_path / "errors").open("w+") as errors:
        transport = stdio_client(
            StdioServerParameters(command=COMMAND[0], args=args, env=env), errors
        )
        async with Client(transport) as client:
            await go_shopping(client)
            inherited = (await client.call_tool("environment")).structured_content
            assert (inherited["SHOP_KEY"], AGENT in inherited.values()) == ("its own", False)
            said = error(await client.call_tool("die"))
            with pytest.raises(MCPError, match="closed"):
                await client.list_resources()
    assert "midwatch: the MCP server has gone" in (tmp_path / "errors").read_text()
    (why,) = await site.why(said.partition("check (")[2].partition(")")[0])
    assert (why.conversation, why.user_text) == ("mcp:shop", None)


def test_bad_usage_is_named_before_anything_starts(monkeypatch):
    for name in [name for name in os.environ if name.startswith("MIDWATCH_")]:
        monkeypatch.delenv(name)
    with pytest.raises(ConfigError, match="-c FILE"):
        command.mcp("shop", *STALL)
    monkeypatch.setenv("MIDWATCH_URL", "http://127.0.0.1:1")
    monkeypatch.setenv("MIDWATCH_AGENT_TOKEN", AGENT)
    monkeypatch.setattr(sockets, "is_exposed", lambda bound: True)
    for words, options, cause in [
        ([], {}, "either"),
        ([], {"url": "shop"}, "--url"),
        (["no-such-server"], {}, "was not found"),
        (STALL, {"listen": "here"}, "PORT or HOST:PORT"),
        (STALL, {"listen": "0"}, "set MIDWATCH_MCP_TOKEN"),
    ]:
        with pytest.raises(ConfigError, match=cause):
            command.mcp("shop", *words, **options)
    monkeypatch.setattr(command, "find_spec", lambda name: None)
    with pytest.raises(ConfigError, match=r"pip install '.\[mcp\]'"):
        command.mcp("shop", *STALL)


class Plugin:
    """As Hermes calls it."""

    def __init__(self):
        self.hooks, self.ran = {}, []
        hermes.register(
            Bag(register_hook=self.hooks.setdefault, register_middleware=self.hooks.setdefault)
        )

    async def call(self, tool, result='{"done": true}', *, twice=False, **args):
        def run(args):
            self.ran.append(tool)
            if isinstance(result, Exception):
                raise result
            return result

        def around(args, run=run):
            about = {"session_id": "s", "turn_id": "t", "tool_call_id": "1"}
            return self.hooks["tool_execution"](tool_name=tool, args=args, next_call=run, **about)

        return json.loads(await asyncio.to_thread(around, args, around if twice else run))

    def hear(self, text, number):
        source = Bag(platform=Bag(value="telegram"), user_id="7")
        self.hooks["pre_gateway_dispatch"](event=Bag(source=source, text=text, message_id=number))

    def begin(self, text):
        who = {"platform": "telegram", "sender_id": "7"}
        self.hooks["pre_llm_call"](user_message=text, turn_id="t", **who)


@pytest.fixture
def plugin(site, monkeypatch):
    monkeypatch.setenv("MIDWATCH_URL", site.rig.service.url)
    monkeypatch.setenv("MIDWATCH_AGENT_TOKEN", AGENT)
    monkeypatch.setattr(hermes, "ASK_WAITS_S", ())
    return Plugin()


async def test_the_plugin_runs_a_call_once_and_gives_bad_results_as_errors(plugin):
    for result in ('{"done": true}', '{"done": "again"}'):
        assert await plugin.call("refund", result, twice=True, order="A", amount=1) == {
            "done": True
        }
    assert "it returned nothing" in (await plugin.call("look", ""))["error"]
    failed = await plugin.call("build", '{"error": "exit 1", "output": "line 3"}')
    assert (failed["error"][:20], failed["output"]) == ("build failed: exit 1", "line 3")
    assert "may or may not" in (await plugin.call("send", TimeoutError()))["error"]
    assert "is not known" in (await plugin.call("send"))["error"]
    assert plugin.ran == ["refund", "look", "build", "send"]


async def test_the_plugin_passes_on_only_words_that_a_sender_wrote_last(plugin):
    plugin.begin("yes")  # as a job's prompt would come
    assert "cannot be seen" in (await plugin.call("erase"))["error"]
    plugin.hear("yes", 1)
    plugin.begin("yes")
    assert await plugin.call("erase") == {"done": True}
    plugin.hear("no, wait", 2)
    assert "cannot be seen" in (await plugin.call("erase"))["error"]


async def test_the_plugin_never_raises_and_runs_nothing_without_a_decision(
    plugin, site, monkeypatch
):
    assert plugin.hooks["pre_gateway_dispatch"]() is plugin.hooks["pre_llm_call"]() is None
    assert "no decision" in plugin.hooks["tool_execution"]()
    assert "HTTP 400" in (await plugin.call("look", size=float("nan")))["error"]
    await site.rig.stop()
    assert "ConnectionRefused" in (await plugin.call("look"))["error"]
    monkeypatch.delenv("MIDWATCH_URL")
    assert "MIDWATCH_URL" in (await plugin.call("look"))["error"]
    assert plugin.ran == []
    hermes.register(Bag(register_hook=plugin.hooks.setdefault))
    assert plugin.hooks["pre_tool_call"](tool_name="look")["action"] == "block"
