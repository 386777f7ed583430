"""Running the jobs that may have crashed a worker, so that only the culprit fails."""

import logging
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from betimes.execution.outcome import Unstarted, describe
from betimes.store import Claim
from betimes.store.rules.routes import CRASHES_BEFORE_ISOLATION
from betimes.worker.pools.child import ChildProcess

log = logging.getLogger("betimes")

MAX_PER_TASK = 4
MAX_PER_WORKER = 8
LONG_RUN_SECONDS = 10.0
MAX_WITH_LONG_RUNS = 32
"""A job that has run for long counts only towards this limit, so that one which never ends keeps no
other suspect waiting.
"""

START_BACKOFF_SECONDS = 5.0


class Isolation:
    """Each such job gets a child process to itself, and uses one of its task's ordinary places.

    In an embedded worker, a job may need what the host application has set up. So it first runs
    in the host, as the only suspect, and goes to a process only if the host crashes twice more.
    """

    def __init__(self, new_child: Callable[[], ChildProcess], *, is_embedded: bool) -> None:
        self.held: dict[Claim, float] = {}
        """With the monotonic time of each claim. Kept by the claim loop."""
        self._new_child = new_child
        self._limit = 1 if is_embedded else MAX_WITH_LONG_RUNS
        self._crashes = 2 * CRASHES_BEFORE_ISOLATION if is_embedded else 0
        self._idle: list[ChildProcess] = []
        self._busy: list[ChildProcess] = []
        self._retry_at = 0.0

    def room(self, task: str) -> int:
        """How many more of a task's isolated jobs may be claimed."""
        if (now := time.monotonic()) < self._retry_at:
            return 0
        recent = [claim.task for claim, at in self.held.items() if now - at < LONG_RUN_SECONDS]
        return min(
            self._limit - len(self.held),
            MAX_PER_WORKER - len(recent),
            MAX_PER_TASK - recent.count(task),
        )

    def needs_process(self, claim: Claim) -> bool:
        return claim.interruptions >= self._crashes

    @contextmanager
    def child(self) -> Iterator[ChildProcess | None]:
        """A process that is ready, or None if none can be started."""
        try:
            child = self._idle.pop()
        except IndexError:
            child = self._new_child()
        self._busy.append(child)
        try:
            yield child if child.is_ready or self._start(child) else None
        finally:
            self._idle.append(child)
            self._busy.remove(child)

    def end_idle(self) -> None:
        """From the claim loop. No process is in use while no job is held."""
        if self._idle and not self.held:
            idle, self._idle = self._idle, []
            threading.Thread(target=_end, args=(idle,), daemon=True).start()

    def interrupt(self) -> None:
        for child in (*self._busy, *self._idle):
            child.interrupt()

    def join(self, deadline: float) -> None:
        while self._busy and time.monotonic() < deadline:
            time.sleep(0.005)
        _end(self._idle)

    def _start(self, child: ChildProcess) -> bool:
        try:
            child.start()
        except Unstarted:
            return False
        except Exception as error:
            self._retry_at = time.monotonic() + START_BACKOFF_SECONDS
            log.error("jobs that were in a crash wait for a process: %s", describe(error))
            return False
        return True


def _end(children: list[ChildProcess]) -> None:
    while children:
        children.pop().end()
