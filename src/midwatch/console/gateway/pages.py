"""All of the gateway's routes, and the verdict above each page."""

from collections.abc import Mapping
from functools import partial

from midwatch.console.gateway import approvals, chat, messages, spend, timeline, work
from midwatch.console.gateway.sources import Sources
from midwatch.console.passes import Role
from midwatch.console.site import Route, Site
from midwatch.console.visits import Frame, Tab
from midwatch.core.clock import Clock

_HAVE_A_PAGE = ("dead-letters", "held", "effect-unknown", "approval-waiting")


def routes(sources: Sources, tokens: Mapping[Role, str], clock: Clock) -> list[Route]:
    site = Site("gateway", tokens, clock, partial(_frame, sources))
    views = {
        "/": messages.overview,
        "/attention": messages.attention,
        "/messages": messages.search,
        "/messages/{id}": timeline.show,
        "/chat": chat.show,
        "/approvals": approvals.show,
        "/schedules": work.schedules,
        "/lanes": work.lanes,
        "/spend": spend.show,
    }
    acts = {
        "/messages/{id}/retry": messages.retry,
        "/messages/{id}/cancel": messages.cancel,
        "/chat": chat.send,
        "/decisions/{id}/resolve": approvals.resolve,
        "/schedules/run": work.run,
    }
    return [
        *site.routes(),
        site.page("/files/{id}", partial(messages.file, sources)),
        *(site.page(path, partial(view, sources)) for path, view in views.items()),
        *(site.action(path, partial(act, sources)) for path, act in acts.items()),
        # What lets a call through is the approver's key, and never a login.
        site.action("/approvals/{id}", partial(approvals.answer, sources), needs="read"),
    ]


async def _frame(sources: Sources) -> Frame:
    status = await sources.health.status()
    stuck = asked = 0
    if seen := status.overview:
        stuck = seen.messages["failed"] + seen.messages["held"] + seen.unknown_effects
        asked = seen.pending_approvals
    tabs = [
        Tab("", "Overview"),
        Tab("attention", "Needs you", stuck),
        Tab("messages", "Messages"),
        Tab("chat", "Chat"),
        Tab("approvals", "Approvals", asked),
        Tab("schedules", "Schedules"),
        Tab("lanes", "Lanes"),
        Tab("spend", "Spend"),
    ]
    problems = status.problems + [p for p in status.attention if p.code not in _HAVE_A_PAGE]
    if status.problems:
        return Frame("failing", "Work is not moving as it should", tabs, problems)
    if status.attention:
        return Frame("failing", "Work is moving, but some of it needs you", tabs, problems)
    return Frame("ok", "Work is moving, by the gateway's own account", tabs)
