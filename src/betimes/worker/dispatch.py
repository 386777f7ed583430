"""The claim loop: claim what is nearly due, feed it to its stage, and record the outcomes."""

import logging
import time
from collections.abc import Callable
from operator import itemgetter

from betimes.clock import MILLISECOND, SECOND
from betimes.store import Outcome, Store, Want, queues
from betimes.worker.feeder import LEAD, MOST_CLAIMS, PATIENCE, WINDOW
from betimes.worker.feeders import Feeders
from betimes.worker.handlers import Handlers
from betimes.worker.journal import Journal
from betimes.worker.lease import Lease
from betimes.worker.timers import Timers

log = logging.getLogger("betimes")

POLL = 250 * MILLISECOND
"""The longest sleep. It bounds lateness when a wake-up is lost or the wall clock steps."""

GATHER = 5 * MILLISECOND
"""How long an outcome may wait for others to share its transaction."""

CONTENDED = 2 * MILLISECOND
"""The rest after a claim that got nothing, because others had the jobs locked."""

QUEUES_PER_CLAIM = 50
CLEAN_UP = 1.0


class Dispatcher:
    """Used from one thread, which calls `step` again when woken or after the time it returns."""

    def __init__(
        self,
        store: Store,
        lease: Lease,
        handlers: Handlers,
        wake: Callable[[], None],
        report: Callable[[BaseException], None],
    ) -> None:
        self._store = store
        self._lease = lease
        self._handlers = handlers
        self._feeders = Feeders(handlers, lease, store.clock, wake)
        self._timers = Timers(store.clock.now, report)
        self._journal = Journal()
        self._unsettled: list[Outcome] = []
        self._settle_at = 0.0
        self._is_stopping = False

    @property
    def is_finished(self) -> bool:
        """After `stop_claiming`: whether every job is recorded and every stage has cleaned up."""
        feeders = self._feeders.open.values()
        return not self._unsettled and all(f.run.has_ended() and not f.held for f in feeders)

    def step(self) -> float:
        self._collect()
        pause = 10 * MILLISECOND if self._is_stopping else self._claim()
        if self._unsettled and time.monotonic() >= self._settle_at:
            self._settle()
        self._journal.flush()
        for feeder in self._feeders.open.values():
            feeder.is_watched = bool(self._unsettled)
            if feeder.ended and feeder.is_starved:
                return 0
            if feeder.ended or self._unsettled:
                pause = min(pause, GATHER)
            elif feeder.held or feeder.is_starved:
                pause = min(pause, PATIENCE // 2)
        return min(pause, GATHER if self._unsettled else POLL) / SECOND

    def stop_claiming(self) -> None:
        """From now on, only finish the jobs that have started, and hand back the rest."""
        self._is_stopping = True
        self._timers.stop()
        self._gather()
        for feeder in self._feeders.open.values():
            feeder.run.stop()

    def settle_all(self) -> None:
        self._gather()
        if self._unsettled:
            self._settle()

    def close(self) -> None:
        self._journal.flush(is_last=True)
        self._feeders.close(CLEAN_UP)

    def _gather(self) -> bool:
        """Collect outcomes, and return whether any job is being handed back."""
        now = self._store.clock.now()
        if not self._unsettled:
            self._settle_at = time.monotonic() + GATHER / SECOND
        hands_back = False
        for feeder in self._feeders.open.values():
            if feeder.held and (outcomes := feeder.collect(now, is_stopping=self._is_stopping)):
                self._unsettled += outcomes
                hands_back = hands_back or outcomes[-1].kind == "unstarted"
        return hands_back

    def _collect(self) -> None:
        # Jobs that are handed back go first, or later ones would be claimed ahead of them.
        if self._gather() or len(self._unsettled) >= MOST_CLAIMS // 4:
            self._settle()

    def _settle(self) -> None:
        outcomes = self._unsettled
        stale = len(outcomes) - self._store.settle(outcomes)
        self._unsettled = []
        self._journal.record(outcomes)
        if stale:
            log.warning("%d outcomes were discarded: their claims no longer stood", stale)

    def _claim(self) -> int:
        """Claim one round of jobs, and return the microseconds until the next round."""
        self._feeders.tidy()
        worker = self._lease.worker
        if not self._lease.covers(worker):
            return POLL
        clock = self._store.clock
        heads = self._store.heads(clock.now() + POLL + LEAD)
        now = clock.now()
        pause = POLL
        wants: list[Want] = []
        for feeder in self._feeders.open.values():
            feeder.is_starved = False
        for queue, head in sorted(heads.items(), key=itemgetter(1)):
            if not queues.is_served(queue, self._handlers.serves):
                continue
            if head > now + LEAD or len(wants) == QUEUES_PER_CLAIM:
                pause = min(pause, head - now - LEAD)
                break
            if found := self._feeders.get(queue):
                found.is_starved = True
                if want := found.want(head, now, self._timers.held[found]):
                    wants.append(want)
                elif head > now:
                    pause = min(pause, head - now)
        if not wants:
            return pause
        return 0 if self._feed(worker, wants, now + WINDOW) else min(pause, CONTENDED)

    def _feed(self, worker: int, wants: list[Want], until: int) -> bool:
        if any(want.queue.startswith((queues.URL, queues.FORWARD)) for want in wants):
            self._handlers.refresh()
        # One round stays short however many queues have a backlog, or timers would wait on it.
        share = MOST_CLAIMS // len(wants)
        wants = [Want(want.queue, min(want.limit, share), want.ahead) for want in wants]
        taken = self._store.claim(worker, wants, until)
        for want, claims in zip(wants, taken, strict=True):
            feeder = self._feeders.open[want.queue]
            feeder.took(claims)
            now = self._store.clock.now()
            if ahead := [claim for claim in claims if claim.run_at > now]:
                self._timers.hold(ahead, feeder)
                claims = [claim for claim in claims if claim.run_at <= now]
            feeder.put(claims)
        return any(taken)
