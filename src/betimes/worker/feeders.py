"""The queues that are open in this worker: opening them, and closing idle and broken ones."""

import logging
import time
from collections.abc import Callable

from betimes.clock import Clock
from betimes.errors import StoreError
from betimes.pipeline.bells import ThreadBell, drive
from betimes.store import queues
from betimes.worker.attempt import describe
from betimes.worker.feeder import Feeder
from betimes.worker.handlers import Handlers
from betimes.worker.lease import Lease

log = logging.getLogger("betimes")

MOST_PASSING = 500
"""How many queues that come and go, such as webhooks' origins, are open at once."""

IDLE = 10.0
LONGEST_REST = 30.0


class Feeders:
    def __init__(
        self, handlers: Handlers, lease: Lease, clock: Clock, wake: Callable[[], None]
    ) -> None:
        self.open: dict[str, Feeder] = {}
        self._handlers = handlers
        self._shared = (lease, clock, wake)
        self._closing: list[Feeder] = []
        self._rests: dict[str, tuple[float, float]] = {}
        """For a queue whose stages broke: when to open it again, and the length of that rest."""
        self._is_full = False
        """Whether this round has already found no room, so that it need not look again."""
        for queue in handlers.slow_starters():
            self.get(queue)

    def get(self, queue: str) -> Feeder | None:
        if feeder := self.open.get(queue):
            return feeder
        if time.monotonic() < self._rests.get(queue, (0, 0))[0]:
            return None
        if queues.is_webhook(queue) and not self._make_room():
            return None
        try:
            feeder = self.open[queue] = Feeder(self._handlers.open(queue), *self._shared)
        except StoreError:
            raise
        except Exception as error:
            self._rest(queue, error)
        return feeder

    def tidy(self, idle: float = IDLE) -> None:
        """Call at the start of each round."""
        self._is_full = False
        before = time.monotonic() - idle
        for queue, feeder in list(self.open.items()):
            if feeder.held:
                continue
            if feeder.run.error is not None:
                self._rest(queue, feeder.run.error)
            elif queue in self._handlers.standing or feeder.is_starved or feeder.active_at > before:
                continue
            feeder.run.stop()
            self._closing.append(self.open.pop(queue))
        for feeder in [feeder for feeder in self._closing if feeder.run.has_ended()]:
            self._closing.remove(feeder)
            _free(feeder)

    def close(self, timeout: float) -> None:
        """Give idle workers `timeout` to clean up, and leave the rest."""
        feeders = [*self.open.values(), *self._closing]
        for feeder in feeders:
            feeder.run.halt(patience=timeout)
        deadline = time.monotonic() + timeout
        for feeder in feeders:
            feeder.run.halt(patience=deadline - time.monotonic())
            _free(feeder)

    def _make_room(self) -> bool:
        if not self._is_full and not self._has_room():
            self.tidy(idle=0)
            self._is_full = not self._has_room()
        return not self._is_full

    def _has_room(self) -> bool:
        return len(self.open.keys() - self._handlers.standing) < MOST_PASSING

    def _rest(self, queue: str, error: BaseException) -> None:
        ended_at, last = self._rests.get(queue, (0, 0))
        is_again = time.monotonic() - ended_at < LONGEST_REST
        rest = min(max(2 * last * is_again, 0.5), LONGEST_REST)
        self._rests[queue] = (time.monotonic() + rest, rest)
        log.error(
            "the stages of %s cannot run, so its jobs wait; trying again in %g s: %s",
            queues.describe(queue),
            rest,
            describe(error),
        )


def _free(feeder: Feeder) -> None:
    drive(feeder.run.close(ThreadBell()))
    if feeder.handler.close is not None:
        feeder.handler.close()
