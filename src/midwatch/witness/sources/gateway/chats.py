"""From open accounts to findings: one for each conversation and code."""

from collections import defaultdict
from dataclasses import dataclass
from functools import partial

from msgspec import Struct
from msgspec.structs import replace

from midwatch.core.clock import spoken
from midwatch.core.secrets import excerpt
from midwatch.core.work import OURS
from midwatch.store.journal import digest
from midwatch.store.views import Story
from midwatch.witness.results import Finding
from midwatch.witness.sources.gateway import runs
from midwatch.witness.sources.gateway.accounts import Account, Loss, Surgery
from midwatch.witness.sources.gateway.mirror import Chat, Mirror
from midwatch.witness.sources.gateway.source import Source

CODES = ("unanswered", "undelivered", "claim-unverified", *runs.CODES)
_MOST = 200
_SENDING_S = 30  # a reply that was finished late still gets this long to go out
_SHOWN_GOOD_FOR_MS = 60_000
_DETAILS = {
    "queued": "a message is still waiting for the agent",
    "running": "the agent has still not finished its answer",
    "delivering": "a reply is stored, but the platform has given no receipt for it",
    "held": "a message is held, and waits for a person",
    "awaiting": "a message still waits for an approval that has expired",
    "failed": "a message has failed, and is a dead letter",
    "answered": "a message is recorded as answered, but its reply has no receipt",
    "gone": "a message has left the store, or was closed there, with no outcome in the journal",
    "claimed": "the agent made a claim that no check verifies",
}


class Told(Struct, omit_defaults=True):
    """What earlier runs have reported."""

    past: list[str] = []
    latest: dict[str, str] = {}  # of each chat; dealing with its latest message is then no news
    lost: list[str] = []  # schedules
    nodes: list[Loss] | None = None  # None before the first look, as is the next
    surgeries: list[Surgery] | None = None


@dataclass
class Chats:
    source: Source
    mirror: Mirror
    within_s: float
    now_ms: int  # by the gateway's clock
    skew_ms: int  # what ours is ahead of it

    def findings(self, subject: str, told: Told) -> list[Finding]:
        late, more_chats, more_runs = self._late()
        if self._look_up([chat.oldest for chat in late]):
            late, more_chats, more_runs = self._late()
        oldest = self.mirror.accounts([chat.oldest for chat in late])
        late = [c._replace(latest=max(c.latest, told.latest.get(_key(c), ""))) for c in late]
        told.latest = {_key(chat): chat.latest for chat in late}
        standings = (self._standing(chat, oldest[chat.oldest]) for chat in late)
        found = {(each.subject, each.code): each for each in standings}
        for event in self._events(told.past):
            if standing := found.get(key := (event.subject, event.code)):
                event = replace(event, evidence=f"{event.evidence}. Also {standing.evidence}")
            found[key] = event
        rest = (
            ("unanswered", more_chats, "chats wait for an answer to arrive"),
            ("job-failed", more_runs, "schedules or tasks have work that has failed or is late"),
        )
        return [*found.values()] + [
            Finding(
                code=code,
                subject=subject,
                detail=f"at least {count:,} more {what}",
                action="Run `midwatch messages list --state open --state failed`.",
                confirm_s=0,
            )
            for code, count, what in rest
            if count
        ]

    def _late(self) -> tuple[list[Chat], int, int]:
        """Also how many chats, and how many others, are left out. Neither crowds out the other."""
        sending_s = min(self.within_s, _SENDING_S)
        cutoffs = (self.now_ms - round(1000 * seconds) for seconds in (self.within_s, sending_s))
        late = partial(self.mirror.late, self.now_ms, next(cutoffs), next(cutoffs), _MOST)
        (chats, all_chats), (others, all_others) = late(background=False), late(background=True)
        return chats + others, all_chats - len(chats), all_others - len(others)

    def _look_up(self, ids: list[str]) -> bool:
        """Texts are not in the journal. True if the store showed an account to belong elsewhere."""
        known = self.mirror.accounts(ids)
        stale = [key for key in ids if abs(self.now_ms - known[key].shown_at) > _SHOWN_GOOD_FOR_MS]
        stale = sorted(stale, key=lambda key: known[key].shown_at)[: self.source.stories_at_once]
        if not stale:
            return False
        before = [(known[key].conversation, known[key].state) for key in stale]
        for key, story in zip(stale, self.source.stories(stale), strict=True):
            _learn(known[key], story, self.now_ms)
        with self.mirror.transaction():
            self.mirror.save({key: known[key] for key in stale})
        return before != [(known[key].conversation, known[key].state) for key in stale]

    def _standing(self, chat: Chat, account: Account) -> Finding:
        waits = account.state in ("failed", "held")
        action = f"`midwatch messages show {chat.oldest}` tells its story."
        given_s = (account.moved - account.since) / 1000 if account.patient else 0
        found = replace(
            self._finding(chat.oldest, account, chat.messages),
            action=f"Retry or cancel it: {action}" if waits else action,
            confirm_s=0 if waits else None,
            allowed_s=None if waits else max(self.within_s, given_s),
            occurrence=chat.latest,
        )
        return runs.reworded(found, account.conversation, account.state)

    def _events(self, told: list[str]) -> list[Finding]:
        """An account is closed only by the run after its report, once that is known to be kept."""
        past = self.mirror.past(_MOST)
        with self.mirror.transaction():
            self.mirror.close_accounts(past.keys() & told)
        new = [key for key in past if key not in told]
        self._look_up([key for key in new if past[key].state == "answered"])
        told[:] = [*told, *new][-2 * _MOST :]
        chats: defaultdict[tuple[str, str], list[str]] = defaultdict(list)
        for key, account in (past := self.mirror.accounts(new)).items():
            chats[account.conversation, account.code].append(key)
        return [self._event(sorted(ids), past[min(ids)]) for ids in chats.values()]

    def _event(self, ids: list[str], account: Account) -> Finding:
        found = replace(self._finding(ids[0], account, len(ids)), event=True, occurrence=ids[-1])
        if account.state != "claimed":
            action = "Ask in the chat what arrived, and run `midwatch journal verify`."
            return runs.reworded(replace(found, action=action), account.conversation, account.state)
        return replace(
            found,
            subject=f"claim {account.conversation}",
            evidence=f"{len(ids):,} recorded under that name, the first as {ids[0]}",
            action=f'Add a `claim` check with claim = "{account.conversation}", or fix the name.',
        )

    def _finding(self, message: str, account: Account, count: int) -> Finding:
        evidence = f"message {message}"
        if account.state in ("queued", "running", "delivering"):
            evidence += f" has been open for {spoken((self.now_ms - account.since) / 1000)}"
        elif account.state != "gone":
            evidence += f" is {account.state}"
        evidence += f" ({excerpt(account.reason)})" if account.reason else ""
        evidence += f"; {account.shown}" if account.shown else ""
        where = "" if account.conversation.startswith(OURS) else " in this chat"
        evidence += f"; and {count - 1:,} more{where}" if count > 1 else ""
        return Finding(
            code=account.code,
            subject=account.conversation or f"message {message}",
            detail=_DETAILS.get(account.state, "a message has no outcome"),
            evidence=evidence,
            since_ms=account.since + self.skew_ms,
        )


def _key(chat: Chat) -> str:
    return digest(f"{chat.code} {chat.conversation}")[:8]


def _learn(account: Account, story: Story | None, now_ms: int) -> None:
    account.shown_at = now_ms
    if story is None:
        if account.state != "answered":
            account.state, account.reason = "gone", f"the journal leaves it {account.state}"
        return
    account.conversation = story.conversation
    stranded = [part.text for part in story.replies if not part.receipt]
    if account.sent and story.replies:
        reply = " ".join(stranded or [part.text for part in story.replies])
        account.shown = f'the stranded reply: "{excerpt(reply, 1_000)}"'
    else:
        account.shown = f'it says: "{excerpt(story.text)}"'
    # The story is of one moment, which may be later than the account's; so it is held to itself.
    moves = [step.event for step in story.journal if step.event.startswith("message.")]
    journalled = moves[-1].removeprefix("message.") if moves else account.state
    if journalled != story.state:
        account.reason = f"the journal leaves it {journalled}, and the store has it {story.state}"
        account.state = "gone"
