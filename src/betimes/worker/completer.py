"""Outcomes on their way to the store. None is dropped until the store has taken it."""

import logging
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from operator import attrgetter

from betimes.model.clock import MILLISECOND, SECOND
from betimes.store import Claim, Outcome, Store, completion
from betimes.worker.job_log import JobLog

log = logging.getLogger("betimes")

MAX_OUTCOME_WAIT = 5 * MILLISECOND
"""How long an outcome may wait for others to share its transaction."""

FULL_BATCH = 375
"""So many outcomes are recorded without waiting for more."""


class Completer:
    """Used from the claim loop's thread."""

    def __init__(self, store: Store, job_log: JobLog, wake: Callable[[], None]) -> None:
        self._wake = wake
        self._store = store
        self._job_log = job_log
        self._waiting: list[Outcome] = []
        self._due_at = 0.0
        self._has_unstarted = self._has_lanes = False
        self._thread = ThreadPoolExecutor(1, "betimes-completer")
        self._in_flight: tuple[list[Outcome], Future[int]] | None = None

    @property
    def is_idle(self) -> bool:
        return not self._waiting and self._in_flight is None

    def claims(self) -> list[Claim]:
        """The claims whose outcomes have yet to be recorded."""
        in_flight = self._in_flight[0] if self._in_flight else []
        return [each.claim for each in self._waiting + in_flight]

    def add(self, outcomes: Sequence[Outcome]) -> None:
        if not self._waiting:
            self._due_at = time.monotonic() + MAX_OUTCOME_WAIT / SECOND
        self._waiting += outcomes
        self._has_unstarted |= "unstarted" in map(attrgetter("kind"), outcomes)
        self._has_lanes |= any(map(attrgetter("claim.lane"), outcomes))

    def before_claim(self) -> None:
        is_full = len(self._waiting) >= FULL_BATCH
        # A job that is handed back must be in the store before the next claim, or later jobs would
        # overtake it. And a lane's next job cannot be claimed until this one's outcome is there.
        if is_full and not self._has_unstarted and not self._store.has_one_writer:
            # The database can record these and serve the next claim at the same time.
            self._finish()
            outcomes, self._waiting, self._has_lanes = self._waiting, [], False
            future = self._thread.submit(completion.complete, self._store, outcomes)
            future.add_done_callback(lambda _: self._wake())
            self._in_flight = outcomes, future
        elif is_full or self._has_unstarted or self._has_lanes:
            self.complete()

    def after_claim(self) -> None:
        if self._waiting and time.monotonic() >= self._due_at:
            self.complete()
        elif self._in_flight is not None and self._in_flight[1].done():
            self._finish()

    def complete(self) -> None:
        self._finish()
        if outcomes := self._waiting:
            self._note(outcomes, completion.complete(self._store, outcomes))
            self._waiting = []
            self._has_unstarted = self._has_lanes = False

    def close(self) -> None:
        self._thread.shutdown()

    def _finish(self) -> None:
        if self._in_flight is not None:
            (outcomes, future), self._in_flight = self._in_flight, None
            try:
                self._note(outcomes, future.result())
            except BaseException:
                self._waiting += outcomes
                raise

    def _note(self, outcomes: Sequence[Outcome], stood: int) -> None:
        self._job_log.record(outcomes)
        if stale := len(outcomes) - stood:
            log.warning("%d outcomes were discarded: their claims no longer stood", stale)
