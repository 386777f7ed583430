"""Judges a history against the nine promises. It imports nothing of the engine."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from soak.checker import bounds, controls, holds, keys, order, runs, schedules, storage
from soak.checker.facts import Facts
from soak.history import Event


class Violation(NamedTuple):
    promise: int
    rule: str
    detail: str


CHECKS = (
    (1, storage.accepted_means_stored),
    (1, storage.the_application_keeps_its_rows),
    (1, storage.hits_are_stored),
    (2, runs.never_early),
    (2, runs.never_dropped),
    (2, order.oldest_first),
    (2, order.lanes),
    (2, order.lanes_keep_the_order_of_adding),
    (2, schedules.cron_goes_on),
    (2, schedules.rates_are_kept),
    (3, runs.at_least_once),
    (3, runs.webhook_ids_are_unique),
    (3, storage.exactly_once),
    (4, controls.successes_hold),
    (4, controls.refusals_are_true),
    (4, controls.resuming_adds_only_the_pause),
    (4, controls.bulk_counts_are_true),
    (4, keys.keys_have_one_holder),
    (4, keys.refusals_have_a_holder),
    (4, keys.replaced_jobs_end),
    (4, holds.holds_stop_claims),
    (5, runs.last_claim_stands),
    (6, bounds.memory_is_flat),
    (6, bounds.the_log_is_bounded),
    (7, bounds.trouble_is_contained),
    (7, runs.attempts_are_spent_fairly),
    (8, bounds.unserved_jobs_wait),
    (9, bounds.closed_by_default),
)


def check(events: Iterable[Event]) -> Iterator[Violation]:
    facts = Facts(events)
    for rule, detail in storage.the_file_is_whole(facts):
        yield Violation(1, rule, detail)
    if not facts.of["audited"]:
        yield Violation(1, "unaudited", "the history ends before the store was read")
        return
    for promise, each in CHECKS:
        for rule, detail in each(facts):
            yield Violation(promise, rule, detail)
