"""Which of a client's requests reach the server, and a tool call's way through the gate."""

import secrets
from dataclasses import dataclass

import anyio
import msgspec
from mcp import types
from mcp.shared import inbound
from mcp.types import JSONRPCError, JSONRPCRequest, JSONRPCResponse

from midwatch.core.errors import Denied, ToolError
from midwatch.core.threads import in_thread
from midwatch.gate.client import Client
from midwatch.gate.mcp import values
from midwatch.gate.mcp.link import NOT_SENT, Json, Link, Reply, Tell, failure, part, version_of
from midwatch.gate.wire import Answer, Ask, Attempt, Outcome

KEY_IN_META = "midwatch/idempotency_key"
TURN_IN_META = "midwatch/turn"
INPUT_WITHIN_S = 600
_KEY = "idempotency_key"
_MOST_PAGES = 100
_TASKS = "io.modelcontextprotocol/tasks"
_HARMLESS = ("initialize", "ping", "server/discover", "tools/list")
_HARMLESS_KINDS = ("resources/", "prompts/", "completion/", "logging/", "subscriptions/", "skills/")
# Nothing else is passed on: a server may read `Name` for `name`, and so run another tool.
_OF_A_CALL = {"name", "arguments", "_meta", "inputResponses", "requestState"}
# With these the server turns a request down before it runs anything. The client may act on them.
_TURNED_DOWN = (
    types.METHOD_NOT_FOUND,
    types.INVALID_PARAMS,
    types.HEADER_MISMATCH,
    types.MISSING_REQUIRED_CLIENT_CAPABILITY,
    types.UNSUPPORTED_PROTOCOL_VERSION,
    types.URL_ELICITATION_REQUIRED,
)


@dataclass
class _Call:
    ask: Ask
    answer: Answer
    state: object = None  # the server's own, between rounds of input
    until: float = 0


class Calls:
    def __init__(self, gate: Client, conversation: str, turn: Attempt | None = None) -> None:
        """`turn` is for calls that name none."""
        self._gate, self._conversation, self._turn = gate, conversation, turn
        self._paused: dict[str, _Call] = {}

    async def answer(self, link: Link, request: JSONRPCRequest, tell: Tell) -> Reply:
        if request.method in _HARMLESS or request.method.startswith(_HARMLESS_KINDS):
            return await link.ask(request, tell)
        if refusal := _refusal(request):
            return refusal
        try:
            result = await self._call(link, request, tell)
        except ToolError as error:
            result = values.error(str(error))
        if isinstance(result, JSONRPCError):
            return result
        if version_of(request):
            result.setdefault("resultType", "complete")
        return JSONRPCResponse(jsonrpc="2.0", id=request.id, result=result)

    async def _call(self, link: Link, request: JSONRPCRequest, tell: Tell) -> Json | JSONRPCError:
        params = request.params or {}
        tool = await _listed(link, request, tell)
        args = part(params, "arguments")
        args = {name: args[name] for name in args if not (name == _KEY and _takes_key(tool))}
        turn = _named_turn(params) or self._turn
        ask = Ask(tool=params["name"], args=args, conversation=self._conversation, during=turn)
        if (state := params.get("requestState")) is not None:
            call = self._resumed(ask, str(state))
        elif (call := await self._decided(ask)).answer.verdict == "repeat":
            if stored := values.repeated(tool, call.answer.result):
                return stored | ({"_meta": call.answer.meta} if call.answer.meta else {})
            raise Denied("This has been done already, with success. Its result cannot be shown.")
        sent = _outgoing(params, tool, call)
        try:
            reply = await link.ask(
                request.model_copy(update={"params": sent}), tell, _headers(request, tool, sent)
            )
        except anyio.get_cancelled_exc_class():
            await self._report(call, Outcome(unknown="it was cancelled before it had answered"))
            raise
        return await self._ended(call, tool, reply)

    async def _decided(self, ask: Ask) -> _Call:
        with anyio.CancelScope(shield=True):
            call = _Call(ask, await in_thread(self._gate.ask, ask))
        try:
            await anyio.lowlevel.checkpoint_if_cancelled()
        except anyio.get_cancelled_exc_class():
            if call.answer.verdict == "allow":
                await self._report(call, Outcome(error="it was cancelled before it had begun"))
            raise
        return call

    async def _ended(self, call: _Call, tool: Json, reply: Reply) -> Json | JSONRPCError:
        if isinstance(reply, JSONRPCError):
            code, said = reply.error.code, reply.error.message or "it did not say why"
            not_run = code in (NOT_SENT, *_TURNED_DOWN)
            outcome = Outcome(error=said) if not_run else Outcome(unknown=said)
            words = await self._report(call, outcome)
            return reply if code in _TURNED_DOWN else values.error(words or said)
        if reply.result.get("resultType") == "input_required":
            return self._pause(call, reply.result)
        if words := await self._report(call, values.outcome(tool, reply.result)):
            return values.error(words, reply.result if reply.result.get("isError") else None)
        return reply.result

    async def _report(self, call: _Call, outcome: Outcome) -> str | None:
        """What the model must be told instead of the result, if anything."""
        with anyio.CancelScope(shield=True):
            try:
                await in_thread(self._gate.report, call.answer, outcome)
            except ToolError as error:
                return str(error)
        return None

    def _pause(self, call: _Call, result: Json) -> Json:
        """All rounds are one call, with one approval and one key. Our token ties them together."""
        now, token = anyio.current_time(), secrets.token_hex(16)
        call.state, call.until = result.get("requestState"), now + INPUT_WITHIN_S
        self._paused = {name: each for name, each in self._paused.items() if each.until > now}
        self._paused[token] = call
        return result | {"requestState": token}

    def _resumed(self, ask: Ask, token: str) -> _Call:
        call = self._paused.get(token)
        if not (call and call.ask == ask and call.until > anyio.current_time()):
            raise Denied(
                f"{ask.tool} was not run: no call with these arguments is waiting for input."
            )
        return self._paused.pop(token)


def _refusal(request: JSONRPCRequest) -> JSONRPCError | None:
    params = {name: value for name, value in (request.params or {}).items() if value is not None}
    code = types.INVALID_PARAMS
    if request.method != "tools/call":
        code, why = types.METHOD_NOT_FOUND, f"it cannot tell what {request.method[:100]} would run"
    elif "task" in params:
        code, why = types.METHOD_NOT_FOUND, "it cannot follow a task. Call the tool without one"
    elif unknown := params.keys() - _OF_A_CALL:
        why = f"it does not know the parameter {min(unknown)[:100]!r}"
    elif not (isinstance(params.get("name"), str) and type(params.get("arguments", {})) is dict):
        why = "a call needs a `name`, and its `arguments` must be an object"
    else:
        return None
    return failure(request.id, code, f"Refused by Midwatch's gate: {why}.")


def _named_turn(params: Json) -> Attempt | None:
    try:
        named = part(params, "_meta").get(TURN_IN_META)
        return None if named is None else msgspec.convert(named, Attempt)
    except msgspec.ValidationError as error:
        shape = '{"message": ID, "attempt": NUMBER}'
        raise Denied(
            f"{params['name']} was not run: {TURN_IN_META} must be {shape}. {error}"
        ) from None


async def _listed(link: Link, call: JSONRPCRequest, tell: Tell) -> Json:
    """The tool's entry in the list, for its schemas; or nothing, if it is not there."""
    name, meta = (call.params or {})["name"], part(call.params, "_meta")
    params: Json = {"_meta": {key: meta[key] for key in meta if key != "progressToken"}}
    for _ in range(_MOST_PAGES):
        if name in link.tools:
            break
        reply = await link.ask(
            call.model_copy(update={"method": "tools/list", "params": params}), tell
        )
        if isinstance(reply, JSONRPCError):
            why = reply.error.message
            raise Denied(f"{name} was not run, since the server did not list its tools: {why}")
        if not (cursor := reply.result.get("nextCursor")):
            break
        params = params | {"cursor": cursor}
    return link.tools.get(name, {})


def _takes_key(tool: Json) -> bool:
    return _KEY in part(part(tool, "inputSchema"), "properties")


def _outgoing(params: Json, tool: Json, call: _Call) -> Json:
    key = call.answer.idempotency_key
    sent = {name: params[name] for name in _OF_A_CALL & params.keys()}
    sent["_meta"] = part(params, "_meta") | {KEY_IN_META: key}
    # Or else the server might answer with a task, whose result would come by another way.
    part(part(sent["_meta"], types.CLIENT_CAPABILITIES_META_KEY), "extensions").pop(_TASKS, None)
    if _takes_key(tool):
        sent["arguments"] = call.ask.args | {_KEY: key}
    sent["requestState"] = call.state
    return {name: value for name, value in sent.items() if value is not None}


def _headers(request: JSONRPCRequest, tool: Json, params: Json) -> dict[str, str]:
    """A schema may ask that some arguments be repeated as HTTP headers."""
    schema = part(tool, "inputSchema")
    if not version_of(request) or inbound.find_invalid_x_mcp_header(schema):
        return {}
    return inbound.mcp_param_headers(inbound.x_mcp_header_map(schema), part(params, "arguments"))
