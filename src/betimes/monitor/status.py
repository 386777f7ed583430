"""The status that each worker stores about itself, and totals over all workers."""

from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

import msgspec

from betimes.model.clock import SECOND
from betimes.store import Store, WorkerRecord

MAX_QUIET = 5 * SECOND
"""A worker reports this often even if nothing has changed."""


class StageLoad(msgspec.Struct, frozen=True):
    """`busy`, `blocked` and `rate` are means over the last few seconds."""

    name: str
    workers: int
    queued: int
    busy: float
    """How many workers were in the function."""
    blocked: float
    """How many were waiting for room in the next stage's queue."""
    rate: float


# Nodes of two releases may read each other's statuses, so a new field needs a default.
class Status(msgspec.Struct, frozen=True):
    host: str
    pid: int
    started_at: int
    jobs: int
    stages: dict[str, list[StageLoad]]
    """For each task whose stages are open."""
    pipelines: list[str]
    rates: dict[str, float]
    """By queue."""
    is_stuck: bool
    at: int = 0


class WorkerHealth(NamedTuple):
    record: WorkerRecord
    status: Status | None
    """None until its first report."""
    is_healthy: bool


def read_workers(store: Store) -> list[WorkerHealth]:
    texts, found = store.stats.statuses(), []
    for record in store.workers():
        status = msgspec.json.decode(texts.get(record.id, "null"), type=Status | None)
        is_healthy = status is None or (
            not status.is_stuck and store.clock.now() - status.at < MAX_QUIET + record.lease
        )
        found.append(WorkerHealth(record, status, is_healthy and not record.exited))
    return found


def statuses(workers: Iterable[WorkerHealth]) -> list[Status]:
    return [worker.status for worker in workers if worker.status and worker.is_healthy]


def served_queues(workers: Iterable[WorkerHealth]) -> set[str]:
    return {queue for worker in workers if worker.is_healthy for queue in worker.record.serves}


def stages_by_task(workers: Iterable[WorkerHealth]) -> dict[str, list[StageLoad]]:
    found: dict[str, dict[str, list[StageLoad]]] = defaultdict(lambda: defaultdict(list))
    for status in statuses(workers):
        for task, stages in status.stages.items():
            for stage in stages:
                found[task][stage.name].append(stage)
    return {task: list(map(_summed, found[task].values())) for task in sorted(found)}


def bottleneck(stages: list[StageLoad]) -> StageLoad | None:
    """The stage whose workers are busy for the largest share of their time, if any is at work."""
    busiest = max(stages, key=lambda stage: stage.busy / (stage.workers or 1))
    return busiest if busiest.busy else None


def _summed(same: list[StageLoad]) -> StageLoad:
    names, *numbers = zip(*map(msgspec.structs.astuple, same), strict=True)
    return StageLoad(names[0], *map(sum, numbers))
