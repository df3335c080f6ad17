"""The [agent] table of a relay, and what is known about each agent."""

import re
from typing import Annotated, Literal

from msgspec import field

from midwatch.core import config
from midwatch.core.config import Seconds, Settings

_NOTICE_CHARS = 2_000  # how much of a text is searched
# What each says unasked, or in place of an answer that is still to come. Word of a failure is not
# among these: it leaves nobody waiting. A stranger's pairing code is, or strangers would be served.
_NOTICES = {
    "hermes": (  # 0.19.0
        r"^⏳ \W*(Working|Queued|Subagent working|Compressing|Retrying|Gateway .{0,40}queued)",
        r"^(⚡ \W*Interrupting|⏩ \W*Steer|Queued for the next turn)",
        r"^⚠️? \W*(Gateway (shutting down|restarting)|No activity for)",
        r"^♻️? \W*Gateway (online|restarted)",
        r"^(📬 \W*No home channel|◐ \W*Session automatically reset|💾 )",
        r"^\W*Cronjob Response:",
        r"^(Hi~ I don't recognize you|Too many pairing requests)",
    ),
    "openclaw": (  # 2026.9.6
        r"^I.m continuing your interrupted request",
        r"^🧹 (Compact|Auto-compaction)[^\n]*$",
        r"^↪️? Model Fallback[^\n]*$",
        r"^OpenClaw: access not configured",
    ),
}


def _patterns(value: object) -> tuple[str, ...]:
    for pattern in (patterns := config.strings(value)):
        try:
            if re.search(pattern, ""):
                raise ValueError(f"{pattern!r} matches every text, so nothing would be an answer")
        except re.error as error:
            raise ValueError(f"{pattern!r} is not a regular expression ({error})") from None
    return patterns


class RelaySettings(Settings, frozen=True, kw_only=True):
    profile: Literal["hermes", "openclaw"] | None = None
    answer_within_s: Seconds = field(default=300, name="answer_within")
    rerun: bool = False
    notices: Annotated[tuple[str, ...], _patterns] = ()

    def __post_init__(self) -> None:
        if self.rerun and not self.offers_again:
            raise ValueError('rerun needs profile = "hermes". Other agents would answer twice')

    @property
    def offers_again(self) -> bool:
        """OpenClaw stores what it confirms, and of other agents we know nothing."""
        return self.profile == "hermes"

    def is_notice(self, text: str) -> bool:
        patterns = (*_NOTICES.get(self.profile or "", ()), *self.notices)
        return bool(text) and any(re.search(each, text[:_NOTICE_CHARS]) for each in patterns)
