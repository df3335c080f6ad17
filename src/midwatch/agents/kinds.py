"""The kinds of agent that a config can name."""

from midwatch.agents.base import AgentSettings
from midwatch.agents.echo import EchoSettings
from midwatch.agents.hermes import HermesSettings
from midwatch.agents.openai import OpenAISettings
from midwatch.agents.openclaw import OpenClawSettings
from midwatch.agents.processes import CommandSettings, PythonSettings

KINDS: dict[str, type[AgentSettings]] = {
    "echo": EchoSettings,
    "python": PythonSettings,
    "command": CommandSettings,
    "openai": OpenAISettings,
    "hermes": HermesSettings,
    "openclaw": OpenClawSettings,
}
