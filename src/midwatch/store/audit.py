"""Checks that the journal's chain is whole, and that the tables agree with it and each other."""

import json
from collections.abc import Iterable

from msgspec import Struct

from midwatch.core.states import MESSAGE_STATES
from midwatch.store import claims, journal
from midwatch.store.database import Connection, queries
from midwatch.store.gate import decisions
from midwatch.store.journal import Chain, Entry, digest

_PAGE = 500
_MOST_FAULTS = 20


class Report(Struct):
    chains: list[Chain]
    entries: int = 0
    messages: int = 0
    faults: list[str] = []


def count_states(db: Connection) -> dict[str, int]:
    return dict(zip(MESSAGE_STATES, db.run("count_states")[0], strict=True))


def invariants(db: Connection) -> list[str]:
    broken = [name for name in queries() if name.startswith("broken_")]
    faults = [fault for name in broken for (fault,) in db.run(name)]
    counted, stored = dict(db.run("counters")), count_states(db)
    return faults + [
        f"{stored.get(state, 0):,} messages are {state}, where {counted.get(state, 0):,} should be"
        for state in MESSAGE_STATES
        if stored.get(state, 0) != counted.get(state, 0)
    ]


def tail(db: Connection, entries: int) -> list[str]:
    """The quick check at start: the chain that we are about to extend ends where it should."""
    chain = journal.chain(db)
    after = max(chain.head_seq - entries, chain.floor_seq)
    found = journal.entries_after(db, chain.node, after, entries + 1)
    position = (chain.floor_seq, chain.floor_hash)
    if found and after > chain.floor_seq:
        position = (found[0].seq, found.pop(0).hash)
    faults, position = follow(position, found)
    return faults + _check_head(chain, position)


def verify(db: Connection) -> Report:
    """Everything, in short transactions, so that a running gateway can go on checkpointing."""
    with db.transaction():
        report = Report(journal.chains(db), faults=db.check_pages() + invariants(db))
    for chain in report.chains:
        _verify_chain(db, chain, report)
    after = 0
    while after >= 0 and len(report.faults) < _MOST_FAULTS:
        with db.transaction():
            after = _verify_messages(db, after, report)
    del report.faults[_MOST_FAULTS:]
    return report


def _verify_chain(db: Connection, chain: Chain, report: Report) -> None:
    position = (chain.floor_seq, chain.floor_hash)
    recorded_floor = (0, "")
    while len(report.faults) < _MOST_FAULTS:
        with db.transaction():
            chain = journal.chain(db, chain.node)
            if chain.floor_seq > position[0]:  # retention has overtaken us
                position = (chain.floor_seq, chain.floor_hash)
            page = journal.entries_after(db, chain.node, position[0], _PAGE)
            faults, position = follow(position, page)
            report.faults += faults or [
                *_vanished(db, page),
                *claims.faults(db, page),
                *decisions.faults(db, page),
            ]
        report.entries += len(page)
        for entry in page:
            if entry.event == "journal.pruned" and not faults:
                detail = json.loads(entry.detail)
                recorded_floor = (detail["floor_seq"], detail["floor_hash"])
        if len(page) < _PAGE:
            report.faults += _check_head(chain, position)
            if recorded_floor != (chain.floor_seq, chain.floor_hash) and not report.faults:
                report.faults.append(
                    f"the journal's first {chain.floor_seq:,} entries are gone, "
                    "with no record of retention having removed them"
                )
            return


def follow(position: tuple[int, str], page: Iterable[Entry]) -> tuple[list[str], tuple[int, str]]:
    faults = []
    seq, previous = position
    for e in page:
        if e.seq != seq + 1:
            faults.append(f"journal entries {seq + 1:,} to {e.seq - 1:,} are missing")
        elif e.hash != journal.link(previous, e.node, e.seq, e.at, e.event, e.message, e.detail):
            faults.append(f"journal entry {e.seq:,} has been altered")
        elif e.note is not None and f'"note":"{digest(e.note)}"' not in e.detail:
            faults.append(f"the note of journal entry {e.seq:,} has been altered")
        seq, previous = e.seq, e.hash
    return faults, (seq, previous)


def _check_head(chain: Chain, position: tuple[int, str]) -> list[str]:
    if position == (chain.head_seq, chain.head_hash):
        return []
    return [f"the journal ends at entry {position[0]:,}, which is not its recorded head"]


def _vanished(db: Connection, page: list[Entry]) -> list[str]:
    """Retention removes a message only after its entries are old enough to go too; so one that
    is gone must be named by a later `store.pruned`, or by a repair's `store.lost`."""
    ids = {entry.message for entry in page if entry.message}
    missing = ids - {message for (message,) in db.run("stored_ids", ids=list(ids))}
    if missing:
        for (detail,) in db.run("pruned_after", node=page[0].node, after=page[0].seq):
            missing -= set(json.loads(detail)["messages"])
    return [f"message {message} is gone, with no record of its removal" for message in missing]


def _verify_messages(db: Connection, after: int, report: Report) -> int:
    """Compare one page of messages with the entries that remain of them. Returns -1 at the end."""
    page = db.run("messages_to_audit", after=after, limit=_PAGE)
    ids = [message for _, message, _, _ in page]
    states: dict[str | None, str] = {}
    texts: dict[object, str] = {}  # by message id, or by a send's number
    for entry in (Entry(*row) for row in db.run("entries_of", ids=ids)):
        if entry.event.startswith("message."):
            states[entry.message] = entry.event.removeprefix("message.")
        if '"text":' in entry.detail and not report.faults:
            detail = json.loads(entry.detail)
            texts[detail.get("send", entry.message)] = detail["text"]
    for _, message, state, text in page:
        if states.get(message, state) != state:
            report.faults.append(
                f"message {message} is {state}; the journal says {states[message]}"
            )
        if texts.get(message) not in (None, digest(text)):
            report.faults.append(f"the text of message {message} has been altered")
    for send, message, text in db.run("sends_to_audit", ids=ids):
        if texts.get(send) not in (None, digest(text)):
            report.faults.append(f"a reply to message {message} has been altered")
    report.messages += len(page)
    return int(page[-1][0]) if len(page) == _PAGE else -1
