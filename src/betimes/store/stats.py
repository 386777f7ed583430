"""Statistics for the dashboard and for metrics. No job depends on them."""

from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple, Protocol

import msgspec

from betimes.store.filters import FullFilter

DUE = -1

ERROR_START = 200
"""How many characters of an error are read to tell it from others."""

ERRORS_PER_TASK = 1_000
MAX_ERRORS = 10_000


class Tally(msgspec.Struct, frozen=True, array_like=True, order=True, gc=False):
    """A sum over the `step` microseconds from `slot`, or if both are 0 over all time."""

    step: int
    slot: int
    task: str
    name: str
    amount: float


class CountBucket(msgspec.Struct, frozen=True, array_like=True, gc=False):
    """Some of a queue's jobs. A job is "behind" while it waits for its turn in a lane."""

    queue: str
    state: Literal["scheduled", "behind", "running", "paused", "failed"]
    bar: int
    """The histogram's bar: `DUE`, or how many steps from now they fall due. 0 if not waiting."""
    count: int
    first_at: int
    """The earliest time at which one of them is due, or for running jobs at which one began."""
    first_id: int


class Retries(NamedTuple):
    """A queue's unfinished jobs that have had a failed attempt."""

    queue: str
    waiting: int
    running: int
    most_errors: int
    """The most failed attempts in a row of any one job."""
    next_at: int | None


class Matches(NamedTuple):
    jobs: int
    erred_by: int
    """Given as a filter's `erred_by`, this leaves out jobs that have failed since the count."""


class Stats(Protocol):
    def report(
        self, worker: int, status: str, tallies: Sequence[Tally], oldest: Mapping[int, int]
    ) -> None:
        """Replace a worker's status, add to the tallies, and drop slots before `oldest[step]`."""

    def statuses(self) -> dict[int, str]:
        """What each registered worker has last reported."""

    def tallies(self, step: int) -> list[Tally]: ...

    def census(self, now: int, step: int, bars: int) -> list[CountBucket]:
        """All but done and cancelled jobs. Those more than `bars` steps away are in bar `bars`.

        It reads an entry for each job, so it takes a while on a large store.
        """

    def retries(self) -> list[Retries]:
        """For each queue. It reads every job that is being retried."""

    def errors(self) -> list[tuple[str, str, int]]:
        """How many jobs wait for a retry, by queue and the start of their last error.

        It reads only the oldest `ERRORS_PER_TASK` of each task, and `MAX_ERRORS` in all.
        """

    def matches(self, where: FullFilter, most: int) -> Matches:
        """Count the matching jobs, up to `most`."""
