"""`workers="auto"`: try more workers on a stage that is always busy, and keep them if they help."""

import math
import time
from collections.abc import Sequence
from typing import NamedTuple

from betimes.pipeline.cpus import usable_cpus
from betimes.pipeline.runtime.stage_pool import StagePool
from betimes.pipeline.stage import Stage

MAX_THREADS = 128
MAX_COROUTINES = 1_024

SATURATED_SHARE = 0.85
"""A stage whose workers are busy for this share of their time may need more of them."""
IDLE_SHARE = 0.5
SAMPLE_SECONDS = 0.1
FIRST_BACKOFF_SECONDS = 1.5
MAX_BACKOFF_SECONDS = 30.0
REMEMBER_SECONDS = 10.0


class Reading(NamedTuple):
    """A stage's running totals."""

    at: float
    items: int
    busy: float
    total: float


class Throughput(NamedTuple):
    """The items a second that so many workers got through, while always busy."""

    workers: int
    rate: float

    def beats(self, other: "Throughput") -> bool:
        """Doubled workers must raise the rate by a fifth, pro rata. Fewer may lose a tenth."""
        growth = self.workers / other.workers - 1
        return self.rate >= other.rate * (1 + 0.2 * growth if growth > 0 else 0.9)

    def scales(self, other: "Throughput") -> bool:
        """Whether these are more workers, each nearly as fast: they are not in each other's way."""
        each, other_each = self.rate / self.workers, other.rate / other.workers
        return self.workers > other.workers and each >= 0.85 * other_each


class Autoscaler:
    """Chooses one stage's workers from its readings. It touches no clock and no thread."""

    def __init__(self, workers: int, is_costly: bool = False) -> None:
        """A trial is a change of the workers that is kept only if the rate bears it out.

        Where workers are costly to start, a trial lasts longer and only ever adds workers.
        """
        self.workers = workers
        self._tries_fewer = not is_costly
        self._trial_window = 10 * SAMPLE_SECONDS if is_costly else SAMPLE_SECONDS
        self._sample_start: Reading | None = None
        self._is_warm = False
        self._trial: Throughput | None = None
        """The throughput before the change that is on trial."""
        self._undone: Throughput | None = None
        """The throughput during the trial that has just been undone."""
        self._scaled: Throughput | None = None
        """The throughput before the last increase that scaled, which rules out trying fewer."""
        self._scaled_at = 0.0
        self._cost_before = 0.0
        """An item's time before the work changed, while the new work is being measured."""
        self._idle_since: float | None = None
        self._grows = True
        self._backoff = FIRST_BACKOFF_SECONDS
        self._backoff_until = 0.0
        self._cost = 0.0

    def read(self, now: Reading, limit: int) -> int:
        start = self._sample_start
        if start is None:
            self._sample_start = now
            return self.workers
        span, items = now.at - start.at, now.items - start.items
        share = (now.busy - start.busy) / ((now.total - start.total) or 1)
        is_idle = share < IDLE_SHARE and span >= 5 * SAMPLE_SECONDS
        window = SAMPLE_SECONDS if self._trial is None else self._trial_window
        if not self._is_warm:
            # Items that began before a change say nothing about it.
            if items >= self.workers or is_idle:
                self._sample_start, self._is_warm = now, True
        elif (span >= window and items >= 2 * self.workers) or is_idle:
            self._sample_start = now
            workers = self._choose(now.at, items / span, share, limit)
            if workers != self.workers:
                self.workers, self._sample_start, self._is_warm = workers, None, False
        return self.workers

    def _choose(self, at: float, rate: float, share: float, limit: int) -> int:
        trial, self._trial = self._trial, None
        undone, self._undone = self._undone, None
        cost_before, self._cost_before = self._cost_before, 0
        cost = share * self.workers / rate if rate else 0
        old_cost, self._cost = self._cost or cost, cost
        if share < SATURATED_SHARE:
            self._start_afresh()
            return self._shrink_if_idle(at, share)
        self._idle_since = None
        now = Throughput(self.workers, rate)
        # Work that has slowed needs more workers in proportion, to keep the rate that it had.
        factor = max(round(cost / cost_before), 2) if cost_before and self._tries_fewer else 2
        if trial is not None:
            if now.scales(trial):
                self._scaled, self._scaled_at = trial, at
                factor = 4 if self._tries_fewer else 2
            elif not now.beats(trial):
                self._undone, self._cost = now, trial.workers / trial.rate
                if now.workers > 2 * trial.workers:
                    return trial.workers  # A plain doubling comes next.
                self._grows = not self._grows or not self._tries_fewer
                self._backoff_until = at + self._backoff
                self._backoff = min(2 * self._backoff, MAX_BACKOFF_SECONDS)
                return trial.workers
        elif not 0.5 < cost / old_cost < 2:
            # The work itself has changed, so what was learnt about it no longer holds.
            self._start_afresh()
            self._scaled = None
            if not cost_before and undone is None:
                # This rate mixes the old work with the new, so no trial can be judged by it.
                self._cost_before = old_cost
                return self.workers
        elif undone is not None and undone.workers > now.workers and undone.beats(now):
            # The rate is now below that of the undone trial, which was misjudged: repeat it.
            self._grows, self._backoff_until = True, 0
        if at < self._backoff_until:
            return self.workers
        scaled = self._scaled if at < self._scaled_at + REMEMBER_SECONDS else None
        if self.workers == 1 or (scaled is not None and now.scales(scaled)):
            self._grows = True
        elif self._grows and self.workers >= limit and self._tries_fewer:
            self._grows, self._backoff_until = False, at + self._backoff
            return self.workers
        more = max(min(factor * self.workers, limit), self.workers)
        wanted = more if self._grows else self.workers // 2
        if wanted != self.workers:
            self._trial = now
        return wanted

    def _shrink_if_idle(self, at: float, share: float) -> int:
        if share >= IDLE_SHARE:
            self._idle_since = None
        elif self._idle_since is None:
            self._idle_since = at
        elif at - self._idle_since >= 1:
            self._idle_since = None
            return max(math.ceil(1.5 * share * self.workers), self.workers // 4, 1)
        return self.workers

    def _start_afresh(self) -> None:
        self._grows, self._backoff, self._backoff_until = True, FIRST_BACKOFF_SECONDS, 0


def first_size(stage: Stage, stages: Sequence[Stage]) -> int:
    if stage.workers != "auto":
        return stage.workers
    if stage.mode == "process":
        return 2 if usable_cpus() >= 2 * sum(each.mode == "process" for each in stages) else 1
    return 8 if stage.mode == "async" else 2


class Balancer:
    def __init__(self, pools: list[StagePool]) -> None:
        self._cpus = usable_cpus()
        self._autoscalers = {
            pool: Autoscaler(pool.state.workers, is_costly=pool.state.stage.mode == "process")
            for pool in pools
            if pool.state.stage.workers == "auto"
        }
        self._busy = {pool: 0.0 for pool in pools if pool.state.stage.mode == "process"}
        self._last: dict[StagePool, Reading] = {}

    def adjust(self) -> bool:
        """Read each stage, and resize it if need be. Return whether any has work."""
        has_work = False
        for pool in {**self._busy, **self._autoscalers}:
            row = pool.report()
            now = Reading(time.monotonic(), row.items, row.busy, row.total)
            last, self._last[pool] = self._last.get(pool, now), now
            has_work = has_work or now.busy > last.busy or now is last
            if pool in self._busy and now.at > last.at:
                self._busy[pool] += 0.3 * (
                    (now.busy - last.busy) / (now.at - last.at) - self._busy[pool]
                )
            autoscaler = self._autoscalers.get(pool)
            if (
                autoscaler
                and pool.is_settled()
                and autoscaler.read(now, self._limit(pool)) != row.workers
            ):
                pool.resize(autoscaler.workers)
        return has_work

    def _limit(self, pool: StagePool) -> int:
        mode = pool.state.stage.mode
        if mode == "process":
            others = sum(busy for other, busy in self._busy.items() if other is not pool)
            return max(round(self._cpus - others), 1)
        return MAX_COROUTINES if mode == "async" else MAX_THREADS
