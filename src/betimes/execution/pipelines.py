"""A job of a durable pipeline, on its way through the stages."""

import inspect
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import msgspec

from betimes.client.attempt import Attempt
from betimes.execution.loop import TaskLoop
from betimes.execution.outcome import in_stage
from betimes.execution.values import arguments_of, result_of
from betimes.pipeline.runtime.tickets import Failure
from betimes.pipeline.service import PipelineService
from betimes.pipeline.stage import Stage, is_async
from betimes.store import Claim
from betimes.tasks.task import PipelineTask


class JobTicket(msgspec.Struct, eq=False):
    """`on_end` gets it back once everything that was made from the job has left the stages."""

    claim: Claim
    on_end: Callable[["JobTicket"], None]
    unbatched: bool = False
    started_at: int = 0
    failure: Failure | None = None
    value: object = None

    def fail(self, failure: Failure) -> None:
        if self.failure is None or self.failure.is_shared:
            self.failure = failure

    def end(self, result: object) -> None:
        self.value = result
        self.on_end(self)

    def result(self) -> str | None:
        """As JSON. Raises the error of the stage that failed."""
        if self.failure is not None:
            raise in_stage(self.failure.error, self.failure.stage)
        return None if self.value is None else result_of(Attempt([self.claim], False), self.value)


def start_stages(
    stages: Sequence[Stage],
    gate: Callable[[JobTicket], Any],
    loop: TaskLoop,
    on_idle: Callable[[], object] | None = None,
) -> PipelineService[JobTicket]:
    needs_loop = any(
        stage.mode == "async" or is_async(inspect.unwrap(stage.function)) for stage in stages
    )
    return PipelineService(stages, gate, loop.get() if needs_loop else None, on_idle)


def run_one(
    task: PipelineTask[Any], loop: TaskLoop, claims: Sequence[Claim], unbatched: bool = False
) -> str | None:
    """Run one job through stages of its own, as for an isolated job or in a test."""
    ticket = JobTicket(claims[0], lambda _: None, unbatched)
    stages = [_for_one_input(stage) for stage in task.pipeline.stages]
    service = start_stages(stages, lambda _: arguments_of(task, claims[0]), loop)
    try:
        service.put([ticket])
        service.stop()
        service.wait()
    finally:
        service.close()
    if service.error is not None:
        raise service.error
    if ticket.failure is not None and ticket.failure.is_shared and not unbatched:
        return run_one(task, loop, claims, unbatched=True)
    return ticket.result()


def _for_one_input(stage: Stage) -> Stage:
    """Further workers and processes would only add start-up time."""
    is_needless = stage.mode == "process" and stage.timeout is None
    return replace(stage, workers=1, mode="thread" if is_needless else stage.mode)
