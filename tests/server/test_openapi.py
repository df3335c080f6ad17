"""The OpenAPI descriptions, against the routes and the answers of running processes."""

import asyncio
import json
import random
import re
from urllib.parse import quote_from_bytes

import aiohttp
import pytest
from jsonschema import Draft202012Validator
from openapi_spec_validator import OpenAPIV31SpecValidator
from yarl import URL

from midwatch.core.clock import Clock
from midwatch.server import guard
from midwatch.server.openapi import gateway as gateway_table
from midwatch.server.openapi import witness as witness_table
from tests.gate.support import APPROVER, KEY, REFUNDS
from tests.support.rig import AGENT, OPERATOR, READ, telegram_table
from tests.support.witness import FakePager, WitnessRig

TOKENS = {"operator": OPERATOR, "agent": AGENT, "read": READ, "approver": KEY}
GATEWAY = f"""
turns.attempts = 1
[gate]
policy = "policy.toml"
{APPROVER}
[memory]
function = "keeper:keep"
quiet = "1s"
"""
KEEPER = "def keep(notes, history): return 'notes' if history[0].text == 'keep' else ''"
CHECK = '[[checks]]\nname = "job"\nkind = "ping"\nkey = "k3y"\nperiod = "1h"\n'


def closed(value):
    """The description allows for later fields. Today's answers must have none that it lacks."""
    if isinstance(value, list):
        return [closed(each) for each in value]
    if not isinstance(value, dict):
        return value
    more = {"additionalProperties": False} if "properties" in value else {}
    return {key: closed(each) for key, each in value.items()} | more


def operations(document):
    for path, methods in document["paths"].items():
        for method, operation in methods.items():
            yield f"{method.upper()} {path}", operation


class Client:
    """Calls as the description says to, and holds both bodies to it."""

    def __init__(self, url, document):
        self.url, self.operations = url, dict(operations(document))
        self.components, self.untried = closed(document["components"]), set(self.operations)

    def check(self, described, media_type, value):
        if schema := described["content"][media_type].get("schema"):
            Draft202012Validator(schema | {"components": self.components}).validate(value)

    async def __call__(self, route, *names, body=None, status=None, **query):
        operation, (method, path) = self.operations[route], route.split()
        assert set(query) <= {each["name"] for each in operation["parameters"]}
        if body is not None:
            self.check(operation["requestBody"], "application/json", body)
        weakest = [TOKENS[name] for each in operation["security"][:1] for name in each]
        headers = {"Authorization": f"Bearer {weakest[0]}"} if weakest else {}
        url = self.url + re.sub(r"\{\w+\}", "{}", path).format(*names)
        async with aiohttp.request(method, url, json=body, params=query, headers=headers) as got:
            value = await got.json() if got.content_type == "application/json" else None
        assert got.status == (status or int(next(iter(operation["responses"])))), value
        responses = operation["responses"]
        self.check(responses.get(str(got.status), responses["default"]), got.content_type, value)
        self.untried.discard(route)
        return value


async def client_of(rig):
    _, document = await rig.call("GET", "/openapi.json", None)
    return Client(rig.service.url, document)


@pytest.fixture
def served(monkeypatch):
    """Every route that is given to a server, but for the console's."""
    found, real = [], guard.application

    def application(routes, *more):
        for method, path, scope, handler in routes:
            if not getattr(handler, "func", handler).__module__.startswith("midwatch.console"):
                found.append((method, re.sub(r":[^}]*", "", path), scope))
        return real(routes, *more)

    monkeypatch.setattr(guard, "application", application)
    return found


@pytest.fixture
async def witness(tmp_path, served):
    async with FakePager(Clock()) as pager:
        rig = await WitnessRig(tmp_path, Clock()).start(CHECK + pager.recipient())
        rig.pager = pager
        yield rig
        await rig.close()


async def check_description(rig, served, table):
    _, document = await rig.call("GET", "/openapi.json", None)
    OpenAPIV31SpecValidator(document).validate()
    expected = {}
    for method, path, scope in served:
        bearers = {scope, "operator"} if scope else {"approver"} if "approvals" in path else set()
        for each in ("GET", "POST", "PUT", "PATCH", "DELETE") if method == "*" else (method,):
            for spelled in {path.replace("{signal}", end) for end in ("", "/{signal}")}:
                expected[f"{each} {spelled}"] = bearers
    assert expected == {
        route: {name for each in operation["security"] for name in each}
        for route, operation in operations(document)
    }
    assert {route.split()[1] for route in table} <= {path for _, path, _ in served}


@pytest.mark.slow
async def test_the_gateways_is_valid_and_names_exactly_its_routes(rig, telegram, model, served):
    models = f'[models.m]\nupstream = "{model.url}"\n'
    await rig.start(f'[agent]\nkind = "relay"\n{models}{telegram_table(telegram)}')
    await check_description(rig, served, gateway_table.OPERATIONS)


@pytest.mark.slow
async def test_the_witnesss_is_valid_and_names_exactly_its_routes(witness, served):
    await check_description(witness, served, witness_table.OPERATIONS)


async def test_the_witness_answers_as_described(witness):
    call = await client_of(witness)
    for method in ("GET", "POST"):
        await call(f"{method} /ping/{{key}}", "k3y")
    for method in ("GET", "POST"):
        await call(f"{method} /ping/{{key}}/{{signal}}", "k3y", "fail")
    await witness.pager.wait_for(witness.pager.pages)
    assert (await call("GET /v1/status"))["incidents"]
    await call("POST /v1/acks", body={"all": True})
    await call("POST /v1/acks", body={"incidents": ["none"]}, status=404)
    await call("POST /v1/silences", body={"check": "job", "for_s": 60})
    await call("POST /v1/test-pages", body={})
    for route in ("GET /-/healthy", "GET /-/ready", "GET /metrics", "GET /openapi.json"):
        await call(route)
    assert not call.untried


def one_memory_written_and_one_parked(rig):
    awaited, done = {"message.silent", "message.failed"}, asyncio.Event()

    def notice(entries):
        awaited.difference_update(e.event for e in entries if '"memory"' in e.detail)
        if not awaited:
            done.set()

    rig.store.feed.listen(notice)
    return done.wait()


@pytest.mark.slow
async def test_the_gateway_answers_as_described(real_rig):
    rig, tasks = real_rig, asyncio.Queue()

    async def reply(turn):
        if turn.text == "delegate":
            errand = {"kind": "delegate", "agent": "helper", "task": "look"}
            await call("POST /v1/messages/{id}/errands", turn.message_id, body=errand)
        if turn.text == "fail":
            return None
        if turn.result:
            tasks.put_nowait(turn.result.message_id)
        return await asyncio.Event().wait() if turn.text == "hang" else "done"

    async def submit(text, **more):
        body = {"conversation": "c", "text": text} | more
        return (await call("POST /v1/messages", body=body))["id"]

    (rig.folder / "policy.toml").write_text(REFUNDS)
    (rig.folder / "keeper.py").write_text(KEEPER)
    rig.reply, rig.agents = reply, {"helper": lambda turn: "found"}
    call = await client_of(await rig.start(GATEWAY))

    remembered = one_memory_written_and_one_parked(rig)
    await submit("keep", conversation="kept")
    await submit("park", conversation="parked")
    first = await submit("delegate", attachments=[{"name": "a.txt", "data": "aGk="}])
    message = await call("GET /v1/messages/{id}", first, wait=30)
    assert message["state"] == "answered", message["reason"]
    await call("GET /v1/results/{id}", await tasks.get())
    await call("GET /v1/messages/{id}/story", first)
    await call("GET /v1/files/{id}", message["attachments"][0]["id"])
    await call("GET /v1/conversations/{name}/events", "c")
    await call("GET /v1/messages/{id}", "none", status=404)
    await call("POST /v1/messages/{id}/cancel", await submit("hang"))
    await call("GET /v1/messages/{id}", failed := await submit("fail"), wait=30)
    await call("POST /v1/messages/{id}/retry", failed)
    await submit("hang")
    await call("POST /v1/sends", body={"conversation": "c", "text": "news"})
    claim = await call("POST /v1/claims", body={"name": "n", "text": "t", "values": {"v": 1}})
    await call("GET /v1/claims/{id}", claim["id"])
    await call("POST /v1/schedules", body={"name": "s", "every": "2h", "prompt": "p", "to": "d"})
    await call("POST /v1/schedules/{name}/run", "s")
    await remembered
    await call("POST /v1/memory/skip", body={"conversation": "parked"})
    await call("POST /v1/memory/revert", body={"conversation": "kept", "version": 0})

    ask = {"tool": "refund", "conversation": "d", "context": {"sender": "7"}}
    small = await call("POST /v1/decisions", body=ask | {"args": {"order": "A", "amount": 1}})
    await call("POST /v1/decisions/{id}/result", small["id"], body={"unknown": "cut off"})
    large = await call("POST /v1/decisions", body=ask | {"args": {"order": "B", "amount": 300}})
    await call("GET /v1/channels/{name}/record", "http", since=0)
    assert await call("GET /v1/messages", state="open")
    for route in [each for each in call.operations if re.fullmatch("GET [^{]*", each)]:
        if "unsettled" not in route:
            await call(route)
    await call("POST /v1/decisions/{id}/resolve", small["id"], body={"done": True})
    await call("POST /v1/approvals/{id}", large["approval"], body={"approve": True})
    await call("POST /v1/schedules/{name}/remove", "s")
    await submit("waits behind the one that hangs")
    assert await call("GET /v1/unsettled", state="queued")
    assert call.untried == {"POST /hooks/{name}"}


WORDS = ["", " ", "c", "job", "2h", "-1", "9" * 30, "0 9 * * *", "9999-12-31T23:59Z", "a:b", "a/b"]
WORDS += ["\0", "\n", "\ud800", "数😀", "x" * 300, "٣", "refund", "chat", "Europe/Paris", "open"]
OTHERS = [None, True, 0, -1, 1.5, 2**63, 10**400, 1e308, [], {}]


def anything(chance, schema, schemas):
    """Mostly of the right shape, so that it gets past the first check."""
    if "$ref" in schema:
        schema = schemas[schema["$ref"].rpartition("/")[2]]
    if chance.random() < 0.05:
        return chance.choice(WORDS + OTHERS)
    if "enum" in schema:
        return chance.choice(schema["enum"])
    if "anyOf" in schema:
        return anything(chance, chance.choice(schema["anyOf"]), schemas)
    match schema.get("type"):
        case "object":
            fields = schema.get("properties") or {chance.choice(WORDS): {}}
            return {
                name: anything(chance, inner, schemas)
                for name, inner in fields.items()
                if name != "command"
                and (name in schema.get("required", ()) or chance.random() < 0.3)
            }
        case "array":
            return [anything(chance, schema.get("items", {}), schemas)]
        case "string":
            return chance.choice(WORDS[2:5] if chance.random() < 0.5 else WORDS)
    return chance.choice(OTHERS if "type" in schema else WORDS + OTHERS)


async def check_refusals(rig, times):
    chance, (_, document) = random.Random(1), await rig.call("GET", "/openapi.json")
    taken = 0

    def word(_=None):
        return quote_from_bytes(chance.choice(WORDS).encode(errors="surrogatepass"), safe="")

    for route, operation in operations(document):
        method, path = route.split()
        asked = [each["name"] for each in operation["parameters"] if each["in"] == "query"]
        content = operation.get("requestBody", {}).get("content", {}).get("application/json")
        for _ in range(times * (bool(operation["parameters"]) + 4 * bool(content))):
            query = "&".join(f"{name}={word()}" for name in asked if chance.random() < 0.5)
            url = URL(f"{rig.service.url}{re.sub('{.*?}', word, path)}?{query}", encoded=True)
            body = content and anything(
                chance, content["schema"], document["components"]["schemas"]
            )
            headers = {"Authorization": f"Bearer {KEY if 'approvals' in path else OPERATOR}"}
            data = json.dumps(body) if content else None
            async with aiohttp.request(method, url, data=data, headers=headers) as got:
                taken += got.status < 300
                assert got.status < 500, (url, body)
                assert got.status < 400 or (await got.json())["error"], (url, body)
    return taken


@pytest.mark.slow
async def test_no_mistake_in_a_request_makes_either_process_fail(rig, witness):
    (rig.folder / "policy.toml").write_text(REFUNDS)
    await rig.start(f'[gate]\npolicy = "policy.toml"\n{APPROVER}')
    for each in (rig, witness):
        assert await check_refusals(each, times=5) > 3
