"""What was detected: who plays each role, and what each of them uses."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal, get_args

Role = Literal["produce", "record", "alert", "handle"]
Line = Literal["process", "host", "disk", "credential", "queue", "channel"]
ROLES: tuple[Role, ...] = get_args(Role)
LINES: tuple[Line, ...] = get_args(Line)

# From a key that is equal wherever the thing is the same, to words for it that hold no secret.
Marks = Mapping[str, str]
HERE: Marks = {"(here)": "this machine"}


@dataclass(slots=True)
class Party:
    role: Role
    name: str
    marks: dict[Line, Marks] = field(default_factory=dict, repr=False)
    whole: set[Line] = field(default_factory=set)  # the lines on which it uses nothing else

    def use(self, line: Line, marks: Marks | None, *, whole: bool = True) -> None:
        """None is "could not tell", and no marks is "none"."""
        if marks is not None:
            self.marks[line] = {**self.marks.get(line, {}), **marks}
            if whole:
                self.whole.add(line)


@dataclass(slots=True)
class Watched:
    """What stands behind one check."""

    parties: list[Party]
    kept_s: float | None = None  # how long its record is kept
    address: str | None = None  # at which another check may reach the same thing


@dataclass(slots=True)
class Scene:
    watched: dict[str, Watched]  # by check
    watchers: list[Party]  # the witness, then each route to each recipient
    heartbeat_is_here: bool = False
    troubles: list[str] = field(default_factory=list)  # what could not be read
