"""The worker's log of how jobs ended."""

import logging
import time
from collections import Counter
from collections.abc import Sequence

from betimes.model.clock import SECOND
from betimes.model.errors import printable
from betimes.model.times import span
from betimes.store import Outcome

log = logging.getLogger("betimes")

LINES_PER_SECOND = 20


class JobLog:
    """Every error gets a line. Successes do too, until there are too many to read."""

    def __init__(self) -> None:
        self._second_began = float("-inf")
        self._lines = 0
        self._unlisted: Counter[str] = Counter()
        self._max_lateness = 0

    def record(self, outcomes: Sequence[Outcome]) -> None:
        self.flush()
        done = [outcome for outcome in outcomes if outcome.kind == "done"]
        if len(done) < len(outcomes):
            for outcome in outcomes:
                _log_error(outcome)
        if not log.isEnabledFor(logging.INFO):
            return
        room = len(done) if log.isEnabledFor(logging.DEBUG) else LINES_PER_SECOND - self._lines
        for outcome in done[:room]:
            took = span(outcome.finished_at - outcome.started_at)
            log.info("%s done in %s", _name(outcome), took, extra=_fields(outcome))
            self._lines += 1
        if rest := done[room:]:
            self._unlisted.update([outcome.claim.task for outcome in rest])
            self._max_lateness = max(
                self._max_lateness, *[outcome.started_at - outcome.claim.run_at for outcome in rest]
            )

    def flush(self, *, is_last: bool = False) -> None:
        """Sum up the unlisted successes, once a second."""
        now = time.monotonic()
        if now - self._second_began < 1 and not is_last:
            return
        if self._unlisted:
            counts = ", ".join(f"{task} {count:,}" for task, count in self._unlisted.most_common(5))
            total, worst = self._unlisted.total(), span(self._max_lateness)
            log.info("%s more jobs done (%s), at most %s late", f"{total:,}", counts, worst)
        self._second_began, self._lines, self._max_lateness = now, 0, 0
        self._unlisted.clear()


def _log_error(outcome: Outcome) -> None:
    attempt = f"attempt {outcome.claim.attempt} of {outcome.claim.attempts}"
    # Indented, so that an error's own text cannot pass for a log line.
    error = "\n    ".join(map(printable, (outcome.error or "").splitlines()))
    if outcome.kind == "failed":
        log.error(
            "%s failed for good on %s: %s", _name(outcome), attempt, error, extra=_fields(outcome)
        )
    elif outcome.kind == "retry":
        wait = span(outcome.retry_at - outcome.finished_at)
        log.warning(
            "%s failed on %s, next in %s: %s",
            _name(outcome),
            attempt,
            wait,
            error,
            extra=_fields(outcome),
        )


def _fields(outcome: Outcome) -> dict[str, object]:
    """The fields of a JSON log line."""
    claim = outcome.claim
    return {
        "job": claim.id,
        "task": claim.task,
        "key": claim.key,
        "lane": claim.lane,
        "attempt": claim.attempt,
        "outcome": outcome.kind,
        "lateness": (outcome.started_at - claim.run_at) / SECOND,
        "duration": (outcome.finished_at - outcome.started_at) / SECOND,
        "error": outcome.error,
    }


def _name(outcome: Outcome) -> str:
    claim = outcome.claim
    key = "" if claim.key is None else f" key={claim.key!r}"
    return (
        f"job {claim.id} {claim.task}{key} started {span(outcome.started_at - claim.run_at)} late,"
    )
