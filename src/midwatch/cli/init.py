"""`init`."""

import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import Annotated, Literal

from cyclopts import Parameter

from midwatch.cli import starter
from midwatch.cli.output import DEFAULT_CONFIG, ConfigFile, Flag, Json, print_json, say
from midwatch.cli.starter import Agent, Model
from midwatch.core.errors import ConfigError
from midwatch.core.paths import exists
from midwatch.upkeep.disk import shown


def init(
    *,
    config: ConfigFile = DEFAULT_CONFIG,
    agent: Agent = None,
    model: Model = None,
    recipient: str | None = None,
    heartbeat: str | None = None,
    for_: Annotated[Literal["hermes", "openclaw"] | None, Parameter(name="--for")] = None,
    home: Path | None = None,
    apply: Flag = False,
    undo: Flag = False,
    json: Json = False,
) -> int:
    """Write starter configs for the gateway and the witness. No file is ever overwritten.

    Parameters
    ----------
    recipient
        The URL at which to page you. It is sent a test page. In a terminal you are asked.
    heartbeat
        The URL of an outside service that alerts you if the witness stops.
    for_
        Put the relay in front of this agent, which keeps its own Telegram bot.
    home
        With --for: the agent's home, if it is not the usual one.
    apply
        With --for: change the agent's config too, keeping a copy.
    undo
        With --for: put the agent's config back.

    Examples
    --------
    midwatch init --agent my_agent:reply
    midwatch init --for hermes --apply
    """
    if not for_:
        if home or apply or undo:
            raise ConfigError("--home, --apply and --undo need --for hermes or openclaw")
        with redirect_stdout(sys.stderr if json else sys.stdout):
            written = _starters(config, agent, model, recipient, heartbeat, may_ask=not json)
        if json:
            print_json({"written": [shown(path) for path in written]})
        return 0
    if agent or model:
        raise ConfigError("--for keeps the agent as it is, so it takes no --agent or --model")
    if undo and apply:
        raise ConfigError("give either --apply or --undo")
    from midwatch.cli import attach, detach

    if undo:
        return detach.run(config, for_, home, json=json)
    return attach.run(attach.Request(config, for_, home, recipient, heartbeat, apply, json))


def _starters(
    config: Path,
    agent: str | None,
    model: str | None,
    recipient: str | None,
    heartbeat: str | None,
    *,
    may_ask: bool,
) -> list[Path]:
    from midwatch.cli import witness_starter as first

    table, witness = starter.agent_table(agent or "echo", model), starter.witness_beside(config)
    about_witness = recipient or heartbeat
    for path, wanted in ((config, agent or not about_witness), (witness, about_witness)):
        if wanted and exists(path):
            more = "" if exists(witness) else " To add only a witness, give --recipient."
            raise ConfigError(f"{path} already exists. Edit it, or name another with -c.{more}")
    missing = [path for path in (config, witness) if not exists(path)]
    if witness in missing:
        recipient, heartbeat = first.ask_both(recipient, heartbeat, may_ask)
    if config in missing:
        starter.write(config, table)
        say(f"Wrote {config}.")
    if witness in missing:
        first.write_beside(config, first.other_homes(), recipient, heartbeat)
    say(f"Run both with: {starter.command('up', config)}")
    return missing
