"""Telling the store how this worker is doing, for the dashboard and the metrics of any node."""

import os
import socket
from collections import deque
from collections.abc import Mapping

import msgspec
from msgspec.structs import replace

from betimes.model.clock import SECOND
from betimes.monitor.pulse import Pulse
from betimes.monitor.status import MAX_QUIET, StageLoad, Status
from betimes.monitor.tallies import PERIODS, as_rows
from betimes.pipeline.report import StageReport
from betimes.store import Store
from betimes.store.rules.routes import Kind, Route
from betimes.tasks.task import PipelineTask
from betimes.worker.lease import Lease
from betimes.worker.queue_runner import QueueRunner
from betimes.worker.stages import Handlers

INTERVAL = 1.0
SAMPLES = 6


class StatusReporter:
    def __init__(
        self,
        store: Store,
        lease: Lease,
        handlers: Handlers,
        runners: Mapping[str, QueueRunner],
        pulse: Pulse,
    ) -> None:
        self._store = store
        self._lease = lease
        self._handlers = handlers
        self._runners = runners
        self._pulse = pulse
        self._samples: dict[QueueRunner, deque[list[StageReport]]] = {}
        self._started_at = 0
        self._last: tuple[int, Status] | None = None
        self._last_at = 0

    def step(self) -> float:
        if not (worker := self._lease.worker):
            return INTERVAL / 20
        now, tallies = self._store.clock.now(), self._handlers.tallies
        self._started_at = self._started_at or now
        status, amounts = self._status(), tallies.take()
        is_fresh = 0 <= now - self._last_at < MAX_QUIET - INTERVAL * SECOND
        if amounts or (worker, status) != self._last or not is_fresh:
            text = msgspec.json.encode(replace(status, at=now)).decode()
            oldest = {period.step: period.slots(now)[0] for period in PERIODS.values()}
            try:
                self._store.stats.report(worker, text, as_rows(amounts, now), oldest)
            except BaseException:
                tallies.add(amounts)
                raise
            self._last, self._last_at = (worker, status), now
        return INTERVAL

    def _status(self) -> Status:
        runners, handlers = dict(self._runners), self._handlers
        of_tasks = {q: runner for q, runner in runners.items() if Route.of(q).kind is Kind.TASK}
        self._samples = {f: self._samples.get(f, deque(maxlen=SAMPLES)) for f in of_tasks.values()}
        return Status(
            socket.gethostname(),
            os.getpid(),
            self._started_at,
            sum(len(runner.held) for runner in runners.values()),
            {Route.of(q).name: self._loads(runner) for q, runner in of_tasks.items()},
            [task.name for task in handlers.tasks if isinstance(task, PipelineTask)],
            {queue: SECOND / rate.gap for queue, rate in handlers.rates.items()},
            self._pulse.has_stopped(),
        )

    def _loads(self, runner: QueueRunner) -> list[StageLoad]:
        pools, samples = runner.run.pools, self._samples[runner]
        if not samples:
            samples.append([StageReport("", 0, 0, 0, 0, 0, 0, 0)] * len(pools))
        samples.append([pool.report() for pool in pools])
        return [
            _load(then, now, len(pool.state.inbox.entries))
            for pool, then, now in zip(pools, samples[0], samples[-1], strict=True)
        ]


def _load(then: StageReport, now: StageReport, queued: int) -> StageLoad:
    seconds = (now.total - then.total) / (now.workers or 1) or 1
    changes = (now.busy - then.busy, now.blocked - then.blocked, now.items - then.items)
    return StageLoad(now.name, now.workers, queued, *(round(n / seconds, 3) for n in changes))
