"""A worker that runs its function in a process of its own."""

import time
from collections.abc import Callable, Iterator
from contextlib import AsyncExitStack
from dataclasses import replace
from functools import partial
from itertools import islice
from typing import Any

from betimes.pipeline.backends import serialization
from betimes.pipeline.backends.function import PackedFunction
from betimes.pipeline.backends.process.handle import Died, Process
from betimes.pipeline.runtime.channel import Entry
from betimes.pipeline.runtime.stage_worker import NOTHING, StageState, StageWorker
from betimes.pipeline.runtime.waiters import ThreadWaiter, wake_all
from betimes.pipeline.signals import Halted, WorkerLost, current_worker

MAX_CRASHES = 3
"""An item is given up when this many processes have died while running nothing else."""

CHUNK_SECONDS = 0.01
MAX_CHUNK = 1_024

ChunkFailure = tuple[Entry, BaseException | None, Any]
"""An entry at or after a chunk's first failure: with its error, its result, or neither to rerun."""


class ProcessWorker(StageWorker):
    def __init__(
        self, state: StageState, number: int, packed: PackedFunction, spawn: Callable[[], Process]
    ) -> None:
        super().__init__(state, number, ThreadWaiter())
        self.function = self._outputs if state.stage.kind == "flat_map" else self._call
        self._packed = packed
        self._spawn = spawn
        self._process: Process | None = None
        self._chunk = 1
        self._pass_gate: Callable[[], Any] | None = None
        """Calls the stage's gate again for the current item."""
        if state.stage.gate is not None:
            self.stage = replace(state.stage, gate=partial(self._admit, state.stage.gate))

    def _admit(self, gate: Callable[[Any], Any], item: Any) -> Any:
        self._pass_gate = partial(gate, item)
        return self._pass_gate()

    async def open(self, stack: AsyncExitStack) -> None:
        stack.callback(self._close)
        self._ready()

    def halt(self) -> None:
        super().halt()
        if self._process is not None:
            self._process.interrupt()

    async def between_items(self) -> None:
        # Replace a dead process now, so that the next item does not wait after passing its gate.
        if self.stage.gate and self._process is not None and self._process.is_ended:
            self._ready()

    def _ready(self) -> Process:
        """The process, started anew if the last one has gone."""
        if self._process is not None and self._process.is_alive():
            return self._process
        for _ in range(MAX_CRASHES):
            try:
                return self._start()
            except Died as death:
                error: BaseException = WorkerLost(
                    f"the worker process died of {death} as it started"
                )
            except BaseException as failure:
                error = failure
                break
        # No item is to blame, so this is not for `on_error` to skip.
        if not self.is_halted:
            self.state.fail(error, f"in the setup of stage {self.stage.name!r}")
        raise Halted

    def _start(self) -> Process:
        if self._process is not None:
            self._process.end(at_once=True)
        if not self.is_halted:
            self._process = self._spawn()
        # Checked again, since a halt during the spawn has not interrupted the new process.
        if self.is_halted or self._process is None:
            raise Halted
        is_flat = self.stage.kind == "flat_map"
        self._process.load(self._packed.next_copy(), current_worker(), is_flat=is_flat)
        return self._process

    def _close(self) -> None:
        if (process := self._process) is None:
            return
        if self.is_halted or not process.is_alive():
            process.interrupt()
            process.end()
            return
        try:
            process.close()
        except Died as death:
            if self.stage.setup is not None and not self.is_halted:
                raise WorkerLost(f"the worker process died of {death}") from None

    def _call(self, item: Any) -> Any:
        [result] = self._outputs(item)
        return result

    def _outputs(self, item: Any) -> Iterator[Any]:
        """Run one item alone, on a new process if one dies."""
        data = serialization.pack([item], "the item")
        given = 0
        for _ in range(MAX_CRASHES):
            try:
                for result in islice(self._results(data), given, None):
                    given += 1
                    yield result
                return
            except Died as death:
                cause = death
        raise WorkerLost(f"its worker process died {MAX_CRASHES} times, the last of {cause}")

    def _results(self, data: bytes) -> Iterator[Any]:
        earlier, process = self._process, self._ready()
        # A new process takes long to start, and by now the gate may refuse the item.
        if process is not earlier and self._pass_gate is not None:
            self._pass_gate()
        return process.outputs(data, self.stage.timeout)

    async def work(self) -> None:
        stage, inbox = self.stage, self.state.inbox
        has_short_timeout = stage.timeout is not None and stage.timeout < 10 * CHUNK_SECONDS
        if stage.kind == "flat_map" or stage.gate or stage.rate or has_short_timeout:
            return await super().work()
        while not self.is_leaving:
            if inbox.entries:
                await self._work_chunk()
            elif not await self.wait_for_items(inbox):
                return

    async def _work_chunk(self) -> None:
        """Send several items at once, as many as take a few milliseconds, up to a fair share."""
        inbox, outlet = self.state.inbox, self.state.outlet
        inbox.chunk_holders.add(self)
        try:
            share = -(-len(inbox.entries) // self.state.workers)
            entries = inbox.take(min(self._chunk, share))
            began = time.monotonic()
            count = len(entries)
            failures = self._run(entries) if entries else []
        finally:
            inbox.chunk_holders.remove(self)
            if inbox.is_closed:
                wake_all(inbox.getters)
        fitting = int(count * CHUNK_SECONDS / max(time.monotonic() - began, 1e-6))
        self._chunk = max(1, min(fitting, 4 * self._chunk, MAX_CHUNK))
        for entry, error, result in failures:
            if self.is_halted:
                raise Halted
            if result is NOTHING:
                await self.handle(*entry, error)
            else:
                self._pass_on([entry], [result])
        if outlet.is_full(None):
            await self.wait_for_room(outlet)

    def _run(self, entries: list[Entry]) -> list[ChunkFailure]:
        """Pass on what succeeds, and return the rest. Consumes `entries`."""
        failures: list[ChunkFailure] = []
        try:
            data = serialization.pack([item for _, item in entries], "the item")
            for results, error, returned in self._ready().ask(data, self.stage.timeout):
                if returned > 0:
                    self.state.inbox.give_back(entries[-returned:])
                    del entries[-returned:]
                if failures or serialization.Unpicklable in map(type, results):
                    # Results after a failure wait for it, so that a single worker keeps the order.
                    failures += map(_as_failure, entries, results)
                else:
                    self._pass_on(entries, results)
                del entries[: len(results)]
                if error is not None and returned >= 0:
                    failures.append((entries.pop(0), error, NOTHING))
        except Halted:
            raise
        except Exception as error:
            if isinstance(error, TimeoutError) and len(entries) == 1:
                failures.append((entries.pop(), error, NOTHING))
            # Otherwise nothing says which item was to blame, so each is run again alone.
        return failures + [(entry, None, NOTHING) for entry in entries]

    def _pass_on(self, entries: list[Entry], results: list[Any]) -> None:
        outlet = self.state.outlet
        pairs = zip(entries, results, strict=False)
        if self.stage.kind == "map":
            outlet.put_many([(tag, result) for (tag, _), result in pairs])
        else:
            kept = []
            for entry, verdict in pairs:
                kept.append(entry) if verdict else outlet.skip(entry[0])
            outlet.put_many(kept)
        self.meter.items += len(results)


def _as_failure(entry: Entry, result: Any) -> ChunkFailure:
    if type(result) is serialization.Unpicklable:
        return entry, serialization.unpack_error(result.error), NOTHING
    return entry, None, result
