"""Judges a run by its record, and by the messages as the API lists them at the end.

It imports nothing of Midwatch and reads no table. What the gateway says of a message is a claim,
which must agree with what the platform, the agent and the operator saw.
"""

import math
from collections import Counter, defaultdict
from itertools import pairwise

from tests.proofs.record import LABEL, labels, name_of

ATTEMPTS = 3
FINAL = ("answered", "silent", "cancelled", "rejected")


def judge(record, messages, journal_faults):
    """Each breach is (rule, what happened)."""
    oracle = _Oracle(record, messages)
    rules = {
        "alive": record.exits,
        "lost": oracle.lost(),
        "outcome": oracle.outcomes(),
        "told": oracle.untold(),
        "duplicate": oracle.duplicates(),
        "order": oracle.disorder(),
        "overlap": oracle.overlaps(),
        "attempts": oracle.extra_turns(),
        "journal": journal_faults,
    }
    return [(rule, breach) for rule, breaches in rules.items() for breach in breaches]


def _grouped(items, key):
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return groups


class _Oracle:
    def __init__(self, record, messages):
        self.record = record
        self.asks = record.asks
        self.stored = _grouped(messages, name_of)
        self.pairs = [(self.asks[name_of(message)], message) for message in messages]
        self.turns = _grouped(record.turns, lambda turn: turn.name)
        self.copies = _grouped(record.shown, lambda copy: copy.text)
        self.parts = [(copy, found) for copy in record.shown if (found := LABEL.match(copy.text))]

    def lost(self):
        for ask in self.asks.values():
            ids = {message["id"] for message in self.stored[ask.name]}
            if ask.accepted and (not ids or ask.ids - ids):
                yield f"{ask.name} was accepted, and is not stored"

    def outcomes(self):
        yield from (f"{a.name} was never accepted" for a in self.asks.values() if not a.accepted)
        for ask, message in self.pairs:
            if not self._borne_out(ask, message):
                yield f"{ask.name} ends as {message['state']}, which nobody outside bears out"
            for (_, before), (_, after) in pairwise(ask.states):
                if before in FINAL or (before == "failed" and not ask.retries + ask.cancels):
                    yield f"{ask.name} was {before}, and then {after}"

    def _borne_out(self, ask, message):
        match message["state"]:
            case "answered":
                return self._answered(ask, message["replies"])
            case "silent":
                return any(turn.reply == [] for turn in self.turns[ask.name])
            case "cancelled":
                return ask.cancels or self._stopped(ask)
            case "rejected":
                return self._stopped(ask) and not self.turns[ask.name]
            case "failed" if message["replies"]:
                return self._refused(ask, _gists(message["replies"]))
            case "failed":
                # A gateway's end can use up an attempt that nobody saw begin.
                return len(self.turns[ask.name]) + self.record.ends >= ATTEMPTS
        return False

    def _answered(self, ask, replies):
        texts = _gists(replies)
        if ask.kind == "post":
            whole = bool(texts) and texts == labels(ask.name, 0, len(texts))
        elif ask.kind == "stop":
            whole = len(texts) == 1
        else:
            whole = bool(texts) and texts in [turn.reply for turn in self.turns[ask.name]]
        if ask.kind == "call" or not whole:
            return whole
        said = min((at for at, state in ask.states if state == "answered"), default=math.inf)
        return all(
            (ask.conversation, part["receipt"])
            in [(copy.conversation, copy.receipt) for copy in self.copies[text] if copy.at < said]
            for text, part in zip(texts, replies, strict=True)
        )

    def _stopped(self, ask):
        return any(
            other.kind == "stop"
            and other.conversation == ask.conversation
            and other.asked > ask.asked
            for other in self.asks.values()
        )

    def _refused(self, ask, texts):
        refused = any((ask.conversation, text) in self.record.refused for text in texts)
        return refused or ask.conversation in self.record.blocked or self.record.days_passed

    def untold(self):
        for ask, message in self.pairs:
            if message["state"] != "failed" or ask.kind in ("post", "stop"):
                continue
            notice = f"{'undelivered' if message['replies'] else 'failed'} {message['id']}"
            if ask.kind == "call":
                told = notice in [part["text"] for part in message["notices"]]
            else:
                told = self.copies[notice] or self._refused(ask, [notice])
            if not told:
                yield f"{ask.name} failed, and its sender was not told"

    def duplicates(self):
        yield from (f"{name} is stored twice" for name, m in self.stored.items() if len(m) > 1)
        for text, copies in self.copies.items():
            if LABEL.match(text) and not all(copy.marked for copy in copies[1:]):
                yield f"{text} was shown again with no mark"
        turns = Counter(name for name, _ in {found.group(1, 2) for _, found in self.parts})
        yield from (f"{name} got {n} different replies" for name, n in turns.items() if n > 1)
        for ask, message in self.pairs:
            for kind in ("failed", "undelivered", "waiting"):
                copies = self.copies[f"{kind} {message['id']}"]
                if sum(not copy.marked for copy in copies) > 1 + ask.retries:
                    yield f"the notice '{kind}' of {ask.name} was shown again with no mark"

    def disorder(self):
        """A retry by the operator rightly brings a message back after later ones."""
        turns = [(self.asks[turn.name], 0) for turn in self.record.turns]
        parts = [(self.asks[found[1]], int(found[3])) for _, found in self.parts]
        for what, steps in (("ran", turns), ("was shown", parts)):
            steps = [step for step in steps if not step[0].retries]
            lines = _grouped(steps, lambda step: (step[0].conversation, step[0].kind))
            for line in lines.values():
                for (first, first_part), (then, then_part) in pairwise(line):
                    if then_part < first_part if first is then else _came_before(then, first):
                        yield f"{then.name} {what} out of order, after {first.name}"

    def overlaps(self):
        for turns in _grouped(self.record.turns, lambda turn: turn.conversation).values():
            for first, then in pairwise(turns):
                if first.ended is None or first.ended > then.began:
                    yield f"{then.name} began while {first.name} was running"

    def extra_turns(self):
        for ask in self.asks.values():
            turns = self.turns[ask.name]
            if len(turns) > ATTEMPTS * (1 + ask.retries):
                yield f"{ask.name} had {len(turns)} turns"
            for at, state in ask.states:
                if state in FINAL and any(turn.began > at for turn in turns):
                    yield f"{ask.name} had a turn after it was {state}"


def _came_before(one, other):
    """A chat has an order of its own. Requests have one only if they did not overlap."""
    end = one.asked if one.kind == "chat" else one.accepted
    return end is not None and end < other.asked


def _gists(parts):
    texts = [part["attachment"]["name"] if part["attachment"] else part["text"] for part in parts]
    return [found[0] for found in LABEL.finditer(" ".join(texts))] or texts
