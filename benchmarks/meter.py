"""What the meter adds to a 100 kB model call, beside a direct call and, if given, LiteLLM's proxy.

The upstream, each proxy and this client are separate processes. Calls take the routes in turn,
one at a time, so that each route meets the same noise. Each call is the next of a conversation.
"""

import argparse
import asyncio
import http.client
import json
import os
import random
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path

from aiohttp import web

TARGET_MS = 3
SIZE = 100_000
WARM_UP = 30
MODEL = "gpt-4o"
USAGE = {"prompt_tokens": 25_000, "prompt_tokens_details": {"cached_tokens": 24_960}}
REPLY = {
    "id": "c",
    "object": "chat.completion",
    "created": 1,
    "model": MODEL,
    "choices": [
        {"index": 0, "message": {"role": "assistant", "content": "Done."}, "finish_reason": "stop"}
    ],
    "usage": USAGE | {"completion_tokens": 5, "total_tokens": 25_005},
}
GATEWAY = """
listen = "127.0.0.1:{port}"
backup.enabled = false
[models.up]
upstream = "http://127.0.0.1:{upstream}"
daily_budget_usd = 1000
"""
LITELLM = """
model_list:
  - model_name: {model}
    litellm_params: {{model: {model}, api_base: "http://127.0.0.1:{upstream}/v1", api_key: x}}
general_settings: {{master_key: sk-benchmark-0123456789}}
"""
OFFLINE = {"LITELLM_LOCAL_MODEL_COST_MAP": "True", "LITELLM_TELEMETRY": "False"}


def serve(port: int, think_s: float) -> None:
    async def answer(request: web.Request) -> web.Response:
        await request.read()
        await asyncio.sleep(think_s)
        return web.json_response(REPLY)

    app = web.Application()
    app.router.add_post("/v1/chat/completions", answer)
    web.run_app(app, host="127.0.0.1", port=port, print=None, access_log=None)


def bodies() -> Iterator[bytes]:
    """22 tools, a 7 kB system prompt and about 100 messages. Each conversation has 10 calls."""
    dice = random.Random(0)

    def text(size: int) -> str:
        return " ".join(dice.choices(["ash", "birch", "cedar", "elm", "oak"], k=size))[:size]

    function = {"parameters": {"type": "object", "properties": {"path": {"type": "string"}}}}
    tools = [function | {"name": f"tool{n}", "description": text(1_500)} for n in range(22)]
    body = {"model": MODEL, "tools": [{"type": "function", "function": each} for each in tools]}
    system = {"role": "system", "content": text(7_000)}
    while True:
        messages, calls = [system, {"role": "user", "content": text(500)}], 0
        while calls < 10:
            if len(data := json.dumps(body | {"messages": messages}).encode()) >= SIZE:
                calls += 1
                yield data
            messages += [{"role": role, "content": text(550)} for role in ("assistant", "user")]


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as bound:
        return bound.getsockname()[1]


def start(stack: ExitStack, command: list[str], port: int, folder: str) -> None:
    log = stack.enter_context(Path(folder, f"{port}.log").open("wb"))  # noqa: SIM115
    process = subprocess.Popen(
        command, cwd=folder, stdout=log, stderr=log, env=os.environ | OFFLINE
    )
    stack.enter_context(process)
    stack.callback(process.terminate)
    while process.poll() is None:
        with socket.socket() as probe:
            if probe.connect_ex(("127.0.0.1", port)) == 0:
                return
        time.sleep(0.2)
    sys.exit(Path(log.name).read_text()[-2_000:])


def timed_ms(connection: http.client.HTTPConnection, root: str, body: bytes) -> float:
    headers = {
        "Content-Type": "application/json",
        "Authorization": "Bearer sk-benchmark-0123456789",
    }
    began = time.perf_counter()
    connection.request("POST", f"{root}/v1/chat/completions", body, headers)
    response = connection.getresponse()
    said = response.read()
    assert response.status == 200 and b"Done." in said, said
    return (time.perf_counter() - began) * 1000


def routes(stack: ExitStack, args: argparse.Namespace) -> dict[str, tuple[int, str]]:
    folder = stack.enter_context(tempfile.TemporaryDirectory(dir="."))
    upstream, ours, theirs = free_port(), free_port(), free_port()
    me = [sys.executable, str(Path(__file__).absolute()), "--think-ms", str(args.think_ms)]
    start(stack, [*me, "--serve", str(upstream)], upstream, folder)
    Path(folder, "gateway.toml").write_text(GATEWAY.format(port=ours, upstream=upstream))
    start(stack, [sys.executable, "-m", "midwatch", "gateway"], ours, folder)
    found = {"direct": (upstream, ""), "Midwatch": (ours, "/models/up")}
    if args.litellm:
        Path(folder, "litellm.yaml").write_text(LITELLM.format(model=MODEL, upstream=upstream))
        flags = ["--config", "litellm.yaml", "--host", "127.0.0.1", "--port", str(theirs)]
        start(stack, [args.litellm, *flags], theirs, folder)
        found["LiteLLM"] = (theirs, "")
    return found


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--calls", type=int, default=500)
    parser.add_argument("--think-ms", type=float, default=20, help="how long the upstream takes")
    parser.add_argument("--litellm", help="the full path of its command")
    parser.add_argument("--serve", type=int, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.serve:
        serve(args.serve, args.think_ms / 1000)
        return 0
    with ExitStack() as stack:
        found = routes(stack, args)
        open_ = {name: http.client.HTTPConnection("127.0.0.1", at[0]) for name, at in found.items()}
        times: dict[str, list[float]] = {name: [] for name in found}
        for _, body in zip(range(WARM_UP + args.calls), bodies(), strict=False):
            for name, (_, root) in found.items():
                times[name].append(timed_ms(open_[name], root, body))
    medians = {name: statistics.median(own[WARM_UP:]) for name, own in times.items()}
    for name, own in times.items():
        p99, added = (
            statistics.quantiles(own[WARM_UP:], n=100)[98],
            medians[name] - medians["direct"],
        )
        print(f"{name:10} median {medians[name]:6.2f} ms ({added:+.2f}), p99 {p99:6.2f} ms")
    return 0 if medians["Midwatch"] - medians["direct"] < TARGET_MS else 1


if __name__ == "__main__":
    sys.exit(main())
