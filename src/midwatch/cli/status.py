"""`status`: is work moving, and does anything wait for a person?"""

from pathlib import Path
from typing import TYPE_CHECKING

import msgspec

from midwatch.cli.output import DEFAULT_CONFIG, EXIT_CODES, ConfigFile, Json, print_json, say
from midwatch.core.clock import spoken
from midwatch.core.errors import NotFound, StoreUnusable, Unavailable
from midwatch.core.work import Problem

if TYPE_CHECKING:
    from midwatch.gateway.health import Status


def status(*, config: ConfigFile = DEFAULT_CONFIG, json: Json = False) -> int:
    """Say whether work is moving, and what waits for a person.

    Examples
    --------
    midwatch status
    midwatch status -c gateway.toml --json
    """
    import asyncio

    found = asyncio.run(_status(config))
    codes = {problem.code for problem in found.problems + found.attention}
    verdict = "ok" if not codes else "unknown" if codes == {"no-answer"} else "failing"
    if json:
        print_json({"verdict": verdict, **msgspec.structs.asdict(found)})
    else:
        _render(verdict, found)
    return EXIT_CODES[verdict]


async def _status(config: Path) -> "Status":
    from midwatch.gateway.health import Status, attention
    from midwatch.server.client import Client
    from midwatch.server.place import locate

    place = locate(config, "read")
    client = Client(place, "read")
    problems = [Problem("not-running", "the gateway is not running")]
    if client.is_running():
        try:
            return await client.request("GET", "/v1/status", Status)
        except Unavailable as error:
            problems = [Problem("no-answer", str(error))]
    try:
        async with place.read() as reader:
            overview = await reader.overview()
    except (NotFound, Unavailable) as error:
        code = "store-corrupt" if isinstance(error, StoreUnusable) else "store-unreadable"
        return Status(False, [*problems, Problem(code, str(error))], [], None)
    return Status(False, problems, attention(overview), overview)


def _render(verdict: str, found: "Status") -> None:
    if verdict == "unknown":
        say("UNKNOWN: could not tell whether work is moving.")
    elif verdict == "ok":
        say("OK: work is moving.")
    else:
        say("FAILING: " + ("work is moving, but some needs you." if found.ready else "not ready."))
    for problem in found.problems + found.attention:
        say(f"  {problem.code}: {problem.detail}")
    if not (overview := found.overview):
        return
    counts = ", ".join(f"{count:,} {state}" for state, count in overview.messages.items() if count)
    say(f"Messages: {counts or 'none yet'}")
    for what, lines in (
        ("Running", overview.running.items()),
        ("Waiting", overview.waiting.items()),
        ("Sending", overview.sending.items()),
    ):
        for name, line in lines:
            say(f"{what} ({name}): {line.count:,}, the longest for {spoken(line.longest_s)}")
    for node, silent_s in overview.nodes.items():
        say(f"Node {node}: heard {spoken(silent_s)} ago")
    for chat, reason in overview.parked.items():
        say(f"Parked: {chat} ({reason})")
