"""Takes a store back to an earlier format."""

import re


def undoing(steps):
    """The statements that remove what these migrations made."""
    for step in reversed(steps):
        for kind, name in reversed(re.findall(r"CREATE (TABLE|INDEX) (\w+)", step.read_text())):
            yield f"DROP {kind} {name}"
