"""Telling the store how this worker is doing, for the dashboard and the metrics of any node."""

import os
import socket
import time
from collections import deque
from collections.abc import Mapping

import msgspec
from msgspec.structs import replace

from betimes.model.clock import SECOND
from betimes.monitor.liveness import Liveness
from betimes.monitor.status import MAX_QUIET, StageLoad, Status
from betimes.monitor.tallies import PERIODS, as_rows
from betimes.store import Store
from betimes.store.rules.routes import Kind, Route
from betimes.tasks.task import PipelineTask
from betimes.worker.backends import Backends
from betimes.worker.lease import Lease
from betimes.worker.queue_runner import QueueRunner

INTERVAL_SECONDS = 1.0
SAMPLES = 6


class StatusReporter:
    def __init__(
        self,
        store: Store,
        lease: Lease,
        backends: Backends,
        runners: Mapping[str, QueueRunner],
        liveness: Liveness,
    ) -> None:
        self._store = store
        self._lease = lease
        self._backends = backends
        self._runners = runners
        self._liveness = liveness
        self._samples: dict[QueueRunner, deque[tuple[float, list[StageLoad]]]] = {}
        self._started_at = 0
        self._last: tuple[int, Status] | None = None
        self._last_at = 0

    def step(self) -> float:
        if not (worker := self._lease.worker):
            return INTERVAL_SECONDS / 20
        now, tallies = self._store.clock.now(), self._backends.tallies
        self._started_at = self._started_at or now
        status, amounts = self._status(), tallies.take()
        is_fresh = 0 <= now - self._last_at < MAX_QUIET - INTERVAL_SECONDS * SECOND
        if amounts or (worker, status) != self._last or not is_fresh:
            text = msgspec.json.encode(replace(status, at=now)).decode()
            oldest = {period.step: period.slots(now)[0] for period in PERIODS.values()}
            try:
                self._store.stats.report(worker, text, as_rows(amounts, now), oldest)
            except BaseException:
                tallies.add(amounts)
                raise
            self._last, self._last_at = (worker, status), now
        return INTERVAL_SECONDS

    def _status(self) -> Status:
        runners, backends = dict(self._runners), self._backends
        of_tasks = {q: runner for q, runner in runners.items() if Route.of(q).kind is Kind.TASK}
        self._samples = {f: self._samples.get(f, deque(maxlen=SAMPLES)) for f in of_tasks.values()}
        return Status(
            socket.gethostname(),
            os.getpid(),
            self._started_at,
            sum(len(runner.held) for runner in runners.values()),
            {Route.of(q).name: self._loads(runner) for q, runner in of_tasks.items()},
            [task.name for task in backends.tasks if isinstance(task, PipelineTask)],
            {queue: SECOND / rate.gap for queue, rate in backends.rates.items()},
            self._liveness.has_stopped_claiming(),
        )

    def _loads(self, runner: QueueRunner) -> list[StageLoad]:
        totals, samples = runner.queue.totals(runner.ended_count), self._samples[runner]
        if not samples:
            samples.append((runner.opened_at, [StageLoad("", 0, 0, 0, 0, 0)] * len(totals)))
        samples.append((now := time.monotonic(), totals))
        began, before = samples[0]
        return [_means(*pair, now - began) for pair in zip(before, totals, strict=True)]


def _means(before: StageLoad, now: StageLoad, seconds: float) -> StageLoad:
    changes = (now.busy - before.busy, now.blocked - before.blocked, now.rate - before.rate)
    return StageLoad(now.name, now.workers, now.queued, *(round(n / seconds, 3) for n in changes))
