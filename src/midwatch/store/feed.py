"""Tells the rest of the process what has just been committed."""

import asyncio
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager

from midwatch.store.journal import Entry


class Feed:
    """Only a hint to look again. Whatever must be true is read from the store."""

    def __init__(self) -> None:
        self._listeners: list[Callable[[Sequence[Entry]], None]] = []
        self._for_all: list[Callable[[Sequence[Entry]], None]] = []
        self._watchers: dict[tuple[str, str], set[asyncio.Event]] = {}

    def listen(
        self, listener: Callable[[Sequence[Entry]], None], *, own_only: bool = False
    ) -> None:
        """Other nodes' entries come later. Rarely, one of our own comes again with them."""
        self._listeners.append(listener)
        if not own_only:
            self._for_all.append(listener)

    @contextmanager
    def watch(self, kind: str, name: str) -> Iterator[asyncio.Event]:
        """Set when the "conversation" changes, or when the "message" stops moving."""
        event = asyncio.Event()
        watchers = self._watchers.setdefault((kind, name), set())
        watchers.add(event)
        try:
            yield event
        finally:
            watchers.discard(event)
            if not watchers:
                del self._watchers[kind, name]

    def publish(self, entries: Sequence[Entry], conversations: Iterable[str]) -> None:
        for listener in self._listeners:
            listener(entries)
        if self._watchers:
            self._wake(("conversation", name) for name in conversations)
            self._wake(("message", e.message) for e in entries if e.event in _AT_REST and e.message)

    def pass_on(self, entries: Sequence[Entry]) -> None:
        """Another node's. They do not say which conversations they changed."""
        for listener in self._for_all:
            listener(entries)
        self._wake([key for key in self._watchers if key[0] == "conversation"])
        self._wake(("message", e.message) for e in entries if e.event in _AT_REST and e.message)

    def wake_all(self) -> None:
        self._wake(self._watchers)

    def _wake(self, keys: Iterable[tuple[str, str]]) -> None:
        for key in keys:
            for event in self._watchers.get(key, ()):
                event.set()


_AT_REST = frozenset(
    f"message.{state}" for state in ("answered", "silent", "held", "failed", "cancelled")
)
