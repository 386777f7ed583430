"""What a store keeps and counts for those who watch it. No job depends on any of it."""

from collections.abc import Mapping, Sequence
from typing import Literal, Protocol

import msgspec

DUE = -1


class Tally(msgspec.Struct, frozen=True, array_like=True, order=True, gc=False):
    """A sum over the `step` microseconds from `slot`, or if both are 0 over all time."""

    step: int
    slot: int
    task: str
    name: str
    amount: float


class Pile(msgspec.Struct, frozen=True, array_like=True, gc=False):
    """Some of a queue's jobs. A job is "behind" while it waits for its turn in a lane."""

    queue: str
    state: Literal["scheduled", "behind", "running", "paused", "failed"]
    bar: int
    """For waiting jobs `DUE`, or in which step from now they fall due. For the rest, 0."""
    count: int
    first_at: int
    first_id: int


class Figures(Protocol):
    def report(
        self, worker: int, status: str, tallies: Sequence[Tally], oldest: Mapping[int, int]
    ) -> None:
        """Replace a worker's status, add to the tallies, and drop each step's slots that are
        older than its `oldest`.
        """

    def statuses(self) -> dict[int, str]:
        """What each registered worker has last reported."""

    def tallies(self, step: int) -> list[Tally]: ...

    def census(self, now: int, step: int, bars: int) -> list[Pile]:
        """All but done and cancelled jobs. Those more than `bars` steps away are in bar `bars`.

        It reads an entry for each job, so it takes a while on a large store.
        """
