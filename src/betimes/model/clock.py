"""The two clocks that the engine reads. Inside the engine, times are integer microseconds."""

import time
from collections.abc import Callable
from dataclasses import dataclass

MILLISECOND = 1_000
SECOND = 1_000_000
HOUR = 3_600 * SECOND
DAY = 24 * HOUR


@dataclass(frozen=True, slots=True)
class Clock:
    """Where an `App` reads the time. Pass your own to test clock steps and suspends.

    Due times follow `time_ns`, the wall clock. Leases follow `monotonic`, so that a step of the
    wall clock never makes a live worker look dead.
    """

    time_ns: Callable[[], int] = time.time_ns
    monotonic: Callable[[], float] = time.monotonic

    def now(self) -> int:
        """Microseconds since 1970, in UTC."""
        return self.time_ns() // 1_000
