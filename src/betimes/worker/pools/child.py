"""A process that has imported the app and runs its jobs, one attempt at a time."""

import logging
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import psutil

from betimes.execution import remote
from betimes.execution.executor import Executor
from betimes.execution.outcome import Unstarted
from betimes.model.pool_limits import PoolLimits
from betimes.pipeline.backends import serialization
from betimes.pipeline.backends.process.environment import Environment
from betimes.pipeline.backends.process.handle import Died, Process
from betimes.pipeline.signals import CurrentWorker, WorkerLost
from betimes.store import Claim
from betimes.tasks.task import BaseTask

log = logging.getLogger("betimes")

MAX_CRASHES = 3
EXIT_SECONDS = 4.0
INTERRUPTED_EXIT_SECONDS = 0.8
"""How long a process that is told to end may take, before it is killed."""

CANCEL_SECONDS = 5.0
"""An async job that has outrun its timeout by this much is not going to be cancelled."""


class ChildProcess:
    """Used by one thread at a time, but for `interrupt`."""

    def __init__(self, app: object, limits: PoolLimits, environment: Environment) -> None:
        self._app = app
        self._limits = limits
        self._environment = environment
        self._process: Process | None = None
        self._jobs = 0
        self._is_interrupted = False

    @property
    def is_ready(self) -> bool:
        return self._process is not None and not self._process.is_ended and self._process.is_alive()

    def start(self) -> Process:
        self.end()
        packed = serialization.pack((remote.call, partial(remote.setup, self._app)), "the app")
        if not self._is_interrupted:
            self._process, self._jobs = Process(self._exit_seconds, self._environment), 0
        # Checked again, in case `interrupt` came before it could see the new process.
        if self._is_interrupted or self._process is None:
            raise Unstarted
        try:
            self._process.load(packed, CurrentWorker("", 0))
        except Died as death:
            if self._is_interrupted:
                raise Unstarted from None
            raise WorkerLost(f"the worker process died of {death} as it started") from None
        return self._process

    def call(self, task: BaseTask[...], executor: Executor, claims: Sequence[Claim]) -> Any:
        """Run an attempt. If the process dies, run it again in a new one."""
        timeout = task.spec.timeout
        if timeout is not None and task.spec.mode == "async":
            timeout += CANCEL_SECONDS
        for _ in range(MAX_CRASHES):
            if (process := self._process) is None or process.is_ended:
                try:
                    process = self.start()
                except Exception:
                    raise Unstarted from None
                # The job may have gone to another worker during the start.
                executor.start(claims)
            try:
                return process.call((task.name, claims), timeout)
            except Died as death:
                cause = death
            finally:
                self._jobs += len(claims)
        raise WorkerLost(f"its worker process died {MAX_CRASHES} times, the last of {cause}")

    def end_if_over_limits(self) -> None:
        """Call between jobs."""
        max_jobs, max_memory = self._limits.max_jobs, self._limits.max_memory
        if max_jobs is not None and self._jobs >= max_jobs:
            self.end()
        elif max_memory is not None and self._process is not None:
            with suppress(psutil.Error):
                if (used := psutil.Process(self._process.pid).memory_info().rss) > max_memory:
                    log.info("a process uses %d MB, over --max-memory; replacing it", used >> 20)
                    self.end()

    def interrupt(self) -> None:
        """End the job that is running, and start no other process."""
        self._is_interrupted = True
        if (process := self._process) is not None:
            process.interrupt()

    def _exit_seconds(self) -> float:
        return INTERRUPTED_EXIT_SECONDS if self._is_interrupted else EXIT_SECONDS

    def end(self) -> None:
        if (process := self._process) is not None and not process.is_ended:
            with suppress(Exception):
                process.close()
        self._process = None
