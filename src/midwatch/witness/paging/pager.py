"""The outbox's ledger and sender for pages: each recipient's news, tried on route after route."""

import logging
from collections.abc import Callable, Iterator, Mapping
from copy import copy
from hashlib import sha256
from typing import Literal, NamedTuple

from msgspec.structs import replace

from midwatch.core.clock import Clock, outage_backoff_s
from midwatch.core.logs import log
from midwatch.core.work import Address, Delivered, Part, Send, SendResult, Undelivered
from midwatch.store.sends import SendLease
from midwatch.witness.board import Failure, Inbox, Notice, Sent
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
_NEW_FAILURE_MS = 15_000  # but a new failure never waits longer than this
_LONGEST_WAIT_MS = 4 * 3_600_000
_DOUBTFUL_TRIES = 3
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
                for key, incident in self._board.incidents.items():  # the old ones may be wrong
                    if not incident.acked_ms and recipient.name in incident.accepted:
                        del incident.accepted[recipient.name]
                        inbox.notices[key] = Notice("opened", self._clock.now_ms())
        self.wake()

    def on_work(self, wake: Callable[[], None]) -> None:
        self.wake = wake

    async def lease(self, free: Mapping[str, int]) -> SendLease:
        now = self._clock.now_ms()
        sends: list[Send] = []
        later: list[int] = []
        for recipient in self._plan.recipients:
            self._plan_tests(recipient, now)
            if not (inbox := self._board.inboxes[recipient.name]).notices:
                _start_afresh(inbox)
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
                for number, failure in inbox.errors.items()
                if now - inbox.retested_ms >= max(inbox.retested_ms - failure.since_ms, 0)
                and now - max(failure.since_ms, inbox.retested_ms) >= _FIRST_RETEST_MS
            ]
            inbox.retested_ms = now if inbox.tests else inbox.retested_ms

    def _due(self, recipient: Recipient, now: int) -> Iterator[tuple[str, int]]:
        inbox = self._board.inboxes[recipient.name]
        if inbox.notices and f"news {recipient.name}" not in self._flying:
            times = [notice.at_ms for notice in inbox.notices.values()]
            afforded_ms = inbox.spent_ms - (_BURST - 1) * _PAGE_COST_MS
            gathered_ms = min(times) + _GATHER_MS if min(times) <= now else now
            if any(notice.news == "opened" for notice in inbox.notices.values()):
                afforded_ms = min(afforded_ms, inbox.tried_ms + _NEW_FAILURE_MS)
            # News is not kept waiting for as long as a page that has probably arrived.
            retry_ms = inbox.due_ms
            if inbox.doubts and max(times) > inbox.tried_ms:
                retry_ms = min(retry_ms, inbox.tried_ms + _PAGE_COST_MS)
            due_ms = max(gathered_ms, retry_ms, afforded_ms)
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
            number, notices = inbox.route, {k: copy(n) for k, n in inbox.notices.items()}
            # A link must stand for no more than its page said.
            tried = board.pages.get(inbox.page or "")
            same = tried and tried.incidents == list(notices)
            same = same and all(notice.at_ms <= inbox.tried_ms for notice in notices.values())
            page_id = inbox.page = inbox.page if same and inbox.page else board.next_id()
            page = composer.page(notices)
            in_doubt, inbox.tried_ms = inbox.doubts > 0, now
            inbox.doubts += 1  # until we hear otherwise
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

    def holds(self, send: Send) -> bool:
        return True

    async def settle(self, send: Send, result: SendResult) -> None:
        attempt, now = self._flying.pop(send.key), self._clock.now_ms()
        said = {"to": attempt.recipient, "route": attempt.route.shown, "title": attempt.page.title}
        if isinstance(result, Delivered):
            log(logging.INFO, "page.accepted", **said)
            if sent := self._board.pages.get(attempt.page_id):
                sent.receipt = result.receipt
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
                inbox.doubts = max(inbox.doubts - (result.kind != "unknown"), 0)
                _next_route(inbox, len(recipient.routes), result, now)
        self._keeper.soon()

    def _accepted(self, inbox: Inbox, attempt: _Try, now: int) -> None:
        for incident_id, notice in attempt.notices.items():
            if inbox.notices.get(incident_id) == notice:  # else there has been news meanwhile
                del inbox.notices[incident_id]
            if incident := self._board.incident(incident_id):
                incident.accepted.setdefault(attempt.recipient, now)
        _start_afresh(inbox)
        inbox.spent_ms = min(max(inbox.spent_ms, now), now + (_BURST - 1) * _PAGE_COST_MS)
        inbox.spent_ms += _PAGE_COST_MS


def _start_afresh(inbox: Inbox) -> None:
    inbox.page, inbox.route, inbox.rounds, inbox.doubts = None, 0, 0, 0
    inbox.failing_since_ms, inbox.due_ms = None, 0


def _note_route(inbox: Inbox, number: int, result: SendResult, now: int) -> None:
    if isinstance(result, Delivered):
        inbox.errors.pop(number, None)
        inbox.accepted_ms = now
    else:
        inbox.errors.setdefault(number, Failure(now, "")).error = result.error


def _next_route(inbox: Inbox, routes: int, result: Undelivered, now: int) -> None:
    inbox.route = (inbox.route + 1) % routes
    if inbox.route == 0:
        inbox.rounds += 1
        inbox.failing_since_ms = inbox.failing_since_ms or now
        outage_s = (now - inbox.failing_since_ms) / 1000
        wait_s = outage_backoff_s(inbox.rounds, outage_s)
        if inbox.doubts >= max(inbox.rounds - 1, _DOUBTFUL_TRIES):  # each may have woken someone
            wait_s = min(max(wait_s, outage_s), _LONGEST_WAIT_MS / 1000)
        # One route's Retry-After must not keep the page from the others.
        asked_s = min(result.wait_s, 3_600 if routes == 1 else 60)
        inbox.due_ms = now + round(max(wait_s, asked_s) * 1000)
