"""The ways in which a set-up can look watched, and not be."""

from collections.abc import Iterator

from msgspec import Struct

from midwatch.core.clock import spoken
from midwatch.witness.board import Board, Trend
from midwatch.witness.once import identity
from midwatch.witness.plan import OWN, Plan
from midwatch.witness.roles.scene import Scene
from midwatch.witness.roles.told import Told, rests_on_claim

_ENOUGH_RISES = 10


class Flag(Struct, frozen=True):
    code: str
    subject: str
    detail: str
    action: str


class Unsure(Struct, frozen=True):
    """A flag that could be neither raised nor ruled out."""

    code: str
    subject: str
    detail: str


Remarks = Iterator[Flag | Unsure]


def review(plan: Plan, told: Told, scene: Scene, board: Board | None) -> Remarks:
    """`board` is None where it cannot be read."""
    yield from _recipients(plan, board)
    yield from _watcher(plan, told, scene, board)
    yield from _claims(plan, told, scene)
    yield from _clocks(plan, board or Board())
    yield from _retention(told, scene)
    yield from _duties(told)


def _recipients(plan: Plan, board: Board | None) -> Remarks:
    if not plan.recipients:
        yield Flag("no-recipient", OWN, "a failure would page nobody", "Add [[recipients]].")
    for name in (recipient.name for recipient in plan.recipients):
        if board is None:
            yield Unsure("never-acknowledged", name, "the witness's state cannot be read")
        elif name not in board.inboxes or board.inboxes[name].acked_ms is None:
            detail = "has never acknowledged a page, so nothing shows that pages reach a person"
            action = "Run `midwatch witness test-page`, and have them acknowledge it."
            yield Flag("never-acknowledged", name, detail, action)


def _watcher(plan: Plan, told: Told, scene: Scene, board: Board | None) -> Remarks:
    if told.watched_by:
        return
    code, own = "witness-unwatched", (board or Board()).own
    action = "Set `heartbeat` to an outside service, or name a second witness in roles.watched_by."
    if not plan.heartbeat:
        yield Flag(code, OWN, "nobody would notice if the witness stopped", action)
    elif scene.heartbeat_is_here:
        yield Flag(code, OWN, "its heartbeat goes to this machine, and would stop with it", action)
    elif own.heartbeat_ms is None and own.heartbeat_error:
        detail = f"no heartbeat has ever arrived: {own.heartbeat_error}"
        yield Flag(code, OWN, detail, "A service that was never called may never raise an alarm.")
    elif own.heartbeat_ms is None:
        yield Unsure(code, OWN, "no heartbeat is known to have arrived yet")


def _claims(plan: Plan, told: Told, scene: Scene) -> Remarks:
    checks = plan.checks.values()
    proven = {check.footprint().target for check in checks if not rests_on_claim(check)}
    for check in filter(rests_on_claim, checks):
        name = check.name
        if not told.of(name).confirmed_by and scene.watched[name].address not in proven:
            yield Flag(
                "claim-only",
                name,
                "its success rests only on what the watched side says of itself",
                "Check the result from outside (a canary, the page, the table), and name that "
                "check in this one's confirmed_by under [roles.checks].",
            )


def _clocks(plan: Plan, board: Board) -> Remarks:
    for name, check in plan.checks.items():
        if check.footprint().bounded:
            continue
        track = board.tracks.get(name)
        current = track and track.target == identity(check)
        trend = (track.trend if track and current else None) or Trend(0)
        if trend.falls:
            continue
        if trend.rises >= _ENOUGH_RISES:
            detail = f"its number has risen {trend.rises:,} times, to {trend.last:g}, has never "
            detail += "fallen, and has no threshold: it may only be telling the time"
            action = "Give it an upper limit in `expect`, or watch its newest entry with `fresh`."
            yield Flag("clock-as-counter", name, detail, action)
        else:
            detail = "its number has no threshold, and has not been observed for long enough to "
            detail += f"tell whether it only grows ({trend.rises} of {_ENOUGH_RISES} rises)"
            yield Unsure("clock-as-counter", name, detail)


def _retention(told: Told, scene: Scene) -> Remarks:
    code, untold = "evidence-short-lived", []
    if (needed_s := told.records_kept_s) is None:
        yield Unsure(code, "roles", "how long business records are kept: set records_kept")
        return
    for name, watched in scene.watched.items():
        known = (watched.kept_s, told.of(name).evidence_kept_s or told.evidence_kept_s)
        if (kept_s := min(filter(None, known), default=None)) is None:
            untold.append(name)
        elif kept_s < needed_s:
            detail = f"its evidence is kept for {spoken(kept_s)}, and the business records for "
            action = "Keep it as long as they are (a gateway's `retention`), or archive it."
            yield Flag(code, name, detail + spoken(needed_s), action)
    for name in untold:
        yield Unsure(code, name, "how long its evidence is kept: set evidence_kept under [roles]")


def _duties(told: Told) -> Remarks:
    duties = {"approves": told.approves, "stops": told.stops, "records": told.records}
    if untold := [duty for duty, parties in duties.items() if parties is None]:
        yield Unsure("one-party", "roles", f"who has which duty: set {', '.join(untold)}")
        return
    holders = [{party.casefold() for party in parties or ()} for parties in duties.values()]
    for party in told.approves or ():
        if all(party.casefold() in each for each in holders):
            detail = "approves, stops and records, so nobody else could contradict it"
            yield Flag("one-party", party, detail, "Give one of the three to somebody else.")
