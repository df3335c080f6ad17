"""What one run of a check gives."""

from typing import Literal

from msgspec import Struct

# A claim comes from whoever does the work, and can prove only failure. Evidence comes from outside.
Basis = Literal["claim", "evidence"]
Verdict = Literal["ok", "failing", "unknown"]

BLIP_S = 10


class Finding(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """Something that is wrong. Its code and subject stay the same for as long as it is."""

    code: str
    subject: str  # for whom, or what. A chat's ends in its id
    detail: str  # one sentence
    evidence: str = ""  # what was seen, and where
    action: str = ""  # what to do
    since_ms: int | None = None
    basis: Basis | None = None  # where it differs from its result's

    # How long it must go on being seen before it pages. With None it must be seen twice.
    confirm_s: float | None = None
    # It is a missed deadline: this long was allowed from `since_ms`. It pages at once, unless the
    # witness itself slept through some of that time.
    allowed_s: float | None = None
    # It happened, and will not un-happen. A check that remembers reports it once; it pages at
    # once, and stays until a person acknowledges it.
    event: bool = False
    # It explains whatever else goes wrong in this check meanwhile, which then pages nobody.
    cause: bool = False
    # Changes when the same thing happens to the same subject again, which then pages again. It
    # may list several, one a line; only one that is added is then news.
    occurrence: str = ""


class Doubt(Struct, frozen=True):
    """Something that could not be told. `codes` are the findings that it may hide; none is all."""

    detail: str
    codes: tuple[str, ...] = ()
    passing: bool = False  # it ends by itself at a known time, so its lasting pages nobody


class Result(Struct, kw_only=True, omit_defaults=True):
    findings: list[Finding] = []
    doubts: list[Doubt] = []
    advice: list[str] = []  # worth doing, though nothing is wrong yet
    coverage: dict[str, str] = {}  # what can be told of each channel or part, and what cannot
    summary: str = ""  # what was seen, in one line
    value: float | None = None  # the number that is watched, if there is one
    again_s: float | None = None  # run again this soon, at the latest: a deadline falls then

    def doubt(self, detail: str, *codes: str) -> None:
        self.doubts.append(Doubt(detail, codes))

    @property
    def verdict(self) -> Verdict:
        return "failing" if self.findings else "unknown" if self.doubts else "ok"


def worst(verdicts: list[Verdict]) -> Verdict:
    """Having looked at nothing is not being fine."""
    if "failing" in verdicts:
        return "failing"
    return "ok" if verdicts and "unknown" not in verdicts else "unknown"
