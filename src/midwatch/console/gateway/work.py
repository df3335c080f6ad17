"""What runs when, and what is running now."""

from midwatch.console.gateway.sources import Sources
from midwatch.console.visits import Page, Visit
from midwatch.core.work import JOBS
from midwatch.store import browsing, views
from midwatch.store.background import schedules as stored
from midwatch.store.background import views as background
from midwatch.store.browsing import NEWEST, Wanted
from midwatch.store.database import Connection

_PAGE = 50
_NEXT = 5


async def schedules(sources: Sources, visit: Visit) -> Page:
    found = await sources.store.read.view(background.schedules, visit.text("after"), _PAGE + 1)
    after = found[_PAGE - 1].name if len(found) > _PAGE else None
    return Page("gateway/schedules", schedules=found[:_PAGE], after=after, runs_in=JOBS)


async def run(sources: Sources, visit: Visit) -> str:
    message = await sources.store.transact(stored.run_now, name := visit.text("name"))
    return f"{name} is running once more, as message {message}."


async def lanes(sources: Sources, visit: Visit) -> Page:
    store, slots = sources.store, sources.store.rules.lanes.slots()

    def read(db: Connection) -> Page:
        return Page(
            "gateway/lanes",
            slots=slots,
            overview=views.overview(db, store.read.now_ms(), list(store.halts)),
            running=browsing.search(db, Wanted(states=("running",)), NEWEST, _PAGE).found,
            most=_PAGE,
            next=[message for lane in slots for message in browsing.next_in(db, lane, _NEXT)],
        )

    return await store.read.view(read)
