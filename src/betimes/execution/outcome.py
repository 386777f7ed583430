"""From the way that an attempt ended to the outcome that the store records."""

import logging
import traceback
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import msgspec

from betimes.model.clock import MILLISECOND
from betimes.model.errors import StoreBusy
from betimes.model.job import Job
from betimes.model.retries import DEFAULT_BACKOFF, Backoff, Fail, Retry, doubling
from betimes.model.times import duration
from betimes.pipeline.signals import Verdict, WorkerLost
from betimes.store import Claim, NewJob, Outcome
from betimes.store.records import CRON_LANE
from betimes.tasks.cron import Schedule
from betimes.tasks.task import BaseTask

log = logging.getLogger("betimes")

MAX_ERROR = 8_000

FREE_RETRIES = 10
"""How often one worker retries a job after an error of the store's, with no attempt spent.

A job that meets such errors so often may be their cause. It then backs off as any other, but does
not fail, unless it is a cron tick that must give way to the next.
"""
_FREE_BACKOFF = doubling(20 * MILLISECOND)

_GAVE_WAY = "\n\nIt is not retried, because the schedule's next tick comes first."
_PACKAGE = f"{Path(__file__).parents[1]}/"
_STAGE = "_betimes_stage"


class Unstarted(Verdict):
    """The job may not start: the clock has stepped back, or the worker's lease has lapsed."""


class Rules(msgspec.Struct, frozen=True):
    """The options of a task that decide its jobs' outcomes. Webhooks have the defaults."""

    backoff: Backoff = DEFAULT_BACKOFF
    on_failure: Callable[[Job], Sequence[NewJob]] | None = None
    schedule: Schedule | None = None
    is_transactional: bool = False
    """Whether a success is recorded in the handler's own transaction."""

    @classmethod
    def of(cls, task: BaseTask[...]) -> "Rules":
        spec = task.spec
        return cls(spec.backoff, spec.on_failure, spec.schedule, bool(spec.transactional))


def outcome_of(
    rules: Rules,
    claim: Claim,
    started_at: int,
    now: int,
    result: str | None = None,
    error: BaseException | None = None,
    store_errors: int = 0,
) -> Outcome:
    """`store_errors` counts the job's `StoreBusy` errors in this worker, this one included."""
    if error is None:
        return Outcome(claim, "done", started_at, now, result)
    if isinstance(error, Unstarted):
        return Outcome(claim, "unstarted")
    text, deadline = describe(error), _retries_end_at(rules, claim, now)
    ended = partial(Outcome, claim, started_at=started_at, finished_at=now)
    if isinstance(error, StoreBusy) and store_errors <= FREE_RETRIES:
        retry_at = now + _FREE_BACKOFF(store_errors)
        if store_errors == 1 or deadline is None or retry_at < deadline:
            return ended("retry", error=text, retry_at=retry_at, spends_attempt=False)
    # An outage of the store is no fault of the job's, so it does not use up the last attempt.
    is_last = claim.attempt >= claim.attempts and not isinstance(error, StoreBusy)
    if not is_last and not isinstance(error, Fail | WorkerLost):
        retry_at = now + _backoff(rules, claim, error)
        if deadline is None or retry_at < deadline:
            return ended("retry", error=text, retry_at=retry_at)
        text = text[: MAX_ERROR - len(_GAVE_WAY)] + _GAVE_WAY
    return ended("failed", error=text, follow_ups=rules.on_failure)


def _retries_end_at(rules: Rules, claim: Claim, now: int) -> int | None:
    if rules.schedule is None or claim.lane != CRON_LANE + claim.task:
        return None
    # A tick that is due in the future was made by a clock that has been put back since.
    return rules.schedule.retries_end_at(min(claim.due_at, now))


def _backoff(rules: Rules, claim: Claim, error: BaseException) -> int:
    try:
        if isinstance(error, Retry) and error.delay is not None:
            return duration("delay", error.delay)
        return rules.backoff(claim.attempt)
    except Exception:
        log.exception("the backoff of %s failed, so the default one is used", claim.task)
        return DEFAULT_BACKOFF(claim.attempt)


def in_stage(error: BaseException, stage: str) -> BaseException:
    """Mark an error, so that `describe` names the stage of a pipeline that raised it."""
    vars(error)[_STAGE] = stage
    return error


def describe(error: BaseException) -> str:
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
    if stage := vars(error).get(_STAGE):
        text = f"stage {stage}: {text}"
    return text[:MAX_ERROR].replace("\0", "\\0").encode(errors="backslashreplace").decode()
