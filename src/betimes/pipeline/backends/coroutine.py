"""A worker on an event loop."""

import time
from collections.abc import AsyncGenerator, Callable
from contextlib import AsyncExitStack
from typing import Any

from betimes.pipeline.awaiter import awaited
from betimes.pipeline.runtime import loops
from betimes.pipeline.runtime.stage_worker import StageState, StageWorker
from betimes.pipeline.signals import Halted


class CoroutineWorker(StageWorker):
    is_async = True

    def __init__(self, state: StageState, number: int, loop: loops.Loop) -> None:
        super().__init__(state, number, loop.waiter())
        self._loop = loop
        self._cancel: Callable[[], object] = lambda: None
        self._yielded_at = 0.0
        self._iteration = -1

    async def open(self, stack: AsyncExitStack) -> None:
        if self.is_halted:
            raise Halted
        self._cancel = self._loop.canceller()
        stage = self.stage
        if stage.setup is not None:
            manager = stage.setup()
            if hasattr(manager, "__aenter__"):
                resource = await stack.enter_async_context(manager)
            else:
                resource = stack.enter_context(manager)
            self.function = lambda item: stage.function(item, resource)
        if stage.timeout is not None and stage.kind != "flat_map":
            unlimited = self.function
            self.function = lambda item: loops.within(stage.timeout, awaited(unlimited(item)))

    def halt(self) -> None:
        super().halt()
        self._loop.call(self._interrupt)

    def _interrupt(self) -> None:
        if self.should_cancel():
            self._cancel()

    async def between_items(self) -> None:
        # A function that never really waits would otherwise keep the loop to itself.
        if (iteration := self._loop.iteration()) != self._iteration:
            self._iteration, self._yielded_at = iteration, time.monotonic()
        elif time.monotonic() - self._yielded_at > 0.001:
            await loops.let_others_run()

    def outputs(self, item: Any) -> AsyncGenerator[Any, None]:
        return loops.outputs_of(self.function(item), self.stage.timeout)
