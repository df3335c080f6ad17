"""`@midwatch.gated`: a Python tool that runs only when the gate allows it."""

import functools
import inspect
import os
from collections.abc import Callable, Mapping
from typing import Any, TypeVar, cast, overload

import msgspec

from midwatch.core import current
from midwatch.core.errors import Denied, ToolError, describe
from midwatch.core.limits import storable
from midwatch.gate.client import Client
from midwatch.gate.wire import Answer, Ask, Outcome

F = TypeVar("F", bound=Callable[..., Any])

_KEY = "idempotency_key"
_PASSED_ON = "_midwatch_gated"  # marks an exception that has come out of a gated tool
_NOT_THE_MODELS = ("self", "cls", "ctx")


@overload
def gated(function: F, /) -> F: ...
@overload
def gated(
    *,
    name: str | None = None,
    context: Callable[..., Mapping[str, object]] | None = None,
    on_error: Callable[[str], object] | None = None,
) -> Callable[[F], F]: ...
def gated(
    function: F | None = None,
    /,
    *,
    name: str | None = None,
    context: Callable[..., Mapping[str, object]] | None = None,
    on_error: Callable[[str], object] | None = None,
) -> F | Callable[[F], F]:
    """Ask the gate before each call, and have its result recorded and checked.

    A denial raises `Denied`, and a bad result `ToolError`; their text is meant for the model.
    With `on_error`, what it makes of that text is returned instead, or raised if it is an
    exception. `context` gives trusted values for the rules, and is passed the tool's `ctx` if it
    has one. A parameter named `idempotency_key` is filled in, and hidden from the model.
    """

    def decorate(function: F) -> F:
        tool = _Tool(function, name or function.__name__, context, on_error)
        wrapper = functools.wraps(function)(tool.wrapper())
        wrapper.__signature__ = tool.signature  # type: ignore[attr-defined]
        wrapper.__annotations__ = {k: v for k, v in wrapper.__annotations__.items() if k != _KEY}
        return cast(F, wrapper)

    return decorate(function) if function else decorate


class _Tool:
    def __init__(
        self,
        function: Callable[..., Any],
        name: str,
        context: Callable[..., Mapping[str, object]] | None,
        on_error: Callable[[str], object] | None,
    ) -> None:
        if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
            raise TypeError(f"{name} is a generator, whose work would come after its result")
        self._function, self._name = function, name
        self._context, self._on_error = context, on_error
        self._whole = inspect.signature(function)
        given = [each for each in self._whole.parameters.values() if each.name != _KEY]
        self.signature = self._whole.replace(parameters=given)

    def wrapper(self) -> Callable[..., Any]:
        def plain(*args: object, **kwargs: object) -> object:
            try:
                return self._call(self._bound(args, kwargs))
            except ToolError as error:
                return self._failed(error)

        async def awaited(*args: object, **kwargs: object) -> object:
            try:
                return await self._call_async(self._bound(args, kwargs))
            except ToolError as error:
                return self._failed(error)

        return awaited if inspect.iscoroutinefunction(self._function) else plain

    def _call(self, values: dict[str, Any]) -> object:
        client, ask = self._ask(values)
        if (answer := client.ask(ask)).verdict == "repeat":
            return answer.result
        try:
            result = self._run(values, answer)
            if inspect.isawaitable(result):
                raise TypeError("it gave an awaitable; put @gated on the `async def` itself")
        except Exception as error:
            raise _reported(client, answer, error) from error
        client.report(answer, _outcome(result))
        return result

    async def _call_async(self, values: dict[str, Any]) -> object:
        """Cancelled, it reports nothing, and the gate takes its outcome for unknown."""
        from asyncio import to_thread

        client, ask = self._ask(values)
        if (answer := await to_thread(client.ask, ask)).verdict == "repeat":
            return answer.result
        try:
            result = await self._run(values, answer)
        except Exception as error:
            raise await to_thread(_reported, client, answer, error) from error
        await to_thread(client.report, answer, _outcome(result))
        return result

    def _bound(self, args: tuple[object, ...], kwargs: dict[str, object]) -> dict[str, Any]:
        bound = self.signature.bind(*args, **kwargs)
        bound.apply_defaults()
        for each in self.signature.parameters.values():
            if each.kind is each.VAR_KEYWORD and _KEY in self._whole.parameters:
                bound.arguments[each.name].pop(_KEY, None)  # it would replace ours
        return bound.arguments

    def _run(self, values: dict[str, Any], answer: Answer) -> Any:
        bound = self._whole.bind_partial()
        bound.arguments.update(values)
        if _KEY in self._whole.parameters:
            bound.arguments[_KEY] = answer.idempotency_key
        return self._function(*bound.args, **bound.kwargs)

    def _ask(self, values: dict[str, Any]) -> tuple[Client, Ask]:
        args = {name: value for name, value in values.items() if name not in _NOT_THE_MODELS}
        for each in self.signature.parameters.values():
            if each.kind is each.VAR_KEYWORD:
                args = args.pop(each.name) | args
        try:
            given = [values["ctx"]] if "ctx" in values else []
            context = _json(dict(self._context(*given))) if self._context else {}
            args = _json(args)
        except Exception as error:
            raise Denied(f"{self._name} was not run: {describe(error)}") from error
        turn = current.turn.get()
        message = turn.message if turn else os.environ.get("MIDWATCH_MESSAGE_ID")
        named = context.get("conversation") or os.environ.get("MIDWATCH_CONVERSATION") or "tools"
        attempt = turn.attempt if turn else _number(os.environ.get("MIDWATCH_ATTEMPT", ""))
        where: dict[str, Any] = (
            {"message": message, "attempt": attempt} if message else {"conversation": str(named)}
        )
        client = Client(turn.url, turn.token) if turn else Client.from_environment()
        return client, Ask(tool=self._name, args=args, context=context, **where)

    def _failed(self, error: ToolError) -> object:
        setattr(error, _PASSED_ON, True)
        if self._on_error is None:
            raise error
        if isinstance(instead := self._on_error(str(error)), BaseException):
            setattr(instead, _PASSED_ON, True)
            raise instead from error
        return instead


def _number(text: str) -> int | None:
    return int(text) if text.isdecimal() else None


def _reported(client: Client, answer: Answer, error: Exception) -> ToolError:
    """Only the tool can know that it had no effect, and it says so with a ToolError. That of
    another tool, which it called, says nothing of what it had done by then."""
    is_own = isinstance(error, ToolError) and not hasattr(error, _PASSED_ON)
    said = storable(describe(error)[:10_000])
    try:
        client.report(answer, Outcome(error=said) if is_own else Outcome(unknown=said))
    except ToolError as account:
        return account
    return ToolError(said)


def _json(value: object, otherwise: Callable[[object], object] | None = None) -> Any:
    def convert(item: Any) -> object:
        if hasattr(item, "model_dump"):  # Pydantic's
            return item.model_dump()
        if isinstance(item, os.PathLike):
            return os.fspath(item)
        if otherwise:
            return otherwise(item)
        raise TypeError(f"a {type(item).__name__} cannot be shown to the gate as JSON")

    data = msgspec.json.Encoder(enc_hook=convert, decimal_format="number").encode(value)
    return msgspec.json.decode(data)


def _outcome(result: object) -> Outcome:
    try:
        return Outcome(result=_json(result, repr))
    except (TypeError, ValueError, OverflowError, RecursionError):  # it has worked all the same
        return Outcome(omitted=True)
