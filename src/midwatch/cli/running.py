"""`up` and `gateway`."""

from pathlib import Path
from typing import TYPE_CHECKING

from midwatch.cli import starter
from midwatch.cli.output import DEFAULT_CONFIG, ConfigFile, say
from midwatch.cli.starter import Agent, Model, command, witness_beside
from midwatch.core.paths import exists

if TYPE_CHECKING:
    from midwatch.server.config import Config


def gateway(*, config: ConfigFile = DEFAULT_CONFIG) -> None:
    """Run the gateway. SIGTERM or Ctrl-C drains it; a second one cuts the drain short.

    Examples
    --------
    midwatch gateway -c gateway.toml
    """
    from midwatch.server import config as configs
    from midwatch.server import process

    process.run(configs.load(config))


def up(*, config: ConfigFile = DEFAULT_CONFIG, agent: Agent = None, model: Model = None) -> None:
    """Run the gateway and its witness, writing starter configs first if there are none.

    Examples
    --------
    midwatch up
    midwatch up --agent http://127.0.0.1:11434/v1 --model qwen3
    """
    from midwatch.cli import witness_starter
    from midwatch.server import config as configs
    from midwatch.server import process
    from midwatch.server.witness.companion import Companion

    table = starter.agent_table(agent or "echo", model)
    chosen = configs.parse_agent(table, config) if agent else None
    if is_new := not _is_there(config):
        starter.write(config, table)
        say(f"Wrote {config}.")
    elif chosen:
        say(f"Using --agent for this run only; {config} is unchanged.")
    loaded, witness_config = configs.load(config, chosen), witness_beside(config)
    if not _is_there(witness_config):
        witness_starter.write_beside(config, [], None, None)
    witness = Companion(witness_config)
    is_ours, served = witness.start() is not None, []

    def on_ready(url: str) -> None:
        served.append(url)
        witness.look_again()
        _welcome(url, loaded, witness_is_ours=is_ours)

    try:
        process.run(loaded, on_ready)
    except BaseException:
        if not served:  # whoever has just typed the command sees the refusal
            witness.stop()
            if is_new and chosen:
                say(f"{config} keeps that --agent. If it is wrong, edit or delete the file.")
        elif witness.pid:
            say(f"The witness (pid {witness.pid}) goes on, so that somebody is told.")
        raise
    witness.stop()


def _is_there(config: Path) -> bool:
    """Or is there as Notepad saves it, which loading it then explains."""
    return exists(config) or exists(config.with_name(config.name + ".txt"))


def _welcome(url: str, config: "Config", *, witness_is_ours: bool) -> None:
    from midwatch.cli.console import link
    from midwatch.relay.settings import RelaySettings
    from midwatch.server.witness.config import locate

    token_file = config.process.token_file("operator")
    token = f"api_token in {config.file}" if config.process.api_token else token_file
    watching = link(locate(witness_beside(config.file), "operator")) or "it is not listening"
    witness = f"at {watching.partition('/login')[0]}"
    if not witness_is_ours:
        witness = "was running already, and is left to run"
    relayed = isinstance(config.agent, RelaySettings)
    talk = "in Telegram, as before" if relayed else command("chat", config.file)
    if config.agent is None:
        talk = "it has no [agent]"
    watch = command("witness status", witness_beside(config.file))
    say(
        f"\nMidwatch is up at {url}; its witness {witness}. Ctrl-C stops it.\n"
        f"  Talk to it:       {talk}\n"
        f"  See how it is:    {command('status', config.file)}\n"
        f"  Ask the witness:  {watch}\n"
        f"  The API's token:  {token}\n"
        f"\nThese links log in, for an hour. `{command('console', config.file)}` prints new ones.\n"
        f"  The gateway:      {link(config.process)}\n"
        f"  The witness:      {watching}\n"
    )
