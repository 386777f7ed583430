"""The bounded queue in front of a stage.

Workers share one deque and take no lock to use it. None has a private share, so a slow item holds
up no other while a worker is free. Givers sleep from full to half empty, which makes a switch of
threads pay for many items, yet a lone item wakes a taker at once.
"""

import time
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, Protocol

from betimes.pipeline.runtime.tickets import Fork
from betimes.pipeline.runtime.waiters import Waiter, wake_all, wake_one

Entry = tuple[Any, Any]
"""A tag and an item. The tag is the item's ticket or None; in an ordered stage, its turn."""

MAX_BUFFER = 2_048

_QUICK = 0.01
_SLOW = 0.1


class Outlet(Protocol):
    """Where a stage's results go. The `put` methods return whether the giver should now wait."""

    givers: list[Waiter]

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


class Drain:
    """The end of a pipeline whose results nobody reads."""

    def __init__(self) -> None:
        self.givers: list[Waiter] = []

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


class Channel(Drain):
    """Without a fixed `buffer`, it holds what its takers get through in a few milliseconds.

    So cheap items move in bulk, while few large, slow ones are ever in memory.
    """

    def __init__(self, buffer: int | None) -> None:
        super().__init__()
        self.entries: deque[Entry] = deque()
        self.takers: list[Waiter] = []
        self.borrowers: set[object] = set()
        """Workers that have taken a chunk, and may yet give some of it back."""
        self.on_hunger: Callable[[], object] | None = None
        """Called when a taker finds nothing."""
        self.is_closed = False
        self.capacity = self._least = buffer or 4
        self._buffer = buffer
        self._full_at: float | None = None

    def fit(self, workers: int) -> None:
        self._least = self._buffer or max(4, 2 * workers)
        self.capacity = max(self.capacity, self._least)

    def load(self) -> int:
        return len(self.entries)

    def put(self, tag: Any, result: Any) -> bool:
        self.entries.append((tag, result))
        if self.takers:
            wake_one(self.takers)
        return len(self.entries) >= self.capacity

    def put_many(self, entries: Sequence[Entry]) -> bool:
        self.entries.extend(entries)
        self._wake(len(entries))
        return self.load() >= self.capacity

    def give_back(self, entries: Sequence[Entry]) -> None:
        self.entries.extendleft(reversed(entries))
        self._wake(len(entries))

    def withdraw(self) -> list[Entry]:
        """Empty it from the back, so that nothing a taker gets meanwhile overtakes the rest."""
        withdrawn = []
        with suppress(IndexError):
            while True:
                withdrawn.append(self.entries.pop())
        return withdrawn[::-1]

    def take(self, most: int) -> list[Entry]:
        taken = []
        take = self.entries.popleft
        try:
            for _ in range(most):
                taken.append(take())
        except IndexError:
            pass
        if self.givers:
            self.make_room()
        return taken

    def make_room(self) -> None:
        """Call after taking, if there are givers."""
        if self.load() > self.capacity // 2:
            return
        full_at, self._full_at = self._full_at, None
        if full_at is not None and self._buffer is None:
            took = time.monotonic() - full_at
            if took < _QUICK:
                self.capacity = max(min(2 * self.capacity, MAX_BUFFER), self._least)
            elif took > _SLOW:
                self.capacity = max(self.capacity // 2, self._least)
        wake_all(self.givers)

    def is_full(self, tag: Any) -> bool:
        if self.load() < self.capacity:
            return False
        self._full_at = self._full_at or time.monotonic()
        return True

    def is_spent(self) -> bool:
        # In this order, because a borrower gives entries back before it stops being one.
        return self.is_closed and not self.borrowers and not self.entries

    def close(self) -> None:
        self.is_closed = True
        wake_all(self.takers)
        wake_all(self.givers)

    def _wake(self, count: int) -> None:
        for _ in range(min(count, len(self.takers))):
            wake_one(self.takers)
