"""`mcp`: the gate, in front of an MCP server."""

from importlib.util import find_spec

from midwatch.cli.output import MaybeConfig
from midwatch.core.errors import ConfigError


def mcp(
    name: str,
    /,
    *command: str,
    url: str | None = None,
    listen: str | None = None,
    config: MaybeConfig = None,
) -> None:
    """Stand in front of an MCP server, and let only the tool calls through that the gate allows.

    Parameters
    ----------
    name
        A name for the server. Its calls are the conversation mcp:NAME.
    command
        After `--`, the command that starts a server on stdio.
    url
        Or the address of a streamable HTTP server.
    listen
        Serve streamable HTTP at /mcp on this PORT or HOST:PORT, instead of stdio.
    config
        The gateway's config file. Without it, MIDWATCH_URL and MIDWATCH_AGENT_TOKEN are used.

    Examples
    --------
    midwatch mcp shop -c gateway.toml -- python shop_server.py
    midwatch mcp shop --url http://127.0.0.1:9000/mcp --listen 8710
    """
    if not (find_spec("mcp") and find_spec("mcp_types")):  # the second came with version 2
        raise ConfigError("this needs the MCP SDK. Run: pip install '.[mcp]' in Midwatch's folder")
    from midwatch.server import mcp as proxy

    proxy.run(proxy.assemble(name, command, url, listen, config))
