"""The claim loop: claim what is nearly due, feed it to its stage, and record the outcomes."""

import logging
import time
from collections import deque
from collections.abc import Callable
from itertools import groupby
from operator import itemgetter

from betimes.clock import MILLISECOND, SECOND
from betimes.pipeline import CoroutinePool, Pool, Stage, ThreadPool
from betimes.pipeline.stage import Report, withdraw
from betimes.store import Outcome, Store, Want, queues
from betimes.worker.attempt import Attempts
from betimes.worker.feeder import LEAD, MOST_CLAIMS, PATIENCE, WINDOW, Feeder
from betimes.worker.handlers import Handlers
from betimes.worker.journal import Journal
from betimes.worker.lease import Lease
from betimes.worker.timers import Timers

log = logging.getLogger("betimes")

POLL = 250 * MILLISECOND
"""The longest sleep. It bounds lateness when a wake-up is lost or the wall clock steps."""

GATHER = 0.005
"""How long an outcome may wait for others to share its transaction."""

QUEUES_PER_CLAIM = 50
MOST_ORIGINS = 500
IDLE_ORIGIN = 10.0


class Dispatcher:
    """Used from one thread, which calls `step` again when woken or after the time it returns."""

    def __init__(
        self,
        store: Store,
        lease: Lease,
        handlers: Handlers,
        wake: Callable[[], None],
        report: Report,
    ) -> None:
        self._store = store
        self._lease = lease
        self._handlers = handlers
        self._wake = wake
        self._report = report
        self._timers = Timers(store.clock.now, report)
        self._journal = Journal()
        self._feeders: dict[str, Feeder] = {}
        self._origins: dict[str, Feeder] = {}
        self._ended: deque[tuple[Feeder, Outcome]] = deque()
        self._unsettled: list[Outcome] = []
        self._settle_at = 0.0
        self._is_stopping = False

    @property
    def unfinished(self) -> int:
        return sum(feeder.held for feeder in self._feeders.values()) + len(self._unsettled)

    def step(self) -> float:
        self._collect()
        pause = POLL if self._is_stopping else self._claim()
        if self._unsettled and time.monotonic() >= self._settle_at:
            self._settle()
        self._journal.flush()
        if any(feeder.held for feeder in self._feeders.values()):
            pause = min(pause, PATIENCE // 2)
        return min(pause / SECOND, GATHER) if self._unsettled or self._ended else pause / SECOND

    def stop_claiming(self) -> None:
        """From now on, only finish the jobs that have started, and hand back the rest."""
        self._is_stopping = True
        self._timers.stop()

    def settle_all(self) -> None:
        self._collect()
        if self._unsettled:
            self._settle()

    def close(self) -> None:
        self._journal.flush(is_last=True)
        for feeder in self._feeders.values():
            withdraw(feeder.pool)
            feeder.close()

    def _collect(self) -> None:
        now = self._store.clock.now()
        if not self._unsettled:
            self._settle_at = time.monotonic() + GATHER
        ended = [self._ended.popleft() for _ in range(len(self._ended))]
        for feeder in self._feeders.values():
            if feeder.held:
                claims = withdraw(feeder.pool) if self._is_stopping else feeder.overdue(now)
                ended += [(feeder, Outcome(claim, "unstarted")) for claim in claims]
        for feeder, group in groupby(ended, itemgetter(0)):
            outcomes = [outcome for _, outcome in group]
            feeder.collected(outcomes)
            self._unsettled += outcomes
        # Jobs that are handed back go first, or later ones would be claimed ahead of them.
        if len(self._unsettled) >= MOST_CLAIMS // 4 or any(
            outcome.kind == "unstarted" for outcome in self._unsettled
        ):
            self._settle()

    def _settle(self) -> None:
        outcomes = self._unsettled
        stale = len(outcomes) - self._store.settle(outcomes)
        self._unsettled = []
        self._journal.record(outcomes)
        if stale:
            log.warning("%d outcomes were discarded: their jobs had gone to other workers", stale)

    def _claim(self) -> int:
        """Claim one round of jobs, and return the microseconds until the next round."""
        self._close_idle_origins(IDLE_ORIGIN)
        worker = self._lease.worker
        if not self._lease.covers(worker):
            return POLL
        clock = self._store.clock
        heads = self._store.heads(clock.now() + POLL + LEAD)
        now = clock.now()
        pause = POLL
        wants: list[Want] = []
        for feeder in self._feeders.values():
            feeder.is_starved = False
        for queue, head in sorted(heads.items(), key=itemgetter(1)):
            if not queues.is_served(queue, self._handlers.serves):
                continue
            if head > now + LEAD or len(wants) == QUEUES_PER_CLAIM:
                pause = min(pause, head - now - LEAD)
                break
            if found := self._feeder(queue):
                found.is_starved = True
                if want := found.want(head, now, self._timers.held[found.pool]):
                    wants.append(want)
                elif head > now:
                    pause = min(pause, head - now)
        if not wants:
            # A job that ended before its feeder was marked as starved has woken nobody.
            return 0 if any(feeder.is_starved for feeder, _ in list(self._ended)) else pause
        self._feed(worker, wants, now + WINDOW)
        return 0

    def _feed(self, worker: int, wants: list[Want], until: int) -> None:
        if any(want.queue in self._origins for want in wants):
            self._handlers.refresh()
        # One round stays short however many queues have a backlog, or timers would wait on it.
        share = MOST_CLAIMS // len(wants)
        wants = [Want(want.queue, min(want.limit, share), want.ahead) for want in wants]
        for want, claims in zip(wants, self._store.claim(worker, wants, until), strict=True):
            feeder = self._feeders[want.queue]
            feeder.took(claims)
            now = self._store.clock.now()
            due = [claim for claim in claims if claim.run_at <= now]
            if len(due) < len(claims):
                self._timers.hold([claim for claim in claims if claim.run_at > now], feeder.pool)
            if due:
                feeder.pool.put(due)

    def _feeder(self, queue: str) -> Feeder | None:
        if feeder := self._feeders.get(queue):
            return feeder
        if queue not in self._handlers.serves and len(self._origins) >= MOST_ORIGINS:
            self._close_idle_origins(0)
            if len(self._origins) >= MOST_ORIGINS:
                return None
        return self._open(queue)

    def _open(self, queue: str) -> Feeder:
        handler = self._handlers.open(queue)
        attempts = Attempts(handler.call, handler.backoff, self._lease, self._store.clock)
        ended, wake = self._ended, self._wake

        def emit(outcome: Outcome) -> None:
            ended.append((feeder, outcome))
            if feeder.is_starved or (len(ended) == 1 and not self._unsettled):
                wake()

        pool: Pool
        if handler.loop is None:
            pool = ThreadPool(Stage(queue, attempts.run, handler.workers), emit, self._report)
        else:
            stage = Stage(queue, attempts.arun, handler.workers)
            pool = CoroutinePool(stage, emit, self._report, handler.loop)
        feeder = self._feeders[queue] = Feeder(queue, pool, handler.workers, handler.close)
        if handler.close is not None:
            self._origins[queue] = feeder
        return feeder

    def _close_idle_origins(self, idle: float) -> None:
        before = time.monotonic() - idle
        for queue, feeder in list(self._origins.items()):
            if not feeder.held and not feeder.is_starved and feeder.active_at <= before:
                del self._origins[queue], self._feeders[queue]
                feeder.close()
