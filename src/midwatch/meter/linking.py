"""Which earlier call a call follows. Found by its messages, since all else may be what changed."""

import logging
from collections.abc import Iterator
from typing import NamedTuple

import msgspec

from midwatch.core.logs import log
from midwatch.meter.prompts import RESULT, Prompt, Request, digest
from midwatch.store.meter.calls import Earlier

_TURNS_BACK = 3
_PARTS = ("upstream", "model", "tools", "system")
_TELLING_BYTES = 200  # a text as long as this is no coincidence, as "hello" would be
_STAMP_BYTES = 32  # by which a time or a count may change a text's size
_decode = msgspec.msgpack.Decoder(Prompt).decode


class Parent(NamedTuple):
    call: Earlier
    prompt: Prompt
    common: int  # how many blocks the two begin with

    @property
    def is_prefix(self) -> bool:
        return self.common == len(self.prompt.blocks)


class Search:
    """The store keeps the latest call for each key, so a search costs the same in any history."""

    def __init__(self, request: Request, named: str | None) -> None:
        self.request = request
        self._prompt = prompt = request.prompt
        self._named = named
        self._digests = [block.digest for block in prompt.blocks]
        system = [block.digest for block in prompt.system]
        self._head = digest((prompt.upstream, prompt.model, prompt.tools, system))

    def wanted(self) -> list[int]:
        """The keys that a call would have left, had it ended before one of the latest turns."""
        ends = [*self._prompt.turns[-_TURNS_BACK:], len(self._digests)]
        keys = {key for end in ends for key in self._keys(end)}
        return [*keys, *filter(None, [self.request.follows])]

    def left(self) -> list[int]:
        return list({*self._keys(len(self._digests)), *filter(None, [self._prompt.reply])})

    def _keys(self, end: int) -> Iterator[int]:
        blocks, named = self._digests[:end], self._named
        last_turn = max((turn for turn in self._prompt.turns if turn < end), default=0)
        if named is not None:
            yield digest(named)
        if blocks:
            yield digest((named, "all", blocks))
            yield digest((named, self._head, blocks))
            yield digest((named, "start", blocks[0]))
        if last_turn:
            yield digest((named, "stem", blocks[: last_turn + 1]))
            yield digest((named, "end", blocks[-2:]))

    def parent(self, found: list[Earlier]) -> Parent | None:
        """`found` is the latest first, and so the latest wins each tie."""
        others = list(filter(None, map(self._compared, found)))
        if follows := self.request.follows:
            return next((other for other in others if other.prompt.reply == follows), None)
        extended = max(filter(self._extends, others), key=self._nearness, default=None)
        edited = [other for other in others if self._edits(other, extended)]
        best = max(edited, key=self._overlap, default=extended)
        if best is None and self._named is not None:
            return next((other for other in others if self._is_same_agent(other.prompt)), None)
        return best

    def conversation(self, parent: Parent | None, fresh: str) -> str:
        """Many conversations open with the same words. Only one of them is that call's own."""
        if self._named is not None:
            return self._named
        is_taken = parent and parent.call.continued and not parent.prompt.turns
        return fresh if parent is None or is_taken else parent.call.conversation

    def _compared(self, call: Earlier) -> Parent | None:
        try:
            prompt, common = _decode(call.shape), 0
        except ValueError:  # as a repaired store may have it. That must not stop the conversation
            log(logging.WARNING, "prompt.unreadable", call=call.id)
            return None
        for block, ours in zip(prompt.blocks, self._digests, strict=False):
            if block.digest != ours:
                break
            common += 1
        return Parent(call, prompt, common)

    def _extends(self, other: Parent) -> bool:
        if not other.is_prefix or not other.common:
            return False
        if self._prompt.turns:
            return True
        if other.call.continued and self._named is None:
            return False
        # With only an opening to go by, it is the same call again if just one thing differs.
        is_alike = self._nearness(other)[1] >= len(_PARTS) - 1
        if self._named is not None:
            return is_alike or self._is_same_agent(other.prompt)
        is_telling = sum(block.size for block in self._prompt.blocks) >= _TELLING_BYTES
        ours, theirs = (sum(t.size for t in each.system) for each in (self._prompt, other.prompt))
        is_as_long = abs(ours - theirs) <= _STAMP_BYTES
        return is_alike and (is_telling or is_as_long or self._is_same_agent(other.prompt))

    def _is_same_agent(self, other: Prompt) -> bool:
        """Not so for a title's call or a sub-agent's, with its own prompt and fewer tools."""
        ours, tools, theirs = self._prompt, set(self._prompt.tools), set(other.tools)
        if ours.system == other.system or (tools & theirs and not tools < theirs):
            return True
        return any(
            a.pieces[:1] == b.pieces[:1] or a.ending == b.ending
            for a in ours.system[:8]
            for b in other.system[:8]
        )

    def _nearness(self, other: Parent) -> tuple[int, int]:
        ours, theirs = self._prompt, other.prompt
        return other.common, sum(getattr(ours, part) == getattr(theirs, part) for part in _PARTS)

    def _edits(self, other: Parent, extended: Parent | None) -> bool:
        """After an edit the history goes on as it did. After a fork it does not."""
        ours, theirs = self._prompt, other.prompt
        if other.is_prefix or not ours.turns or (extended and other.common < extended.common):
            return False
        resumes = theirs.blocks[-1].digest in self._digests[other.common :]
        if extended and len(ours.turns) <= len(extended.prompt.turns) + 1:
            return resumes and len(theirs.blocks) == len(ours.blocks)
        shared = self._shared(other)
        if resumes and (len(shared) > 1 or sum(shared.values()) >= _TELLING_BYTES):
            return True
        if (resumes and self._named is not None) or self._retouches(other):
            return True
        distinct = len({block.digest for block in theirs.blocks})
        return len(ours.turns) > len(theirs.turns) and 2 * len(shared) >= distinct

    def _retouches(self, other: Parent) -> bool:
        """The same call again, but for its last tool result or a note after its last message.
        Another question after the same examples is not that."""
        ours, theirs = self._prompt.blocks, other.prompt.blocks
        if not 0 < other.common == len(ours) - 1 == len(theirs) - 1:
            return False
        is_short = max(ours[-1].size, theirs[-1].size) < _TELLING_BYTES
        is_note = is_short and ours[-1].message == ours[-2].message
        return is_note or ours[-1].kind == theirs[-1].kind == RESULT

    def _shared(self, other: Parent) -> dict[int, int]:
        ours = set(self._digests)
        return {block.digest: block.size for block in other.prompt.blocks if block.digest in ours}

    def _overlap(self, other: Parent) -> tuple[int, int, bool]:
        return len(self._shared(other)), self._nearness(other)[1], not other.call.continued
