"""What those outside the gateway saw: its callers, its agent, its operator and the platform.

Instants are positions in `lines`, so they are ordered whatever any clock does.
"""

import re
from collections import Counter
from dataclasses import dataclass, field

REPEAT_MARK = "[repeat]"
NOTICES = {kind: f"{kind} {{id}}" for kind in ("failed", "undelivered", "waiting", "held")}
LABEL = re.compile(r"(m\d+)t(\d+)p(\d+)of(\d+)")


def labels(name, turn, parts):
    """Each part of a reply names its message, its turn (0 for a post) and its place."""
    return [f"{name}t{turn}p{part}of{parts}" for part in range(1, parts + 1)]


def long_text(labels):
    """Telegram needs one message for each label."""
    return labels[0] if len(labels) == 1 else "\n\n".join(f"{x} {'x' * 2_000}" for x in labels)


@dataclass
class Ask:
    name: str
    kind: str  # chat and stop come from the platform; call and post from the API
    conversation: str
    asked: int
    accepted: int | None = None
    ids: set[str] = field(default_factory=set)
    states: list[tuple[int, str]] = field(default_factory=list)  # as the API showed them
    retries: int = 0  # that the operator asked for, and that were not certainly refused
    cancels: int = 0


@dataclass
class Turn:
    name: str
    conversation: str
    number: int
    began: int
    ended: int | None = None
    reply: list[str] | None = None  # its labels; none at all is a silence


@dataclass
class Copy:
    """Something that the platform showed in a chat."""

    at: int
    conversation: str
    text: str
    marked: bool
    receipt: str


class Record:
    def __init__(self, now_s):
        self.lines = []
        self.asks = {}
        self.turns = []
        self.shown = []
        self.refused = []  # (conversation, text) that the platform would never take
        self.blocked = set()  # conversations in which the platform ever said that we are blocked
        self.ends = 0  # of a gateway, by any cause
        self.exits = []  # why the gateway ended, or would not start, when nobody had asked it to
        self.days_passed = False  # by the wall clock, so that a send may be given up as too old
        self.struck = Counter()
        self._now_s = now_s

    def note(self, text):
        self.lines.append(f"{self._now_s():9.4f} {text}")
        return len(self.lines)

    def strike(self, fault):
        self.struck[fault] += 1
        self.note(f"FAULT {fault}")

    def ask(self, kind, conversation):
        name = f"m{len(self.asks) + 1}"
        self.asks[name] = Ask(name, kind, conversation, self.note(f"{name} {kind} {conversation}"))
        return self.asks[name]

    def accept(self, ask, message_id=None):
        at = self.note(f"{ask.name} accepted {message_id or ''}")
        ask.accepted = ask.accepted or at
        ask.ids.update([message_id] if message_id else [])

    def see(self, message):
        ask = self.asks[name_of(message)]
        if not ask.states or ask.states[-1][1] != message["state"]:
            at = self.note(f"{ask.name} is {message['state']} ({message['reason']})")
            ask.states.append((at, message["state"]))
        return ask

    def begin(self, name):
        number = len(self.turns) + 1
        began = self.note(f"{name} turn {number} begins")
        self.turns.append(Turn(name, self.asks[name].conversation, number, began))
        return self.turns[-1]

    def end(self, turn):
        turn.ended = turn.ended or self.note(f"{turn.name} turn {turn.number} ends: {turn.reply}")

    def show(self, conversation, text, receipt):
        marked, text = text.startswith(REPEAT_MARK), gist(text)
        at = self.note(f"{conversation} shows {text}{' (marked)' * marked}")
        self.shown.append(Copy(at, conversation, text, marked, str(receipt)))


def gist(text):
    """A part's label, or the whole of a notice."""
    return found[0] if (found := LABEL.search(text)) else text.removeprefix(REPEAT_MARK).strip()


def name_of(message):
    """/stop has no room for a name, so its number is given as its sender."""
    return found[0] if (found := re.match(r"m\d+", message["text"])) else f"m{message['sender']}"
