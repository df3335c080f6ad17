"""`init`, `up` and `gateway`."""

import shlex
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from cyclopts import Parameter

from midwatch.cli import starter
from midwatch.cli.output import DEFAULT_CONFIG, WITNESS_CONFIG, ConfigFile, say
from midwatch.core.errors import ConfigError

if TYPE_CHECKING:
    from midwatch.server.config import Config

Agent = Annotated[
    str | None,
    Parameter(
        help="echo, hermes, openclaw, an OpenAI-compatible URL, module:function, or a command."
    ),
]
Model = Annotated[str | None, Parameter(help="The model's name, when the agent is a URL.")]

_WHOM = (
    "Where should the witness page you? Give an Apprise URL, such as ntfys://ntfy.sh/TOPIC, or\n"
    "telegram://BOT_TOKEN/CHAT_ID. With none, it runs as a trial and tells nobody.\n> "
)
_WHO_WATCHES = (
    "Who notices if the witness itself stops? Give a URL for it to call each minute, from a\n"
    "service such as Healthchecks that alerts you when the calls end. You may leave this empty.\n> "
)


def init(
    *,
    config: ConfigFile = DEFAULT_CONFIG,
    agent: Agent = None,
    model: Model = None,
    recipient: str | None = None,
    heartbeat: str | None = None,
) -> None:
    """Write starter configs for the gateway and the witness. No file is ever overwritten.

    Parameters
    ----------
    recipient
        The URL at which to page you. It is sent a test page. In a terminal you are asked.
    heartbeat
        The URL of an outside service that alerts you if the witness stops.
    """
    from midwatch.cli import witness_starter as first

    table, witness = starter.agent_table(agent or "echo", model), _witness_beside(config)
    about_witness = recipient or heartbeat
    for path, wanted in ((config, agent or not about_witness), (witness, about_witness)):
        if wanted and path.exists():
            more = "" if witness.exists() else " To add only a witness, give --recipient."
            raise ConfigError(f"{path} already exists. Edit it, or name another with -c.{more}")
    if not witness.exists():
        recipient = first.ask(_WHOM, recipient, first.send_test_page)
        heartbeat = first.ask(_WHO_WATCHES, heartbeat, first.send_heartbeat)
    if not config.exists():
        starter.write(config, table)
        say(f"Wrote {config}.")
    if not witness.exists():
        _write_witness(config, recipient, heartbeat, everything=True)
    say(f"Run both with: {_command('up', config)}")


def gateway(*, config: ConfigFile = DEFAULT_CONFIG) -> None:
    """Run the gateway. SIGTERM or Ctrl-C drains it; a second one cuts the drain short."""
    from midwatch.server import config as configs
    from midwatch.server import process

    process.run(configs.load(config))


def up(*, config: ConfigFile = DEFAULT_CONFIG, agent: Agent = None, model: Model = None) -> None:
    """Run the gateway and its witness, writing starter configs first if there are none."""
    from midwatch.server import config as configs
    from midwatch.server import process
    from midwatch.server.witness.companion import Companion

    table = starter.agent_table(agent or "echo", model)
    chosen = configs.parse_agent(table, config) if agent else None
    if not _is_there(config):
        starter.write(config, table)
        say(f"Wrote {config}.")
    elif chosen:
        say(f"Using --agent for this run only; {config} is unchanged.")
    loaded, witness_config = configs.load(config, chosen), _witness_beside(config)
    if not _is_there(witness_config):
        _write_witness(config, None, None, everything=False)
    witness = Companion(witness_config)
    witness_url, served = witness.start(), []

    def on_ready(url: str) -> None:
        served.append(url)
        _welcome(url, loaded, witness_url)

    try:
        process.run(loaded, on_ready)
    except BaseException:
        if not served:  # whoever has just typed the command sees the refusal
            witness.stop()
        elif witness.pid:
            say(f"The witness (pid {witness.pid}) goes on, so that somebody is told.")
        raise
    witness.stop()


def _is_there(config: Path) -> bool:
    """Or is there as Notepad saves it, which loading it then explains."""
    return config.exists() or config.with_name(config.name + ".txt").exists()


def _witness_beside(config: Path) -> Path:
    own = config.name == DEFAULT_CONFIG.name
    return config.with_name(WITNESS_CONFIG.name if own else f"{config.stem}-witness.toml")


def _write_witness(
    config: Path, recipient: str | None, heartbeat: str | None, *, everything: bool
) -> None:
    from midwatch.cli import witness_starter
    from midwatch.server.config import outline
    from midwatch.witness import discovery

    gateway, path = outline(config), _witness_beside(config)
    state, folder = gateway.state, config.absolute().parent
    state = state.relative_to(folder) if state.is_relative_to(folder) else state
    homes = [discovery.Home("midwatch", state)]
    homes += [home for home in discovery.usual() if home.kind != "midwatch"] if everything else []
    witness_starter.write(path, homes, gateway.listen, recipient, heartbeat)
    say(f"Wrote {path}." + ("" if recipient else " It names no recipient yet, so nobody is paged."))


def _welcome(url: str, config: "Config", witness_url: str | None) -> None:
    token_file = config.process.token_file("operator")
    token = f"api_token in {config.file}" if config.process.api_token else token_file
    witness = f"at {witness_url}" if witness_url else "was running already, and is left to run"
    watch = _command("witness status", _witness_beside(config.file))
    say(
        f"\nMidwatch is up at {url}; its witness {witness}. Ctrl-C stops it.\n"
        f"  Talk to it:       {_command('chat', config.file)}\n"
        f"  See how it is:    {_command('status', config.file)}\n"
        f"  Ask the witness:  {watch}\n"
        f"  The API's token:  {token}\n"
    )


def _command(name: str, config: Path) -> str:
    """As the user can type it, which with an environment that is not activated needs its path."""
    import shutil

    program = sys.argv[0] if not shutil.which("midwatch") else "midwatch"
    words = [sys.executable, "-m", "midwatch"] if program.endswith("__main__.py") else [program]
    usual = config in (DEFAULT_CONFIG, WITNESS_CONFIG)
    return shlex.join([*words, *name.split(), *([] if usual else ["-c", str(config)])])
