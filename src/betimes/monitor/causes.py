"""Why a queue's jobs are late."""

from collections.abc import Mapping

from betimes.model.clock import SECOND
from betimes.model.times import span
from betimes.monitor import status
from betimes.monitor.counts import JobCounts, QueueCounts
from betimes.monitor.status import StageLoad, WorkerHealth
from betimes.store import holds
from betimes.store.rules import routes
from betimes.store.rules.routes import Route

ON_HOLD = "On hold"

LATE = SECOND
HANGING = 5 * SECOND
"""A receiver that has not answered for this long is shown even if no job is late."""

FULL = 0.8
"""The share of its workers, or of its rate, at which a task counts as using all of it."""


class Capacity:
    """What the workers together can run, and what holds and rates let them."""

    def __init__(self, workers: list[WorkerHealth], held: Mapping[str, int]) -> None:
        statuses = status.statuses(workers)
        self.stages = status.stages_by_task(workers)
        self.pipelines = {name for each in statuses for name in each.pipelines}
        self._served = status.served_queues(workers)
        self._registered = {q for w in workers if not w.record.exited for q in w.record.serves}
        self._rates = {queue: rate for each in statuses for queue, rate in each.rates.items()}
        self._held = held

    def obstacle(self, queue: str) -> str | None:
        """What would keep any job of the queue from starting."""
        if not holds.unheld({queue: 0}, self._held):
            return ON_HOLD
        if routes.is_served(queue, self._served):
            return None
        has_worker = routes.is_served(queue, self._registered)
        return "Its worker is stuck" if has_worker else "Unserved: no worker runs it"

    def cause(self, queue: str, jobs: QueueCounts, counts: JobCounts) -> str | None:
        """What keeps the queue's jobs from starting, if anything does."""
        if jobs.by_state["scheduled"] and (obstacle := self.obstacle(queue)):
            return obstacle
        is_late = counts.overdue(jobs) >= LATE
        is_webhook = Route.of(queue).is_webhook
        waited = counts.at - (jobs.running_since or counts.at)
        if is_webhook and waited >= (LATE if is_late else HANGING):
            return f"The receiver has not answered for {span(waited)}"
        if not is_late:
            return None
        if jobs.first_in_line is None or counts.at - jobs.first_in_line < LATE:
            return "Waiting for their turn in a lane"
        if is_webhook and jobs.by_state["running"]:
            return f"Waiting for the receiver ({jobs.by_state['running']:,} deliveries under way)"
        return self._limit(queue) or "Working through a backlog"

    def _limit(self, queue: str) -> str | None:
        task, rate = Route.of(queue).name, self._rates.get(queue)
        stages = self.stages.get(task, [])
        busiest = status.bottleneck(stages) if stages else None
        if stages and not stages[0].workers:
            return "Other tasks fill the shared pool"
        # A task that starts fewer jobs than its rate allows, with no worker free, lacks workers.
        if rate and (not _is_full(busiest) or stages[0].rate >= FULL * rate):
            return f"Limited to {rate:,.4g} a second"
        if busiest and task in self.pipelines:
            return f"Held up by the stage {busiest.name}"
        if busiest and _is_full(busiest):
            return f"Every worker is busy ({busiest.workers:,})"
        return None


def _is_full(stage: StageLoad | None) -> bool:
    return stage is not None and stage.busy > FULL * stage.workers
