"""The database's clock, as far as this process can know it.

Every round trip reads that clock, at some instant between the sending and the answer. That bounds
it from both sides. Timers follow the lower bound, and delays count from the upper, so no error
here can make a job early.
"""

from betimes.model.clock import SECOND, Clock

DRIFT = 1e-4
"""The bounds widen at this rate, which is more than two working clocks drift apart."""

_SLOW = SECOND * (1 - DRIFT)
_FAST = SECOND * (1 + DRIFT)


class DatabaseClock:
    def __init__(self, own: Clock) -> None:
        self.monotonic = own.monotonic
        self.clock = Clock(self._time_ns, own.monotonic)
        self._own = own
        self.test_clock: Clock | None = None
        """A test's clock, which then stands for the database's."""
        self._has_read = False
        self._low = self._high = own.now() - int(own.monotonic() * _SLOW)

    def note(self, reading: int, sent_at: float, answered_at: float) -> int:
        """Take in a reading, and return the store's time as of then."""
        low, high = reading - int(answered_at * _SLOW), reading - int(sent_at * _FAST)
        # No lock: if threads race, whichever bounds are kept are true ones.
        if self._has_read and (
            self._low + int(sent_at * _SLOW) <= reading <= self._high + int(answered_at * _FAST)
        ):
            self._low, self._high = max(self._low, low), min(self._high, high)
        else:
            # One of the clocks has stepped, or this machine has slept.
            self._low, self._high, self._has_read = low, high, True
        return reading if self.test_clock is None else self.test_clock.now()

    def skew(self) -> int:
        """The most by which the database's clock can be ahead of this process's own."""
        if self.test_clock is not None:
            return 0
        own = self._own.now()
        return self._high + int(self.monotonic() * _FAST) - own

    def _time_ns(self) -> int:
        if self.test_clock is not None:
            return self.test_clock.time_ns()
        return (self._low + int(self.monotonic() * _SLOW)) * 1_000
