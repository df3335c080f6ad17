"""`witness`, and its `status`, `ack`, `silence` and `test-page`."""

import getpass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from cyclopts import App, Parameter

from midwatch.cli import reports
from midwatch.cli.output import EXIT_CODES, WITNESS_CONFIG, Json, WitnessFile, print_json, say
from midwatch.core.errors import InvalidInput

if TYPE_CHECKING:
    from midwatch.witness.actions import Action

Flag = Annotated[bool, Parameter(negative=())]

app = App(name="witness", help="Check all the time, from outside, and page a person.")


@app.default
def run(*, config: WitnessFile = WITNESS_CONFIG, trial: Flag = False) -> None:
    """Run the witness. It takes up changes to its config by itself.

    Parameters
    ----------
    trial
        Run although there is no recipient to page.
    """
    from midwatch.server.witness import service

    service.run(config, trial=trial)


@app.command
def status(*, config: WitnessFile = WITNESS_CONFIG, json: Json = False) -> int:
    """Show each check, the incidents, and when each recipient last acknowledged a page."""
    import asyncio

    from midwatch.server.witness.control import read_status

    found = asyncio.run(read_status(config))
    (print_json if json else reports.render_status)(found)
    return EXIT_CODES[found.verdict]


@app.command
def ack(
    *ids: str,
    config: WitnessFile = WITNESS_CONFIG,
    all: Flag = False,
    test: str | None = None,
    json: Json = False,
) -> None:
    """Acknowledge incidents, which ends their escalation and reminders.

    Parameters
    ----------
    all
        Every open incident.
    test
        The name of a recipient who has received a test page.
    """
    from midwatch.witness.actions import Ack

    try:
        user = getpass.getuser()
    except (KeyError, OSError):  # a container's user may have no name
        user = "the operator"
    _act(config, Ack(ids, all, test, f"{user}, by command"), json)


@app.command
def silence(
    check: str,
    /,
    *,
    for_: Annotated[str, Parameter(name="--for")],
    reason: str = "",
    config: WitnessFile = WITNESS_CONFIG,
    json: Json = False,
) -> None:
    """Keep a check from paging for a while. It still runs, and pages afterwards if it fails.

    Parameters
    ----------
    check
        Its name, or '*' for all.
    for_
        Such as 2h; at most 30d. 0s ends a silence.
    """
    from midwatch.core.config import duration
    from midwatch.witness.actions import Hush

    try:
        for_s = duration("0s")(for_)
    except ValueError as error:
        raise InvalidInput(f"--for {error}") from None
    _act(config, Hush(check, for_s, reason), json)


@app.command
def test_page(
    recipient: str | None = None, /, *, config: WitnessFile = WITNESS_CONFIG, json: Json = False
) -> None:
    """Send a test page on every route of one recipient, or of all."""
    from midwatch.witness.actions import Test

    _act(config, Test(recipient), json)


def _act(config: Path, action: "Action", json: bool) -> None:
    import asyncio

    from midwatch.server.witness.control import act

    said = asyncio.run(act(config, action))
    print_json({"said": said}) if json else say("\n".join(said))
