"""The operator's policy for messages: how long, how often, how many, and what senders are told."""

from typing import Annotated

from msgspec import field

from midwatch.core import limits
from midwatch.core.config import Seconds, Settings, count, strings, text
from midwatch.core.states import Lane
from midwatch.core.work import OURS


def _notice(most_chars: int) -> object:
    def parse(value: object) -> str:
        if len((notice := text(value)).encode("utf-16-le")) > 2 * most_chars:
            raise ValueError(f"is longer than {most_chars:,} characters")
        return notice

    return parse


REPEAT_MARK_CHARS = 180  # channels leave this much room in every part

Notice = Annotated[str, _notice(limits.NOTICE_CHARS)]
Slots = Annotated[int, count(1, 1_000)]


class Notices(Settings, frozen=True, kw_only=True):
    """Plain text. `{id}` stands for the message's id."""

    failed: Notice = (
        "Sorry, I could not answer your message: something failed on my side. "
        "It is saved for the operator to retry. (Reference: {id})"
    )
    file: Notice = (
        "Sorry, I could not fetch your file, so I have not answered. "
        "It may be too large; try a smaller one. (Reference: {id})"
    )
    undelivered: Notice = (
        "Sorry, my answer failed to reach you in full. "
        "It is saved for the operator to look at. (Reference: {id})"
    )
    waiting: Notice = (
        "No answer yet: this is taking longer than usual. "
        "Your message is saved, so there is no need to send it again."
    )
    unanswered: Notice = (
        "No answer yet: your message reached the agent, but nothing has come back. "
        "It is saved for the operator to look at. (Reference: {id})"
    )
    held: Notice = (
        "Sorry, your message waited so long that I have not acted on it. "
        "Please send it again if it still matters. (Reference: {id})"
    )
    approval: Notice = (
        "This needs a person's approval first. I have asked for it, and will go on once there is "
        "an answer. (Reference: {id})"
    )
    unapproved: Notice = (
        "Sorry, nobody approved this in time, so I have not done it. (Reference: {id})"
    )
    background: Notice = (
        "Sorry, something that I was to do for you in the background has not been done. "
        "It is saved for the operator to look at. (Reference: {id})"
    )
    stopped: Notice = "Stopped."
    cut_short: Notice = "[This answer was cut short by the model's length limit.]"
    repeat: Annotated[str, _notice(REPEAT_MARK_CHARS)] = (
        "[Possible repeat: this may be a duplicate of a message you already have.]"
    )


class TurnRules(Settings, frozen=True, kw_only=True):
    attempts: Annotated[int, count(1, 100)] = 3
    timeout_s: Seconds = field(default=1_800, name="timeout")
    max_age_s: Seconds = field(default=86_400, name="max_age")
    tell_after_s: Seconds = field(default=60, name="tell_after")
    backlog: Annotated[int, count(1, 100_000_000)] = 100_000
    history_chars: Annotated[int, count(0, 10_000_000)] = 60_000
    require_reply: bool = False


class Lanes(Settings, frozen=True, kw_only=True):
    chat: Slots = 16
    follow_up: Slots = field(default=4, name="follow-up")
    scheduled: Slots = 4
    maintenance: Slots = 1

    def slots(self) -> dict[Lane, int]:
        return {
            "chat": self.chat,
            "follow-up": self.follow_up,
            "scheduled": self.scheduled,
            "maintenance": self.maintenance,
        }


class MemoryRules(Settings, frozen=True, kw_only=True):
    quiet_s: Seconds = field(default=1_800, name="quiet")
    timeout_s: Seconds = field(default=600, name="timeout")
    chunk_chars: Annotated[int, count(100, 200_000)] = 12_000
    notes_chars: Annotated[int, count(10, 50_000)] = 4_000
    daily_tokens: Annotated[int, count(1, 10**12)] = 200_000
    shared: dict[str, Annotated[tuple[str, ...], strings]] = field(default_factory=dict)

    def scope(self, conversation: str) -> str:
        """Whose notes it has."""
        sharing = (name for name, members in self.shared.items() if conversation in members)
        return next((f"{OURS}shared/{name}" for name in sharing), conversation)


class Rules(Settings, frozen=True, kw_only=True):
    turns: TurnRules = TurnRules()
    lanes: Lanes = Lanes()
    notices: Notices = Notices()
    memory: MemoryRules | None = None
