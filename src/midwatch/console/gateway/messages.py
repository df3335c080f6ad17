"""The account of messages, those that need a person, and search."""

import time

from aiohttp import web

from midwatch.console.gateway import approvals
from midwatch.console.gateway.sources import Sources
from midwatch.console.visits import Page, Visit
from midwatch.core import limits, requests
from midwatch.core.states import MESSAGE_STATES, OPEN, named_states
from midwatch.core.types import Message
from midwatch.store import browsing, views
from midwatch.store.browsing import NEWEST, Stretch, Wanted
from midwatch.store.database import Connection

_PAGE = 50
_GLANCE = 8
_STUCK_AT_A_GLANCE = 3
_SEARCH_S = 0.08  # for one page. Turns read the store between its stretches
_STUCK = Wanted(states=("failed", "held"))
_HOUSEKEEPING = ("chore", "memory")


async def overview(sources: Sources, visit: Visit) -> Page:
    def read(db: Connection) -> Page:
        counts = views.counts(db)
        account: dict[str, int] = {
            state: counts[state] for state in MESSAGE_STATES if state not in OPEN
        }
        latest = browsing.search(db, Wanted(), NEWEST, 4 * _GLANCE).found
        ((effects, asked),) = db.run("gate_waits")
        return Page(
            "gateway/overview",
            account=account | {"open": sum(counts[state] for state in OPEN)},
            open={state: counts[state] for state in MESSAGE_STATES if state in OPEN},
            stuck=browsing.search(db, _STUCK, NEWEST, _STUCK_AT_A_GLANCE).found,
            effects=effects,
            asked=asked,
            stuck_count=sum(counts[state] for state in _STUCK.states),
            latest=[each for each in latest if each.origin not in _HOUSEKEEPING][:_GLANCE],
            takes_turns=sources.intake.takes_turns,
        )

    return await sources.store.read.view(read)


async def attention(sources: Sources, visit: Visit) -> Page:
    before = visit.number("before", NEWEST)

    def read(db: Connection) -> Page:
        ((effect_count, asked),) = db.run("gate_waits")
        return Page(
            "gateway/attention",
            stuck=browsing.search(db, _STUCK, before, _PAGE),
            is_later_page=before != NEWEST,
            in_doubt=browsing.in_doubt(db, _PAGE),
            most=_PAGE,
            effects=approvals.unknown(db),
            effect_count=effect_count,
            asked=asked,
        )

    return await sources.store.read.view(read)


async def search(sources: Sources, visit: Visit) -> Page:
    read, asked, state = sources.store.read, visit.text("q").strip(), visit.text("state")
    conversation, before = visit.text("conversation"), visit.number("before", NEWEST)
    limits.check_text("the search", asked, limits.NAME_CHARS)
    limits.check_text("conversation", conversation, limits.NAME_CHARS)
    words = browsing.folded(asked).split()
    wanted = Wanted(words, named_states([state] if state else []), conversation)
    exact, named = await read.view(_named, asked)
    found: list[Message] = []
    stretch, until = Stretch([], before, None), time.monotonic() + _SEARCH_S
    while not exact and stretch.before is not None and len(found) < _PAGE:
        stretch = await read.view(browsing.search, wanted, stretch.before, _PAGE - len(found))
        found += stretch.found
        if time.monotonic() > until:
            break
    return Page(
        "gateway/search",
        found=[exact] if exact else found,
        rest=None if exact or stretch.before is None else stretch,
        query={"q": asked, "state": state, "conversation": conversation},
        named=named and not conversation,
        is_later_page=before != NEWEST,
        states=("open", *MESSAGE_STATES),
    )


def _named(db: Connection, asked: str) -> tuple[Message | None, bool]:
    """The message that has this id, and whether a conversation has this name."""
    if not asked:
        return None, False
    return views.by_id(db, [asked.lower()])[0], bool(browsing.chat(db, asked, 1))


async def file(sources: Sources, visit: Visit) -> web.Response:
    return requests.download(await sources.store.read.file(visit.number("id")))


async def retry(sources: Sources, visit: Visit) -> str:
    await sources.store.retry(message := visit.text("id"))
    return f"Message {message} is being tried again."


async def cancel(sources: Sources, visit: Visit) -> str:
    await sources.store.cancel(message := visit.text("id"))
    return f"Message {message} is cancelled."
