"""Folds transcript rows into turns that wait for an answer and replies that wait for a receipt."""

import re

from midwatch.homes.openclaw.events import Event
from midwatch.witness.sources.openclaw.memory import ABORTED, Agent, Reply, Turn

_JOB_SESSION = re.compile(r"agent:[^:]+:cron:([^:]+)")
_MOST_JOBS = _MOST_UNREADABLE = 200
_MOST_ASKS = 10


def _needs_nothing(turn: Turn) -> bool:
    """The agent has written by itself; or it was stopped, where only the abort shows that."""
    stopped = turn.failure == ABORTED and not turn.chat.startswith("telegram:")
    return stopped or (turn.told and not turn.failure)


class Ledger:
    def __init__(self, agent: Agent, replies: list[Reply], now_ms: int) -> None:
        self._agent, self._replies, self._now_ms = agent, replies, now_ms
        self._latest = {reply.chat: reply for reply in replies}

    def enter(self, event: Event) -> None:
        turn = self._agent.turns.get(event.session_key)
        if event.kind == "reply":
            self._agent.unreadable.pop(event.session_key, None)
        if event.kind == "unreadable":  # it may have been a question, or the answer
            if len(self._agent.unreadable) < _MOST_UNREADABLE:
                self._agent.unreadable[event.session_key] = self._now_ms
        elif event.kind == "ask":
            self._ask(event, turn)
        elif turn:
            self._advance(event, turn)
        elif event.kind in ("empty", "reply", "silence", "told"):
            self._note_job(event)

    def _ask(self, event: Event, turn: Turn | None) -> None:
        if turn and _needs_nothing(turn):
            turn = None
        # An unknown chat may be the same one, and in doubt we do not accuse.
        if turn and (turn.chat == event.chat or not (turn.chat and event.chat)):
            # It is no progress, or whoever kept asking would hide the silence.
            turn.chat, turn.again_ms = event.chat, [*turn.again_ms, event.at_ms][-_MOST_ASKS:]
            turn.count, turn.failure, turn.told = turn.count + 1, "", False
            return
        if turn:
            self.drop(turn)
        self._agent.turns[event.session_key] = Turn(
            event.chat, event.session_key, event.text, event.sent_ms, event.at_ms, event.at_ms
        )
        channel = event.chat.partition(":")[0]
        if channel and channel not in self._agent.channels:
            self._agent.channels.append(channel)

    def _advance(self, event: Event, turn: Turn) -> None:
        if event.kind in ("error", "empty", "aborted"):
            turn.failed_ms = event.at_ms
        match event.kind:
            case "prompt":  # what follows answers that, and not the person
                self.drop(turn)
            case "error":  # failing again is not progress
                turn.failure = f"the model failed: {event.text or 'no reason was recorded'}"
            case "empty":
                turn.failure, turn.progress_ms = "the model gave an empty reply", event.at_ms
                if turn.told:
                    self._finish(turn, event)
            case "aborted":
                turn.failure = ABORTED
            case "reply":
                self._reply(turn, event)
                self._finish(turn, event)
            case "silence":
                self._finish(turn, event)
            case "told":
                turn.told, turn.progress_ms = True, event.at_ms
            case "resume":
                turn.failure, turn.progress_ms = "", event.at_ms
            case "work" if not turn.failure:
                turn.progress_ms = event.at_ms
            case "work" if event.text:
                turn.failure, turn.progress_ms = "", event.at_ms

    def drop(self, turn: Turn) -> None:
        """OpenClaw has gone on to something else, and will not come back to it."""
        del self._agent.turns[turn.session]
        if turn.told and not turn.failure:
            return
        turn.dropped_ms = self._now_ms
        earlier = [old for old in self._agent.dropped if old.chat == turn.chat and turn.chat]
        for old in earlier:
            turn.count += old.count if old.asked_ms != turn.asked_ms else 0
            turn.asked_ms = min(turn.asked_ms, old.asked_ms)
            self._agent.dropped.remove(old)
        self._agent.dropped.append(turn)

    def _finish(self, turn: Turn, event: Event) -> None:
        """The model saw the chat's earlier questions too, so its answer settles them."""
        agent = self._agent
        del agent.turns[turn.session]
        turn.progress_ms, agent.finished = event.at_ms, turn
        agent.dropped = [
            old for old in agent.dropped if old.chat != turn.chat or old.asked_ms > event.at_ms
        ]

    def _reply(self, turn: Turn, event: Event) -> None:
        earlier = self._latest.get(turn.chat)
        if earlier and turn.chat and earlier.at_ms < event.at_ms:
            earlier.next_ms = earlier.next_ms or event.at_ms
        reply = Reply(turn.chat, turn.session, event.text, turn.asked_ms, event.at_ms, self._now_ms)
        reply.id = event.id
        # After the agent's own send, its final text may be private. Text that we could not read
        # may be a token of silence.
        reply.expects_receipt = bool(event.text) and not turn.told
        self._latest[turn.chat] = reply
        self._replies.append(reply)

    def _note_job(self, event: Event) -> None:
        if found := _JOB_SESSION.match(event.session_key):
            blank = self._agent.blank_runs
            blank.pop(found[1], None)
            if event.kind == "empty" and len(blank) < _MOST_JOBS:
                blank[found[1]] = event.at_ms
