"""One attempt at one job: from its claim to its outcome."""

import contextvars
import inspect
import logging
import traceback
from collections.abc import Callable
from typing import Any

from betimes import payloads
from betimes.clock import Clock
from betimes.current import running
from betimes.errors import InvalidJob
from betimes.retries import DEFAULT_BACKOFF, Backoff, Fail, Retry
from betimes.store import Claim, Outcome
from betimes.times import duration
from betimes.worker.lease import Lease

log = logging.getLogger("betimes")

MAX_ERROR = 8_000


class Attempts:
    """Wraps a handler as a stage's function, which returns an Outcome and never raises."""

    def __init__(
        self, call: Callable[[Claim], Any], backoff: Backoff, lease: Lease, clock: Clock
    ) -> None:
        self._call = call
        self._backoff = backoff
        self._covers = lease.covers
        self._time_ns = clock.time_ns

    def run(self, claim: Claim) -> Outcome:
        # In an empty context, so that a job's context variables do not reach the thread's next.
        return contextvars.Context().run(self._run, claim)

    def _run(self, claim: Claim) -> Outcome:
        started = self._time_ns() // 1_000
        if started < claim.run_at or not self._covers(claim.worker):
            return Outcome(claim, "unstarted")
        running.set(claim)
        try:
            result = self._call(claim)
        except BaseException as error:
            return self._failure(claim, started, error)
        return self._success(claim, started, result)

    async def arun(self, claim: Claim) -> Outcome:
        started = self._time_ns() // 1_000
        if started < claim.run_at or not self._covers(claim.worker):
            return Outcome(claim, "unstarted")
        running.set(claim)
        try:
            result = await self._call(claim)
        except BaseException as error:
            return self._failure(claim, started, error)
        return self._success(claim, started, result)

    def _success(self, claim: Claim, started: int, result: object) -> Outcome:
        text = None
        if result is not None:
            if inspect.iscoroutine(result):
                result.close()
                reason = "the handler returned a coroutine that nothing awaits; make it async def"
                return self._failure(claim, started, Fail(reason))
            try:
                text = payloads.encode("its result", result)
            except InvalidJob as error:
                log.warning("job %d %s: %s; it is stored as null", claim.id, claim.task, error)
        return Outcome(claim, "done", started, self._time_ns() // 1_000, text)

    def _failure(self, claim: Claim, started: int, error: BaseException) -> Outcome:
        finished = self._time_ns() // 1_000
        text = _describe(error)
        if isinstance(error, Fail) or claim.attempt >= claim.attempts:
            return Outcome(claim, "failed", started, finished, error=text)
        retry_at = finished + self._wait(claim, error)
        return Outcome(claim, "retry", started, finished, error=text, retry_at=retry_at)

    def _wait(self, claim: Claim, error: BaseException) -> int:
        try:
            if isinstance(error, Retry) and error.delay is not None:
                return duration("delay", error.delay)
            return self._backoff(claim.attempt)
        except Exception:
            log.exception("the backoff of %s failed, so the default one is used", claim.task)
            return DEFAULT_BACKOFF(claim.attempt)


def _describe(error: BaseException) -> str:
    """A first line that says what happened, then the traceback: bounded, and safe to store."""
    if isinstance(error, Fail | Retry):
        text = str(error)
    else:
        report = traceback.TracebackException.from_exception(error, compact=True)
        report.stack[:] = [frame for frame in report.stack if not _is_ours(frame.filename)]
        summary = "".join(report.format_exception_only()).strip()
        trace = "".join(report.format()).strip()
        text = f"{summary[: MAX_ERROR // 4]}\n\n{trace[-MAX_ERROR * 3 // 4 + 2 :]}"
    return text[:MAX_ERROR].replace("\0", "\\0").encode(errors="backslashreplace").decode()


def _is_ours(filename: str) -> bool:
    return filename.startswith(__file__.removesuffix("attempt.py"))
