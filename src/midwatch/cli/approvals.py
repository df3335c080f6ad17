"""`approvals`: see, give and refuse them."""

import os
import sys
from pathlib import Path
from urllib.parse import quote

from cyclopts import App

from midwatch.cli import decisions
from midwatch.cli.output import DEFAULT_CONFIG, ConfigFile, Json, print_json, say
from midwatch.cli.reading import view
from midwatch.core.clock import Clock
from midwatch.core.errors import InvalidInput

app = App(name="approvals", help="Tool calls that wait for a person.")
KEY = "MIDWATCH_APPROVER_KEY"


@app.command(name="list")
def list_(*, config: ConfigFile = DEFAULT_CONFIG, json: Json = False) -> None:
    """Show each call that waits, with its exact arguments.

    Examples
    --------
    midwatch approvals list
    """
    from midwatch.gate import records

    found = view(config, lambda db: records.pending(db, Clock().now_ms()))
    if json:
        print_json(found)
    else:
        say("\n\n".join("\n".join(decisions.story(each)) for each in found) or "None waits.")


@app.command
def approve(id: str, /, *, config: ConfigFile = DEFAULT_CONFIG, json: Json = False) -> None:
    """Let that one call be made, once. It asks for your key, or reads MIDWATCH_APPROVER_KEY.

    Parameters
    ----------
    id
        The approval's id, as `approvals list` shows it.

    Examples
    --------
    midwatch approvals approve ID
    """
    _answer(id, True, config, json)


@app.command
def refuse(id: str, /, *, config: ConfigFile = DEFAULT_CONFIG, json: Json = False) -> None:
    """Refuse it, or take back an approval that has not been used.

    Parameters
    ----------
    id
        The approval's id, as `approvals list` shows it.

    Examples
    --------
    midwatch approvals refuse ID
    """
    _answer(id, False, config, json)


@app.command
def key(*, json: Json = False) -> None:
    """Make a key for an approver. Only its hash goes into the config.

    Examples
    --------
    midwatch approvals key
    """
    from midwatch.gate.settings import key_hash, new_key

    made = new_key()
    if json:
        print_json({"key": made, "key_sha256": key_hash(made)})
        return
    say(f"Keep this key where the agent cannot read it. It is not shown again:\n\n  {made}\n")
    say("Add this to the gateway's config, with the approver's name, and restart it:\n")
    say(f'  [gate.approvers.NAME]\n  key_sha256 = "{key_hash(made)}"')


def _answer(name: str, given: bool, config: Path, json: bool) -> None:
    import asyncio

    from midwatch.server.client import Client
    from midwatch.server.place import locate

    client = Client(locate(config), "read", token=_key())
    path = f"/v1/approvals/{quote(name.strip(), safe='', errors='replace')}"
    found = asyncio.run(client.request("POST", path, dict[str, str], {"approve": given}))
    if json:
        print_json(found)
    else:
        say(f"{found['id']} is {found['state']}, by {found['approver']}.")


def _key() -> str:
    from getpass import getpass

    from midwatch.core import config

    try:
        return config.token(os.environ.get(KEY) or (getpass("Key: ") if sys.stdin.isatty() else ""))
    except ValueError:
        raise InvalidInput(f"give an approver's key, at a terminal or in {KEY}") from None
