"""Takes a store back to an earlier format."""

import re

from midwatch.store import migrations


def undoing(steps):
    """The statements that remove what these migrations made, and put back what they replaced."""
    for step in reversed(steps):
        for kind, name in reversed(re.findall(r"CREATE (TABLE|INDEX) (\w+)", step.read_text())):
            yield f"DROP {kind} {name}"
            earlier = "".join(each.read_text() for each in migrations.steps() if each < step)
            yield from re.findall(rf"CREATE INDEX {name} [^;]+", earlier)[-1:]
