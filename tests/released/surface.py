"""The public surface, as words under subjects. `python -m tests.released.surface` adds whatever
is new to surface.txt, and never takes anything out of it."""

import asyncio
import inspect
import tempfile
from pathlib import Path
from typing import Annotated, Literal, get_args, get_origin

import msgspec

import midwatch
from midwatch import channels, cli, conformance
from midwatch.channels.kinds import BUILT_IN
from midwatch.channels.kinds import KINDS as CHANNELS
from midwatch.core.clock import Clock
from midwatch.core.config import Settings
from midwatch.core.schedules import Schedule
from midwatch.drill.target import Target
from midwatch.gate.policy import Tables
from midwatch.server import config as gateway
from midwatch.server.witness import config as witness
from midwatch.witness.checks.kinds import KINDS as CHECKS
from midwatch.witness.roles.told import Told
from tests.support.rig import Rig, telegram_table
from tests.support.telegram import FakeTelegram
from tests.support.witness import WitnessRig

FILE = Path(__file__).with_name("surface.txt")


def python():
    for module in (midwatch, channels, conformance):
        yield f"python {module.__name__}", module.__all__
    for name in midwatch.__all__:
        value, subject = getattr(midwatch, name), f"python midwatch.{name}"
        if inspect.isclass(value) and issubclass(value, Exception):
            yield subject, [f"is={base.__name__}" for base in value.__mro__[1:-2]]
            continue
        yield subject, _parameters(value)
        for key in vars(value) if inspect.isclass(value) else ():
            member = getattr(value, key)
            if not key.startswith("_") and not inspect.ismemberdescriptor(member):
                yield f"{subject}.{key}", _parameters(member) if callable(member) else ["property"]


def _parameters(function):
    """Each with its position, if it has one, and its default."""
    parameters = list(inspect.signature(function).parameters.values())
    yield "async" if inspect.iscoroutinefunction(function) else "plain"
    for position, each in enumerate(parameters):
        yield each.name if each.kind is each.KEYWORD_ONLY else f"{position}:{each.name}"
        if each.default is not each.empty:
            yield f"{each.name}={each.default!r}".replace(" ", "")
    if inspect.isroutine(function):
        yield "needs:" + ",".join(each.name for each in parameters if each.default is each.empty)


def commands(app=None, words="midwatch"):
    app = app or cli.application([])
    arguments = app.assemble_argument_collection() if app.default_command else ()
    shown = [each for each in arguments if each.parse]
    flags = [name for each in shown if each.index is None for name in each.parameter.name]
    yield f"command {words}", flags + [f"${e.index + 1}" for e in shown if e.index is not None]
    for name in app:
        if not name.startswith("-"):
            yield from commands(app[name], f"{words} {name}")


def configs():
    platforms = {kind: CHANNELS[kind] for kind in BUILT_IN}
    tables = {
        "gateway": gateway.File,
        "gateway schedules": Schedule,
        **{f"gateway agent {kind}": shape for kind, shape in gateway._AGENT_KINDS.items()},
        **{f"gateway channel {kind}": shape for kind, shape in platforms.items()},
        "witness": witness.File,
        "witness roles": Told,
        **{f"witness check {kind}": shape for kind, shape in CHECKS.items()},
        **{f"witness platform {k}": p.read_back for k, p in platforms.items() if p.read_back},
        "policy": Tables,
        "drill": Target,
    }
    for name, shape in tables.items():
        yield f"config {name}", _keys(shape, "")


def _keys(shape, path):
    if get_origin(shape) is Literal:
        yield from (f"{path}={value}" for value in get_args(shape))
    elif inspect.isclass(shape) and issubclass(shape, Settings):
        for field in msgspec.structs.fields(shape):
            yield (key := f"{path}.{field.encode_name}".lstrip("."))
            yield from _keys(field.type, key)
    elif get_origin(shape) is not Annotated:
        for part in get_args(shape):
            yield from _keys(part, path)


async def descriptions(folder):
    """Of a gateway that has every route, and of a witness."""
    async with FakeTelegram(Clock()) as telegram:
        relay = f'[agent]\nkind = "relay"\n[models.m]\nupstream = "{telegram.url}"\n'
        check = 'trial = true\n[[checks]]\nname = "job"\nkind = "ping"\nkey = "k"\nperiod = "1h"'
        for rig, toml in ((Rig, relay + telegram_table(telegram)), (WitnessRig, check)):
            running = await rig(folder, Clock()).start(toml)
            yield (await running.call("GET", "/openapi.json"))[1]
            await running.close()


def routes(document):
    process, schemas = document["info"]["title"].split()[-1], document["components"]["schemas"]

    def fields(schema, path):
        if "$ref" in schema:
            schema = schemas[schema["$ref"].rpartition("/")[2]]
        for name, inner in schema.get("properties", {}).items():
            yield f"{path}.{name}"
            yield from fields(inner, f"{path}.{name}")
        within = (schema.get("items"), schema.get("additionalProperties"), *schema.get("anyOf", ()))
        for inner in within:
            yield from fields(inner, path) if isinstance(inner, dict) else ()

    for path, methods in document["paths"].items():
        for method, operation in methods.items():
            words = [f"token={name}" for each in operation["security"] for name in each] or ["open"]
            words += [f"{each['in']}={each['name']}" for each in operation["parameters"]]
            bodies = {"body": operation.get("requestBody"), **operation["responses"]}
            for name, body in bodies.items():
                if body and name != "default":
                    (content,) = body["content"].values()
                    words += [name, *fields(content.get("schema", {}), name)]
            yield f"route {process} {method.upper()} {path}", words


async def today(folder):
    found = [*python(), *commands(), *configs()]
    found += [each async for document in descriptions(folder) for each in routes(document)]
    return {subject: set(words) for subject, words in found}


def promised():
    lines = (line.partition(" |") for line in FILE.read_text("utf-8").splitlines())
    return {subject: set(words.split()) for subject, _, words in lines}


def gone(before, now):
    missing = [subject for subject in before if subject not in now]
    return missing + [f"{s} | {word}" for s in before if s in now for word in before[s] - now[s]]


def main():
    with tempfile.TemporaryDirectory() as folder:
        before, now = promised(), asyncio.run(today(Path(folder)))
    lines = (
        " ".join([subject, "|", *sorted(before.get(subject, set()) | now.get(subject, set()))])
        for subject in sorted(before | now)
    )
    FILE.write_text("\n".join(lines) + "\n", "utf-8")
    for each in gone(before, now):
        print(f"Promised, and gone: {each}")


if __name__ == "__main__":
    main()
