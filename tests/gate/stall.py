"""An MCP server on stdio that starts at once, knows only the handshake, and pages its tools."""

import json
import os
import sys

TOOLS = ["environment", "die", "refund"]


def say(**message):
    print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


def call(params):
    if params["name"] == "die":
        sys.exit(1)
    value = dict(os.environ)
    if params["name"] == "refund":
        step = {"progressToken": params["_meta"]["progressToken"], "progress": 1, "total": 2}
        say(method="notifications/progress", params=step)
        value = {"refunded": params["arguments"]["order"], "amount": params["arguments"]["amount"]}
    return {"content": [{"type": "text", "text": json.dumps(value)}], "structuredContent": value}


def listing(params):
    page, schema = int(params.get("cursor", 0)), {"type": "object"}
    tool = {"name": TOOLS[page], "inputSchema": schema, "outputSchema": schema}
    return {"tools": [tool]} | ({"nextCursor": str(page + 1)} if TOOLS[page + 1 :] else {})


def greet(params):
    about = {"capabilities": {"tools": {}}, "serverInfo": {"name": "stall", "version": "1"}}
    return {"protocolVersion": "2025-06-18", **about}


for request in map(json.loads, sys.stdin):
    methods = {"initialize": greet, "tools/list": listing, "tools/call": call}
    if method := methods.get(request["method"]):
        say(id=request["id"], result=method(request.get("params", {})))
    elif "id" in request:
        say(id=request["id"], error={"code": -32601, "message": "no such method"})
