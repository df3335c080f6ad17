"""An agent's own sends and edits. Each is a post, and so has a post's promise."""

from collections.abc import Collection
from typing import NamedTuple, Self

from msgspec import Struct
from msgspec.structs import replace

from midwatch.core.errors import Unavailable
from midwatch.core.types import Attachment
from midwatch.core.work import Address, Delivered, Inbound, Part, Send, SendResult, Undelivered
from midwatch.store import accept, rows, sends
from midwatch.store.relay import answers, updates
from midwatch.store.rows import MessageRow
from midwatch.store.tx import Tx

# Telegram's ids are 32-bit, and count up from 1.
FIRST_PROVISIONAL = 2_000_000_000
_PROVISIONAL_IDS = 2**31 - FIRST_PROVISIONAL
_RETRIED_WITHIN_S = 600


class Post(Struct, frozen=True, kw_only=True):
    key: str
    address: Address
    text: str
    layout: str
    files: tuple[Attachment, ...]
    digest: str
    answers: bool
    changes: str | None  # None if it makes a new message
    target: int | None  # the id of the message that it changes

    def without_files(self) -> Self:
        return replace(self, files=())


class Stored(NamedTuple):
    id: str
    in_turn: bool  # it is about to be tried, so its result is worth waiting for


class Alias(NamedTuple):
    provisional: int
    chat: str
    real: int | None
    on_its_way: int


def record(tx: Tx, post: Post, attended: Collection[str] | None) -> Stored | Unavailable:
    """An agent that never heard back from us tries again, and that is not a second message.

    `attended` are the keys of the calls whose callers are still on the line. None is for a
    call that has been made already.
    """
    address, since = post.address, tx.after(-_RETRIED_WITHIN_S)
    if post.changes is None and attended is not None:
        same = {"digest": post.digest, "conversation": address.conversation}
        for message, key in tx.run("calls_unreplied", since=since, just_now=tx.after(-60), **same):
            if key not in attended:
                return Stored(message, in_turn=False)
    part = Part(post.text, post.layout, *post.files[:1])
    inbound = Inbound(address=address, text=post.text, key=post.key, origin="post", parts=(part,))
    (stored,) = accept.accept(tx, [inbound])
    if isinstance(stored, Unavailable):
        return stored
    if not stored.repeat:
        rows.add_files(tx, stored.id, post.files[1:], outbound=True)
        _replace_edits(tx, post)
        columns = {"digest": post.digest, "changes": post.changes}
        tx.run("insert_call", message=stored.id, answers=int(_answers(tx, post)), **columns)
        updates.note_activity(tx, address.chat)
    line = {"channel": address.channel, "chat": address.chat, "chats": [address.chat, ""]}
    return Stored(stored.id, in_turn=not tx.run("line_is_stuck", now=tx.now, **line))


def _answers(tx: Tx, post: Post) -> bool:
    """An edit answers only where it turns a notice into something else. Otherwise it is the rest
    of an answer that has been counted."""
    if post.changes is None or not post.answers:
        return post.answers
    return any(
        not answered and post.target in (provisional, *_ids(receipt or ""))
        for answered, receipt, provisional in tx.run(
            "latest_call", conversation=post.address.conversation
        )
    )


def _replace_edits(tx: Tx, post: Post) -> None:
    if post.changes is not None:
        reason = "a later edit replaced it"
        for row in rows.messages(
            tx, "calls_replaced", chat=post.address.chat, changes=post.changes
        ):
            if all(part.state != "sending" for part in sends.reply_parts(tx, row.id)):
                sends.withdraw_waiting(tx, row.id, reason)
                rows.move(tx, row, "cancelled", reason)


def take_over(tx: Tx, message: str, count: int) -> list[int]:
    """The ids to give the agent for the `count` messages that a call makes."""
    tx.run("set_replied", message=message)
    if given := [provisional for (provisional,) in tx.run("aliases_of", message=message)]:
        return given
    (part,) = sends.reply_parts(tx, message)
    if real := _ids(part.receipt or ""):
        return real
    for place in range(count):
        tx.counters["provisional"] += 1
        given.append(FIRST_PROVISIONAL + tx.counters["provisional"] % _PROVISIONAL_IDS)
        tx.run("insert_alias", provisional=given[-1], message=message, place=place, chat=part.chat)
    tx.record("relay.took_over", message, provisional=given)
    return given


def settle(tx: Tx, send: Send, result: SendResult, replied: bool) -> None:
    """`replied`: the agent gets the platform's own reply. A refusal is then its to deal with."""
    (part,) = rows.sends(tx, "send_by_seq", seq=send.seq) or (None,)
    if part is None or part.fence != send.fence:
        return
    if replied:
        tx.run("set_replied", message=send.message)
    if replied and isinstance(result, Undelivered):
        rows.withdraw(tx, part, result.error)
        if (post := _post(tx, send)).state == "delivering":
            rows.move(tx, post, "rejected", f"the agent was given the refusal: {result.error}")
        return
    sends.settle(tx, [(send, result)])
    if isinstance(result, Delivered):
        for place, real in enumerate(_ids(result.receipt)):
            tx.run("fill_alias", message=send.message, place=place, real_id=real)
        if tx.run("call_answers", message=send.message) == [(1,)]:
            answers.follow(tx, _post(tx, send), send.part.text, result.receipt)


def _post(tx: Tx, send: Send) -> MessageRow:
    return rows.messages(tx, "rows_by_id", ids=[send.message])[0]


def _ids(receipt: str) -> list[int]:
    return [int(each) for each in receipt.split(",") if each.isdecimal()]
