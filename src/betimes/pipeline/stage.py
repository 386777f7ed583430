"""What a stage is, and what every kind of worker pool offers."""

from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol


@dataclass(frozen=True)
class Stage:
    name: str
    function: Callable[[Any], Any]
    workers: int


Emit = Callable[[Any], None]
"""Takes each of a stage's results, on the worker that made it."""

Report = Callable[[BaseException], None]
"""Tells a pool's owner that the stage's function raised."""


class Pool(Protocol):
    """A stage's workers and the items that wait for them. The owner bounds what it puts in."""

    waiting: deque[Any]

    def put(self, items: Sequence[Any]) -> None: ...

    def close(self) -> None:
        """Let the workers end once no item is left. Does not wait."""


def withdraw(pool: Pool) -> list[Any]:
    """Take back the items that no worker has started."""
    items = []
    try:
        while True:
            items.append(pool.waiting.popleft())
    except IndexError:
        return items
