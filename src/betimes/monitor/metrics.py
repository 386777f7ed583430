"""The store's figures in Prometheus's text format. Every node gives the same, for all of them."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from itertools import accumulate

from prometheus_client import generate_latest
from prometheus_client.core import (
    CounterMetricFamily,
    GaugeMetricFamily,
    HistogramMetricFamily,
    Metric,
)
from prometheus_client.registry import Collector

from betimes.model.clock import SECOND
from betimes.monitor import status, tallies
from betimes.monitor.census import Census, Count
from betimes.store import Store, holds
from betimes.store.rules import routes
from betimes.store.stats import Tally
from betimes.webhooks import RESULTS

MEDIA_TYPE = "text/plain; version=0.0.4; charset=utf-8"
STATES = ("scheduled", "paused", "running", "failed")
BOUNDS = {n * 10**power for power in range(1, 8) for n in (10, 25, 50)}
"""Those of the tallies' bounds that are given out: from 0.1 ms to 500 s."""


class Metrics(Collector):
    def __init__(self, store: Store, census: Census) -> None:
        self._store = store
        self._census = census

    def text(self) -> bytes:
        return generate_latest(self)

    def collect(self) -> Iterator[Metric]:
        store, count = self._store, self._census.latest()
        by_task: dict[str, list[Tally]] = defaultdict(list)
        for tally in store.stats.tallies(0):
            by_task[tally.task].append(tally)
        deliveries = tallies.sums(by_task.pop("", []))
        everyone = status.members(store)
        served = status.served(everyone)
        # A series that is there at zero lets Prometheus see its first increase.
        tasks = sorted({*by_task, *map(tallies.label, (*served, *count.loads))})
        yield from _attempts({task: tallies.sums(by_task[task]) for task in tasks})
        yield from _jobs(count, tasks, served)
        yield from _stages(everyone)

        results = CounterMetricFamily(
            "betimes_webhook_deliveries", "Attempts to deliver a webhook.", labels=["result"]
        )
        for result in RESULTS:
            results.add_metric([result], deliveries[tallies.WEBHOOK + result])
        yield results
        workers = _gauge("workers", "Registered worker processes.", "state")
        for state, is_well in (("working", True), ("stuck", False)):
            workers.add_metric([state], sum(each.is_well == is_well for each in everyone))
        yield workers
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


def _jobs(count: Count, tasks: list[str], served: set[str]) -> Iterator[Metric]:
    counts: dict[str, Counter[str]] = defaultdict(Counter)
    overdue: Counter[str] = Counter()
    for queue, load in count.loads.items():
        counts[task := tallies.label(queue)] += load.counts
        overdue[task] = max(overdue[task], count.overdue(load))
        if not routes.is_served(queue, served):
            counts[task]["unserved"] += load.counts["due"]
    for queue, each in count.retrying.items():
        counts[tallies.label(queue)]["retrying"] += each.waiting + each.running
    jobs = _gauge("jobs", "Jobs in the store.", "task", "state")
    backlog = _gauge("backlog_jobs", "Jobs that are due and have not started.", "task")
    unserved = _gauge("unserved_jobs", "Due jobs that no worker can run.", "task")
    retrying = _gauge("retrying_jobs", "Jobs that have erred and are being retried.", "task")
    oldest = _gauge("oldest_overdue_seconds", "How long the first of the backlog is due.", "task")
    for task in tasks:
        for state in STATES:
            jobs.add_metric([task, state], counts[task][state])
        backlog.add_metric([task], counts[task]["due"])
        unserved.add_metric([task], counts[task]["unserved"])
        retrying.add_metric([task], counts[task]["retrying"])
        oldest.add_metric([task], overdue[task] / SECOND)
    yield from (jobs, backlog, unserved, retrying, oldest)


def _stages(everyone: list[status.Member]) -> Iterator[Metric]:
    gauges = {
        field: _gauge(f"stage_{name}", meaning, "task", "stage")
        for field, name, meaning in (
            ("workers", "workers", "A stage's workers."),
            ("busy", "busy_workers", "Those in its function, over the last few seconds."),
            ("blocked", "blocked_workers", "Those that wait for room in the next stage."),
            ("queued", "queued_items", "Items in its queue."),
        )
    }
    for task, stages in status.stages_by_task(everyone).items():
        for stage in stages:
            for field, gauge in gauges.items():
                gauge.add_metric([task, stage.name], getattr(stage, field))
    yield from gauges.values()


def _gauge(name: str, meaning: str, *labels: str) -> GaugeMetricFamily:
    return GaugeMetricFamily(f"betimes_{name}", meaning, labels=labels)
