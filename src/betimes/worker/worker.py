"""The owner of a worker's threads: it starts them, hears of their errors, and stops them."""

import logging
import threading
import time
from collections.abc import Callable, Collection
from contextlib import ExitStack, suppress
from functools import partial

from betimes.app import App
from betimes.model.clock import SECOND
from betimes.model.errors import StoreError
from betimes.model.pool_limits import PoolLimits
from betimes.monitor.pulse import Pulse
from betimes.operations.holds import extend_to_aliases
from betimes.pipeline.runtime.loops import Loop
from betimes.worker.backends import Backends
from betimes.worker.claim_loop import ClaimLoop
from betimes.worker.lease import Lease
from betimes.worker.maintenance import periodic
from betimes.worker.maintenance.cron import CronScheduler
from betimes.worker.maintenance.periodic import OutageLog, Periodic
from betimes.worker.status import StatusReporter

log = logging.getLogger("betimes")

DEFAULT_LEASE = 10.0
DRAINED_GRACE = 30.0
"""For stages' clean-up, when no job is left."""


class Worker:
    """Runs an app's jobs, and webhooks, until it is stopped."""

    def __init__(
        self,
        app: App,
        *,
        lease: float = DEFAULT_LEASE,
        prints: bool = False,
        only: Collection[str] = (),
        drains: bool = False,
        pulse: Pulse | None = None,
        loop: Loop | None = None,
        limits: PoolLimits | None = None,
    ) -> None:
        """`only` names the tasks to run. With `drains`, it stops when none has a job due."""
        self._store = app.client.store
        self._backends = Backends(
            app, only, prints, limits or PoolLimits(), loop, self._wake, self._crash
        )
        self._pulse = pulse or Pulse(lease)
        self._cron = CronScheduler(app.client, self._backends.tasks)
        self._has_deployed = False
        self._drains = drains
        self._trouble = OutageLog("claiming")
        self._lease = Lease(self._store, lease, sorted(self._backends.serves), self._wake)
        # A bare lock, because a signal handler and a hot path both ring it.
        self._bell = threading.Lock()
        self._stop_by: float | None = None
        self._error: BaseException | None = None

    def run(self, ready: Callable[[], None] = lambda: None) -> None:
        """Block until `stop`. An outage of the store is waited out; an error of ours is raised.

        `ready` is called before the first claim, once the store has this worker and its schedules.
        """
        with ExitStack() as stack:
            stack.callback(self._backends.close)
            stack.callback(self._leave)
            steps: dict[str, Callable[[], float]] = {
                "heartbeat": self._beat,
                "pruning": partial(periodic.prune, self._store),
                "watching": partial(periodic.warn_of_unserved, self._store, self._lease, set()),
            }
            if self._cron.has_schedules:
                steps["cron"] = self._tick
            for name, step in steps.items():
                stack.callback(Periodic(name, step, self._crash).stop)
            claim_loop = ClaimLoop(
                self._store, self._lease, self._backends, self._wake, self._crash
            )
            stack.callback(claim_loop.close)
            reporter = StatusReporter(
                self._store, self._lease, self._backends, claim_loop.runners.open, self._pulse
            )
            stack.callback(_once_more, reporter.step)
            stack.callback(Periodic("reporting", reporter.step, self._crash).stop)
            stack.callback(Periodic("reconciling", claim_loop.lost_outcomes.look, self._crash).stop)
            dispatch = partial(self._dispatch, claim_loop)
            try:
                while self._stop_by is None and not (self._has_deployed and self._lease.worker):
                    self._step(self._deploy)
                ready()
                while self._stop_by is None:
                    self._step(dispatch)
            finally:
                claim_loop.stop_claiming()
            while not claim_loop.is_finished and time.monotonic() < self._stop_by:
                self._step(dispatch)
            with suppress(StoreError):
                claim_loop.complete_all()

    def stop(self, grace: float) -> None:
        """Start no more jobs, and give the running ones `grace` seconds. Safe in a signal handler.

        Threads cannot be stopped, so end the process once `run` has returned.
        """
        self._stop_by = min(time.monotonic() + grace, self._stop_by or float("inf"))
        self._wake()

    def _step(self, work: Callable[[], float]) -> None:
        try:
            pause = work()
            # Without its lease a step does not try the store, so it proves nothing.
            if self._lease.covers(self._lease.worker):
                self._trouble.over()
                self._pulse.beat()
        except StoreError as error:
            time.sleep(self._trouble.met(error))
            pause = 0
        self._bell.acquire(timeout=max(pause, 0))
        if self._error is not None:
            raise self._error

    def _deploy(self) -> float:
        """A claim before this could take a tick that no longer should run."""
        if not self._has_deployed:
            extend_to_aliases(self._store, self._backends.tasks)
            self._cron.deploy()
            self._cron.step()
            self._has_deployed = True
        return 0 if self._lease.worker else self._lease.interval

    def _dispatch(self, claim_loop: ClaimLoop) -> float:
        pause = claim_loop.step()
        if self._drains and self._stop_by is None and self._is_drained(claim_loop):
            self.stop(DRAINED_GRACE)
        return pause

    def _is_drained(self, claim_loop: ClaimLoop) -> bool:
        if not self._lease.has_watched or not claim_loop.has_nothing_due():
            return False
        self._cron.step()
        return claim_loop.has_nothing_due()

    def _tick(self) -> float:
        if not self._has_deployed:
            return 0.05
        again_at = self._cron.step()
        left = SECOND if again_at is None else again_at - self._store.clock.now()
        return min(max(left / SECOND, 0), 0.5)

    def _beat(self) -> float:
        self._lease.renew()
        return self._lease.interval

    def _leave(self) -> None:
        try:
            if held := self._lease.release():
                log.warning("%d jobs did not finish in time; they will run again", held)
            if self._cron.has_schedules:
                self._cron.withdraw_unserved()
        except StoreError as error:
            log.error("could not hand back this worker's jobs; another worker will: %s", error)

    def _wake(self) -> None:
        if self._bell.locked():
            with suppress(RuntimeError):
                self._bell.release()

    def _crash(self, error: BaseException) -> None:
        self._error = self._error or error
        self._wake()


def _once_more(step: Callable[[], float]) -> None:
    with suppress(StoreError):
        step()
