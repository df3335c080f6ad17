"""One try at one of the agent's calls, for the outbox."""

import asyncio
import logging
from dataclasses import dataclass, field
from typing import Any, Literal

from midwatch.channels.telegram import addresses
from midwatch.channels.telegram.api import ApiError, Response
from midwatch.channels.telegram.channel import Telegram
from midwatch.channels.telegram.sender import Failures, blames_content
from midwatch.core.logs import log
from midwatch.core.work import Delivered, Send, SendResult, Undelivered
from midwatch.relay import ids, wording
from midwatch.relay.call import Call, stored_call, ticket_of
from midwatch.store.store import Store

_ALREADY_SO = ("message is not modified", "message to delete not found")


@dataclass
class Caller:
    """The agent, still on the line."""

    response: Response | None = None
    settled: asyncio.Event = field(default_factory=asyncio.Event)


def receipt(call: Call, result: Any) -> str:
    """The ids of the messages that it made; or, with none, Telegram's word."""
    if not call.creates:
        return "ok"
    made = result if isinstance(result, list) else [result]
    found = [each.get("message_id") if isinstance(each, dict) else None for each in made]
    return ",".join(map(str, found)) if found and all(type(i) is int for i in found) else "ok"


class CallSender:
    def __init__(self, telegram: Telegram, store: Store) -> None:
        self.on_unknown = telegram.on_unknown
        self.callers: dict[str, Caller] = {}  # by ticket
        # Calls that went straight to Telegram while the store was failing, by ticket.
        self.made: dict[str, asyncio.Future[SendResult]] = {}
        self._api = telegram.api
        self._store = store
        self._failures = Failures(lambda: not telegram.problems())

    async def _call(self, send: Send) -> Call:
        files = await self._store.read.outbound_files(send.message) if send.part.attachment else []
        return stored_call(send.part.layout or "", files)

    async def resolve(self, send: Send) -> Literal["safe", "unknown"]:
        """An edit or a deletion comes to the same when it is repeated."""
        made = ticket_of(send.part.layout or "") in self.made
        return "safe" if made or not (await self._call(send)).creates else "unknown"

    async def send(self, send: Send, mark: str | None) -> SendResult:
        ticket = ticket_of(send.part.layout or "")
        if ticket in self.made:
            return await self.made[ticket]
        stored = await self._call(send)
        aliases = await ids.aliases_in(stored, self._store.read)
        if (call := ids.for_telegram(stored, aliases)) is None:
            if any(each.on_its_way and each.chat != send.address.chat for each in aliases):
                return Undelivered("refused", "the message that it passes on is not delivered yet")
            return Undelivered("rejected", "the message that it changes was never delivered")
        try:
            result = await self._insist(call, mark, ticket)
        except ApiError as error:
            meaning = self._failures.meaning(send, error)
            if ticket in self.callers and self.callers[ticket].response:
                return Undelivered("rejected", meaning.error)
            if not call.creates and error.status == 400 and error.mentions(*_ALREADY_SO):
                return Delivered("ok")
            # No chat is parked: the agent must go on hearing from Telegram that it is blocked.
            gone = meaning.kind == "unreachable"
            return Undelivered("rejected", meaning.error) if gone else meaning
        self._failures.forget(send)
        proof = receipt(call, result)
        if mark and proof != "ok" and not wording.marked(call, mark):
            await self._mark_apart(send, proof, mark)
        return Delivered(proof)

    async def _insist(self, call: Call, mark: str | None, ticket: str) -> Any:
        """While the agent is on the line a refusal is its own to mend, and afterwards ours."""
        moved = False
        while True:
            shown = (mark and wording.marked(call, mark)) or call
            response = await self._api.exchange(
                shown.method, shown.params, shown.uploads, as_form=shown.as_form
            )
            caller = self.callers.get(ticket)
            try:
                result = response.result()
            except ApiError as error:
                if caller and is_final(error):
                    caller.response = response
                    raise
                if not moved and (chat := error.parameters.get("migrate_to_chat_id")):
                    call, moved = wording.without_quote(call).changed(chat_id=chat), True
                    continue
                mendable = blames_content(error) and not error.mentions(*_ALREADY_SO)
                if not mendable or not (plainer := wording.plainer(call, str(error))):
                    raise
                call = plainer
                continue
            if caller:
                caller.response = response
            return result

    async def _mark_apart(self, send: Send, proof: str, mark: str) -> None:
        """What has no room for the mark is followed by it. A failure here must not repeat it."""
        quote = {"message_id": int(proof.partition(",")[0]), "allow_sending_without_reply": True}
        target = addresses.target(send.address.conversation)
        try:
            await self._api.call("sendMessage", {**target, "text": mark, "reply_parameters": quote})
        except ApiError as error:
            log(logging.WARNING, "relay.repeat_unmarked", message=send.message, error=str(error))


def is_final(error: ApiError) -> bool:
    return error.status is not None and 400 <= error.status < 500 and error.status != 429
