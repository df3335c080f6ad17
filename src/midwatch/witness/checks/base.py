"""What every check has. A check is its table in the config, and keeps no state of its own."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, ClassVar, TypeVar

import msgspec
from msgspec import Struct

from midwatch.core import config
from midwatch.core.clock import Clock
from midwatch.core.config import Seconds, Settings
from midwatch.core.errors import MidwatchError
from midwatch.core.schedules import is_name
from midwatch.witness.results import Basis, Result

M = TypeVar("M", bound=Struct)


def name(value: object) -> str:
    if not is_name(found := config.text(value)):
        raise ValueError("must be up to 64 letters, digits, spaces, dots, - and _")
    return found


Name = Annotated[str, name]
Names = Annotated[tuple[str, ...], config.strings]


class CannotTell(MidwatchError):
    """Raised by a check that can say nothing this time. Its result is `unknown`."""

    exit_code = 3


class NoPath(MidwatchError):
    """Raised when another machine could not be reached at all: no name, no route, or no answer.

    The witness then asks other hosts, to learn whether its own network is what failed.
    """

    def __init__(self, message: str, *, ours: bool = False) -> None:
        super().__init__(message)
        self.ours = ours  # it certainly failed on this side


class Footprint(Struct, frozen=True, kw_only=True):
    """What a check watches, as far as its config shows."""

    target: str  # for people; holds no secret. When it changes, the check's memory is dropped
    host: str | None = None  # the other machine that it asks; None for this one
    paths: tuple[Path, ...] = ()  # what it reads on this machine
    credentials: tuple[str, ...] = ()  # the secrets with which it does so
    bot: str | None = None  # the id of the Telegram bot that the watched agent uses
    deadline_s: float = 0  # how long a failure can last before the check sees it
    bounded: bool = True  # False where it watches a number that could grow for ever, and pass


@dataclass(slots=True, kw_only=True)
class Look:
    """What one run of a check is given."""

    clock: Clock
    base: Path = Path()  # the config's folder
    once: bool = False  # `midwatch check`: a person is waiting, and nothing may be written
    folder: Path | None = None  # the check's own, for what is too large to recall; may not exist
    checks: Mapping[str, "Check"] = field(default_factory=dict)  # all of them, by name
    claim: Mapping[str, object] = field(default_factory=dict)  # the one that it is to confirm
    stored: bytes | None = None
    memory: Struct | None = None

    def recall(self, shape: type[M]) -> M:
        """What the last finished run left, or `shape()`. Changes to it are kept if this run
        returns, in the same transaction as the incidents that it opens. It is rewritten whenever
        it changes, so keep it small. Every field needs a default."""
        if self.memory is None:
            self.memory = msgspec.json.decode(self.stored, type=shape) if self.stored else shape()
        assert isinstance(self.memory, shape)
        return self.memory


class Check(Settings, frozen=True, kw_only=True):
    rests_on: ClassVar[Basis] = "evidence"

    name: Name
    every_s: Seconds = msgspec.field(default=60, name="every")
    timeout_s: Seconds = msgspec.field(default=30, name="timeout")
    for_s: Annotated[float, config.duration("0s")] | None = msgspec.field(default=None, name="for")
    depends_on: Names = ()
    basis: Basis | None = None

    def footprint(self) -> Footprint:
        raise NotImplementedError

    def relate(self, checks: Mapping[str, "Check"]) -> None:
        """Raise ValueError, with the fix, if it does not fit the other checks in its config."""

    async def run(self, look: Look) -> Result:
        """Only reads. Blocking work goes through `midwatch.core.threads.in_thread`.

        It is cancelled at `timeout_s`. That, and any error but NoPath, makes it `unknown`: so a
        check for which silence is a failure sets a shorter limit of its own.
        """
        raise NotImplementedError
