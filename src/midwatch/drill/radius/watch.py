"""Tells, from a witness's status, whether one stop has been paged and acknowledged."""

from msgspec import Struct

from midwatch.drill.radius.results import Inconclusive, Role
from midwatch.drill.radius.status import Incident, Recipient, Status

# These kinds report much else besides, such as a filling disk.
_AGENT_KINDS = ("midwatch", "hermes", "openclaw")
_AGENT_STOPPED = ("process-dead", "process-frozen")
_KEEP_THEIR_ACKS = ("pagerduty+", "alertmanager+")


class Sight(Struct, kw_only=True):
    page: str | None = None  # what it was about, once one has arrived
    acknowledged: bool = False
    state: str = ""  # how things stand, while none has
    doubt: str | None = None  # why it proves nothing, if what is awaited never comes


class Watch:
    """`broken` is the role whose stop should page; for the route's step it is another one."""

    def __init__(self, role: Role, broken: Role, check: str, before: Status) -> None:
        self.role, self.check = role, check
        is_agent = broken == "gateway" and before.check(check).kind in _AGENT_KINDS
        self._codes = _AGENT_STOPPED if is_agent else None
        self._earlier = {(each.id, each.opened_at) for each in before.incidents}
        self._quiet: str | None = None

    def is_about_it(self, check: str, code: str) -> bool:
        return check == self.check and (self._codes is None or code in self._codes)

    def see(self, status: Status) -> Sight:
        check = status.check(self.check)
        self._quiet = self._quiet or check.quiet
        paged = [each for each in status.incidents if self._counts(each)]
        if not paged:
            doubt = self._quiet and f"{self.check} was {self._quiet}"
            return Sight(state=f"the witness has {self.check} as {check.verdict}", doubt=doubt)
        told = [r for r in status.recipients if any(r.name in each.accepted for each in paged)]
        if self.role == "route" and not _first_route_failed(status, told):
            return Sight(doubt="the first route was not seen to fail")
        hidden = any(each.route.startswith(_KEEP_THEIR_ACKS) for r in told for each in r.routes)
        return Sight(
            page=f"{self.check}: {paged[0].code}",
            acknowledged=any(each.acknowledged_by for each in paged),
            doubt="one made in PagerDuty or Alertmanager cannot be seen" if hidden else None,
        )

    def _counts(self, incident: Incident) -> bool:
        """A page that went out once it was over told of a recovery, and not of the stop."""
        closed = incident.closed_at
        return (
            self.is_about_it(incident.check, incident.code)
            and (incident.id, incident.opened_at) not in self._earlier
            and any(closed is None or at < closed for at in incident.accepted.values())
        )


def _first_route_failed(status: Status, told: list[Recipient]) -> bool:
    first = min(status.recipients, key=lambda recipient: recipient.level, default=None)
    failed = first is not None and first.routes[0].error is not None
    if first in told and not failed:
        raise Inconclusive("the first route still took the page, so its stop did not stop it")
    return failed
