"""One attempt at one job: the ticket that goes through its stages, and the outcome that results."""

import logging
import time
import traceback
from collections import Counter
from collections.abc import Callable
from functools import partial
from pathlib import Path

import msgspec

from betimes.execution.executor import stored
from betimes.model.clock import MILLISECOND, SECOND, Clock
from betimes.model.errors import StoreBusy
from betimes.model.job import Job
from betimes.model.retries import DEFAULT_BACKOFF, Backoff, Fail, Retry, doubling
from betimes.model.times import duration
from betimes.pipeline.runtime.tickets import Failure
from betimes.pipeline.signals import Verdict, WorkerLost
from betimes.store import Claim, NewJob, Outcome
from betimes.store.records import CRON_LANE
from betimes.tasks.cron import Schedule
from betimes.tasks.task import BaseTask

log = logging.getLogger("betimes")

MAX_ERROR = 8_000

EARLY = 700
"""Microseconds. Waking the timers' thread and then a worker seldom takes longer."""

FREE_RETRIES = 10
"""How often a job is retried after the store's trouble with no attempt spent, by one worker.

A job that meets it so often may be its cause. It then backs off as any other, but never fails.
"""
_FREE_BACKOFF = doubling(20 * MILLISECOND)
_MAX_REMEMBERED = 100_000

_GAVE_WAY = "\n\nIt is not retried, because the schedule's next tick comes first."

_PACKAGE = f"{Path(__file__).parents[1]}/"


class _Unstarted(Verdict):
    """The job may not start: the clock has stepped back, or the lease has lapsed."""


class Rules(msgspec.Struct, frozen=True):
    """What follows from the way that one queue's attempts end."""

    backoff: Backoff = DEFAULT_BACKOFF
    on_failure: Callable[[Job], list[NewJob]] | None = None
    records_success: bool = False
    """Whether an attempt that succeeds has already told the store."""
    names_stages: bool = False
    schedule: Schedule | None = None

    @classmethod
    def of(cls, task: BaseTask[...], *, names_stages: bool = False) -> "Rules":
        given = task.spec
        is_transactional = bool(given.transactional)
        return cls(given.backoff, given.on_failure, is_transactional, names_stages, given.schedule)

    def retries_end_at(self, claim: Claim, now: int) -> int | None:
        if self.schedule is None or claim.lane != CRON_LANE + claim.task:
            return None
        # A tick that is due in the future was made by a clock that has been put back since.
        return self.schedule.retries_end_at(min(claim.due_at, now))


class Attempt(msgspec.Struct, eq=False, gc=False):
    claim: Claim
    umpire: "Umpire"
    queued_at: int = 0
    started_at: int = 0
    failure: Failure | None = None
    unbatched: bool = False

    def fail(self, failure: Failure) -> None:
        if self.failure is None or self.failure.is_shared:
            self.failure = failure

    def end(self, result: object) -> None:
        umpire = self.umpire
        if result is None and self.failure is None:
            umpire.emit(Outcome(self.claim, "done", self.started_at, umpire.time_ns() // 1_000))
        else:
            umpire.judge(self, result)


class Umpire:
    """Says whether one queue's attempts may start, and how they ended."""

    def __init__(
        self,
        rules: Rules,
        covers: Callable[[int], bool],
        clock: Clock,
        emit: Callable[[Outcome], None],
        rerun: Callable[[Attempt], bool],
    ) -> None:
        self.emit = emit
        self.time_ns = clock.time_ns
        self._rules = rules
        self._covers = covers
        self._rerun = rerun
        self._free_retries: Counter[int] = Counter()

    def start(self, attempt: Attempt) -> Claim:
        """The gate that a job passes at the last moment before its handler."""
        claim = attempt.claim
        attempt.started_at = self.time_ns() // 1_000
        if attempt.started_at < claim.run_at:
            attempt.started_at = self._spin_until(claim.run_at)
        if attempt.started_at < claim.run_at or not self._covers(claim.worker):
            raise _Unstarted
        return claim

    def _spin_until(self, moment: int) -> int:
        """For no longer than a job can be early, since the clock may have stepped back."""
        deadline = time.perf_counter() + 2 * EARLY / SECOND
        while 0 < moment - (now := self.time_ns() // 1_000) <= EARLY:
            if time.perf_counter() > deadline:
                return self.time_ns() // 1_000
        return now

    def judge(self, attempt: Attempt, result: object) -> None:
        claim, failure, now = attempt.claim, attempt.failure, self.time_ns() // 1_000
        if failure is None:
            self.emit(Outcome(claim, "done", attempt.started_at, now, stored(claim, result)))
        elif isinstance(failure.error, _Unstarted):
            self.emit(Outcome(claim, "unstarted"))
        elif failure.is_shared:
            # Run by itself, only the culprit will fail.
            attempt.failure, attempt.unbatched = None, True
            if not self._rerun(attempt):
                self.emit(Outcome(claim, "unstarted"))
        else:
            self.emit(self._failed(attempt, failure, now))

    def _failed(self, attempt: Attempt, failure: Failure, now: int) -> Outcome:
        claim, error = attempt.claim, failure.error
        attempt.started_at = attempt.started_at or now
        text = describe(error, f"stage {failure.stage}: " if self._rules.names_stages else "")
        ended = partial(Outcome, claim, started_at=attempt.started_at, finished_at=now)
        end = self._rules.retries_end_at(claim, now)
        if isinstance(error, StoreBusy) and (count := self._count_trouble(claim)) <= FREE_RETRIES:
            retry_at = now + _FREE_BACKOFF(count)
            if count == 1 or end is None or retry_at < end:
                return ended("retry", error=text, retry_at=retry_at, spends_attempt=False)
        # An outage of the store is no fault of the job's, so it never has the last word.
        is_last = claim.attempt >= claim.attempts and not isinstance(error, StoreBusy)
        if not is_last and not isinstance(error, Fail | WorkerLost):
            retry_at = now + self._wait(claim, error)
            if end is None or retry_at < end:
                return ended("retry", error=text, retry_at=retry_at)
            text = text[: MAX_ERROR - len(_GAVE_WAY)] + _GAVE_WAY
        return ended("failed", error=text, follow_ups=self._rules.on_failure)

    def _count_trouble(self, claim: Claim) -> int:
        if len(self._free_retries) > _MAX_REMEMBERED:
            self._free_retries.clear()
        self._free_retries[claim.id] += 1
        return self._free_retries[claim.id]

    def _wait(self, claim: Claim, error: BaseException) -> int:
        try:
            if isinstance(error, Retry) and error.delay is not None:
                return duration("delay", error.delay)
            return self._rules.backoff(claim.attempt)
        except Exception:
            log.exception("the backoff of %s failed, so the default one is used", claim.task)
            return DEFAULT_BACKOFF(claim.attempt)


def describe(error: BaseException, prefix: str = "") -> str:
    """A first line that says what happened, then the traceback: bounded, and safe to store."""
    # Through `traceback`, which copes with an exception whose own `__str__` fails.
    report = traceback.TracebackException.from_exception(error, compact=True)
    if isinstance(error, Fail | Retry | WorkerLost):
        text = str(report)
    else:
        report.stack[:] = [frame for frame in report.stack if _PACKAGE not in frame.filename]
        summary = "".join(report.format_exception_only()).strip()
        trace = "".join(report.format()).strip()
        text = summary[: MAX_ERROR // 4]
        if trace != summary:
            text += f"\n\n{trace[-MAX_ERROR * 2 // 3 :]}"
    return (
        (prefix + text)[:MAX_ERROR].replace("\0", "\\0").encode(errors="backslashreplace").decode()
    )
