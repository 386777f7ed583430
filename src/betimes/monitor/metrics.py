"""Metrics in Prometheus's text format. They come from the store, so every node gives the same."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from itertools import accumulate

from prometheus_client.core import (
    CounterMetricFamily,
    GaugeMetricFamily,
    HistogramMetricFamily,
    Metric,
)
from prometheus_client.registry import Collector

from betimes.model.clock import SECOND
from betimes.monitor import status, tallies
from betimes.monitor.counts import JobCounts
from betimes.store import Store, holds
from betimes.store.rules import routes
from betimes.store.stats import Tally
from betimes.webhooks import RESULTS

MEDIA_TYPE = "text/plain; version=0.0.4; charset=utf-8"
STATES = ("scheduled", "paused", "running", "failed")
BOUNDS = {n * 10**power for power in range(1, 8) for n in (10, 25, 50)}
"""The tallies' bounds that become histogram buckets: from 0.1 ms to 500 s."""


class Metrics(Collector):
    def __init__(self, store: Store, counts: JobCounts) -> None:
        self._store = store
        self._counts = counts

    def collect(self) -> Iterator[Metric]:
        store, counts = self._store, self._counts
        by_task: dict[str, list[Tally]] = defaultdict(list)
        for tally in store.stats.tallies(0):
            by_task[tally.task].append(tally)
        deliveries = tallies.sums(by_task.pop("", []))
        workers = status.read_workers(store)
        served = status.served_queues(workers)
        # A series that is there at zero lets Prometheus see its first increase.
        tasks = sorted({*by_task, *map(tallies.label, (*served, *counts.queues))})
        yield from _attempts({task: tallies.sums(by_task[task]) for task in tasks})
        yield from _jobs(counts, tasks, served)
        yield from _stages(workers)

        results = CounterMetricFamily(
            "betimes_webhook_deliveries", "Attempts to deliver a webhook.", labels=["result"]
        )
        for result in RESULTS:
            results.add_metric([result], deliveries[tallies.WEBHOOK + result])
        yield results
        gauge = _gauge("workers", "Registered worker processes.", "state")
        for state, is_healthy in (("working", True), ("stuck", False)):
            gauge.add_metric([state], sum(each.is_healthy == is_healthy for each in workers))
        yield gauge
        yield GaugeMetricFamily(
            "betimes_holds", "Holds in force.", len(holds.read(store.settings()))
        )


def _attempts(by_task: dict[str, Counter[str]]) -> Iterator[Metric]:
    lateness = HistogramMetricFamily(
        "betimes_lateness_seconds", "From an attempt's time to its start.", labels=["task"]
    )
    outcomes = CounterMetricFamily(
        "betimes_attempts", "Attempts that have ended.", labels=["task", "outcome"]
    )
    for task, amounts in by_task.items():
        *up_to, total = accumulate(amounts[name] for name in tallies.BUCKETS)
        counts = dict(zip(tallies.BOUNDS, up_to, strict=True))
        buckets = [(str(bound / SECOND), counts[bound]) for bound in sorted(BOUNDS)]
        buckets.append(("+Inf", total))
        lateness.add_metric([task], buckets, amounts[tallies.LATENESS] / SECOND)
        for outcome in tallies.OUTCOMES:
            outcomes.add_metric([task, outcome], amounts[outcome])
    yield from (lateness, outcomes)


def _jobs(counts: JobCounts, tasks: list[str], served: set[str]) -> Iterator[Metric]:
    totals: dict[str, Counter[str]] = defaultdict(Counter)
    overdue: Counter[str] = Counter()
    for queue, each in counts.queues.items():
        totals[task := tallies.label(queue)] += each.by_state
        overdue[task] = max(overdue[task], counts.overdue(each))
        if not routes.is_served(queue, served):
            totals[task]["unserved"] += each.by_state["due"]
    for queue, retries in counts.retrying.items():
        totals[tallies.label(queue)]["retrying"] += retries.waiting + retries.running
    jobs = _gauge("jobs", "Jobs in the store.", "task", "state")
    backlog = _gauge("backlog_jobs", "Jobs that are due and have not started.", "task")
    unserved = _gauge("unserved_jobs", "Due jobs that no worker can run.", "task")
    retrying = _gauge("retrying_jobs", "Jobs that have erred and are being retried.", "task")
    oldest = _gauge("oldest_overdue_seconds", "How long the first of the backlog is due.", "task")
    for task in tasks:
        for state in STATES:
            jobs.add_metric([task, state], totals[task][state])
        backlog.add_metric([task], totals[task]["due"])
        unserved.add_metric([task], totals[task]["unserved"])
        retrying.add_metric([task], totals[task]["retrying"])
        oldest.add_metric([task], overdue[task] / SECOND)
    yield from (jobs, backlog, unserved, retrying, oldest)


def _stages(workers: list[status.WorkerHealth]) -> Iterator[Metric]:
    gauges = {
        field: _gauge(f"stage_{name}", meaning, "task", "stage")
        for field, name, meaning in (
            ("workers", "workers", "A stage's workers."),
            ("busy", "busy_workers", "Those in its function, over the last few seconds."),
            ("blocked", "blocked_workers", "Those that wait for room in the next stage."),
            ("queued", "queued_items", "Items in its queue."),
        )
    }
    for task, stages in status.stages_by_task(workers).items():
        for stage in stages:
            for field, gauge in gauges.items():
                gauge.add_metric([task, stage.name], getattr(stage, field))
    yield from gauges.values()


def _gauge(name: str, meaning: str, *labels: str) -> GaugeMetricFamily:
    return GaugeMetricFamily(f"betimes_{name}", meaning, labels=labels)
