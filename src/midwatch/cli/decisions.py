"""`why`, `replay` and `resolve`: the gate's record."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Literal
from urllib.parse import quote

from midwatch.cli.output import (
    DEFAULT_CONFIG,
    ConfigFile,
    Json,
    local_time,
    print_json,
    print_table,
    say,
)
from midwatch.cli.reading import read, view
from midwatch.core.errors import InvalidInput
from midwatch.core.limits import storable

if TYPE_CHECKING:
    from midwatch.gate.records import Why
    from midwatch.store.reader import Reader


_LATEST = 30
_VERDICTS = {"allow": "Allowed", "deny": "Denied", "hold": "Held", "repeat": "Not run again"}
_OUTCOMES = {"broken": "denies", "error": "could not be worked out", "approval": "needs approval"}


def why(
    id: str | None = None, /, *, config: ConfigFile = DEFAULT_CONFIG, json: Json = False
) -> None:
    """Say why a tool call was allowed or not. With no id, list the latest decisions.

    Parameters
    ----------
    id
        A decision's, or a message's for all of its own.

    Examples
    --------
    midwatch why
    midwatch why ID
    """
    from midwatch.gate import records

    if id is None:
        _list(view(config, lambda db: records.latest(db, _LATEST)), json, "No decisions yet.")
        return
    found = view(config, lambda db: records.why(db, storable(id.strip())))
    if json:
        print_json(found[0] if found[0].id == id.strip() else found)
    else:
        say("\n\n".join("\n".join(story(each)) for each in found))


def _list(found: "Sequence[Why]", json: bool, nothing: str) -> None:
    if json:
        print_json(found)
    elif not found:
        say(nothing)
    else:
        rows = [
            (w.id, local_time(w.at), w.verdict, w.outcome or "-", w.rule, w.tool) for w in found
        ]
        print_table(("ID", "WHEN", "VERDICT", "OUTCOME", "RULE", "TOOL"), rows)


def story(why: "Why") -> Iterator[str]:
    from midwatch.gate.approvers import hides, shown

    yield f"{why.id}: {shown(why.tool)} with {shown(why.args)}"
    if hides([why.tool, why.args]):
        yield "  What looks like a secret is hidden here, and could be anything. --json shows it."
    yield f"  {_VERDICTS[why.verdict]} at {local_time(why.at)}, by: {why.rule}"
    yield f"  For: {shown(why.context)}" + f", message {why.message}" * bool(why.message)
    said = (
        "nothing that the gate could see" if why.user_text is None else shown(why.user_text[:500])
    )
    yield f"  The user had said {said}, and {why.earlier_calls:,} calls came before."
    version = f", version {why.version}" * bool(why.version) + ", in shadow mode" * why.shadow
    yield f"  Policy {why.policy[:12]}{version}"
    for check in why.checks:
        outcome = _OUTCOMES.get(check.outcome, check.outcome) + " (shadow)" * check.shadow
        yield f"    {check.rule}: {outcome}" + f". {check.detail}" * bool(check.detail)
    if approval := why.approval:
        more = f"it lasts until {local_time(approval.expires_at)}"
        if at := approval.answered_at:
            more = f"{approval.approver} answered at {local_time(at)}, by {approval.via}"
        yield f"  Approval {approval.id} is {approval.state}; {more}"
    if why.same_as:
        yield f"  It is the same call as {why.same_as}."
    if why.reason:
        yield f"  The model was told: {why.reason}"
    if why.outcome:
        yield f"  Outcome: {why.outcome}" + f" ({why.error})" * bool(why.error)


def replay(
    *, policy: Path | None = None, config: ConfigFile = DEFAULT_CONFIG, json: Json = False
) -> int:
    """Make every stored decision again, and list those that come out differently.

    Parameters
    ----------
    policy
        Use this one, in place of the policy under which each was made.

    Examples
    --------
    midwatch replay --policy new.toml
    """
    from midwatch.gate import policy as policies
    from midwatch.gate.records import Replayer

    replayer = Replayer(policies.load(policy) if policy else None)

    async def run(reader: "Reader") -> None:
        while await reader.view(replayer.step):
            pass

    read(config, run)
    report = replayer.report
    if json:
        print_json(report)
    else:
        if rows := [(c.id, c.was, c.now, c.rule, c.tool, c.reason) for c in report.changes]:
            print_table(("ID", "WAS", "NOW", "RULE", "TOOL", "WHY"), rows)
        unknown = f"; {report.unknown:,} could not be made again" * bool(report.unknown)
        say(f"{report.changed:,} of {report.decisions:,} decisions come out differently{unknown}.")
    return 1 if report.changed else 3 if report.unknown else 0


def resolve(
    id: str | None = None,
    outcome: Literal["done", "not-done"] | None = None,
    /,
    *,
    config: ConfigFile = DEFAULT_CONFIG,
    json: Json = False,
) -> None:
    """Say what became of a tool call whose outcome is unknown. With no id, list those.

    Parameters
    ----------
    id
        The decision's id.
    outcome
        done: it took effect, and is never run again. not-done: it had none, and may be.

    Examples
    --------
    midwatch resolve
    midwatch resolve ID not-done
    """
    import asyncio

    from midwatch.gate import records
    from midwatch.gate.wire import Checked
    from midwatch.server.client import Client
    from midwatch.server.place import locate

    if id is None:
        _list(view(config, records.unknown), json, "No call's outcome is unknown.")
        return
    if outcome is None:
        raise InvalidInput("after the id, say `done` or `not-done`")
    client = Client(locate(config, "operator"), "operator")
    path = f"/v1/decisions/{quote(id, safe='', errors='replace')}/resolve"
    checked = asyncio.run(client.request("POST", path, Checked, {"done": outcome == "done"}))
    if json:
        print_json({"id": id, "outcome": checked.state})
    else:
        say("It will not be run again." if outcome == "done" else "It may now be run again.")
