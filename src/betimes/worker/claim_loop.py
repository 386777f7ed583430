"""The claim loop: claim what is nearly due, pass it to its runner, and collect the outcomes."""

import os
import time
from collections.abc import Callable, Container, Iterator, Sequence
from contextlib import suppress
from itertools import chain

from msgspec.structs import replace

from betimes.execution.executor import MAX_EARLY
from betimes.model.clock import MILLISECOND, SECOND
from betimes.model.errors import StoreError
from betimes.store import Claim, ClaimRequest, Store
from betimes.store.rules import routes
from betimes.store.rules.routes import Kind, Route
from betimes.worker.backends import Backends
from betimes.worker.claim_backoff import ClaimBackoff
from betimes.worker.completer import MAX_OUTCOME_WAIT, Completer
from betimes.worker.job_log import JobLog
from betimes.worker.lease import Lease
from betimes.worker.maintenance.lost_outcomes import LostOutcomes
from betimes.worker.origins import OriginScan
from betimes.worker.pools.task_queue import TaskQueue
from betimes.worker.prefetch import (
    CLAIM_LEAD,
    CLAIM_WINDOW,
    MAX_CLAIMS,
    MAX_QUEUE_WAIT,
    Demand,
    share_places,
)
from betimes.worker.queue_runner import QueueRunner
from betimes.worker.queue_runners import QueueRunners
from betimes.worker.timers import Timers

POLL_INTERVAL = 250 * MILLISECOND
"""The longest sleep. It bounds lateness when a wake-up is lost or the wall clock steps."""

WARM_UP_LEAD = 30 * SECOND
"""A process starts this long before a timer that needs one."""

QUEUES_PER_CLAIM = 50
CLOSE_SECONDS = 1.0


class ClaimLoop:
    """Used from one thread, which calls `step` again when woken or after the time it returns."""

    def __init__(
        self,
        store: Store,
        lease: Lease,
        backends: Backends,
        wake: Callable[[], None],
        on_error: Callable[[BaseException], None],
    ) -> None:
        self._store = store
        self._lease = lease
        self._backends = backends
        self.runners = QueueRunners(backends, lease, store.clock, wake)
        self._timers = Timers(store.clock.now, on_error, early=MAX_EARLY)
        # A thread of their own, so that no other timer waits while the store is asked about lanes.
        self._lane_timers = Timers(store.clock.now, on_error, self._overtaken)
        self._backoff = ClaimBackoff()
        self._origins = OriginScan(store)
        self._job_log = JobLog()
        self._completer = Completer(store, self._job_log, wake)
        self.lost_outcomes = LostOutcomes(store, lease)
        self._tend_processes_at = 0.0
        self._is_stopping = False

    @property
    def is_finished(self) -> bool:
        """After `stop_claiming`: whether nothing runs any more, and every outcome is recorded."""
        # In this order, because a job emits its outcome before it stops running.
        return self._completer.is_idle and all(
            runner.queue.has_ended
            and not runner.outcomes
            and (runner.executor.is_interrupted or not runner.held)
            for runner in self.runners.open.values()
        )

    def has_nothing_due(self) -> bool:
        if not self._completer.is_idle or any(each.held for each in self.runners.active.values()):
            return False
        now = self._store.now()
        # An origin's queue has many tasks, so it counts as due even if they are all held.
        return all(
            self._store.is_held(queue, now)
            for queue in self._store.next_due(now)
            if routes.is_served(queue, self._backends.serves)
        )

    def step(self) -> float:
        self._collect()
        if self.lost_outcomes.suspects:
            held = [runner.held for runner in self.runners.active.values()]
            self.lost_outcomes.put_back(chain(self._completer.claims(), *held))
        self._completer.before_claim()
        pause = 10 * MILLISECOND if self._is_stopping else self._origins.pause(self._claim())
        self._completer.after_claim()
        self._job_log.flush()
        is_completing = not self._completer.is_idle
        for runner in self.runners.active.values():
            runner.is_polled = is_completing
            if runner.outcomes and runner.needs_refill:
                return 0
            if runner.outcomes:
                pause = min(pause, MAX_OUTCOME_WAIT)
            elif runner.held or runner.has_backlog:
                pause = min(pause, MAX_QUEUE_WAIT // 2)
        return min(pause, MAX_OUTCOME_WAIT if is_completing else POLL_INTERVAL) / SECOND

    def stop_claiming(self) -> None:
        """From now on, only finish the jobs that have started, and hand back the rest."""
        self._is_stopping = True
        self._timers.stop()
        self._lane_timers.stop()
        self._collect()
        self.runners.stop()

    def hand_back_interrupted(self) -> float:
        """After `close`: a `step` that also frees the jobs of queues in which nothing runs."""
        for runner in self.runners.active.values():
            if runner.queue.has_ended and runner.held and not runner.outcomes:
                self._store.put_back(self._lease.worker, [claim.id for claim in runner.held])
                runner.held.clear()
        return self.step()

    def complete_all(self) -> None:
        self._collect()
        self._completer.complete()

    def close(self) -> None:
        """Cancel coroutines and end child processes, and wait a moment for both."""
        self._completer.close()
        self._job_log.flush(is_last=True)
        self.runners.close(CLOSE_SECONDS)

    def _collect(self) -> None:
        now, isolated, has_any = self._store.clock.now(), self._backends.isolation.held, False
        for queue, runner in self.runners.active.items():
            if runner.held and (outcomes := runner.collect(now, is_stopping=self._is_stopping)):
                has_any = True
                for outcome in outcomes if isolated else ():
                    isolated.pop(outcome.claim, None)
                self._backends.tallies.count(queue, outcomes)
                if runner.executor.rules.is_transactional:
                    self._job_log.record([each for each in outcomes if each.kind == "done"])
                    outcomes = [each for each in outcomes if each.kind != "done"]
                self._completer.add(outcomes)
        if has_any:
            self._restore_folder()

    def _restore_folder(self) -> None:
        """Undo a handler's `os.chdir` once no job can need it, or its folder has been removed."""
        with suppress(OSError):
            try:
                is_moved = os.getcwd() != self._backends.environment.folder
            except FileNotFoundError:
                return os.chdir(self._backends.environment.folder)
            is_ours = is_moved and not self._backends.is_embedded
            if is_ours and not any(runner.held for runner in self.runners.active.values()):
                os.chdir(self._backends.environment.folder)

    def _claim(self) -> int:
        """Claim one round of jobs, and return the microseconds until the next round."""
        self.runners.tidy()
        worker = self._lease.worker
        if not self._lease.covers(worker):
            return POLL_INTERVAL
        self._tend_processes()
        clock = self._store.clock
        due_times = self._origins.next_due(clock.now() + POLL_INTERVAL + CLAIM_LEAD)
        now = clock.now()
        starts, pause = self._claimable(due_times, now)
        for runner in self.runners.active.values():
            runner.has_backlog = False
        places = self._share_places([queue for queue in starts if starts[queue] <= now], now)
        requests: dict[QueueRunner, ClaimRequest] = {}
        has_isolated = False
        for queue, start in starts.items():
            if len(requests) == QUEUES_PER_CLAIM:
                break
            # One in a round, since they all draw on the same room.
            if (is_isolated := Route.of(queue).kind is Kind.ISOLATED) and has_isolated:
                continue
            if (found := self.runners.get(queue)) is None or found in requests:
                continue
            found.has_backlog = True
            # A job that went back for want of a process would still have used up its rate's start.
            if queue in self._backends.rates and not _warm_up(found):
                continue
            ahead = self._timers.held[found] + self._lane_timers.held[found]
            if request := found.request(queue, places.get(found), ahead, is_due=start <= now):
                requests[found] = request
                has_isolated |= is_isolated
            elif start > now:
                pause = min(pause, start - now)
        if not requests:
            return pause
        for runner, claims in self._take(worker, requests, now + CLAIM_WINDOW):
            queue = requests[runner].queue
            self._backoff.note_claim(queue, due_times[queue], now, got_any=bool(claims))
            self._origins.note_claim(queue, due_times[queue], got_any=bool(claims))
            self._pass_on(runner, claims)
        return 0

    def _claimable(self, due_times: dict[str, int], now: int) -> tuple[dict[str, int], int]:
        """When each queue that is worth a claim may start a job, and the wait for any other."""
        backends, starts, pause = self._backends, {}, POLL_INTERVAL
        self._backoff.keep_only(due_times)
        # Origins come last, so that no task waits behind a crowd of them.
        for queue, due_at in sorted(due_times.items(), key=lambda q: (q[0] > Kind.URL, q[1])):
            if not routes.is_served(queue, backends.serves):
                continue
            start = self._backoff.start(backends.rates.get(queue), due_at, now)
            if (claim_at := self._backoff.claim_at(queue, due_at, start, now)) > now:
                pause = min(pause, claim_at - now)
            elif Route.of(queue).kind is not Kind.ISOLATED or self._isolation_room(queue) > 0:
                starts[queue] = start
        return starts, pause

    def _isolation_room(self, queue: str) -> int:
        return self._backends.isolation.room(Route.of(queue).name)

    def _share_places(self, queues: Sequence[str], now: int) -> dict[QueueRunner, int]:
        """The places to claim for, in each shared pool that has too few for these due queues."""
        places: dict[QueueRunner, int] = {}
        runners = [(q, self.runners.get(q)) for q in queues if Route.of(q).is_task]
        for pool in self._backends.shared_pools:
            rivals = {
                runner: (queue, runner.queue)
                for queue, runner in runners
                if runner and isinstance(runner.queue, TaskQueue) and runner.queue.pool is pool
            }
            free = pool.size - pool.running
            if sum(own.limit - own.running for _, own in rivals.values()) <= free - pool.reserved:
                continue
            names = [queue for queue, _ in rivals.values()]
            priorities = self._store.top_priorities(names, now) if len(names) > 1 else {}
            order = sorted(rivals, key=lambda runner: runner.claimed_at)
            demands = [
                Demand(priorities.get(queue, 0), own.running, own.limit)
                for queue, own in map(rivals.__getitem__, order)
            ]
            places |= zip(order, share_places(free, pool.reserved, demands), strict=True)
        return places

    def _take(
        self, worker: int, requests: dict[QueueRunner, ClaimRequest], until: int
    ) -> Iterator[tuple[QueueRunner, list[Claim]]]:
        if any(Route.of(request.queue).is_webhook for request in requests.values()):
            self._backends.refresh_webhooks()
        # One round stays short however many queues have a backlog, or timers would wait on it.
        share, rates = MAX_CLAIMS // len(requests), self._backends.rates
        for runner, request in requests.items():
            if Route.of(request.queue).kind is Kind.ISOLATED:
                limit = min(request.limit, self._isolation_room(request.queue))
                requests[runner] = ClaimRequest(request.queue, limit, min(request.ahead, limit))
            elif request.limit > share:
                requests[runner] = replace(request, limit=share)
        if free := {runner: each for runner, each in requests.items() if each.queue not in rates}:
            yield from zip(free, self._store.claim(worker, list(free.values()), until), strict=True)
        for runner, request in requests.items():
            if rate := rates.get(request.queue):
                claims, next_start = self._store.claim_at_rate(worker, request, until, rate)
                self._backoff.note_rate(rate, next_start)
                yield runner, claims

    def _pass_on(self, runner: QueueRunner, claims: list[Claim]) -> None:
        now = self._store.clock.now()
        runner.hold(claims, now)
        if claims and claims[0].is_isolated:
            self._backends.isolation.held.update(dict.fromkeys(claims, time.monotonic()))
        if ahead := [claim for claim in claims if claim.run_at > now]:
            self._timers.hold([claim for claim in ahead if claim.lane is None], runner)
            self._lane_timers.hold([claim for claim in ahead if claim.lane is not None], runner)
            claims = [claim for claim in claims if claim.run_at <= now]
        if claims:
            runner.queue.put(claims)

    def _tend_processes(self) -> None:
        """Once a second: start those that timers will need, and end those of isolated jobs."""
        if time.monotonic() < self._tend_processes_at:
            return
        self._tend_processes_at = time.monotonic() + 1
        self._backends.isolation.end_idle()
        if not (tasks := self._backends.process_tasks):
            return
        now = self._store.clock.now()
        due_times = self._store.next_due_page(now + WARM_UP_LEAD, Kind.URL, 0)
        for task in tasks:
            times = [due_times.get(Kind.TASK.queue(name)) for name in task.names]
            if task.spec.schedule is not None:
                # A tick becomes a job only just before its time.
                times.append(task.spec.schedule.following(now))
            is_near = any(at is not None and now < at <= now + WARM_UP_LEAD for at in times)
            if is_near and (runner := self.runners.get(task.target.queue)):
                _warm_up(runner)

    def _overtaken(self, claims: Sequence[Claim]) -> Container[int]:
        """Since they were claimed ahead, their lanes may have got jobs that are due sooner."""
        try:
            return self._store.overtaken(claims)
        except StoreError:
            return {claim.id for claim in claims}


def _warm_up(runner: QueueRunner) -> bool:
    return not isinstance(runner.queue, TaskQueue) or runner.queue.pool.warm_up(runner.queue)
