"""A durable pipeline's claimed jobs, in its stages."""

import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from betimes.execution.executor import Executor
from betimes.execution.loop import TaskLoop
from betimes.execution.pipelines import JobTicket, start_stages
from betimes.execution.values import arguments_of
from betimes.monitor.status import StageLoad
from betimes.pipeline.backends.process.environment import Environment
from betimes.store import Claim
from betimes.tasks.task import PipelineTask
from betimes.worker.prefetch import FirstStagePace

CLOSE_SECONDS = 1.0


class PipelineQueue:
    batch_size = 1
    batch_wait = 0.0

    def __init__(
        self,
        executor: Executor,
        task: PipelineTask[Any],
        loop: TaskLoop,
        environment: Environment,
        wake: Callable[[], None],
    ) -> None:
        self.executor = executor
        self._task = task
        self._stages = [
            replace(stage, function=partial(_with_app, task.spec.app, stage.function))
            if stage.mode == "process" and task.client.is_redirected
            else stage
            for stage in (replace(each, environment=environment) for each in task.pipeline.stages)
        ]
        self._pace = FirstStagePace(self._stages[0].rate)
        self._service = start_stages(self._stages, self._start, loop, wake)

    def put(self, claims: Sequence[Claim]) -> None:
        self._service.put([JobTicket(claim, self._end) for claim in claims])

    @property
    def waiting(self) -> int:
        return self._service.waiting

    def first_waiting(self) -> Claim | None:
        ticket = self._service.first_waiting()
        return None if ticket is None else ticket.claim

    def withdraw(self, *, is_stopping: bool) -> list[Claim]:
        tickets = self._service.withdraw()
        # The jobs of a failed batch stay, since only this worker knows to run them one by one.
        if not is_stopping and self._service.put_first([t for t in tickets if t.unbatched]):
            tickets = [ticket for ticket in tickets if not ticket.unbatched]
        return [ticket.claim for ticket in tickets]

    @property
    def error(self) -> BaseException | None:
        return self._service.error

    @property
    def is_ready(self) -> bool:
        return self._service.is_ready

    @property
    def has_free_place(self) -> bool:
        return self._service.idle_workers > 0

    @property
    def has_ended(self) -> bool:
        return self._service.has_ended

    def slots(self, places: int | None) -> int:
        slots, size = 0, 1
        for stage, (report, _) in zip(self._stages, self._service.reports(), strict=True):
            size *= stage.size
            slots += size * report.workers
        return slots

    def appetite(self) -> int | None:
        (first, waiting), *_ = self._service.reports()
        soon = self._pace.starts_soon(first.workers, first.items, first.busy + first.blocked)
        return soon + (self._service.idle_workers or -waiting)

    def totals(self, ended: int) -> list[StageLoad]:
        return [
            StageLoad(row.name, row.workers, waiting, row.busy, row.blocked, row.items)
            for row, waiting in self._service.reports()
        ]

    def stop(self) -> None:
        self._service.stop()

    def interrupt(self) -> None:
        self._service.halt(CLOSE_SECONDS)

    def close(self, deadline: float) -> None:
        self._service.halt(deadline - time.monotonic())
        self._service.close()

    def _start(self, ticket: JobTicket) -> Any:
        ticket.started_at = self.executor.start([ticket.claim])
        return arguments_of(self._task, ticket.claim)

    def _end(self, ticket: JobTicket) -> None:
        claims, executor = [ticket.claim], self.executor
        try:
            result = ticket.result()
        except BaseException as error:
            is_shared = ticket.failure is not None and ticket.failure.is_shared
            if not executor.fail(claims, ticket.started_at, error, is_shared=is_shared):
                again = JobTicket(ticket.claim, self._end, unbatched=True)
                if not self._service.put_first([again]):
                    executor.hand_back(claims)
        else:
            executor.succeed(claims, ticket.started_at, result)


def _with_app(app: object, function: Any, *arguments: Any) -> Any:
    """Carries an app along with a stage's function, so that its store goes to the process too."""
    return function(*arguments)
