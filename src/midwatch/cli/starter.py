"""The first config file."""

import json
import os
import re
import shlex
import shutil
import sys
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from midwatch.cli.output import DEFAULT_CONFIG, WITNESS_CONFIG
from midwatch.core.errors import ConfigError
from midwatch.core.paths import exists

Agent = Annotated[
    str | None,
    Parameter(
        help="echo, hermes, openclaw, an OpenAI-compatible URL, module:function, or a command."
    ),
]
Model = Annotated[str | None, Parameter(help="The model's name, when the agent is a URL.")]

_TEMPLATE = """\
# Midwatch gateway. Paths are relative to this file, and ${{NAME}} reads the environment.
state = "gateway-state"      # the store, and the generated API tokens
listen = "127.0.0.1:8700"

[agent]                      # kind: echo, python, command, openai, hermes or openclaw
{agent}

# To answer on Telegram, get a token from @BotFather and take the # off these lines.
# Write to the bot once: the log then shows the id to put in `allow`.
#
# [channels.telegram]
# token = "${{TELEGRAM_BOT_TOKEN}}"
# allow = []
"""


def agent_table(agent: str, model: str | None) -> dict[str, str]:
    """What `--agent` stands for."""
    from midwatch.agents.processes import TARGET

    named = {"model": model} if model else {}
    if agent.startswith(("http://", "https://")):
        if not model:
            raise ConfigError(f"--agent {agent} is a model endpoint, so it needs --model NAME too")
        # Only OpenAI's own address gets OpenAI's key without being asked.
        to_openai = agent.startswith("https://api.openai.com/") and "OPENAI_API_KEY" in os.environ
        key = {"api_key": "${OPENAI_API_KEY}"} if to_openai else {}
        return {"kind": "openai", "url": agent, **named, **key}
    if agent == "openclaw":
        return {"kind": agent, "api_key": "${OPENCLAW_GATEWAY_TOKEN}", **named}
    if model:
        raise ConfigError("--model goes with --agent URL, or with --agent openclaw")
    if agent in ("openai", "python", "command"):
        raise ConfigError(f"for a {agent} agent, give --agent its URL, module:function or command")
    if agent == "hermes":
        return {"kind": agent, "api_key": "${API_SERVER_KEY}"}
    if agent == "echo":
        return {"kind": agent}
    if TARGET.fullmatch(agent) and not agent.rpartition(":")[2].isdecimal():
        return {"kind": "python", "target": agent}
    if re.fullmatch(r"[\w.-]+:\d+(/\S*)?", agent):
        raise ConfigError(f"--agent {agent} looks like an address. Write it as http://{agent}")
    module = agent.removesuffix(".py")
    if re.fullmatch(r"[\w-]+", module) and (module != agent or _is_only_a_module(module)):
        raise ConfigError(
            f"name the function too, as in --agent {module}:reply; "
            f'or run the file as a program, with --agent "python3 {module}.py"'
        )
    return {"kind": "command", "command": agent}


def _is_only_a_module(name: str) -> bool:
    return exists(Path(f"{name}.py")) and not shutil.which(name)


def write(path: Path, agent: dict[str, str]) -> None:
    lines = (f"{key} = {json.dumps(value, ensure_ascii=False)}" for key, value in agent.items())
    create(path, _TEMPLATE.format(agent="\n".join(lines)))


def create(path: Path, text: str, mode: int = 0o666) -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with open(path, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
            file.write(text.encode())
    except FileExistsError:
        raise ConfigError(f"{path} already exists. Edit it, or name another with -c.") from None
    except OSError as error:
        raise ConfigError(f"{path} cannot be written: {error.strerror}") from None


def witness_beside(config: Path) -> Path:
    own = config.name == DEFAULT_CONFIG.name
    return config.with_name(WITNESS_CONFIG.name if own else f"{config.stem}-witness.toml")


def command(name: str, config: Path) -> str:
    """As the user can type it, which with an environment that is not activated needs its path."""
    import shutil

    program = sys.argv[0] if not shutil.which("midwatch") else "midwatch"
    words = [sys.executable, "-m", "midwatch"] if program.endswith("__main__.py") else [program]
    usual = config in (DEFAULT_CONFIG, WITNESS_CONFIG)
    return shlex.join([*words, *shlex.split(name), *([] if usual else ["-c", str(config)])])
