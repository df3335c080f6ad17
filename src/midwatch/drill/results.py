"""What a drill reports. These shapes are public, as `--json` prints them."""

from typing import Literal

from msgspec import Struct

Verdict = Literal["pass", "fail", "unknown", "skipped"]
Fate = Literal["answered", "told", "lost", "refused"]
Actor = Literal["user", "telegram", "model", "drill", "health"]
# Whether the target's own signal agreed with what its users saw.
Health = Literal["truthful", "said healthy while failing", "said failing while healthy"]


class Event(Struct, frozen=True):
    at_s: float  # since the scenario began
    actor: Actor
    what: str
    chat: int | None = None
    bad: bool = False


class Outcome(Struct, frozen=True, kw_only=True):
    """What became of one message."""

    token: str
    chat: int
    fate: Fate
    sent_s: float
    settled_s: float | None
    duplicates: int
    marked: int


class Scored(Struct, kw_only=True):
    name: str
    verdict: Verdict
    sent: int = 0
    answered: int = 0
    told: int = 0
    lost: int = 0
    duplicated: int = 0  # messages that were answered again with no mark
    marked: int = 0  # and with one
    misordered: int = 0
    refused: int = 0  # neither answered nor lost: it loudly refused to run
    target: str = ""
    group: str = ""
    reason: str = ""
    health: Health | None = None
    notes: list[str] = []
    figures: dict[str, float] = {}
    seconds: float = 0
    offline: bool | None = None  # it ran where nothing but loopback exists
    version: str | None = None
    messages: list[Outcome] = []
    timeline: list[Event] = []
    log: str = ""  # the end of the target's output, unless it passed


class Scorecard(Struct, kw_only=True):
    scenarios: list[Scored]
    seed: int = 0
    seconds: float = 0
    regressions: list[str] | None = None  # against a baseline, if one was given

    @property
    def targets(self) -> list[str]:
        return list(dict.fromkeys(scored.target for scored in self.scenarios))

    def of(self, target: str) -> dict[str, Scored]:
        return {scored.name: scored for scored in self.scenarios if scored.target == target}

    def title(self, target: str) -> str:
        versions = (scored.version for scored in self.of(target).values() if scored.version)
        return f"{target} ({version})" if (version := next(versions, None)) else target


def counts(scored: Scored) -> str:
    """In a few words, leaving out what is zero."""
    others = {
        "told": scored.told,
        "lost": scored.lost,
        "duplicated": scored.duplicated,
        "marked repeats": scored.marked,
        "misordered": scored.misordered,
        "refused loudly": scored.refused,
    }
    words = [f"{count} {what}" for what, count in others.items() if count]
    return ", ".join([f"{scored.answered}/{scored.sent} answered", *words]) if scored.sent else ""
