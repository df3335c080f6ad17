"""What each of the gateway's routes takes and gives. Its scope is declared with the route."""

from typing import Annotated, Literal

from msgspec import Meta

from midwatch.core import limits
from midwatch.core.errands import Errand
from midwatch.core.schedules import Schedule
from midwatch.core.states import MessageState
from midwatch.core.types import Message
from midwatch.gate.wire import Answer, Ask, Checked, Outcome
from midwatch.gateway.health import Status
from midwatch.server import bodies
from midwatch.server.api import LONGEST_WAIT_S
from midwatch.server.openapi.document import Count, shape
from midwatch.server.openapi.document import Operation as Op
from midwatch.store.background.schedules import Added
from midwatch.store.background.views import Listed
from midwatch.store.claims import Claim
from midwatch.store.gate.approvals import State
from midwatch.store.gate.views import Oversight
from midwatch.store.journal import Chain, Entry
from midwatch.store.meter.views import Spending
from midwatch.store.record import Record
from midwatch.store.views import Story, Unsettled

_BY_SEQ: dict[str, object] = {
    "after": Count,
    "limit": Annotated[int, Meta(ge=0, le=limits.PAGE_ROWS)],
}
_BY_NAME = _BY_SEQ | {"after": str}
_KEY = ("Idempotency-Key",)
_ACCEPTED = shape("Accepted", id=str, state=MessageState)
_TEXT = shape("Text", text=str)
_TO_A_MODEL = Op(
    "A model call, passed on by the meter",
    "*/*",
    "*/*",
    headers=("X-Midwatch-Conversation",),
    passed_on=True,
)

OPERATIONS = {
    "GET /-/ready": Op(
        "Whether work moves", shape("Ready", ready=bool, problems=list[str]), statuses=(200, 503)
    ),
    "GET /-/serving": Op(
        "For a load balancer",
        shape("Serving", serving=bool, problems=list[str]),
        statuses=(200, 503),
    ),
    "GET /v1/status": Op("Health in full", Status),
    "GET /v1/journal": Op(
        "Journal entries",
        shape("Journal", store=str, now=int, chain=Chain, entries=list[Entry]),
        query=_BY_SEQ | {"node": str},
    ),
    "GET /v1/unsettled": Op(
        "The messages in one open or failed state, without content",
        list[Unsettled],
        query=_BY_SEQ | {"state": MessageState},
        required=("state",),
    ),
    "GET /v1/spending": Op("Budgets, refusals and the rate of spending", Spending),
    "GET /v1/oversight": Op("What waits for a person at the gate", Oversight),
    "GET /v1/channels/{name}/record": Op(
        "A channel's messages and receipts, since a time in ms",
        Record,
        query=_BY_NAME | {"since": Count},
    ),
    "GET /v1/claims": Op("Claims, oldest first", list[Claim], query=_BY_SEQ | {"name": str}),
    "GET /v1/claims/{id}": Op("A claim", Claim),
    "POST /v1/claims": Op(
        "Record a claim",
        shape("Claimed", id=str, state=Literal["unverified"]),
        bodies.NewClaim,
        (202,),
        headers=_KEY,
    ),
    "GET /v1/messages": Op(
        "Messages, oldest first",
        list[Message],
        query=_BY_SEQ | {"state": list[Literal[MessageState, "open"]]},
    ),
    "GET /v1/messages/{id}": Op(
        "A message, after waiting so many seconds for its outcome",
        Message,
        query={"wait": Annotated[int, Meta(ge=0, le=LONGEST_WAIT_S)]},
    ),
    "GET /v1/messages/{id}/story": Op("A message, with its journal entries", Story),
    "POST /v1/messages": Op(
        "Store a message for the agent", _ACCEPTED, bodies.Submission, (202,), headers=_KEY
    ),
    "POST /v1/messages/{id}/retry": Op("Try a message again", Message),
    "POST /v1/messages/{id}/cancel": Op("Cancel a message", Message),
    "POST /v1/sends": Op("Post unasked", _ACCEPTED, bodies.Post, (202,), headers=_KEY),
    "GET /v1/conversations/{name}/events": Op(
        "Follow a conversation. Each event's data is a Message",
        "text/event-stream",
        query={"after": Count},
        headers=("Last-Event-ID",),
    ),
    "GET /v1/files/{id}": Op("An attachment's bytes", "application/octet-stream"),
    "POST /v1/decisions": Op("Ask the gate about a tool call", Answer, Ask, headers=_KEY),
    "POST /v1/decisions/{id}/result": Op("Report what came of a call", Checked, Outcome),
    "POST /v1/decisions/{id}/resolve": Op("Settle an unknown outcome", Checked, bodies.Resolution),
    "POST /v1/approvals/{id}": Op(
        "Approve or refuse a call",
        shape("Approval", id=str, state=State, approver=str),
        bodies.Approve,
        bearer="approver",
    ),
    "POST /v1/messages/{id}/errands": Op("Delegate or schedule, during a turn", _TEXT, Errand),
    "GET /v1/results/{id}": Op("The whole result of a delegated task", _TEXT),
    "GET /v1/schedules": Op("Schedules, by name", list[Listed], query=_BY_NAME),
    "POST /v1/schedules": Op("Add or replace a schedule", Added, Schedule),
    "POST /v1/schedules/{name}/run": Op("Run it now", shape("Started", id=str), statuses=(202,)),
    "POST /v1/schedules/{name}/remove": Op(
        "Remove a schedule", shape("Removed", name=str, state=Literal["removed"])
    ),
    "POST /v1/memory/revert": Op(
        "Go back to earlier notes", shape("Reverted", version=int), bodies.Reversion
    ),
    "POST /v1/memory/skip": Op(
        "Pass over a chunk of history", shape("Skipped", chars=int), bodies.Conversation
    ),
    "POST /hooks/{name}": Op("A platform's signed call", "*/*", "*/*", passed_on=True),
    "* /bot{token}/{method}": Op("Telegram's Bot API, by the relay", "*/*", "*/*", passed_on=True),
    "* /file/bot{token}/{path}": Op("Telegram's files, by the relay", "*/*", passed_on=True),
    "* /models/{name}": _TO_A_MODEL,
    "* /models/{name}/{path}": _TO_A_MODEL,
}
