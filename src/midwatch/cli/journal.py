"""`journal verify`."""

import msgspec
from cyclopts import App

from midwatch.cli.output import DEFAULT_CONFIG, ConfigFile, Json, print_json, say
from midwatch.cli.reading import read

app = App(name="journal", help="The hash-chained record of everything that happened.")


@app.command
def verify(*, config: ConfigFile = DEFAULT_CONFIG, json: Json = False) -> int:
    """Check that the chain is whole, and that the stored messages agree with it.

    Examples
    --------
    midwatch journal verify
    """
    report = read(config, lambda reader: reader.verify())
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
