"""The queues that are open in this worker: opening them, and closing idle and broken ones."""

import logging
import time
from collections.abc import Callable
from functools import partial

from betimes.execution.outcome import describe
from betimes.model.clock import Clock
from betimes.model.errors import StoreError
from betimes.store.rules import routes
from betimes.store.rules.routes import Route
from betimes.tasks.task import PipelineTask
from betimes.worker.backends import Backends
from betimes.worker.lease import Lease
from betimes.worker.pipeline_queue import PipelineQueue
from betimes.worker.queue_runner import QueueRunner

log = logging.getLogger("betimes")

MAX_ORIGINS = 500
"""How many webhook origins are open at once."""

ORIGIN_IDLE_SECONDS = 10.0
MAX_BACKOFF_SECONDS = 30.0


class QueueRunners:
    def __init__(
        self, backends: Backends, lease: Lease, clock: Clock, wake: Callable[[], None]
    ) -> None:
        self.open: dict[str, QueueRunner] = {}
        self.active: dict[str, QueueRunner] = {}
        """Those that each round must visit, so that idle tasks cost it nothing."""
        self._backends = backends
        self._new_runner = partial(QueueRunner, clock, lease.covers, wake)
        self._origins = 0
        self._closing: list[QueueRunner] = []
        self._backoffs: dict[str, tuple[float, float]] = {}
        """For a queue that has broken: when to open it again, and the length of that wait."""
        self._is_full = False
        """Whether this round has already found no room, so that it need not look again."""
        # A pipeline's processes and setups take a while, so they open before any job is due.
        for task in backends.tasks:
            if isinstance(task, PipelineTask):
                self.get(task.target.queue)

    def get(self, queue: str) -> QueueRunner | None:
        """The runner that takes a queue's jobs, unless there can be none for now."""
        home = self._backends.homes.get(queue, queue)
        if runner := self.open.get(home) or self._open(home):
            self.active[home] = runner
        return runner

    def tidy(self, idle_seconds: float = ORIGIN_IDLE_SECONDS) -> None:
        """Call at the start of each round."""
        self._is_full = False
        before = time.monotonic() - idle_seconds
        for queue, runner in list(self.active.items()):
            if runner.held:
                continue
            if runner.queue.error is not None:
                self._back_off(queue, runner.queue.error)
                self._close(queue)
            elif runner.has_backlog or isinstance(runner.queue, PipelineQueue):
                continue
            elif not Route.of(queue).is_webhook:
                del self.active[queue]
            elif max(runner.claimed_at, runner.ended_at) <= before:
                self._close(queue)
        for runner in [runner for runner in self._closing if runner.queue.has_ended]:
            self._closing.remove(runner)
            runner.queue.interrupt()
            runner.queue.close(time.monotonic())

    def stop(self) -> None:
        """No more jobs will be put."""
        for runner in self.open.values():
            runner.queue.stop()
        for pool in self._backends.shared_pools:
            pool.close()

    def close(self, timeout: float) -> None:
        """Interrupt all that can be, and wait up to `timeout` for it to end."""
        runners, backends = [*self.open.values(), *self._closing], self._backends
        deadline = time.monotonic() + timeout
        for runner in runners:
            runner.executor.is_interrupted = True
            runner.queue.interrupt()
        backends.isolation.interrupt()
        for pool in backends.shared_pools:
            pool.interrupt()
        for runner in runners:
            runner.queue.close(deadline)
        for pool in backends.shared_pools:
            pool.join(deadline)
        backends.isolation.join(deadline)

    def _open(self, queue: str) -> QueueRunner | None:
        if time.monotonic() < self._backoffs.get(queue, (0, 0))[0]:
            return None
        if (is_webhook := Route.of(queue).is_webhook) and not self._make_room():
            return None
        try:
            runner = self.open[queue] = self._new_runner(*self._backends.of(queue))
        except StoreError:
            raise
        except Exception as error:
            self._back_off(queue, error)
            return None
        self._origins += is_webhook
        return runner

    def _close(self, queue: str) -> None:
        del self.active[queue]
        self._origins -= Route.of(queue).is_webhook
        self._closing.append(runner := self.open.pop(queue))
        runner.queue.stop()

    def _make_room(self) -> bool:
        if not self._is_full and self._origins >= MAX_ORIGINS:
            self.tidy(idle_seconds=0)
            self._is_full = self._origins >= MAX_ORIGINS
        return not self._is_full

    def _back_off(self, queue: str, error: BaseException) -> None:
        ended_at, last = self._backoffs.get(queue, (0, 0))
        is_again = time.monotonic() - ended_at < MAX_BACKOFF_SECONDS
        seconds = min(max(2 * last * is_again, 0.5), MAX_BACKOFF_SECONDS)
        self._backoffs[queue] = (time.monotonic() + seconds, seconds)
        log.error(
            "%s cannot run, so its jobs wait; trying again in %g s: %s",
            routes.describe(queue),
            seconds,
            describe(error),
        )
