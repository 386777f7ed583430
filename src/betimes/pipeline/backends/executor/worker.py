"""A worker that hands its items to a `concurrent.futures` executor, such as a Dask cluster's."""

import time
import uuid
from collections.abc import Callable
from concurrent.futures import Executor, Future, ThreadPoolExecutor, wait
from contextlib import suppress
from typing import Any

from betimes.pipeline.backends import serialization
from betimes.pipeline.backends.executor import remote
from betimes.pipeline.backends.function import PackedFunction
from betimes.pipeline.runtime.stage_worker import StageState, StageWorker, where
from betimes.pipeline.runtime.waiters import ThreadWaiter
from betimes.pipeline.signals import Halted, WorkerLost, current_worker
from betimes.pipeline.stage import Stage

CLOSING_SECONDS = 2.0


class ExecutorBinding:
    """One stage's use of an executor during one run."""

    def __init__(self, stage: Stage, executor: Executor) -> None:
        self._executor = executor
        self._id = uuid.uuid4().hex
        self._is_flat = stage.kind == "flat_map"
        # Threads share our memory, so what they get need not be picklable.
        self._packs = not isinstance(executor, ThreadPoolExecutor)
        self._code: Callable[[], object] = lambda: (stage.function, stage.setup)
        if self._packs:
            self._code = PackedFunction(
                stage.function, stage.setup, is_filter=stage.kind == "filter", is_shared=True
            ).next_copy
        self._hosts: set[str] = set()
        self._has_setup = stage.setup is not None

    def submit(self, item: Any) -> Future[remote.Answer]:
        call = (self._id, self._code(), self._is_flat, current_worker(), item)
        return self._executor.submit(remote.run, *call, self._packs, _nonce())

    def note_host(self, answer: remote.Answer) -> None:
        if self._has_setup:
            self._hosts.add(answer.host)

    def error(self, answer: remote.Answer) -> BaseException | None:
        is_packed = self._packs and answer.error is not None
        return serialization.unpack_error(answer.error) if is_packed else answer.error

    def result(self, answer: remote.Answer) -> Any:
        return serialization.unpack(answer.result, "a result") if self._packs else answer.result

    def close(self) -> None:
        """Leave the setups. No task can be aimed at a host, so repeat until each has run one."""
        deadline = time.monotonic() + CLOSING_SECONDS
        errors: list[BaseException | None] = []
        while self._hosts and time.monotonic() < deadline:
            try:
                calls = [
                    self._executor.submit(remote.close, self._id, self._packs, _nonce())
                    for _ in range(2 * len(self._hosts))
                ]
            except RuntimeError:
                break  # The executor has been shut down.
            for call in wait(calls, deadline - time.monotonic()).done:
                with suppress(Exception):
                    self._hosts.discard(call.result().host)
                    errors.append(self.error(call.result()))
        if error := next(filter(None, errors), None):
            raise error

    def pack(self, item: object) -> Any:
        return serialization.pack(item, "the item") if self._packs else item


class ExecutorWorker(StageWorker):
    """Keeps one item at the executor at a time, so `workers` is how many are there at once."""

    def __init__(
        self,
        state: StageState,
        number: int,
        binding: ExecutorBinding,
        exit_timeout: Callable[[], float],
    ) -> None:
        self._exit_timeout = exit_timeout
        self._waiter = ThreadWaiter()
        super().__init__(state, number, self._waiter)
        self.function = self._call
        self._binding = binding

    async def open(self, stack: object) -> None:
        """The setup is entered on the executor's side."""

    def _call(self, item: Any) -> Any:
        packed = self._binding.pack(item)
        try:
            future = self._binding.submit(packed)
            future.add_done_callback(lambda _: self._waiter.wake())
            while not future.done() and not self.is_halted:
                self._waiter.block()
            # Even after a halt, wait briefly: the answer names a host whose setup must be closed.
            if self.is_halted and not wait([future], min(self._exit_timeout() / 2, 1)).done:
                future.cancel()
                raise Halted
            answer = future.result()
        except Exception as error:
            # Dask raises this for an item that keeps killing its workers. The cluster is unharmed.
            if type(error).__name__ == "KilledWorker":
                raise WorkerLost("the cluster's workers kept dying while they ran it") from error
            self.state.fail(error, f"in the executor of {where(self.stage, item)}")
            raise Halted from None
        self._binding.note_host(answer)
        failure = self._binding.error(answer)
        if failure is not None and answer.is_setup:
            self.state.fail(failure, f"in the setup of stage {self.stage.name!r}")
            raise Halted
        if failure is not None:
            raise failure
        return self._binding.result(answer)


def _nonce() -> str:
    # Dask takes calls with equal arguments for the same call, and would run only one of them.
    return uuid.uuid4().hex
