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
        self._worst = 0

    def record(self, outcomes: Sequence[Outcome]) -> None:
        self.flush()
        done = [end for end in outcomes if end.kind == "done"]
        if len(done) < len(outcomes):
            for end in outcomes:
                _log_error(end)
        if not log.isEnabledFor(logging.INFO):
            return
        room = len(done) if log.isEnabledFor(logging.DEBUG) else LINES_PER_SECOND - self._lines
        for end in done[:room]:
            took = span(end.finished_at - end.started_at)
            log.info("%s done in %s", _name(end), took, extra=_fields(end))
            self._lines += 1
        if rest := done[room:]:
            self._unlisted.update([end.claim.task for end in rest])
            self._worst = max(self._worst, *[end.started_at - end.claim.run_at for end in rest])

    def flush(self, *, is_last: bool = False) -> None:
        """Sum up the unlisted successes, once a second."""
        now = time.monotonic()
        if now - self._second_began < 1 and not is_last:
            return
        if self._unlisted:
            counts = ", ".join(f"{task} {count:,}" for task, count in self._unlisted.most_common(5))
            total, worst = self._unlisted.total(), span(self._worst)
            log.info("%s more jobs done (%s), at most %s late", f"{total:,}", counts, worst)
        self._second_began, self._lines, self._worst = now, 0, 0
        self._unlisted.clear()


def _log_error(end: Outcome) -> None:
    attempt = f"attempt {end.claim.attempt} of {end.claim.attempts}"
    # Indented, so that an error's own text cannot pass for a log line.
    error = "\n    ".join(map(printable, (end.error or "").splitlines()))
    if end.kind == "failed":
        log.error("%s failed for good on %s: %s", _name(end), attempt, error, extra=_fields(end))
    elif end.kind == "retry":
        wait = span(end.retry_at - end.finished_at)
        log.warning(
            "%s failed on %s, next in %s: %s", _name(end), attempt, wait, error, extra=_fields(end)
        )


def _fields(end: Outcome) -> dict[str, object]:
    """For a log that is structured."""
    claim = end.claim
    return {
        "job": claim.id,
        "task": claim.task,
        "key": claim.key,
        "lane": claim.lane,
        "attempt": claim.attempt,
        "outcome": end.kind,
        "lateness": (end.started_at - claim.run_at) / SECOND,
        "duration": (end.finished_at - end.started_at) / SECOND,
        "error": end.error,
    }


def _name(end: Outcome) -> str:
    claim = end.claim
    key = "" if claim.key is None else f" key={claim.key!r}"
    return f"job {claim.id} {claim.task}{key} started {span(end.started_at - claim.run_at)} late,"
