"""What each of the witness's routes takes and gives. Its scope is declared with the route."""

from midwatch.server.openapi.document import Operation as Op
from midwatch.server.openapi.document import shape
from midwatch.witness import actions
from midwatch.witness.status import Status

_SAID = shape("Said", said=list[str])

OPERATIONS = {
    "GET /-/ready": Op(
        "Whether its checks run and its pages get out",
        shape("Ready", ready=bool),
        statuses=(200, 503),
    ),
    "GET /v1/status": Op("The verdict, checks, incidents and recipients", Status),
    "POST /v1/acks": Op("Acknowledge incidents, or a test page", _SAID, actions.Ack),
    "POST /v1/silences": Op("Silence a check, or with 0 seconds end that", _SAID, actions.Hush),
    "POST /v1/test-pages": Op("Send a test page", _SAID, actions.Test),
    "* /ping/{key}{signal}": Op(
        "A job reports in. A signal is start, fail, or its exit status",
        "text/plain",
        "*/*",
        paths=("/ping/{key}", "/ping/{key}/{signal}"),
    ),
}
