"""Outcomes on their way to the store. None is dropped until the store has taken it."""

import logging
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor

from betimes.model.clock import MILLISECOND, SECOND
from betimes.store import Claim, Outcome, Store, completion
from betimes.worker.job_log import JobLog

log = logging.getLogger("betimes")

MAX_OUTCOME_WAIT = 5 * MILLISECOND
"""How long an outcome may wait for others to share its transaction."""

MANY = 375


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
        self._under_way: tuple[list[Outcome], Future[int]] | None = None

    @property
    def is_idle(self) -> bool:
        return not self._waiting and self._under_way is None

    def claims(self) -> list[Claim]:
        """Those whose outcomes have yet to be recorded."""
        under_way = self._under_way[0] if self._under_way else []
        return [end.claim for end in self._waiting + under_way]

    def add(self, outcomes: Sequence[Outcome]) -> None:
        if not self._waiting:
            self._due_at = time.monotonic() + MAX_OUTCOME_WAIT / SECOND
        self._waiting += outcomes
        self._has_unstarted |= any(end.kind == "unstarted" for end in outcomes)
        self._has_lanes |= any(end.claim.lane is not None for end in outcomes)

    def before_claim(self) -> None:
        are_many = len(self._waiting) >= MANY
        # A job that is handed back goes first, or later ones would be claimed ahead of it.
        if are_many and not self._has_unstarted and not self._store.has_one_writer:
            # The database can record these and serve the next claim at the same time.
            self._finish()
            outcomes, self._waiting, self._has_lanes = self._waiting, [], False
            future = self._thread.submit(completion.complete, self._store, outcomes)
            future.add_done_callback(lambda _: self._wake())
            self._under_way = outcomes, future
        elif are_many or self._has_unstarted or self._has_lanes:
            self.complete()

    def after_claim(self) -> None:
        if self._waiting and time.monotonic() >= self._due_at:
            self.complete()
        elif self._under_way is not None and self._under_way[1].done():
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
        if self._under_way is not None:
            (outcomes, future), self._under_way = self._under_way, None
            try:
                self._note(outcomes, future.result())
            except BaseException:
                self._waiting += outcomes
                raise

    def _note(self, outcomes: Sequence[Outcome], stood: int) -> None:
        self._job_log.record(outcomes)
        if stale := len(outcomes) - stood:
            log.warning("%d outcomes were discarded: their claims no longer stood", stale)
