"""What the dashboard's overview and the metrics read: whether jobs are late, and if so why."""

from collections import Counter
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import msgspec
from prometheus_client import generate_latest

from betimes.client.client import Client
from betimes.monitor import status
from betimes.monitor.causes import LATE, ON_HOLD, Capacity
from betimes.monitor.counts import CountCache, JobCounts, QueueCounts
from betimes.monitor.metrics import Metrics
from betimes.monitor.status import StageLoad, WorkerHealth
from betimes.monitor.tallies import PERIODS, Period
from betimes.store import holds
from betimes.store.rules import routes
from betimes.store.rules.routes import Kind, Route
from betimes.store.stats import Tally
from betimes.tasks import cron

describe_queue = routes.describe


class QueueRow(NamedTuple):
    queue: str
    name: str
    is_task: bool
    """False for the jobs of a webhook's origin, which may be of many tasks."""
    counts: Counter[str]
    overdue: int
    oldest_id: int | None
    reason: str | None
    """Why its jobs do not start."""

    @property
    def is_late(self) -> bool:
        return bool(self.reason) and self.overdue >= LATE


class ScheduleRow(NamedTuple):
    task: str
    schedule: cron.Schedule
    next_at: int | None
    job: int | None
    obstacle: str | None


class Overview(NamedTuple):
    counts: JobCounts
    tallies: list[Tally]
    rows: list[QueueRow]
    """Those with a reason come first, the most overdue at the top."""
    holds: dict[str, int]
    workers: list[tuple[WorkerHealth, list[str]]]
    """Each with the names of what it runs."""
    schedules: list[ScheduleRow]
    pipelines: list[tuple[str, list[StageLoad], StageLoad | None]]
    """Each with its stages and its bottleneck."""
    queue_names: dict[str, str]


class Monitor:
    def __init__(self, client: Client) -> None:
        self._store = client.store
        self._counts = {period: CountCache(client.store, period) for period in PERIODS.values()}

    def metrics(self) -> bytes:
        return generate_latest(Metrics(self._store, self._counts[PERIODS["10m"]].latest()))

    def overview(self, period: Period) -> Overview:
        store, counts = self._store, self._counts[period].latest()
        settings, workers = store.settings(), status.read_workers(store)
        capacity = Capacity(workers, held := holds.read(settings))
        rows = list(self._rows(counts, capacity, held))
        rows.sort(key=lambda row: (not row.reason, -row.overdue * bool(row.reason), row.name))
        return Overview(
            counts,
            store.stats.tallies(period.step),
            rows,
            held,
            [(worker, _served_names(worker)) for worker in workers],
            list(_schedules(settings, capacity, store.clock.now())),
            [
                (task, stages, status.bottleneck(stages))
                for task, stages in capacity.stages.items()
                if task in capacity.pipelines
            ],
            {queue: _name(queue) for queue in counts.retrying},
        )

    def _rows(
        self, counts: JobCounts, capacity: Capacity, held: Mapping[str, int]
    ) -> Iterator[QueueRow]:
        idle = {Kind.TASK.queue(task): QueueCounts() for task in capacity.stages}
        for queue, jobs in (idle | counts.queues).items():
            is_task, reason = Route.of(queue).is_task, capacity.cause(queue, jobs, counts)
            oldest_id = jobs.oldest.first_id if jobs.oldest else None
            if held and reason and oldest_id and not is_task:
                # A hold names a task, and an origin's jobs may be of many.
                oldest = self._store.get(oldest_id)
                reason = ON_HOLD if oldest and oldest.task in held else reason
            overdue = counts.overdue(jobs)
            yield QueueRow(queue, _name(queue), is_task, jobs.by_state, overdue, oldest_id, reason)


def _name(queue: str) -> str:
    route = Route.of(queue)
    return route.name if route.is_task else routes.describe(queue)


def _served_names(worker: WorkerHealth) -> list[str]:
    served = [Route.of(queue) for queue in worker.record.serves]
    tasks = [route.name for route in served if route.kind is Kind.TASK]
    return [*tasks, "webhooks"] if Kind.URL in worker.record.serves else tasks


def _schedules(settings: Mapping[str, str], capacity: Capacity, now: int) -> Iterator[ScheduleRow]:
    for name, text in sorted(settings.items()):
        if name.startswith(cron.PREFIX):
            task, plan = name.removeprefix(cron.PREFIX), msgspec.json.decode(text, type=cron.Plan)
            obstacle = capacity.obstacle(Kind.TASK.queue(task))
            yield ScheduleRow(task, plan.schedule, plan.schedule.following(now), plan.job, obstacle)
