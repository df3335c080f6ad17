"""`journal verify`."""

from pathlib import Path
from typing import TYPE_CHECKING

import msgspec
from cyclopts import App

from midwatch.cli.output import DEFAULT_CONFIG, ConfigFile, Json, print_json, say

if TYPE_CHECKING:
    from midwatch.store.audit import Report

app = App(name="journal", help="The hash-chained record of everything that happened.")


@app.command
def verify(*, config: ConfigFile = DEFAULT_CONFIG, json: Json = False) -> int:
    """Check that the chain is whole, and that the stored messages agree with it."""
    import asyncio

    report = asyncio.run(_verify(config))
    if json:
        verdict = "failing" if report.faults else "ok"
        print_json({"verdict": verdict, **msgspec.structs.asdict(report)})
    elif report.faults:
        say("\n  ".join(("FAILING: the store and its journal do not agree.", *report.faults)))
    else:
        say(f"OK: {report.entries:,} entries and {report.messages:,} messages agree.")
        for chain in report.chains:
            say(f"Head of {chain.node}: entry {chain.head_seq:,}, {chain.head_hash}")
    return 1 if report.faults else 0


async def _verify(config: Path) -> "Report":
    from midwatch.server.place import locate

    async with locate(config).read() as reader:
        return await reader.verify()
