"""The owner of a worker's threads: it starts them, hears of their errors, and stops them."""

import logging
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import partial

from betimes.app import App
from betimes.errors import StoreError
from betimes.worker import chores
from betimes.worker.chores import Chore, Trouble
from betimes.worker.dispatch import Dispatcher
from betimes.worker.handlers import Handlers
from betimes.worker.lease import Lease

log = logging.getLogger("betimes")

DEFAULT_LEASE = 10.0


class Worker:
    """Runs an app's jobs, and webhooks, until it is stopped."""

    def __init__(self, app: App, *, lease: float = DEFAULT_LEASE, prints: bool = False) -> None:
        self._store = app.client.store
        self._handlers = Handlers(app, prints, self._crash)
        self._lease = Lease(self._store, lease, sorted(self._handlers.serves), self._wake)
        # A bare lock, because a signal handler and a hot path both ring it.
        self._bell = threading.Lock()
        self._stop_by: float | None = None
        self._error: BaseException | None = None

    def run(self) -> None:
        """Block until `stop`. An outage of the store is waited out; an error of ours is raised."""
        with ExitStack() as stack:
            stack.callback(self._handlers.close)
            stack.callback(self._leave)
            steps: dict[str, Callable[[], float]] = {
                "heartbeat": self._beat,
                "pruning": partial(chores.prune, self._store),
                "watching": partial(chores.warn_of_unserved, self._store, self._lease, set()),
            }
            for name, step in steps.items():
                stack.callback(Chore(name, step, self._crash).stop)
            dispatcher = Dispatcher(
                self._store, self._lease, self._handlers, self._wake, self._crash
            )
            stack.callback(dispatcher.close)
            trouble = Trouble("claiming")
            try:
                while self._stop_by is None:
                    self._step(dispatcher, trouble)
            finally:
                dispatcher.stop_claiming()
            while not dispatcher.is_finished and time.monotonic() < self._stop_by:
                self._step(dispatcher, trouble)
            with suppress(StoreError):
                dispatcher.settle_all()

    def stop(self, grace: float) -> None:
        """Start no more jobs, and give the running ones `grace` seconds. Safe in a signal handler.

        Threads cannot be stopped, so end the process once `run` has returned.
        """
        self._stop_by = min(time.monotonic() + grace, self._stop_by or float("inf"))
        self._wake()

    def _step(self, dispatcher: Dispatcher, trouble: Trouble) -> None:
        try:
            pause = dispatcher.step()
            # Without its lease a step does not try the store, so it proves nothing.
            if self._lease.covers(self._lease.worker):
                trouble.over()
        except StoreError as error:
            time.sleep(trouble.met(error))
            pause = 0
        self._bell.acquire(timeout=max(pause, 0))
        if self._error is not None:
            raise self._error

    def _beat(self) -> float:
        self._lease.renew()
        return self._lease.interval

    def _leave(self) -> None:
        try:
            if held := self._lease.release():
                log.warning("%d jobs did not finish in time; they will run again", held)
        except StoreError as error:
            log.error("could not hand back this worker's jobs; another worker will: %s", error)

    def _wake(self) -> None:
        if self._bell.locked():
            with suppress(RuntimeError):
                self._bell.release()

    def _crash(self, error: BaseException) -> None:
        self._error = self._error or error
        self._wake()
