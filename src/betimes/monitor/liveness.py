"""A worker's signs of life, for the health check and the supervisor beside it."""

import mmap
import os
import tempfile
import time

MIN_TIMEOUT_SECONDS = 2.0

_SIZE_BYTES = 16
_LOOKED_FOR_JOBS, _RAN_PYTHON = range(2)


class Liveness:
    """Two monotonic times. Given a `new_file`, they are shared with other processes."""

    def __init__(self, lease: float, fd: int = -1) -> None:
        self.timeout = max(lease, MIN_TIMEOUT_SECONDS)
        self._times = memoryview(mmap.mmap(fd, _SIZE_BYTES)).cast("d")
        self._made_at = time.monotonic()

    @staticmethod
    def new_file() -> int:
        with tempfile.TemporaryFile() as file:
            # Written now, so that a disk that fills up later cannot fail a write to the mapping.
            os.write(file.fileno(), bytes(_SIZE_BYTES))
            return os.dup(file.fileno())

    def note_claiming(self) -> None:
        self._times[_LOOKED_FOR_JOBS] = time.monotonic()

    def has_stopped_claiming(self) -> bool:
        """Whatever the cause: an outage of the store counts too."""
        return time.monotonic() - (self._times[_LOOKED_FOR_JOBS] or self._made_at) > self.timeout

    def note_running(self) -> None:
        self._times[_RAN_PYTHON] = time.monotonic()

    @property
    def last_ran_at(self) -> float:
        """This stands still only while the worker's process can run no Python code at all."""
        return self._times[_RAN_PYTHON]
