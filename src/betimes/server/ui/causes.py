"""Why a queue's jobs are late."""

from collections.abc import Mapping

from betimes.model.clock import SECOND
from betimes.model.times import span
from betimes.monitor import status
from betimes.monitor.census import Count, Load
from betimes.monitor.status import Member, StageLoad
from betimes.store import holds
from betimes.store.rules import routes
from betimes.store.rules.routes import Route

ON_HOLD = "On hold"

LATE = SECOND
HANGING = 5 * SECOND
"""A receiver that takes this long is pointed out even if no job is late for it."""

FULL = 0.8
"""The share of its workers, or of its rate, at which a task counts as using all of it."""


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
            return ON_HOLD
        if routes.is_served(queue, self.served):
            return None
        is_known = routes.is_served(queue, self._known)
        return "Its worker is stuck" if is_known else "Unserved: no worker runs it"

    def cause(self, queue: str, load: Load, count: Count) -> str | None:
        """What keeps the queue's jobs from starting, if anything does."""
        if load.counts["scheduled"] and (obstacle := self.obstacle(queue)):
            return obstacle
        is_late = count.overdue(load) >= LATE
        is_webhook = Route.of(queue).is_webhook
        waited = count.at - (load.running_since or count.at)
        if is_webhook and waited >= (LATE if is_late else HANGING):
            return f"The receiver has not answered for {span(waited)}"
        if not is_late:
            return None
        if load.first_in_line is None or count.at - load.first_in_line < LATE:
            return "Waiting for their turn in a lane"
        if is_webhook and load.counts["running"]:
            return f"Waiting for the receiver ({load.counts['running']:,} deliveries under way)"
        return self._limit(queue) or "Working through a backlog"

    def _limit(self, queue: str) -> str | None:
        task, rate = Route.of(queue).name, self._rates.get(queue)
        stages = self.stages.get(task, [])
        busiest = status.bottleneck(stages) if stages else None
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
