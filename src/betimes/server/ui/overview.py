"""The overview: whether timers are on time, and if they are not, why."""

from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import msgspec

from betimes.monitor import status
from betimes.monitor.census import Census, Count, Load
from betimes.monitor.status import Member
from betimes.monitor.tallies import Period
from betimes.server.ui import graphs, retries
from betimes.server.ui.causes import LATE, ON_HOLD, Workforce
from betimes.store import Store, holds
from betimes.store.rules import routes
from betimes.store.rules.routes import Kind, Route
from betimes.tasks import cron

MAX_ROWS = 100


class Row(NamedTuple):
    queue: str
    name: str
    is_task: bool
    """False for the jobs of a webhook's origin, which may be of many tasks."""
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


def facts(store: Store, period: Period, census: Census) -> dict[str, Any]:
    count, settings, everyone = census.latest(), store.settings(), status.members(store)
    now, held = store.clock.now(), holds.read(settings)
    force = Workforce(everyone, held)
    rows = list(_rows(store, count, force, held))
    rows.sort(key=lambda row: (not row.reason, -row.overdue * bool(row.reason), row.name))
    return graphs.past(period, store.stats.tallies(period.step), now) | {
        "coming": graphs.coming(period, count),
        "soon": sum(count.coming[bar] for bar in range(period.bars)),
        "later": count.coming[period.bars],
        "counted_at": count.at,
        "rows": rows[:MAX_ROWS],
        "unlisted": len(rows[MAX_ROWS:]),
        "late": [row for row in rows if row.reason and row.overdue >= LATE],
        "failed": sum(row.counts["failed"] for row in rows),
        "troubles": retries.troubles(count),
        "names": {queue: _name(queue) for queue in count.retrying},
        "holds": held,
        "workers": [(each, _served_tasks(each)) for each in everyone],
        "ticks": list(_ticks(settings, force, now)),
        "pipelines": [
            (task, stages, status.bottleneck(stages))
            for task, stages in force.stages.items()
            if task in force.pipelines
        ],
    }


def _rows(store: Store, count: Count, force: Workforce, held: Mapping[str, int]) -> Iterator[Row]:
    idle = {Kind.TASK.queue(task): Load() for task in force.stages}
    for queue, load in (idle | count.loads).items():
        is_task = Route.of(queue).kind is Kind.TASK
        reason = force.cause(queue, load, count)
        oldest_id = load.oldest.first_id if load.oldest else None
        if held and reason and oldest_id and not is_task:
            # A hold names a task, and an origin's jobs may be of many.
            oldest = store.get(oldest_id)
            reason = ON_HOLD if oldest and oldest.task in held else reason
        yield Row(queue, _name(queue), is_task, load.counts, count.overdue(load), oldest_id, reason)


def _name(queue: str) -> str:
    is_task = Route.of(queue).kind is Kind.TASK
    return Route.of(queue).name if is_task else routes.describe(queue)


def _served_tasks(member: Member) -> list[str]:
    serves = member.peer.serves
    tasks = [Route.of(queue).name for queue in serves if Route.of(queue).kind is Kind.TASK]
    return tasks + ["webhooks"] * (Kind.URL in serves)


def _ticks(settings: Mapping[str, str], force: Workforce, now: int) -> Iterator[Tick]:
    for name, text in sorted(settings.items()):
        if name.startswith(cron.PREFIX):
            task, plan = name.removeprefix(cron.PREFIX), msgspec.json.decode(text, type=cron.Plan)
            obstacle = force.obstacle(Kind.TASK.queue(task))
            yield Tick(task, plan.schedule, plan.schedule.following(now), plan.job, obstacle)
