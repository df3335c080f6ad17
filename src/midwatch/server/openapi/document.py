"""Joins the routes that a process serves with the table of what each takes and gives."""

import re
from collections.abc import Mapping, Sequence
from importlib.metadata import version
from typing import Annotated, Any, NamedTuple, get_args

import msgspec
from msgspec import Meta

from midwatch.server.guard import KEYED, Route
from midwatch.server.place import Scope

Json = dict[str, Any]

_ANY_METHOD = ("GET", "POST", "PUT", "PATCH", "DELETE")
_SCHEMAS = "#/components/schemas/{name}"
Count = Annotated[int, Meta(ge=0)]


class Operation(NamedTuple):
    """`gives` and `takes` are each a type that is sent as JSON, or else a media type."""

    summary: str
    gives: object
    takes: object = None
    statuses: tuple[int, ...] = (200,)
    query: Mapping[str, object] = {}
    required: tuple[str, ...] = ()  # of the query
    headers: tuple[str, ...] = ()
    bearer: str = ""  # what the handler itself asks for, in place of a scope
    paths: tuple[str, ...] = ()  # where OpenAPI cannot spell the route's own
    passed_on: bool = False  # its answers, errors too, are in another API's form


def shape(title: str, /, **fields: Any) -> Any:
    """For an answer that its handler writes as a dict."""
    return msgspec.defstruct(title, list(fields.items()))


_ERROR = shape("Error", error=str)
_COMMON = {
    "GET /openapi.json": Operation("This description", dict[str, Any]),
    "GET /-/healthy": Operation("Whether the process answers at all", shape("Alive", alive=bool)),
    "GET /metrics": Operation("Metrics for Prometheus", "text/plain"),
}


def document(process: str, routes: Sequence[Route], table: Mapping[str, Operation]) -> Json:
    known, served = {**_COMMON, **table}, []
    for method, pattern, scope, _ in routes:
        path = re.sub(r"\{(\w+):[^}]*\}", r"{\1}", pattern)
        bare = path.removeprefix(KEYED)
        operation = known.get(f"{method} {bare}") or known[f"* {bare}"]
        for each in _ANY_METHOD if method == "*" else (method,):
            served += [(each, spelled, scope, operation) for spelled in operation.paths or (path,)]
    parts = [part for *_, each in served for part in (each.gives, each.takes, *each.query.values())]
    types = [_ERROR, *(part for part in parts if part and not isinstance(part, str))]
    found, components = msgspec.json.schema_components(types, ref_template=_SCHEMAS)
    schemas: dict[object, Json] = dict(zip(types, found, strict=True))
    paths: dict[str, Json] = {}
    for method, path, scope, operation in served:
        paths.setdefault(path, {})[method.lower()] = {
            "operationId": "_".join(re.findall("[a-z0-9]+", f"{method.lower()} {path}")),
            "summary": operation.summary,
            "security": [{name: []} for name in _bearers(scope, operation)],
            "parameters": _parameters(path, operation, schemas),
            **_exchange(method, operation, schemas),
        }
    bearers = sorted({name for *_, scope, each in served for name in _bearers(scope, each)})
    return {
        "openapi": "3.1.0",
        "info": {"title": f"Midwatch {process}", "version": version("midwatch")},
        "paths": paths,
        "components": {
            "schemas": components,
            "securitySchemes": {name: _scheme(name) for name in bearers},
        },
    }


def _bearers(scope: Scope | None, operation: Operation) -> list[str]:
    if operation.bearer:
        return [operation.bearer]
    return list(dict.fromkeys((scope, "operator"))) if scope else []


def _scheme(name: str) -> Json:
    what = "token" if name in get_args(Scope) else "key"
    return {"type": "http", "scheme": "bearer", "description": f"The {name} {what}"}


def _parameters(path: str, operation: Operation, schemas: Mapping[object, Json]) -> list[Json]:
    text = {"type": "string"}
    found = [(name, "path", True, text) for name in re.findall(r"\{(\w+)\}", path)]
    for name, kind in operation.query.items():
        found.append((name, "query", name in operation.required, schemas[kind]))
    found += [(name, "header", False, text) for name in operation.headers]
    return [dict(zip(("name", "in", "required", "schema"), each, strict=True)) for each in found]


def _exchange(method: str, operation: Operation, schemas: Mapping[object, Json]) -> Json:
    def content(body: object) -> Json:
        typed = not isinstance(body, str)
        return {"application/json": {"schema": schemas[body]}} if typed else {str(body): {}}

    answer = {"description": operation.summary, "content": content(operation.gives)}
    refusal = {"description": "A refusal, with its cause", "content": content(_ERROR)}
    responses = {str(status): answer for status in operation.statuses}
    exchange: Json = {
        "responses": responses | {"default": answer if operation.passed_on else refusal}
    }
    if operation.takes and method not in ("GET", "DELETE"):
        is_needed = not isinstance(operation.takes, str)
        exchange["requestBody"] = {"required": is_needed, "content": content(operation.takes)}
    return exchange
