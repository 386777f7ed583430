"""A sign of life from a worker's claim loop, for whoever answers health checks beside it."""

import mmap
import os
import tempfile
import time

SIZE = 8
SHORTEST_PATIENCE = 2.0


class Pulse:
    """Given a `new_file`, it is shared with other processes on this machine."""

    def __init__(self, lease: float, fd: int = -1) -> None:
        self._patience = max(lease, SHORTEST_PATIENCE)
        self._last = memoryview(mmap.mmap(fd, SIZE)).cast("d")
        self._made_at = time.monotonic()

    @staticmethod
    def new_file() -> int:
        with tempfile.TemporaryFile() as file:
            # Written, so that a disk that fills up later has nothing left to refuse.
            os.write(file.fileno(), bytes(SIZE))
            return os.dup(file.fileno())

    def beat(self) -> None:
        self._last[0] = time.monotonic()

    def has_stopped(self) -> bool:
        return time.monotonic() - (self._last[0] or self._made_at) > self._patience
