"""No queue at all: one thread's timed wait, which shows what the machine allows."""

import threading
import time
from collections.abc import Sequence

from benchmarks.peers import Job
from benchmarks.peers.record import record


def start() -> None:
    """Each call of `add_many` brings its own thread."""


def add_one(number: int, due: float | None) -> None:
    add_many([(number, due)])


def add_many(jobs: Sequence[Job]) -> None:
    threading.Thread(target=_wait, args=[sorted((due or 0, n) for n, due in jobs)]).start()


def _wait(timers: list[tuple[float, int]]) -> None:
    never = threading.Event()
    for due, number in timers:
        while (left := due - time.time()) > 0:
            never.wait(left)
        record(number)
