"""`witness`, and its `status`, `ack`, `silence` and `test-page`."""

import getpass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from cyclopts import App, Parameter

from midwatch.cli import reports
from midwatch.cli.output import (
    EXIT_CODES,
    WITNESS_CONFIG,
    Blank,
    Flag,
    Json,
    WitnessFile,
    print_json,
    say,
    seconds,
)
from midwatch.core.errors import ConfigError

if TYPE_CHECKING:
    from midwatch.witness.actions import Action


app = App(name="witness")


@app.default
def run(*, config: WitnessFile = WITNESS_CONFIG, trial: Flag = False) -> None:
    """Check all the time, from outside, and page a person. It takes up changes to its config.

    Parameters
    ----------
    trial
        Run although there is no recipient to page.

    Examples
    --------
    midwatch witness -c witness.toml
    """
    from midwatch.server.witness import service

    service.run(config, trial=trial)


@app.command
def status(*, config: WitnessFile = WITNESS_CONFIG, json: Json = False) -> int:
    """Show each check, the incidents, and when each recipient last acknowledged a page.

    Examples
    --------
    midwatch witness status
    """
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
    ids
        Incidents, as `witness status` shows them.
    all
        Every open incident.
    test
        The name of a recipient who has received a test page.

    Examples
    --------
    midwatch witness ack --all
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
    reason: Blank = "",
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
    reason
        Shown beside the check while it lasts.

    Examples
    --------
    midwatch witness silence site --for 2h --reason 'moving house'
    """
    from midwatch.witness.actions import Hush

    _act(config, Hush(check, seconds("--for", for_, "0s"), reason), json)


@app.command
def test_page(
    recipient: str | None = None, /, *, config: WitnessFile = WITNESS_CONFIG, json: Json = False
) -> None:
    """Send a test page on every route of one recipient, or of all.

    Parameters
    ----------
    recipient
        Its name. By default, all.

    Examples
    --------
    midwatch witness test-page on-call
    """
    from midwatch.witness.actions import Test

    _act(config, Test(recipient), json)


def _act(config: Path, action: "Action", json: bool) -> None:
    import asyncio

    from midwatch.core.toml import read_toml
    from midwatch.server import kinds
    from midwatch.server.witness.control import act

    try:
        keys = read_toml(config)
    except ConfigError:  # `act` needs only its top, and says so itself if that is broken too
        keys = {}
    kinds.require("witness", config, keys)
    said = asyncio.run(act(config, action))
    print_json({"said": said}) if json else say("\n".join(said))
