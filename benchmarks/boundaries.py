"""Strikes one workload with each fault at each of its boundaries, down to single writes.

Run from the repository's root: python -m benchmarks.boundaries
"""

import sys

from tests.proofs.boundaries import ACKNOWLEDGEMENTS, COMMITS, SENDS, boundaries, breaches_with

# Where, what, and what follows it.
SWEEPS = (
    ((*COMMITS, *SENDS, *ACKNOWLEDGEMENTS), "kill", ()),
    ((*COMMITS, *SENDS, *ACKNOWLEDGEMENTS), "power loss", ()),
    (("write",), "power loss", ()),
    (("write",), "disk full", ()),
    (("read",), "read error", ()),
    (("sync",), "sync error", ()),
    (("sync",), "sync error, writes forgotten", ()),
    (("before commit",), "unknown commit, not stored", ()),
    (("after commit",), "unknown commit, stored", ()),
    (("sync",), "kill", [("sync", 1, "power loss")]),
)


def main() -> int:
    failed = False
    for kinds, fault, then in SWEEPS:
        found = boundaries(*kinds)
        breaches = [breach for at in found for breach in breaches_with((*at, fault), *then)]
        faults = ", then ".join([fault, *(strike[2] for strike in then)])
        summary = f"{len(found):4} runs, {len(breaches)} breaches: {faults} at {', '.join(kinds)}"
        print(*breaches, summary, sep="\n", flush=True)
        failed |= bool(breaches)
    return failed


if __name__ == "__main__":
    sys.exit(main())
