"""The owner of a worker's threads: it starts them, hears of their errors, and stops them."""

import logging
import threading
import time
from collections.abc import Callable, Collection
from contextlib import ExitStack, suppress
from functools import partial
from types import FrameType

from betimes.app import App
from betimes.model.clock import SECOND
from betimes.model.errors import StoreError
from betimes.model.pool_limits import PoolLimits
from betimes.monitor.liveness import Liveness
from betimes.operations.holds import extend_to_aliases
from betimes.pipeline.runtime.loops import Loop
from betimes.pipeline.runtime.waiters import ThreadWaiter
from betimes.worker.backends import Backends
from betimes.worker.claim_loop import ClaimLoop
from betimes.worker.gil import WATCHER_INTERVALS_SECONDS, GilGuard
from betimes.worker.lease import Lease
from betimes.worker.maintenance.cron import CronScheduler
from betimes.worker.maintenance.periodic import OutageLog, Periodic
from betimes.worker.maintenance.pruner import prune
from betimes.worker.maintenance.unserved import warn_of_unserved
from betimes.worker.stacks import executor_calls
from betimes.worker.status import StatusReporter

log = logging.getLogger("betimes")

DEFAULT_LEASE_SECONDS = 10.0
DRAINED_GRACE_SECONDS = 30.0
"""How long pipelines' stages have to clean up, once `--drain` has found no job left."""


class Worker:
    """Runs an app's jobs, and webhooks, until it is stopped."""

    def __init__(
        self,
        app: App,
        *,
        lease: float = DEFAULT_LEASE_SECONDS,
        prints: bool = False,
        only: Collection[str] = (),
        drains: bool = False,
        liveness: Liveness | None = None,
        loop: Loop | None = None,
        limits: PoolLimits | None = None,
    ) -> None:
        """`only` names the tasks to run. With `drains`, it stops when none has a job due."""
        self._store = app.client.store
        # Unlike an Event, this is cheap to wake, and safe in a signal handler.
        self._waiter = ThreadWaiter()
        self._wake = self._waiter.wake
        self._backends = Backends(
            app, only, prints, limits or PoolLimits(), loop, self._wake, self._crash
        )
        self._liveness = liveness or Liveness(lease)
        self._cron = CronScheduler(app.client, self._backends.tasks)
        self._has_deployed = False
        self._drains = drains
        self._gil = GilGuard()
        self._outage = OutageLog("claiming")
        self._lease = Lease(self._store, lease, sorted(self._backends.serves), self._wake)
        self._stop_by: float | None = None
        self._error: BaseException | None = None

    def run(
        self,
        ready: Callable[[], None] = lambda: None,
        on_overrun: Callable[[], None] = lambda: None,
    ) -> None:
        """Block until `stop`. An outage of the store is waited out; an error of ours is raised.

        `ready` is called before the first claim, once the store has this worker and its schedules.
        `on_overrun` is called if jobs outlast the grace, before any of them is handed back.
        """
        with ExitStack() as stack:
            stack.callback(self._gil.close)
            stack.callback(self._backends.close)
            claim_loop = ClaimLoop(
                self._store, self._lease, self._backends, self._wake, self._crash
            )
            stack.callback(self._leave, claim_loop)
            self._start_threads(stack, claim_loop)
            try:
                has_finished = self._work(claim_loop, ready)
            finally:
                claim_loop.close()
            if not has_finished:
                on_overrun()
                # Threads cannot be stopped, so the lease is kept while any still runs a job.
                offloaded = executor_calls()
                stack.callback(self._wait_for_threads, claim_loop, offloaded)
                if offloaded or not claim_loop.is_finished:
                    log.warning("jobs on threads have outlasted the grace, and are left to finish")
                    finish = stack.pop_all().close
                    threading.Thread(target=finish, name="betimes-leaving", daemon=True).start()

    def stop(self, grace: float) -> None:
        """Start no more jobs, and give running ones `grace` seconds. Safe in a signal handler."""
        self._stop_by = min(time.monotonic() + grace, self._stop_by or float("inf"))
        self._wake()

    def _start_threads(self, stack: ExitStack, claim_loop: ClaimLoop) -> None:
        reporter = StatusReporter(
            self._store, self._lease, self._backends, claim_loop.runners.open, self._liveness
        )
        steps: list[tuple[str, Callable[[], float]]] = [
            ("heartbeat", self._renew_lease),
            *[("gil", partial(self._note_running, each)) for each in WATCHER_INTERVALS_SECONDS],
            ("pruning", partial(prune, self._store)),
            ("watching", partial(warn_of_unserved, self._store, self._lease, set())),
            ("reporting", reporter.step),
            ("reconciling", claim_loop.lost_outcomes.look),
            *[("cron", self._run_cron)] * self._cron.has_schedules,
        ]
        stack.callback(_once_more, reporter.step)
        for name, step in steps:
            stack.callback(Periodic(name, partial(self._gil.run, step), self._crash).stop)

    def _work(self, claim_loop: ClaimLoop, ready: Callable[[], None]) -> bool:
        """Until the grace ends. Returns whether every job has finished."""
        try:
            while self._stop_by is None and not (self._has_deployed and self._lease.worker):
                self._step(self._deploy)
            ready()
            dispatch = partial(self._dispatch, claim_loop)
            while self._stop_by is None:
                self._step(dispatch)
        finally:
            claim_loop.stop_claiming()
        while not claim_loop.is_finished:
            self._step(partial(self._wind_down, claim_loop))
            if time.monotonic() >= self._stop_by:
                break
        with suppress(StoreError):
            claim_loop.complete_all()
        return claim_loop.is_finished

    def _wind_down(self, claim_loop: ClaimLoop) -> float:
        self._lease.mark_stopping()
        return claim_loop.step()

    def _wait_for_threads(self, claim_loop: ClaimLoop, offloaded: set[FrameType]) -> None:
        # Any of these calls may be the `asyncio.to_thread` of a job that has been cancelled.
        while offloaded := offloaded & executor_calls():
            self._step(partial(self._wind_down, claim_loop))
        while not claim_loop.is_finished:
            self._step(claim_loop.hand_back_interrupted)

    def _step(self, work: Callable[[], float]) -> None:
        try:
            pause = self._gil.run(work)
            # Without the lease a step does not use the store, so it cannot show that it works.
            if self._lease.covers(self._lease.worker):
                self._outage.over()
                self._liveness.note_claiming()
        except StoreError as error:
            time.sleep(self._outage.met(error))
            pause = 0
        self._waiter.block(pause)
        if self._error is not None:
            raise self._error

    def _deploy(self) -> float:
        """Update holds and schedules. An earlier claim could run a removed schedule's job."""
        if not self._has_deployed:
            extend_to_aliases(self._store, self._backends.tasks)
            self._cron.deploy()
            self._cron.step()
            self._has_deployed = True
        return 0 if self._lease.worker else self._lease.interval

    def _dispatch(self, claim_loop: ClaimLoop) -> float:
        pause = claim_loop.step()
        if self._drains and self._stop_by is None and self._is_drained(claim_loop):
            self.stop(DRAINED_GRACE_SECONDS)
        return pause

    def _is_drained(self, claim_loop: ClaimLoop) -> bool:
        if not self._lease.has_checked_others or not claim_loop.has_nothing_due():
            return False
        self._cron.step()
        return claim_loop.has_nothing_due()

    def _run_cron(self) -> float:
        if not self._has_deployed:
            return 0.05
        again_at = self._cron.step()
        left = SECOND if again_at is None else again_at - self._store.clock.now()
        return min(max(left / SECOND, 0), 0.5)

    def _note_running(self, interval: float) -> float:
        self._liveness.note_running()
        return interval

    def _renew_lease(self) -> float:
        self._lease.renew()
        return self._lease.interval

    def _leave(self, claim_loop: ClaimLoop) -> None:
        if not all(runner.queue.has_ended for runner in claim_loop.runners.open.values()):
            return  # After an error. The jobs go back when the process or the lease ends.
        try:
            if held := self._lease.release():
                log.warning("%d jobs did not finish in time; they will run again", held)
            if self._cron.has_schedules:
                self._cron.withdraw_unserved()
        except StoreError as error:
            log.error("could not hand back this worker's jobs; another worker will: %s", error)

    def _crash(self, error: BaseException) -> None:
        self._error = self._error or error
        self._wake()


def _once_more(step: Callable[[], float]) -> None:
    with suppress(StoreError):
        step()
