"""One request as a page or an action sees it, and what each gives back."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from midwatch.core import limits, requests
from midwatch.core.work import Problem


@dataclass(frozen=True)
class Visit:
    """`values` are the route's own, and then the form's or the query's."""

    values: Mapping[str, str]

    def text(self, name: str) -> str:
        return limits.storable(self.values.get(name, ""))

    def number(self, name: str, default: int = 0) -> int:
        return requests.number(name, self.values.get(name) or str(default))


class Page:
    """It gives its own `frame` if it has already read what that is made from."""

    def __init__(self, template: str, frame: "Frame | None" = None, /, **context: object) -> None:
        self.template = template
        self.frame = frame
        self.context = context


class Tab(NamedTuple):
    path: str
    label: str
    waiting: int = 0  # for a person


@dataclass(frozen=True)
class Frame:
    """What stands above every page of a process."""

    verdict: str  # ok, failing or unknown
    headline: str
    tabs: Sequence[Tab]
    problems: Sequence[Problem] = ()
