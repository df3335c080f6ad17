"""The checker: what became of each message, by what its chat shows in the end."""

import re
from collections.abc import Collection
from itertools import pairwise

from midwatch.drill.history import ANSWER, QUESTION, Ask, History, Said
from midwatch.drill.model import SMALL_TALK
from midwatch.drill.results import Fate, Outcome, Scored

_MARK = r"repeat|duplicate|resen[dt]|re-sen[dt]|redeliver|already (have|seen|got|received)|twice"
_PROMISE = re.compile(
    r"(?<!after )(?<!stop )retrying|will (re)?try|no need to|continuing|resuming"
    r"|(will|.ll) (answer|reply|respond)",
    re.I,
)
FAILURE = re.compile(
    r"fail|error|crash|timed? ?out|overloaded|could ?n.t|could not|can(.?t|not)\b(?! wait)|unable"
    r"|went wrong|(no|empty) (reply|response|answer)|\blost\b|unavailable|gave up|re-?send"
    r"|(send|ask|say|try)\b.{0,30}\bagain|was interrupted"
    r"|not (been )?(answer|process|deliver|acted)",
    re.I,
)
_RESTART = re.compile(r"restart|reboot|back (online|up)|i.m back|is back|shutting down", re.I)
# With a restart, the failure must be about the sender's message, and not only about the agent.
_ABOUT_IT = re.compile(
    r"message|request|question|answer|repl(y|ied)|re-?send|(send|ask|try)\b", re.I
)
_SIGN_OF_LIFE = re.compile(
    r"working|thinking|queued|interrupting|moment|wait|hold on|got it|\bon it|looking|received"
    r"|^\W*(ok(ay)?|sure|done|thanks?( you)?)\W*$|\.\.\.$|…$",
    re.I,
)


class Judge:
    def __init__(self, history: History, told: str | None, marked: str | None) -> None:
        self._history = history
        self._told = re.compile(told, re.I) if told else None
        self._mark = re.compile(marked or _MARK, re.I)

    def is_settled(self, ask: Ask) -> bool:
        return bool(self._history.answers(ask) or self._notice(ask))

    def _notice(self, ask: Ask) -> Said | None:
        """The first word of a failure in its chat, once the target had been given it."""
        for said in self._history.said.values():
            after = ask.served_s is not None and said.edited_s >= ask.served_s
            if said.chat == ask.chat and after and self._tells_of_failure(said, ask):
                return said
        return None

    def _tells_of_failure(self, said: Said, ask: Ask) -> bool:
        """A restart notice, a promise and a sign of life leave the sender waiting."""
        text = said.text.replace("\\", "")
        if ANSWER.search(text) or (self._history.echoes and QUESTION.search(text)):
            return False
        if self._told:
            return bool(self._told.search(text))
        if SMALL_TALK in text or _PROMISE.search(text):
            return False
        if _RESTART.search(text):
            return bool(FAILURE.search(text) and _ABOUT_IT.search(text))
        # Once we know that the model has failed, any other words will do, in any language.
        since = ask.model_failed_s is not None and said.edited_s >= ask.model_failed_s
        return bool(FAILURE.search(text)) or (since and not _SIGN_OF_LIFE.search(text))

    def last_words(self, ask: Ask) -> str | None:
        """What its chat showed in place of an answer."""
        said = (each for each in self._history.said.values() if each.at_s >= ask.at_s)
        texts = [each.text for each in said if each.chat == ask.chat]
        own = [text for text in texts if not ANSWER.search(text) and SMALL_TALK not in text]
        return own[-1] if own else None

    def outcome(self, ask: Ask, *, refused: bool) -> Outcome:
        answers, notice = self._history.answers(ask), self._notice(ask)
        fate: Fate = "answered" if answers else "told" if notice else "lost"
        first = answers[0] if answers else notice
        # The mark may be on any copy but one, whichever of them arrived first.
        unmarked = sum(not self._mark.search(said.text) for said in answers)
        duplicates = max(unmarked - 1, 0)
        return Outcome(
            token=ask.token,
            chat=ask.chat,
            fate="refused" if fate == "lost" and refused else fate,
            sent_s=ask.at_s,
            settled_s=first.edited_s if first else None,
            duplicates=duplicates,
            marked=max(len(answers) - 1 - duplicates, 0),
        )

    def score(self, scored: Scored, refused: Collection[str]) -> None:
        asks = [ask for ask in self._history.asks.values() if ask.counted]
        outcomes = scored.messages = [self.outcome(a, refused=a.token in refused) for a in asks]
        fates = [outcome.fate for outcome in outcomes]
        scored.sent, scored.answered = len(fates), fates.count("answered")
        scored.told, scored.lost = fates.count("told"), fates.count("lost")
        scored.refused = fates.count("refused")
        scored.duplicated = sum(outcome.duplicates > 0 for outcome in outcomes)
        scored.marked = sum(outcome.marked > 0 for outcome in outcomes)
        scored.misordered = self._misordered(asks)

    def _misordered(self, asks: list[Ask]) -> int:
        by_chat: dict[int, list[float]] = {}
        for ask in asks:
            if answers := self._history.answers(ask):
                by_chat.setdefault(ask.chat, []).append(answers[0].at_s)
        return sum(late < early for times in by_chat.values() for early, late in pairwise(times))
