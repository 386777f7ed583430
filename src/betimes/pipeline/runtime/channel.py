"""The bounded queue in front of a stage.

Workers share one deque and take no lock to use it. None has a private share, so a slow item holds
up no other while a worker is free. A putter that finds the queue full sleeps until it is half
empty, so one switch of threads moves many items. A single item still wakes a getter at once.
"""

import time
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, Protocol

from betimes.pipeline.runtime.tickets import Fork
from betimes.pipeline.runtime.waiters import Waiter, wake_all, wake_one

Entry = tuple[Any, Any]
"""A tag and an item. The tag is the item's ticket or None; in an ordered stage, its `Slot`."""

MAX_BUFFER = 2_048

_GROW_BELOW_SECONDS = 0.01
_SHRINK_ABOVE_SECONDS = 0.1
"""A queue's capacity follows how long it takes to go from full to half empty."""


class Outlet(Protocol):
    """Where a stage's results go. The `put` methods return whether the putter should now wait."""

    putters: list[Waiter]

    def put(self, tag: Any, result: Any) -> bool:
        """An item's one result."""

    def put_many(self, entries: Sequence[Entry]) -> bool: ...

    def fork(self, tag: Any) -> Any:
        """The tag for an item with many results: use `put_part` for each, and then `skip`."""

    def put_part(self, tag: Any, result: Any) -> bool: ...

    def skip(self, tag: Any) -> None:
        """The item has no result, or no more."""

    def is_full(self, tag: Any) -> bool: ...

    def close(self) -> None: ...


class Sink:
    """The end of a pipeline whose results nobody reads."""

    def __init__(self) -> None:
        self.putters: list[Waiter] = []

    def put(self, tag: Any, result: Any) -> bool:
        if tag is not None:
            tag.end(result)
        return False

    def put_many(self, entries: Sequence[Entry]) -> bool:
        for tag, result in entries:
            self.put(tag, result)
        return False

    def fork(self, tag: Any) -> Any:
        return None if tag is None else Fork(tag)

    def put_part(self, tag: Any, result: Any) -> bool:
        return self.put(None if tag is None else tag.branch(), result)

    def skip(self, tag: Any) -> None:
        if tag is not None:
            tag.end(None)

    def is_full(self, tag: Any) -> bool:
        return False

    def close(self) -> None:
        pass


class Channel(Sink):
    """Without a fixed `buffer`, it holds what its getters get through in a few milliseconds.

    So cheap items move in bulk, while few large, slow ones are ever in memory.
    """

    def __init__(self, buffer: int | None) -> None:
        super().__init__()
        self.entries: deque[Entry] = deque()
        self.getters: list[Waiter] = []
        self.chunk_holders: set[object] = set()
        """Workers that have taken a chunk, and may yet give some of it back."""
        self.on_idle: Callable[[], object] | None = None
        """Called when a getter finds nothing."""
        self.is_closed = False
        self.capacity = self._min_capacity = buffer or 4
        self._buffer = buffer
        self._full_at: float | None = None

    def fit(self, workers: int) -> None:
        self._min_capacity = self._buffer or max(4, 2 * workers)
        self.capacity = max(self.capacity, self._min_capacity)

    def load(self) -> int:
        return len(self.entries)

    def put(self, tag: Any, result: Any) -> bool:
        self.entries.append((tag, result))
        if self.getters:
            wake_one(self.getters)
        return len(self.entries) >= self.capacity

    def put_many(self, entries: Sequence[Entry]) -> bool:
        self.entries.extend(entries)
        self._wake(len(entries))
        return self.load() >= self.capacity

    def give_back(self, entries: Sequence[Entry]) -> None:
        self.entries.extendleft(reversed(entries))
        self._wake(len(entries))

    def withdraw(self) -> list[Entry]:
        """Empty it from the back, so that an item taken meanwhile overtakes none of the rest."""
        withdrawn = []
        with suppress(IndexError):
            while True:
                withdrawn.append(self.entries.pop())
        return withdrawn[::-1]

    def take(self, limit: int) -> list[Entry]:
        taken = []
        take = self.entries.popleft
        try:
            for _ in range(limit):
                taken.append(take())
        except IndexError:
            pass
        if self.putters:
            self.make_room()
        return taken

    def make_room(self) -> None:
        """Wake the putters if the queue is half empty. Call after taking, if any wait."""
        if self.load() > self.capacity // 2:
            return
        full_at, self._full_at = self._full_at, None
        if full_at is not None and self._buffer is None:
            took = time.monotonic() - full_at
            if took < _GROW_BELOW_SECONDS:
                self.capacity = max(min(2 * self.capacity, MAX_BUFFER), self._min_capacity)
            elif took > _SHRINK_ABOVE_SECONDS:
                self.capacity = max(self.capacity // 2, self._min_capacity)
        wake_all(self.putters)

    def is_full(self, tag: Any) -> bool:
        if self.load() < self.capacity:
            return False
        self._full_at = self._full_at or time.monotonic()
        return True

    def is_exhausted(self) -> bool:
        # In this order, because a worker gives entries back before it leaves `chunk_holders`.
        return self.is_closed and not self.chunk_holders and not self.entries

    def close(self) -> None:
        self.is_closed = True
        wake_all(self.getters)
        wake_all(self.putters)

    def _wake(self, count: int) -> None:
        for _ in range(min(count, len(self.getters))):
            wake_one(self.getters)
