"""The claim loop: claim what is nearly due, feed it to its stage, and collect the outcomes."""

from collections.abc import Callable, Container, Iterator, Sequence
from itertools import chain

from msgspec.structs import replace

from betimes.execution.outcome import EARLY
from betimes.model.clock import MILLISECOND, SECOND
from betimes.model.errors import StoreError
from betimes.store import Claim, ClaimRequest, Store
from betimes.store.rules import routes
from betimes.store.rules.routes import Kind, Route
from betimes.worker.claim_backoff import ClaimBackoff
from betimes.worker.completer import GATHER, Completer
from betimes.worker.job_log import JobLog
from betimes.worker.lease import Lease
from betimes.worker.maintenance.lost_outcomes import LostOutcomes
from betimes.worker.origins import OriginScan
from betimes.worker.queue_runner import LEAD, MAX_CLAIMS, PATIENCE, WINDOW, QueueRunner
from betimes.worker.queue_runners import QueueRunners
from betimes.worker.stages import Handlers
from betimes.worker.timers import Timers

POLL = 250 * MILLISECOND
"""The longest sleep. It bounds lateness when a wake-up is lost or the wall clock steps."""

QUEUES_PER_CLAIM = 50
CLEAN_UP = 1.0


class ClaimLoop:
    """Used from one thread, which calls `step` again when woken or after the time it returns."""

    def __init__(
        self,
        store: Store,
        lease: Lease,
        handlers: Handlers,
        wake: Callable[[], None],
        report: Callable[[BaseException], None],
    ) -> None:
        self._store = store
        self._lease = lease
        self._handlers = handlers
        self.runners = QueueRunners(handlers, lease, store.clock, wake)
        self._timers = Timers(store.clock.now, report, early=EARLY)
        # Apart, so that no other timer waits while the store is asked.
        self._lane_timers = Timers(store.clock.now, report, self._overtaken)
        self._waits = ClaimBackoff()
        self._origins = OriginScan(store)
        self._job_log = JobLog()
        self._completer = Completer(store, self._job_log, wake)
        self.strays = LostOutcomes(store, lease)
        self._is_stopping = False

    @property
    def is_finished(self) -> bool:
        """After `stop_claiming`: whether every job is recorded and every stage has cleaned up."""
        runners = self.runners.open.values()
        return self._completer.is_idle and all(f.run.has_ended() and not f.held for f in runners)

    def has_nothing_due(self) -> bool:
        if not self._completer.is_idle or any(runner.held for runner in self.runners.open.values()):
            return False
        now = self._store.now()
        # A webhook's queue has many tasks, so it is among the heads even if they are all held.
        return all(
            self._store.is_held(queue, now)
            for queue in self._store.next_due(now)
            if routes.is_served(queue, self._handlers.serves)
        )

    def step(self) -> float:
        self._gather()
        if self.strays.suspects:
            held = [runner.held for runner in self.runners.open.values()]
            self.strays.put_back(chain(self._completer.claims(), *held))
        self._completer.before_claim()
        pause = 10 * MILLISECOND if self._is_stopping else self._origins.pause(self._claim())
        self._completer.after_claim()
        self._job_log.flush()
        is_settling = not self._completer.is_idle
        for runner in self.runners.open.values():
            runner.is_watched = is_settling
            if runner.ended and runner.is_hungry:
                return 0
            if runner.ended:
                pause = min(pause, GATHER)
            elif runner.held or runner.is_starved:
                pause = min(pause, PATIENCE // 2)
        return min(pause, GATHER if is_settling else POLL) / SECOND

    def stop_claiming(self) -> None:
        """From now on, only finish the jobs that have started, and hand back the rest."""
        self._is_stopping = True
        self._timers.stop()
        self._lane_timers.stop()
        self._gather()
        for runner in self.runners.open.values():
            runner.run.stop()

    def settle_all(self) -> None:
        self._gather()
        self._completer.complete()

    def close(self) -> None:
        self._completer.close()
        self._job_log.flush(is_last=True)
        self.runners.close(CLEAN_UP)

    def _gather(self) -> None:
        now = self._store.clock.now()
        for queue, runner in self.runners.open.items():
            if runner.has_news and (outcomes := runner.collect(now, is_stopping=self._is_stopping)):
                self._handlers.tallies.count(queue, outcomes)
                if runner.handler.rules.records_success:
                    self._job_log.record([end for end in outcomes if end.kind == "done"])
                    outcomes = [end for end in outcomes if end.kind != "done"]
                self._completer.add(outcomes)

    def _claim(self) -> int:
        """Claim one round of jobs, and return the microseconds until the next round."""
        self.runners.tidy()
        worker = self._lease.worker
        if not self._lease.covers(worker):
            return POLL
        clock = self._store.clock
        heads = self._origins.next_due(clock.now() + POLL + LEAD)
        now = clock.now()
        pause = POLL
        wants: dict[QueueRunner, ClaimRequest] = {}
        for runner in self.runners.open.values():
            runner.is_starved = False
        self._waits.keep_only(heads)
        # Origins come last, so that no task waits behind a crowd of them.
        for queue, head in sorted(heads.items(), key=lambda each: (each[0] > Kind.URL, each[1])):
            if not routes.is_served(queue, self._handlers.serves):
                continue
            if head > now + LEAD or len(wants) == QUEUES_PER_CLAIM:
                pause = min(pause, head - now - LEAD)
                continue
            start = self._waits.start(self._handlers.rates.get(queue), head, now)
            if (claim_at := self._waits.claim_at(queue, head, start, now)) > now:
                pause = min(pause, claim_at - now)
                continue
            found = self.runners.get(self._handlers.homes.get(queue, queue))
            if found and found not in wants:
                found.is_starved = True
                ahead = self._timers.held[found] + self._lane_timers.held[found]
                if want := found.want(queue, start, now, ahead):
                    wants[found] = want
                elif start > now:
                    pause = min(pause, start - now)
        if not wants:
            return pause
        for runner, claims in self._take(worker, wants, now + WINDOW):
            queue = wants[runner].queue
            self._waits.note_claim(queue, heads[queue], now, got_any=bool(claims))
            self._origins.note_claim(queue, heads[queue], got_any=bool(claims))
            self._feed(runner, claims)
        return 0

    def _take(
        self, worker: int, wants: dict[QueueRunner, ClaimRequest], until: int
    ) -> Iterator[tuple[QueueRunner, list[Claim]]]:
        if any(Route.of(want.queue).is_webhook for want in wants.values()):
            self._handlers.refresh()
        # One round stays short however many queues have a backlog, or timers would wait on it.
        share, rates = MAX_CLAIMS // len(wants), self._handlers.rates
        wants = {runner: replace(w, limit=min(w.limit, share)) for runner, w in wants.items()}
        if free := {runner: want for runner, want in wants.items() if want.queue not in rates}:
            yield from zip(free, self._store.claim(worker, list(free.values()), until), strict=True)
        for runner, want in wants.items():
            if rate := rates.get(want.queue):
                claims, next_start = self._store.claim_at_rate(worker, want, until, rate)
                self._waits.note_rate(rate, next_start)
                yield runner, claims

    def _feed(self, runner: QueueRunner, claims: list[Claim]) -> None:
        runner.took(claims)
        now = self._store.clock.now()
        if ahead := [claim for claim in claims if claim.run_at > now]:
            self._timers.hold([claim for claim in ahead if claim.lane is None], runner)
            self._lane_timers.hold([claim for claim in ahead if claim.lane is not None], runner)
            claims = [claim for claim in claims if claim.run_at <= now]
        runner.put(claims)

    def _overtaken(self, claims: Sequence[Claim]) -> Container[int]:
        """Since they were claimed ahead, their lanes may have got jobs that are due sooner."""
        try:
            return self._store.overtaken(claims)
        except StoreError:
            return {claim.id for claim in claims}
