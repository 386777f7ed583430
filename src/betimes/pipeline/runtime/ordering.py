"""Keeping order: a stage with several workers passes results on in the order of its items."""

import threading
from collections import deque
from collections.abc import Sequence
from typing import Any

from betimes.pipeline.runtime.channel import Channel, Entry, Outlet
from betimes.pipeline.runtime.tickets import Failure
from betimes.pipeline.runtime.waiters import wake_all

MAX_EARLY_RESULTS = 256
"""How many results a `flat_map` may make for items that are not yet first in the order."""


class Slot:
    """An item's place in the order. Its results wait here for those of earlier items."""

    __slots__ = ("is_over", "results", "ticket")

    def __init__(self, ticket: Any) -> None:
        self.ticket = ticket
        self.results: list[Entry] = []
        self.is_over = False

    def fail(self, failure: Failure) -> None:
        if self.ticket is not None:
            self.ticket.fail(failure)


class OrderedChannel(Channel):
    """An item counts against the buffer until its result has left, which bounds the reordering."""

    def __init__(self, buffer: int | None) -> None:
        super().__init__(buffer)
        self.slots: deque[Slot] = deque()

    def fit(self, workers: int) -> None:
        super().fit(2 * workers)
        if self._buffer is not None:
            self.capacity = self._buffer + workers

    def load(self) -> int:
        return len(self.slots)

    def put(self, tag: Any, result: Any) -> bool:
        return self.put_many([(tag, result)])

    def put_many(self, entries: Sequence[Entry]) -> bool:
        placed = [(Slot(tag), item) for tag, item in entries]
        self.slots.extend([slot for slot, _ in placed])
        return super().put_many(placed)


class Sequencer:
    """The outlet of a stage whose inbox is an OrderedChannel."""

    def __init__(self, inbox: OrderedChannel, outlet: Outlet) -> None:
        self.putters = outlet.putters
        self._inbox = inbox
        self._outlet = outlet
        self._lock = threading.Lock()
        self._held = 0
        self._has_parts = False

    def put(self, tag: Slot, result: Any) -> bool:
        return self.put_many([(tag, result)])

    def put_many(self, entries: Sequence[Entry]) -> bool:
        with self._lock:
            for slot, result in entries:
                slot.results.append((slot.ticket, result))
                slot.is_over = True
            self._held += len(entries)
            return self._release()

    def fork(self, tag: Slot) -> Slot:
        self._has_parts = True
        tag.ticket = self._outlet.fork(tag.ticket)
        return tag

    def put_part(self, tag: Slot, result: Any) -> bool:
        with self._lock:
            tag.results.append((None if tag.ticket is None else tag.ticket.branch(), result))
            self._held += 1
            return self._release() or self._held >= MAX_EARLY_RESULTS

    def skip(self, tag: Slot) -> None:
        self._outlet.skip(tag.ticket)
        with self._lock:
            tag.is_over = True
            self._release()

    def is_full(self, tag: Slot | None) -> bool:
        with self._lock:
            is_early = tag is not None and not tag.is_over and tag is not self._inbox.slots[0]
            return self._outlet.is_full(None) or (is_early and self._held >= MAX_EARLY_RESULTS)

    def close(self) -> None:
        self._outlet.close()

    def _release(self) -> bool:
        """Pass on every result that waits for no earlier one. Return whether the outlet is full."""
        slots = self._inbox.slots
        ready: list[Entry] = []
        has_moved = False
        while slots:
            ready += slots[0].results
            slots[0].results = []
            if not slots[0].is_over:
                break
            slots.popleft()
            has_moved = True
        self._held -= len(ready)
        is_full = self._outlet.put_many(ready)
        if has_moved:
            if self._inbox.putters:
                self._inbox.make_room()
            if self._has_parts:
                wake_all(self.putters)
        return is_full
