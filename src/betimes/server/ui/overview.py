"""The overview: whether timers are on time, and if they are not, why."""

from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import msgspec

from betimes import cron
from betimes.clock import SECOND
from betimes.monitor import status
from betimes.monitor.census import Census, Count, Load
from betimes.monitor.status import Member
from betimes.monitor.tallies import Period
from betimes.server.ui import graphs
from betimes.store import Store, holds, queues

LATE = SECOND
MOST_ROWS = 100


class Row(NamedTuple):
    name: str
    task: str | None
    """None for the jobs of a webhook's origin, which may be of many tasks."""
    counts: Counter[str]
    overdue: int
    oldest_id: int | None
    reason: str | None
    """Why its jobs do not start."""


class Tick(NamedTuple):
    task: str
    schedule: cron.Schedule
    next_at: int | None
    job: int | None
    obstacle: str | None


class Workforce:
    """What all workers together can do, and may."""

    def __init__(self, everyone: list[Member], held: Mapping[str, int]) -> None:
        self.stages = status.stages_by_task(everyone)
        self.served = status.served(everyone)
        self.pipelines = {name for each in status.statuses(everyone) for name in each.pipelines}
        self._known = {
            queue for each in everyone if not each.peer.exited for queue in each.peer.serves
        }
        self._rates = {q: rate for s in status.statuses(everyone) for q, rate in s.rates.items()}
        self._held = held

    def obstacle(self, queue: str) -> str | None:
        """What would keep any job of the queue from starting."""
        if not holds.unheld({queue: 0}, self._held):
            return "On hold"
        if queues.is_served(queue, self.served):
            return None
        is_known = queues.is_served(queue, self._known)
        return "Its worker is stuck" if is_known else "Unserved: no worker runs it"

    def delay(self, queue: str, load: Load, now: int) -> str:
        """Why the jobs of a queue that is being worked on are late."""
        if load.first_in_line is None or now - load.first_in_line < LATE:
            return "Waiting for their turn in a lane"
        if rate := self._rates.get(queue):
            return f"Limited to {rate:,.4g} a second"
        task = queue.removeprefix(queues.TASK)
        if (stages := self.stages.get(task)) and (busiest := status.bottleneck(stages)):
            if task in self.pipelines:
                return f"Held up by the stage {busiest.name}"
            if busiest.busy > 0.8 * busiest.workers:
                return f"Every worker is busy ({busiest.workers:,})"
        return "Working through a backlog"


def facts(store: Store, period: Period, census: Census) -> dict[str, Any]:
    count, settings, everyone = census.latest(), store.settings(), status.members(store)
    now, held = store.clock.now(), holds.read(settings)
    force = Workforce(everyone, held)
    rows = sorted(_rows(count, force), key=lambda row: (-row.overdue * bool(row.reason), row.name))
    return graphs.past(period, store.figures.tallies(period.step), now) | {
        "coming": graphs.coming(period, count),
        "soon": sum(count.coming[bar] for bar in range(period.bars)),
        "later": count.coming[period.bars],
        "counted_at": count.at,
        "rows": rows[:MOST_ROWS],
        "unlisted": len(rows[MOST_ROWS:]),
        "late": [row for row in rows if row.reason and row.overdue >= LATE],
        "failed": sum(row.counts["failed"] for row in rows),
        "holds": held,
        "workers": [(each, _served_tasks(each)) for each in everyone],
        "ticks": list(_ticks(settings, force, now)),
        "pipelines": [
            (task, stages, status.bottleneck(stages))
            for task, stages in force.stages.items()
            if task in force.pipelines
        ],
    }


def _rows(count: Count, force: Workforce) -> Iterator[Row]:
    idle = {queues.TASK + task: Load() for task in force.stages}
    for queue, load in (idle | count.loads).items():
        task = queue.removeprefix(queues.TASK) if queue.startswith(queues.TASK) else None
        overdue = count.overdue(load)
        reason = force.obstacle(queue) if load.counts["scheduled"] else None
        if reason is None and overdue >= LATE:
            reason = force.delay(queue, load, count.at)
        yield Row(
            task or queues.describe(queue),
            task,
            load.counts,
            overdue,
            load.oldest.first_id if load.oldest else None,
            reason,
        )


def _served_tasks(member: Member) -> list[str]:
    serves = member.peer.serves
    tasks = [queue.removeprefix(queues.TASK) for queue in serves if queue.startswith(queues.TASK)]
    return tasks + ["webhooks"] * (queues.URL in serves)


def _ticks(settings: Mapping[str, str], force: Workforce, now: int) -> Iterator[Tick]:
    for name, text in sorted(settings.items()):
        if name.startswith(cron.PREFIX):
            task, plan = name.removeprefix(cron.PREFIX), msgspec.json.decode(text, type=cron.Plan)
            obstacle = force.obstacle(queues.TASK + task)
            yield Tick(task, plan.schedule, plan.schedule.following(now), plan.job, obstacle)
