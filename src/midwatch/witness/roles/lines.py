"""What the roles share. Only a line from the watched side to the watching side counts.

An agent and its store may well fail together. What matters is whether the alarm fails with them.
"""

from collections.abc import Iterable, Sequence
from itertools import combinations
from typing import Literal, NamedTuple

from msgspec import Struct

from midwatch.witness.roles.scene import LINES, ROLES, Line, Marks, Party, Role
from midwatch.witness.roles.told import Uses

MOST_SHARED = 2
WATCHED: tuple[Role, ...] = ("produce", "record")

Source = Literal["detected", "config"]
State = Literal["shared", "separate", "unknown"]
Independence = Literal["independent", "no independent check", "unknown"]


class Tie(Struct, frozen=True):
    """One thing that several roles use."""

    roles: tuple[Role, ...]
    what: str
    source: Source

    @property
    def crosses(self) -> bool:
        return _crosses(set(self.roles))


class Drawn(Struct, frozen=True):
    line: Line
    state: State  # between the two sides
    ties: tuple[Tie, ...]
    untold: tuple[Role, ...]  # the roles that [roles] would have to describe


class Actor(NamedTuple):
    party: Party
    told: tuple[Uses, ...]  # the most particular first

    def said(self, line: Line) -> Marks | None:
        for uses in self.told:
            if (labels := getattr(uses, line)) is not None:
                return {label.casefold(): label for label in labels}
        return None

    def seen(self, line: Line) -> Marks:
        return self.party.marks.get(line, {})

    def has_none(self, line: Line) -> bool:
        said = self.said(line)
        return (said is not None or line in self.party.whole) and not (said or self.seen(line))


def draw(actors: Sequence[Actor]) -> tuple[Drawn, ...]:
    return tuple(_draw(line, actors) for line in LINES)


def independence(drawing: Iterable[Drawn]) -> Independence:
    states = [drawn.state for drawn in drawing]
    if states.count("shared") > MOST_SHARED:
        return "no independent check"
    return "unknown" if len(states) - states.count("separate") > MOST_SHARED else "independent"


def _draw(line: Line, actors: Sequence[Actor]) -> Drawn:
    users: dict[tuple[str, Source], set[Role]] = {}
    states: set[State] = set()
    untold: set[Role] = set()
    for one, other in combinations(actors, 2):
        pair = {one.party.role, other.party.role}
        common = _common(line, one, other) if len(pair) == 2 else []
        for thing in common:
            users.setdefault(thing, set()).update(pair)
        if not _crosses(pair):
            continue
        if common:
            states.add("shared")
        elif not _apart(line, one, other):
            states.add("unknown")
            untold.update(each.party.role for each in (one, other) if each.said(line) is None)
    state: State = "shared" if "shared" in states else "unknown" if states else "separate"
    ties = tuple(Tie(_in_order(roles), *thing) for thing, roles in users.items())
    return Drawn(line, state, ties, _in_order(untold))


def _common(line: Line, one: Actor, other: Actor) -> list[tuple[str, Source]]:
    """What was seen to be shared stays so, whatever the config says."""
    if seen := [words for key, words in one.seen(line).items() if key in other.seen(line)]:
        return [(words, "detected") for words in seen]
    ours, theirs = ({**each.seen(line), **(each.said(line) or {})} for each in (one, other))
    return [(words, "config") for key, words in ours.items() if key in theirs]


def _apart(line: Line, one: Actor, other: Actor) -> bool:
    """For two that have nothing in common: whether enough is known to be sure of that."""
    if one.has_none(line) or other.has_none(line):
        return True
    told = [each.said(line) is not None for each in (one, other)]
    seen = [line in each.party.whole for each in (one, other)]
    if all(told) or all(seen):
        return True
    # A name from the config may stand for something that was detected under another. Only
    # platforms have names that everyone uses.
    if line == "channel":
        return all(map(any, zip(told, seen, strict=True)))
    on_a_host = line in ("process", "disk")
    return on_a_host and not _common("host", one, other) and _apart("host", one, other)


def _crosses(roles: set[Role]) -> bool:
    return not (roles.isdisjoint(WATCHED) or roles.issubset(WATCHED))


def _in_order(roles: set[Role]) -> tuple[Role, ...]:
    return tuple(role for role in ROLES if role in roles)
