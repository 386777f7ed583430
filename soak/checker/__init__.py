"""Judges a history against the nine promises. It imports nothing of the engine."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from soak.checker import bounds, controls, order, runs, storage
from soak.checker.facts import Facts
from soak.history import Event


class Violation(NamedTuple):
    promise: int
    rule: str
    detail: str


CHECKS = (
    (1, storage.accepted_means_stored),
    (1, storage.hits_are_stored),
    (2, runs.never_early),
    (2, runs.never_dropped),
    (2, order.oldest_first),
    (2, order.lanes),
    (3, runs.at_least_once),
    (3, storage.exactly_once),
    (4, controls.successes_hold),
    (4, controls.refusals_are_true),
    (5, runs.last_claim_stands),
    (6, bounds.memory_is_flat),
    (7, bounds.trouble_is_contained),
    (8, bounds.unserved_jobs_wait),
    (9, bounds.closed_by_default),
)


def check(events: Iterable[Event]) -> Iterator[Violation]:
    facts = Facts(events)
    if not facts.of["audited"]:
        yield Violation(1, "unaudited", "the history ends before the store was read")
        return
    for promise, each in CHECKS:
        for rule, detail in each(facts):
            yield Violation(promise, rule, detail)
