"""The gate of a running gateway. Its callers are not trusted to send anything sensible."""

import json
from collections.abc import Iterator, Mapping
from typing import Any, cast

from msgspec import UNSET
from msgspec.structs import replace

from midwatch.core import limits
from midwatch.core.errors import InvalidInput, TooLarge
from midwatch.core.expressions import plain
from midwatch.core.secrets import recordable
from midwatch.core.work import Address, Consent
from midwatch.gate import ending
from midwatch.gate.approvers import Chats
from midwatch.gate.asking import Desk, encode
from midwatch.gate.policy import Policy
from midwatch.gate.settings import GateSettings
from midwatch.gate.wire import ARGS_BYTES, META_BYTES, Answer, Ask, Checked, Outcome
from midwatch.store.gate import approvals
from midwatch.store.store import Store

_CONTEXT_BYTES = 16_384
_MOST_DEPTH = 60


class Gate:
    def __init__(
        self, settings: GateSettings, policy: Policy, chats: Mapping[str, Address], store: Store
    ) -> None:
        self.settings = settings
        self.chats = Chats(chats)
        self._desk = Desk(policy, settings.approve_within_s, self.chats.requests)
        self._store = store

    async def decide(self, ask: Ask, request: str | None) -> Answer:
        """It is on disk when this returns."""
        names = {"tool": ask.tool, "conversation": ask.conversation, "message": ask.message}
        names["during.message"] = ask.during.message if ask.during else None
        for field, name in (names | {"the idempotency key": request}).items():
            if name is not None:
                limits.check_name(field, name)
        if ask.message is None and ask.conversation is None:
            raise InvalidInput("name the `message` whose turn calls it, or else a `conversation`")
        args = _value("args", ask.args, ARGS_BYTES)
        exact = _exact(ask.args) if args != ask.args else None
        ask = replace(
            ask,
            args=args,
            context=_value("context", ask.context, _CONTEXT_BYTES),
            text=_value("text", ask.text, ARGS_BYTES),
            user_text=_value("user_text", ask.user_text, ARGS_BYTES),
            together=_value("together", ask.together, 10),
        )
        return await self._store.transact(self._desk.decide, ask, request, exact, needs_room=True)

    async def report(self, name: str, outcome: Outcome) -> Checked:
        given = (
            outcome.result is not UNSET,
            outcome.error is not None,
            outcome.unknown is not None,
        )
        if sum(given) + outcome.omitted != 1:
            raise InvalidInput("give just one of `result`, `error`, `unknown` and `omitted`")
        outcome = replace(
            outcome,
            result=_result(outcome.result) if given[0] else UNSET,
            meta=_value("meta", outcome.meta, META_BYTES),
            error=outcome.error and recordable(outcome.error),
            unknown=outcome.unknown and recordable(outcome.unknown),
        )
        policy = self._desk.policy
        return await self._store.transact(ending.report, policy, limits.storable(name), outcome)

    async def resolve(self, name: str, *, done: bool) -> Checked:
        return await self._store.transact(ending.resolve, limits.storable(name), done)

    async def answer(self, consent: Consent) -> approvals.Approval:
        return await self._store.transact(approvals.answer, consent)


def _value(field: str, value: object, most_bytes: int) -> Any:
    """As rules will see it, now and in a replay."""
    if sum(1 for _ in _levels(value)) > _MOST_DEPTH:
        raise InvalidInput(f"{field} is nested more than {_MOST_DEPTH} deep")
    try:
        found = plain(value)
    except OverflowError:
        raise InvalidInput(f"{field} holds a number that is too large") from None
    if (size := len(encode(found))) > most_bytes:
        raise TooLarge(f"{field} has {size:,} bytes; the limit is {most_bytes:,}")
    return found


def _exact(args: dict[str, Any]) -> str:
    """Rounded, two account numbers would be one to a rule, a key and an approver."""
    for number in (item for level in _levels(args) for item in level if isinstance(item, int)):
        if plain(number) != number:
            raise InvalidInput("args holds a whole number of more than 63 bits. Send it as text")
    return json.dumps(args, sort_keys=True)


def _result(result: object) -> object:
    """As it came, if it can be stored so, since a repeat hands it out."""
    fit = _value("result", result, limits.REQUEST_BYTES)
    try:
        encode(result)
    except UnicodeEncodeError:
        return fit
    return result


def _levels(value: object) -> Iterator[list[object]]:
    level = [value]
    while level := [item for each in level for item in _inside(each)]:
        yield level


def _inside(value: object) -> list[object]:
    if isinstance(value, dict):
        return list(value.values())
    return cast(list[object], value) if isinstance(value, list) else []
