"""Storing new messages: one dedupe rule, the backlog limit, albums, bot loops and /stop."""

import secrets

import msgspec
from msgspec.structs import asdict, replace

from midwatch.core.errors import Conflict, NotFound, Unavailable
from midwatch.core.states import MOVING, MessageState
from midwatch.core.types import Attachment
from midwatch.core.work import BACKGROUND, Accepted, Consent, Inbound, Part, Verdict
from midwatch.store import rows
from midwatch.store.gate import approvals
from midwatch.store.journal import digest
from midwatch.store.tx import Tx

ALBUM_QUIET_S = 1.5
BOT_HOPS = 6
BOT_WINDOW_S = 3_600
PLAUSIBLE_AGE_S = 30 * 86_400  # a platform's date beyond this is a wrong clock, not an old message


def accept(tx: Tx, batch: list[Inbound]) -> list[Accepted | Unavailable]:
    results: list[Accepted | Unavailable] = []
    full = False  # stays so for the batch: a later message must not overtake a refused one
    seen = _seen(tx, batch)
    stops = {
        each.address.conversation: number
        for number, each in enumerate(batch)
        if each.origin == "stop" and (each.address.channel, each.key) not in seen
    }
    for number, inbound in enumerate(batch):
        content, key = _content_digest(inbound), (inbound.address.channel, inbound.key)
        if inbound.key is not None and key in seen:
            # Being seen never means being finished: the answer is the first copy's state.
            message_id, state, first = seen[key]
            results.append(Accepted(message_id, state, repeat=True, same_content=first == content))
            continue
        verdict = _own_verdict(tx, inbound, batch) or _bot_verdict(tx, inbound)
        needs_room = verdict is None and inbound.origin != "stop" and not inbound.consent
        limit = tx.rules.turns.backlog
        if needs_room and (full := full or sum(map(tx.counters.__getitem__, MOVING)) >= limit):
            if inbound.origin == "post" or number > stops.get(inbound.address.conversation, -1):
                results.append(Unavailable(f"the backlog is at its limit of {limit:,} messages"))
                continue
            # Refused, it would come again after the /stop that was meant for it.
            verdict = Verdict("rejected", "/stop came while it waited for room in the backlog")
        if inbound.consent:
            inbound = replace(inbound, parts=(Part(_heed(tx, inbound.consent)),))
        results.append(stored := _store(tx, inbound, verdict, content))
        seen[key] = stored.id, stored.state, content
    return results


def _heed(tx: Tx, consent: Consent) -> str:
    """What the approver is told."""
    try:
        approval = approvals.answer(tx, consent)
    except (Conflict, NotFound) as error:
        return f"Nothing was changed: {error}."
    return f"{approval.state.capitalize()}: {approval.tool} ({approval.id})."


def id_prefix(at_ms: int) -> str:
    return f"{max(at_ms, 0):011x}"


def id_time(made: str) -> int:
    return int(made[:11], 16)


def new_id(at_ms: int) -> str:
    return id_prefix(at_ms) + secrets.token_hex(5)


def _content_digest(inbound: Inbound) -> str:
    files = [*inbound.files, *(part.attachment for part in inbound.parts if part.attachment)]
    marks = (digest(f.data) if isinstance(f, Attachment) else f.handle for f in files)
    post = "post" if inbound.origin == "post" else ""
    return digest("\0".join((post, inbound.address.conversation, inbound.text, *marks)))[:32]


def _seen(
    tx: Tx, batch: list[Inbound]
) -> dict[tuple[str, str | None], tuple[str, MessageState, str]]:
    keys: dict[str, list[str]] = {}
    for inbound in batch:
        if inbound.key is not None:
            keys.setdefault(inbound.address.channel, []).append(inbound.key)
    return {
        (channel, key): (message_id, state, content)
        for channel, wanted in keys.items()
        for key, message_id, state, content in tx.run("by_keys", channel=channel, keys=wanted)
    }


def _own_verdict(tx: Tx, inbound: Inbound, batch: list[Inbound]) -> Verdict | None:
    if inbound.album and inbound.verdict and inbound.verdict.unless_album:
        album = (inbound.address, inbound.album)
        wanted = any((i.address, i.album) == album and i.verdict is None for i in batch)
        if wanted or _album_head(tx, inbound):
            return None
    return inbound.verdict


def _bot_verdict(tx: Tx, inbound: Inbound) -> Verdict | None:
    if inbound.origin != "bot" or inbound.update:  # behind the relay, that is the agent's decision
        return None
    recent = tx.run("recent_origins", conversation=inbound.address.conversation, limit=BOT_HOPS)
    origins = [origin for origin, at in recent if at > tx.after(-BOT_WINDOW_S)]
    if origins[:1] == ["stop"]:
        return Verdict("rejected", "bot loop: a person said /stop")
    if origins == ["bot"] * BOT_HOPS:
        return Verdict(
            "rejected", f"bot loop: {BOT_HOPS} messages from bots, and none from a person"
        )
    return None


def admit(tx: Tx, inbound: Inbound, **detail: object) -> Accepted:
    """A message of the gateway's own making. Its maker bounds those, and the backlog does not."""
    inbound = replace(inbound, lane=BACKGROUND[inbound.origin])
    return _store(tx, inbound, inbound.verdict, _content_digest(inbound), **detail)


def _store(
    tx: Tx, inbound: Inbound, verdict: Verdict | None, content: str, **detail: object
) -> Accepted:
    address = inbound.address
    album_head = None if verdict else _album_head(tx, inbound)
    row = rows.MessageRow(
        seq=tx.next_number(),
        id=new_id(tx.now),
        channel=address.channel,
        conversation=address.conversation,
        chat=address.chat,
        origin=inbound.origin,
        envelope=msgspec.json.encode(inbound.envelope).decode(),
        state=_first_state(inbound, verdict, album_head),
        reason=verdict.reason if verdict else None,
        fresh_at=_fresh_at(tx, inbound),
    )
    if inbound.album and row.state == "queued":
        row.due_at = tx.after(ALBUM_QUIET_S)
    text = digest(inbound.text)
    rows.enter(tx, row, None, conversation=address.conversation, text=text, new=True, **detail)
    columns = {
        **asdict(row),
        "dedupe_key": inbound.key,
        "sender": inbound.sender,
        "lane": inbound.lane,
        "album": inbound.album,
        "merged_into": album_head,
        "digest": content,
        "text": inbound.text,
        "received_at": tx.now,
    }
    tx.defer("insert_message", columns)
    if verdict is None:
        _take_effect(tx, row, inbound, album_head)
    return Accepted(row.id, row.state)


def _first_state(inbound: Inbound, verdict: Verdict | None, album_head: str | None) -> MessageState:
    if verdict:
        return verdict.state
    if inbound.parts:
        return rows.state_with_reply(inbound.address)
    return "merged" if album_head else "queued"


def _fresh_at(tx: Tx, inbound: Inbound) -> int:
    sent = inbound.sent_at_ms
    if sent and inbound.origin in BACKGROUND:
        return min(sent, tx.now)
    return sent if sent and tx.after(-PLAUSIBLE_AGE_S) < sent < tx.now else tx.now


def _album_head(tx: Tx, inbound: Inbound) -> str | None:
    if inbound.album is None:
        return None
    found = tx.run("album_head", conversation=inbound.address.conversation, album=inbound.album)
    return found[0][0] if found else None


def _take_effect(tx: Tx, row: rows.MessageRow, inbound: Inbound, album_head: str | None) -> None:
    rows.add_files(tx, album_head or row.id, inbound.files, outbound=False)
    if album_head:
        tx.run("delay_message", id=album_head, due_at=tx.after(ALBUM_QUIET_S))
    if inbound.origin != "post" and inbound.origin not in BACKGROUND:
        rows.unpark(tx, inbound.address)
    if inbound.origin == "stop":
        stopped = rows.messages(tx, "rows_in_line", conversation=row.conversation)
        for other in stopped + rows.messages(tx, "rows_awaiting", conversation=row.conversation):
            rows.move(tx, other, "cancelled", f"{inbound.sender or 'the sender'} said /stop")
        tx.run("stop_delegations", conversation=row.conversation)
    if inbound.parts:
        rows.add_sends(tx, row, inbound.parts)
    if inbound.update:
        where = {"message": row.id, "chat": row.chat, "direct": int(inbound.envelope.direct)}
        tx.run("insert_update", **asdict(inbound.update), **where, now=tx.now)
