"""The overview's table of the jobs that are being retried, grouped by task and by error."""

import re
from collections import Counter
from typing import NamedTuple

from betimes.monitor.counts import JobCounts, RetryCounts

PERSISTENT = 3
"""A job that has erred this many times in a row is shown as one that keeps failing."""

MAX_ERRORS = 3

_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f]")
# Ever shorter starts of an error's first line: all of it, up to a number or a quote, and its type.
# Messages that name a user or a record fall together under one of the later ones.
_STARTS = [re.compile(each) for each in (".+", r"""(.*?: |http\S+)?[^\d'"]*""", ".*?(?=: |$)")]


class Error(NamedTuple):
    start: str
    """The jobs' errors begin with this."""
    is_cut: bool
    jobs: int


class RetryGroup(NamedTuple):
    """One queue's jobs that are being retried."""

    queue: str
    retrying: RetryCounts
    errors: list[Error]

    @property
    def is_persistent(self) -> bool:
        return self.retrying.most_errors >= PERSISTENT

    @property
    def is_sampled(self) -> bool:
        """Whether there are too many jobs to have read the error of each."""
        return self.retrying.errors.total() < self.retrying.waiting

    @property
    def others(self) -> int:
        return self.retrying.waiting - sum(error.jobs for error in self.errors)


def groups(counts: JobCounts) -> list[RetryGroup]:
    """Those that keep failing come first, and then the largest."""
    found = [
        RetryGroup(queue, each, grouped(each.errors)) for queue, each in counts.retrying.items()
    ]
    return sorted(found, key=lambda t: (not t.is_persistent, -t.retrying.waiting, t.queue))


def grouped(errors: Counter[str]) -> list[Error]:
    """The most common starts of the errors, each as long as it can be while they are few."""
    lines = [(_CONTROL.split(text)[0], jobs) for text, jobs in errors.items()]
    for pattern in _STARTS:
        merged = _merged([_cut(line, jobs, pattern) for line, jobs in lines if line])
        if len(merged) <= MAX_ERRORS:
            break
    return sorted(merged, key=lambda error: -error.jobs)[:MAX_ERRORS]


def _cut(line: str, jobs: int, pattern: re.Pattern[str]) -> Error:
    found = pattern.match(line)
    start = found[0] if found and found[0] else line
    return Error(start, start != line, jobs)


def _merged(errors: list[Error]) -> list[Error]:
    """Merge each start into a shorter one that it begins with, as a search would find both."""
    merged: list[Error] = []
    for error in sorted(errors):
        if merged and error.start.startswith((last := merged[-1]).start):
            is_cut = last.is_cut or error.is_cut or error.start != last.start
            merged[-1] = Error(last.start, is_cut, last.jobs + error.jobs)
        else:
            merged.append(error)
    return merged
