"""What a store counts, held against a plain count of the same jobs."""

import random
import threading
from collections import Counter
from itertools import cycle, product

import pytest

from betimes.model.clock import SECOND
from betimes.model.job import STATES
from betimes.monitor import counts, tallies
from betimes.monitor.tallies import PERIODS, Tallies, as_rows
from betimes.server.ui import retries
from betimes.store import Claim, ClaimRequest, Filter, Outcome
from betimes.store.apply import change
from betimes.store.filters import FullFilter, Search
from betimes.store.records import KEPT_FAILURES, MAX_ID
from betimes.store.rules import controls
from betimes.store.rules.routes import home
from betimes.store.stats import DUE, ERRORS_PER_TASK, Tally
from tests.store.support import NOW, add, claim, job
from tests.support import eventually


@pytest.fixture
def mixed(store, worker):
    chance = random.Random(1)
    delays = [-5, 0, 1e-6, 10, 10.000001, 25, 599, 600, 601, 9e4]
    jobs = [
        job(
            due_at=NOW + round(chance.choice(delays) * SECOND),
            queue=f"task:{task}",
            task=task,
            priority=chance.choice([0, 5, 9]),
            lane=chance.choice([None, None, "x", "y"]),
            key=f"{chance.choice('vw')}{number}",
        )
        for number, task in enumerate(chance.choices("abc", [20, 5, 1], k=400))
    ]
    added = add(store, *jobs)
    for id in chance.sample(added, 40):
        change(store, id, chance.choice([controls.pause, controls.cancel]))
    claims = claim(store, worker, limit=25)
    store.complete([Outcome(c, chance.choice(["done", "failed"]), NOW, NOW) for c in claims[:20]])
    return store.page(Filter(), MAX_ID, 1000)[0]


def test_a_census_counts_every_unfinished_job_once_in_its_bar(store, mixed):
    count = counts.CountCache(store, PERIODS["10m"]).latest()
    waiting = [each for each in mixed if each.state == "scheduled"]
    bars = Counter(max(DUE, min(-((NOW - w.run_at) // (10 * SECOND)) - 1, 60)) for w in waiting)
    assert count.coming == bars and {DUE, 0, 1, 59, 60} <= bars.keys()
    for queue, load in count.queues.items():
        states = Counter(each.state for each in mixed if each.queue == queue)
        due = {w.id: w.run_at for w in waiting if w.queue == queue and w.run_at <= NOW}
        del states["done"], states["cancelled"]
        assert load.by_state == states + Counter(due=len(due))
        assert count.overdue(load) == NOW - min(due.values()) == NOW - due[load.oldest.first_id]


@pytest.mark.parametrize("window", [12, 100])
def test_every_search_pages_through_exactly_its_matches(store, mixed, monkeypatch, window):
    monkeypatch.setattr("betimes.store.sqlite.searches.SCAN_ROWS", window)
    monkeypatch.setattr("betimes.store.postgres.searches.MANY_KEYS", window)
    for task in (None, "a", "c"):
        for prefix in (None, "v", "w1"):
            for state in (None, "scheduled", "done", "cancelled", "failed", "running"):
                where, found, more = Filter(key_prefix=prefix, task=task, state=state), [], True
                while more:
                    page, more = store.page(where, found[-1].id if found else MAX_ID, 9)
                    found += page
                assert found == [
                    each
                    for each in mixed
                    if task in (None, each.task)
                    and state in (None, each.state)
                    and each.key.startswith(prefix or "")
                ]


@pytest.fixture
def erring(store, worker):
    """Jobs of two tasks and two origins, of which some have failed and some wait for a retry."""
    chance = random.Random(2)
    kinds = [("task:a", "a"), ("alone:a", "a"), ("task:b", "b"), ("url:x", "a"), ("url:y", "c")]
    lanes = [None] * 6 + ["x", "y"]
    add(
        store,
        *(job(queue=q, task=t, lane=chance.choice(lanes)) for q, t in chance.choices(kinds, k=200)),
    )
    errors = ["E: 100%", "E: 1_", "é\\"]
    for queue, _ in kinds:
        [claims] = store.claim(worker, [ClaimRequest(queue, 20, 0)], NOW)
        ends = [
            Outcome(each, kind, at, at, error=chance.choice(errors), retry_at=NOW + SECOND)
            for at, (each, kind) in enumerate(zip(claims, cycle(["retry", "failed", "done"])), 1)
        ]
        store.complete(ends[:-1])
    return store.page(Filter(), MAX_ID, 1000)[0]


@pytest.mark.parametrize("window", [5, 1000])
def test_lists_counts_and_bulk_updates_agree_on_what_matches(store, erring, monkeypatch, window):
    monkeypatch.setattr("betimes.store.sqlite.searches.SCAN_ROWS", window)
    states = [("scheduled", True), ("scheduled", False), ("failed", False), (None, False)]
    for (state, is_retrying), queues, task, (error, erred_by) in product(
        states,
        [None, ("task:a", "alone:a"), ("url:x",)],
        [None, "a"],
        [(None, None), ("E: 1_", None), ("é\\", 12)],
    ):
        where = FullFilter(None, None, task, state, None, queues, is_retrying, error, erred_by)
        times = {
            each.id: at
            for each in erring
            if state in (None, each.state)
            and task in (None, each.task)
            and (queues is None or each.queue in queues)
            and (each.keeps_turn or not is_retrying)
            and (each.error or "").startswith(error or "")
            and (at := each.finished_at or each.started_at or 0) <= (erred_by or MAX_ID)
        }
        found, more = [], True
        while more:
            page, more = store.page(where, found[-1] if found else MAX_ID, 9)
            found += [each.id for each in page]
        assert found == list(times)
        assert store.stats.matches(where, MAX_ID) == (len(times), max(times.values(), default=0))
        assert store.stats.matches(where, 2).jobs == min(len(times), 2)
        swept = store.find(Search(where, (state,) if state else STATES, MAX_ID, "", 0, 1000))
        assert [id for _, id in swept] == sorted(times)


def test_a_census_counts_retries_by_task_and_error_even_while_they_run(store, worker, erring):
    waiting = [each for each in erring if each.state == "scheduled" and each.keeps_turn]
    retrying = counts.CountCache(store, PERIODS["10m"]).latest().retrying
    assert retrying.keys() == {"task:a", "task:b", "url:x", "url:y"}
    for queue, found in retrying.items():
        errors = Counter(each.error for each in waiting if home(each.queue) == queue)
        assert found == counts.RetryCounts(errors.total(), 0, 1, NOW + SECOND, errors)
    store.claim(worker, [ClaimRequest("url:x", 1000, 1000)], NOW + SECOND)
    running = counts.CountCache(store, PERIODS["10m"]).latest().retrying["url:x"]
    assert running == counts.RetryCounts(0, retrying["url:x"].waiting, 1)


def test_the_errors_of_very_many_retries_are_sampled_but_all_are_counted(store, worker):
    add(store, *[job()] * (ERRORS_PER_TASK + 5))
    [claims] = store.claim(worker, [ClaimRequest(job().queue, 2 * ERRORS_PER_TASK, 0)], NOW)
    store.complete([Outcome(each, "retry", error="E: down", retry_at=NOW) for each in claims])
    [trouble] = retries.groups(counts.CountCache(store, PERIODS["10m"]).latest())
    assert trouble.is_sampled and trouble.retrying.waiting == ERRORS_PER_TASK + 5
    assert trouble.errors == [("E: down", False, ERRORS_PER_TASK)]


def test_a_slow_census_is_made_ahead_and_only_while_someone_asks(store, monkeypatch):
    monkeypatch.setattr(counts, "QUICK_SECONDS", 0)
    monkeypatch.setattr(counts, "FEW_JOBS", 0)
    add(store, job())
    counter = counts.CountCache(store, PERIODS["10m"])
    first = counter.latest()
    add(store, job())
    assert first.coming[DUE] == 1
    eventually(lambda: counter.latest().coming[DUE] == 2)
    assert counter.latest() is counter.latest()
    monkeypatch.setattr(counts, "KEEP_FRESH_SECONDS", 0)
    eventually(lambda: "betimes-counts" not in [each.name for each in threading.enumerate()])


def test_tallies_add_up_over_workers_and_old_slots_go(store, connect, join):
    for handle, amount in ((store, 2.0), (connect(), 3.0)):
        rows = [Tally(0, 0, "a", "done", amount), Tally(10, 20, "", "done", amount)]
        handle.stats.report(join(), '"well"', [*rows, Tally(10, 10, "", "done", 1.0)], {10: 20})
    assert store.stats.tallies(0) == [Tally(0, 0, "a", "done", 5)]
    assert store.stats.tallies(10) == [Tally(10, 20, "", "done", 5)]
    assert list(store.stats.statuses().values()) == ['"well"'] * 2


def test_a_job_keeps_its_last_few_errors_even_once_it_is_done(store, worker):
    [id] = add(store, job(attempts=9))
    for number in range(1, 8):
        [each] = claim(store, worker)
        store.complete(
            [Outcome(each, "retry", number, 10 * number, error=f'"é{number}', retry_at=0)]
        )
    store.complete([Outcome(claim(store, worker)[0], "done")])
    assert [
        (each.number, each.started_at, each.finished_at, each.error)
        for each in store.get(id).failed_attempts()
    ] == [(n, n, 10 * n, f'"é{n}') for n in range(8 - KEPT_FAILURES, 8)]


@pytest.mark.parametrize("scale", [200, 3_000, 61 * SECOND, 7_200 * SECOND])
def test_a_percentile_is_within_a_bucket_of_the_truth(scale):
    chance, counts = random.Random(scale), Tallies()
    late = sorted(round(chance.expovariate(1 / scale)) for _ in range(5_000))
    due = Claim(1, 1, 1, 1, "a", None, None, 0, 5, 0, 0, 0, 1, 1, "", None)
    counts.count("task:a", [Outcome(due, "done", each) for each in late])
    counts.count("task:a", [Outcome(due, "unstarted")])
    sums = tallies.sums(row for row in as_rows(counts.take(), NOW) if not row.step)
    assert (sums["done"], sums[tallies.LATENESS]) == (5_000, sum(late))
    for percent in (50, 90, 99):
        assert tallies.percentile(sums, percent) == pytest.approx(late[50 * percent], rel=0.1)
