import mmap
import time

from betimes import Clock

START = 1_900_000_000


class ManualClock:
    def __init__(self):
        self.micros = START * 1_000_000
        self.steady = 0.0
        self.followers = []
        self.clock = Clock(lambda: self.micros * 1000, lambda: self.steady)

    def advance(self, seconds):
        self.micros += round(seconds * 1_000_000)
        self.steady += seconds
        for follow in self.followers:
            follow()


class SharedClock:
    """The machine's clocks plus offsets that all of a test's processes read from one file."""

    def __init__(self, path):
        with open(path, "a+b") as file:
            file.truncate(16)
            self._offsets = memoryview(mmap.mmap(file.fileno(), 16)).cast("q")
        self.clock = Clock(
            lambda: time.time_ns() + self._offsets[0],
            lambda: time.monotonic() + self._offsets[1] / 1e9,
        )

    def step(self, wall=0, monotonic=0):
        self._offsets[0] += round(wall * 1e9)
        self._offsets[1] += round(monotonic * 1e9)

    @property
    def offset(self):
        return self._offsets[0]

    def time(self):
        return self.clock.time_ns() / 1e9
