"""Whether what a tool gave back is a result at all."""

import json
import re
from collections.abc import Iterator
from typing import Any, Literal, NamedTuple

from midwatch.core.errors import InvalidInput
from midwatch.core.expressions import Failed, Scope, plain, show
from midwatch.core.secrets import excerpt
from midwatch.gate.policy import OF_A_RESULT, Claim, Tool
from midwatch.store import claims

_LIKE_JSON = re.compile(r'\s*(\{\s*("|$)|\[\s*[{"\[])')
_SAYS_ERROR = re.compile(r"\s*(error\b\s*(:|$|executing|calling)|traceback \(most recent)", re.I)


class Fault(NamedTuple):
    # An error is the tool's own word that it failed. After any other, it may have done its work.
    kind: Literal["error", "empty", "malformed", "unexpected"]
    detail: str


def parsed(result: object) -> object:
    """Many tools give JSON as text. Rules see the object or list that it holds."""
    if isinstance(result, str) and result.lstrip()[:1] in ("{", "["):
        try:
            return plain(json.loads(result, parse_constant=lambda _: None))
        except (ValueError, RecursionError, OverflowError):
            return result
    return result


def stated_error(value: object) -> str | None:
    if isinstance(value, str):
        return excerpt(value, 500) if _SAYS_ERROR.match(value) else None
    if not isinstance(value, dict):
        return None
    failed = value.get("ok") is False or value.get("success") is False
    failed |= value.get("isError") is True or value.get("status") == "error"
    if said := value.get("error") or value.get("errors"):
        return excerpt(said, 500) if isinstance(said, str) else show(said)
    return show(value) if failed else None


def fault(tool: Tool, call: dict[str, Any], value: object) -> Fault | None:
    """`value` has been `parsed`. A tool with its own `expect` is not second-guessed for errors."""
    if _is_empty(value):
        return None if tool.empty_ok else Fault("empty", "it returned nothing")
    if isinstance(value, str) and _is_broken_json(value):
        return Fault("malformed", "it returned JSON that is cut off or malformed")
    if not tool.expect and (error := stated_error(value)):
        return Fault("error", error)
    for detail in _surprises(tool, Scope(OF_A_RESULT, {"call": call, "result": value})):
        return Fault("unexpected", f"its result is not as declared: {detail}")
    return None


def _is_empty(value: object) -> bool:
    if isinstance(value, str):
        return value.strip() in ("", "null", "None", "undefined", '""')
    return value is None or value in ([], {})


def _is_broken_json(text: str) -> bool:
    """Not so for JSON that is followed by more, such as lines of it."""
    try:
        if _LIKE_JSON.match(text):
            json.JSONDecoder().raw_decode(text.lstrip())
    except (ValueError, RecursionError):
        return True
    return False


def _surprises(tool: Tool, scope: Scope) -> Iterator[str]:
    if tool.schema:
        yield from schema_breaches(tool.schema.values, scope.values["result"])
    for condition in tool.expect:
        if (outcome := scope.evaluate(condition)) is not True:
            yield condition.explain(outcome, scope.values)
    if tool.claim and isinstance(found := _claimed(tool.claim, scope), Failed):
        yield f"the claim {tool.claim.name} cannot be made of it: {found.reason}"


def schema_breaches(schema: Any, value: Any) -> Iterator[str]:
    from jsonschema import Draft202012Validator
    from referencing import Registry
    from referencing.exceptions import Unresolvable

    try:  # with a registry of its own, it fetches nothing
        for error in Draft202012Validator(schema, registry=Registry()).iter_errors(value):
            yield f"at {error.json_path}, {excerpt(error.message)}"
    except Unresolvable as error:
        yield f"its schema names {error.ref!r}, which it does not hold"


def claimed(claim: Claim, call: dict[str, Any], value: object) -> dict[str, Any] | Failed:
    return _claimed(claim, Scope(OF_A_RESULT, {"call": call, "result": value}))


def _claimed(claim: Claim, scope: Scope) -> dict[str, Any] | Failed:
    values = {name: scope.evaluate(expression) for name, expression in claim.values.items()}
    if failed := next((value for value in values.values() if isinstance(value, Failed)), None):
        return failed
    try:
        claims.check(claim.name, "-", values, None)
    except InvalidInput as error:
        return Failed(str(error))
    return values
