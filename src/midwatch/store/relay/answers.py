"""Whether an answer followed a message. An agent never says which message it is answering, so
this is an inference, and every outcome that rests on it says so."""

from collections.abc import Sequence
from typing import NamedTuple

from midwatch.core.work import Part
from midwatch.store import rows
from midwatch.store.rows import MessageRow
from midwatch.store.tx import Tx

_ROW_WIDTH = len(MessageRow.__struct_fields__)


class Open(NamedTuple):
    """The columns of `open_updates`."""

    row: MessageRow
    update_id: int
    expects: str
    served: int | None
    since: int
    active_at: int | None
    doubted_at: int | None
    served_to: int
    servings: int


class Answer(NamedTuple):
    post: str
    state: str
    text: str
    receipt: str | None


def find(tx: Tx, query: str, /, **params: object) -> list[Open]:
    found = tx.run(query, **params)
    return [Open(MessageRow(*each[:_ROW_WIDTH]), *each[_ROW_WIDTH:]) for each in found]


def since_served(tx: Tx, update: Open) -> list[Answer]:
    """Delivered, or on their way."""
    where = {"chat": update.row.chat, "conversation": update.row.conversation}
    return [Answer(*each) for each in tx.run("answers_since", served=update.served, **where)]


def follow(tx: Tx, post: MessageRow, text: str, receipt: str) -> None:
    """A post has been delivered. A message that is already held takes it for a late answer only
    if the agent has been given nothing else from that chat since."""
    where = {"chat": post.chat, "conversation": post.conversation}
    waiting = find(tx, "updates_awaiting", seq=post.seq, **where)
    running = [update for update in waiting if update.row.state == "running"]
    late = (update for update in waiting if not _is_overtaken(tx, update.row))
    close(tx, running or list(late), Answer(post.id, post.state, text, receipt))


def _is_overtaken(tx: Tx, held: MessageRow) -> bool:
    return bool(tx.run("served_since", conversation=held.conversation, revision=held.revision))


def close(tx: Tx, updates: Sequence[Open], answer: Answer) -> None:
    reason = f"inferred: an answer followed in its chat, as post {answer.post}"
    if len(updates) > 1:
        reason += f". It may not cover all {len(updates)} messages that were waiting"
    for update in updates:
        rows.add_sends(tx, update.row, [Part(answer.text)], receipt=answer.receipt)
        rows.move(tx, update.row, "answered", reason, inferred=True)
    if updates:
        tx.run("set_served_chat", chat=updates[0].row.chat, now=tx.now)
