"""The outbox's ledger and sender for pages: each recipient's news, tried on route after route."""

import logging
from collections.abc import Callable, Iterator, Mapping
from hashlib import sha256
from typing import Literal, NamedTuple

from msgspec.structs import replace

from midwatch.core.clock import Clock, outage_backoff_s
from midwatch.core.logs import log
from midwatch.core.work import Address, Delivered, Part, Send, SendResult, Undelivered
from midwatch.store.sends import SendLease
from midwatch.witness.board import Inbox, Notice, Sent
from midwatch.witness.keeper import Keeper
from midwatch.witness.paging import links
from midwatch.witness.paging.compose import Composer
from midwatch.witness.paging.page import Page, Route
from midwatch.witness.plan import Plan, Recipient

CHANNEL = "pages"
REPEAT_MARK = "(You may have had this page already.)"
_GATHER_MS = 1_000  # for whatever fails at the same moment
_PAGE_COST_MS = 120_000  # after a burst, one page in this long; news waits and is joined
_BURST = 10
_LONGEST_WAIT_MS = 3_600_000
_FIRST_RETEST_MS = 60_000


class _Try(NamedTuple):
    recipient: str
    number: int  # of its route
    route: Route
    page_id: str
    page: Page
    notices: dict[str, Notice]  # none for a test


class Pager:
    on_unknown: Literal["resend", "hold"] = "resend"

    def __init__(self, keeper: Keeper, plan: Plan, clock: Clock) -> None:
        self.wake: Callable[[], None] = lambda: None
        self._keeper, self._board, self._clock = keeper, keeper.board, clock
        self._flying: dict[str, _Try] = {}
        self.adopt(plan)

    def adopt(self, plan: Plan) -> None:
        """A recipient whose routes are new gets a test page on each."""
        self._plan = plan
        inboxes = {r.name: self._board.inboxes.get(r.name) or Inbox() for r in plan.recipients}
        self._board.inboxes = inboxes
        for recipient in plan.recipients:
            inbox, urls = inboxes[recipient.name], "\n".join(r.url for r in recipient.routes)
            if inbox.routes != (
                routes := sha256(self._keeper.key + urls.encode()).hexdigest()[:16]
            ):
                inbox.routes, inbox.route, inbox.due_ms, inbox.errors = routes, 0, 0, {}
                inbox.tests, inbox.tested_ms, inbox.acked_ms = [], None, None
        self.wake()

    def on_work(self, wake: Callable[[], None]) -> None:
        self.wake = wake

    async def lease(self, free: Mapping[str, int]) -> SendLease:
        now = self._clock.now_ms()
        sends: list[Send] = []
        later: list[int] = []
        for recipient in self._plan.recipients:
            self._plan_tests(recipient, now)
            for lane, due_ms in self._due(recipient, now):
                if due_ms > now:
                    later.append(due_ms)
                elif len(sends) < free[CHANNEL]:
                    sends.append(self._begin(recipient, lane, now))
        if sends:
            await self._keeper.saved()
        return SendLease(sends, (min(later) - now) / 1000 if later else None)

    def _plan_tests(self, recipient: Recipient, now: int) -> None:
        """A route that has failed is tested again, ever less often, until it is seen to work."""
        inbox = self._board.inboxes[recipient.name]
        if inbox.tested_ms is None or abs(now - inbox.tested_ms) >= self._plan.test_every_s * 1000:
            inbox.tests, inbox.tested_ms = list(range(len(recipient.routes))), now
        elif not inbox.tests and not inbox.notices:
            inbox.tests = [
                number
                for number, (since, _) in inbox.errors.items()
                if now - inbox.retested_ms >= max(inbox.retested_ms - since, 0)
                and now - max(since, inbox.retested_ms) >= _FIRST_RETEST_MS
            ]
            inbox.retested_ms = now if inbox.tests else inbox.retested_ms

    def _due(self, recipient: Recipient, now: int) -> Iterator[tuple[str, int]]:
        inbox = self._board.inboxes[recipient.name]
        if inbox.notices and f"news {recipient.name}" not in self._flying:
            oldest_ms = min(now, *(notice.at_ms for notice in inbox.notices.values()))
            afforded_ms = inbox.spent_ms - (_BURST - 1) * _PAGE_COST_MS
            due_ms = max(oldest_ms + _GATHER_MS, inbox.due_ms, afforded_ms)
            yield "news", due_ms if due_ms - now <= _LONGEST_WAIT_MS else now
        if inbox.tests and f"test {recipient.name}" not in self._flying:
            yield "test", now

    def _begin(self, recipient: Recipient, lane: str, now: int) -> Send:
        board, inbox = self._board, self._board.inboxes[recipient.name]
        composer, in_doubt = Composer(board, self._plan, recipient, now), False
        if lane == "test":
            number, page_id, notices = inbox.tests[0], board.next_id(), {}
            page = composer.test_page(page_id)
        else:
            page_id = inbox.page = inbox.page or board.next_id()
            number, notices = inbox.route, dict(inbox.notices)
            page = composer.page(notices)
            in_doubt, inbox.in_doubt = inbox.in_doubt, True  # until we hear otherwise
        route = recipient.routes[number]
        board.pages[page_id] = Sent(recipient.name, now, page.title, list(notices), route.shown)
        if page.tone != "success":
            token, root = links.sign(self._keeper.key, page_id, board), self._plan.public_url
            page = replace(page, token=token, link=f"{root}/ack/{token}" if root else None)
        key = f"{lane} {recipient.name}"
        self._flying[key] = _Try(recipient.name, number, route, page_id, page, notices)
        return Send(
            seq=int(page_id),
            fence=number,
            key=key,
            address=Address(CHANNEL, recipient.name, recipient.name),
            part=Part(page.title),
            reply_to="",
            doubt_since_ms=now if in_doubt else None,
            insist=False,
        )

    async def resolve(self, send: Send) -> Literal["unknown"]:
        return "unknown"

    async def send(self, send: Send, mark: str | None) -> SendResult:
        page = (attempt := self._flying[send.key]).page
        return await attempt.route.send(
            replace(page, body=f"{page.body}\n\n{mark}") if mark else page
        )

    async def settle(self, send: Send, result: SendResult) -> None:
        attempt, now = self._flying.pop(send.key), self._clock.now_ms()
        said = {"to": attempt.recipient, "route": attempt.route.shown, "title": attempt.page.title}
        if isinstance(result, Delivered):
            log(logging.INFO, "page.accepted", **said)
            self._board.pages[attempt.page_id].receipt = result.receipt
        else:
            log(logging.ERROR, "page.failed", **said, error=result.error)
        recipient = next((r for r in self._plan.recipients if r.name == attempt.recipient), None)
        if recipient and attempt.route.url in [
            r.url for r in recipient.routes[attempt.number :][:1]
        ]:
            inbox = self._board.inboxes[recipient.name]
            _note_route(inbox, attempt.number, result, now)
            if not attempt.notices:
                inbox.tests = [number for number in inbox.tests if number != attempt.number]
            elif isinstance(result, Delivered):
                self._accepted(inbox, attempt, now)
            else:
                inbox.in_doubt = result.kind == "unknown" or send.doubt_since_ms is not None
                _next_route(inbox, len(recipient.routes), result, now)
        self._keeper.soon()

    def _accepted(self, inbox: Inbox, attempt: _Try, now: int) -> None:
        for incident_id, notice in attempt.notices.items():
            if inbox.notices.get(incident_id) == notice:  # else there has been news meanwhile
                del inbox.notices[incident_id]
            if incident := self._board.incident(incident_id):
                incident.accepted.setdefault(attempt.recipient, now)
        inbox.page, inbox.route, inbox.rounds, inbox.in_doubt = None, 0, 0, False
        inbox.failing_since_ms, inbox.due_ms = None, 0
        inbox.spent_ms = max(inbox.spent_ms, now) + _PAGE_COST_MS


def _note_route(inbox: Inbox, number: int, result: SendResult, now: int) -> None:
    if isinstance(result, Delivered):
        inbox.errors.pop(number, None)
        inbox.accepted_ms = now
    else:
        inbox.errors[number] = (inbox.errors.get(number, (now, ""))[0], result.error)


def _next_route(inbox: Inbox, routes: int, result: Undelivered, now: int) -> None:
    inbox.route = (inbox.route + 1) % routes
    if inbox.route == 0:
        inbox.rounds += 1
        inbox.failing_since_ms = inbox.failing_since_ms or now
        wait_s = outage_backoff_s(inbox.rounds, (now - inbox.failing_since_ms) / 1000)
        # One route's Retry-After must not keep the page from the others.
        asked_s = min(result.wait_s, _LONGEST_WAIT_MS / 1000 if routes == 1 else 60)
        inbox.due_ms = now + round(max(wait_s, asked_s) * 1000)
