"""The queues that are open in this worker: opening them, and closing idle and broken ones."""

import logging
import time
from collections.abc import Callable

from betimes.execution.outcome import describe
from betimes.model.clock import Clock
from betimes.model.errors import StoreError
from betimes.pipeline.runtime.waiters import ThreadWaiter, drive
from betimes.store.rules import routes
from betimes.store.rules.routes import Route
from betimes.worker.lease import Lease
from betimes.worker.queue_runner import QueueRunner
from betimes.worker.stages import Handlers

log = logging.getLogger("betimes")

MAX_PASSING = 500
"""How many queues that come and go, such as webhooks' origins, are open at once."""

IDLE = 10.0
MAX_BACKOFF = 30.0


class QueueRunners:
    def __init__(
        self, handlers: Handlers, lease: Lease, clock: Clock, wake: Callable[[], None]
    ) -> None:
        self.open: dict[str, QueueRunner] = {}
        self._handlers = handlers
        self._shared = (lease, clock, wake)
        self._closing: list[QueueRunner] = []
        self._rests: dict[str, tuple[float, float]] = {}
        """For a queue whose stages broke: when to open it again, and the length of that rest."""
        self._is_full = False
        """Whether this round has already found no room, so that it need not look again."""
        for queue in handlers.slow_starters():
            self.get(queue)

    def get(self, queue: str) -> QueueRunner | None:
        if runner := self.open.get(queue):
            return runner
        if time.monotonic() < self._rests.get(queue, (0, 0))[0]:
            return None
        if Route.of(queue).is_webhook and not self._make_room():
            return None
        try:
            runner = self.open[queue] = QueueRunner(self._handlers.open(queue), *self._shared)
        except StoreError:
            raise
        except Exception as error:
            self._rest(queue, error)
        return runner

    def tidy(self, idle: float = IDLE) -> None:
        """Call at the start of each round."""
        self._is_full = False
        before = time.monotonic() - idle
        for queue, runner in list(self.open.items()):
            if runner.held:
                continue
            if runner.run.error is not None:
                self._rest(queue, runner.run.error)
            elif queue in self._handlers.standing or runner.is_starved or runner.active_at > before:
                continue
            runner.run.stop()
            self._closing.append(self.open.pop(queue))
        for runner in [runner for runner in self._closing if runner.run.has_ended()]:
            self._closing.remove(runner)
            _free(runner)

    def close(self, timeout: float) -> None:
        """Give idle workers `timeout` to clean up, and leave the rest."""
        runners = [*self.open.values(), *self._closing]
        for runner in runners:
            runner.run.halt(patience=timeout)
        deadline = time.monotonic() + timeout
        for runner in runners:
            runner.run.halt(patience=deadline - time.monotonic())
            _free(runner)

    def _make_room(self) -> bool:
        if not self._is_full and not self._has_room():
            self.tidy(idle=0)
            self._is_full = not self._has_room()
        return not self._is_full

    def _has_room(self) -> bool:
        return len(self.open.keys() - self._handlers.standing) < MAX_PASSING

    def _rest(self, queue: str, error: BaseException) -> None:
        ended_at, last = self._rests.get(queue, (0, 0))
        is_again = time.monotonic() - ended_at < MAX_BACKOFF
        rest = min(max(2 * last * is_again, 0.5), MAX_BACKOFF)
        self._rests[queue] = (time.monotonic() + rest, rest)
        log.error(
            "the stages of %s cannot run, so its jobs wait; trying again in %g s: %s",
            routes.describe(queue),
            rest,
            describe(error),
        )


def _free(runner: QueueRunner) -> None:
    drive(runner.run.close(ThreadWaiter()))
    if runner.handler.close is not None:
        runner.handler.close()
