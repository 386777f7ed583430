"""How an attempt asks for another, and how long that one waits."""

import random
from collections.abc import Callable

from betimes.model.clock import HOUR, SECOND
from betimes.model.times import Duration, duration
from betimes.pipeline.signals import Verdict

Backoff = Callable[[int], int]
"""From the number of the attempt that failed to the microseconds before the next."""


class Retry(Verdict):
    """Raise in a handler to end this attempt and run the job again.

    The next attempt starts after `delay`, or after the task's backoff. This attempt counts: if it
    was the last, the job fails with `reason`.
    """

    def __init__(
        self, delay: Duration | None = None, reason: object = "the handler asked for a retry"
    ) -> None:
        super().__init__(delay, str(reason))
        if delay is not None:
            duration("delay", delay)
        self.delay = delay
        self.reason = str(reason)

    def __str__(self) -> str:
        return self.reason


class Fail(Verdict):
    """Raise in a handler to fail the job at once, however many attempts are left."""

    def __init__(self, reason: object = "the handler gave up") -> None:
        super().__init__(str(reason))


def doubling(first: int) -> Backoff:
    """Double from `first` up to an hour. The jitter keeps jobs that failed together apart."""

    def wait(attempt: int) -> int:
        steady = min(first << min(attempt - 1, 32), max(first, HOUR))
        return round(steady * random.uniform(0.9, 1.1))

    return wait


def backoff_from(option: Duration | Callable[[int], Duration]) -> Backoff:
    """Read a task's `backoff` option."""
    if callable(option):
        return lambda attempt: duration("backoff", option(attempt))
    return doubling(duration("backoff", option))


DEFAULT_BACKOFF = doubling(SECOND)
