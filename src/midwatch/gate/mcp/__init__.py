"""The MCP proxy. It passes JSON-RPC messages between the SDK's transports, and gates tool calls.

It holds no MCP session of its own, so a client and a server agree on a protocol version, and on
their capabilities, just as they would without it.
"""
