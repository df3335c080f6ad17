"""`init`, `up` and `gateway`."""

import shlex
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from cyclopts import Parameter

from midwatch.cli import starter
from midwatch.cli.output import DEFAULT_CONFIG, ConfigFile, say

if TYPE_CHECKING:
    from midwatch.server.config import Config

Agent = Annotated[
    str | None,
    Parameter(
        help="echo, hermes, openclaw, an OpenAI-compatible URL, module:function, or a command."
    ),
]
Model = Annotated[str | None, Parameter(help="The model's name, when the agent is a URL.")]


def init(*, config: ConfigFile = DEFAULT_CONFIG, agent: Agent = None, model: Model = None) -> None:
    """Write a starter config. An existing file is never overwritten."""
    starter.write(config, starter.agent_table(agent or "echo", model))
    say(f"Wrote {config}. Run it with: {_command('gateway', config)}")


def gateway(*, config: ConfigFile = DEFAULT_CONFIG) -> None:
    """Run the gateway. SIGTERM or Ctrl-C drains it; a second one cuts the drain short."""
    from midwatch.server import config as configs
    from midwatch.server import process

    process.run(configs.load(config))


def up(*, config: ConfigFile = DEFAULT_CONFIG, agent: Agent = None, model: Model = None) -> None:
    """Run Midwatch, writing a starter config first if there is none."""
    from midwatch.server import config as configs
    from midwatch.server import process

    table = starter.agent_table(agent or "echo", model)
    chosen = configs.parse_agent(table, config) if agent else None
    if not config.exists() and not config.with_name(config.name + ".txt").exists():
        starter.write(config, table)
        say(f"Wrote {config}.")
    elif chosen:
        say(f"Using --agent for this run only; {config} is unchanged.")
    loaded = configs.load(config, chosen)
    process.run(loaded, lambda url: _welcome(url, loaded))


def _welcome(url: str, config: "Config") -> None:
    token_file = config.process.token_file("operator")
    token = f"api_token in {config.file}" if config.process.api_token else token_file
    say(
        f"\nMidwatch is up at {url}. Ctrl-C stops it.\n"
        f"  Talk to it:      {_command('chat', config.file)}\n"
        f"  See how it is:   {_command('status', config.file)}\n"
        f"  The API's token: {token}\n"
    )


def _command(name: str, config: Path) -> str:
    """As the user can type it, which with an environment that is not activated needs its path."""
    import shutil

    program = sys.argv[0] if not shutil.which("midwatch") else "midwatch"
    words = [sys.executable, "-m", "midwatch"] if program.endswith("__main__.py") else [program]
    return shlex.join([*words, name, *(["-c", str(config)] if config != DEFAULT_CONFIG else [])])
