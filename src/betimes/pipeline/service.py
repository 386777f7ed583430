"""A pipeline that stays open for an owner, such as a worker, whose inputs each fail alone.

This is all that the owner sees of a running pipeline. Each input is its own ticket.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, Generic, TypeVar

from betimes.pipeline.report import StageReport
from betimes.pipeline.runtime.loops import Loop
from betimes.pipeline.runtime.run import Run
from betimes.pipeline.runtime.tickets import Ticket
from betimes.pipeline.runtime.waiters import ThreadWaiter, drive
from betimes.pipeline.stage import Stage

T = TypeVar("T", bound=Ticket)


class PipelineService(Generic[T]):
    def __init__(
        self,
        stages: Sequence[Stage],
        gate: Callable[[T], Any],
        loop: Loop | None,
        on_idle: Callable[[], object] | None = None,
    ) -> None:
        """`gate` gives the first stage's item for an input, just before the call, or raises.

        `on_idle` is called when a worker of the first stage finds nothing to do.
        """
        first, *rest = stages
        self._run = Run([replace(first, gate=gate), *rest], loop=loop, isolates_errors=True)
        self._inbox = self._run.inbox
        self._inbox.on_idle = on_idle
        self._run.start()

    @property
    def error(self) -> BaseException | None:
        """What has broken the stages themselves, such as a setup that failed."""
        return self._run.error

    @property
    def is_ready(self) -> bool:
        """Whether an input need not wait for a process to start or a setup to open."""
        return not self._run.is_halted and self._run.pools[0].has_ready_worker()

    @property
    def has_ended(self) -> bool:
        return self._run.has_ended()

    @property
    def waiting(self) -> int:
        return len(self._inbox.entries)

    @property
    def idle_workers(self) -> int:
        """Of the first stage."""
        return len(self._inbox.getters)

    def first_waiting(self) -> T | None:
        with suppress(IndexError):
            ticket: T = self._inbox.entries[0][0]
            return ticket
        return None

    def reports(self) -> list[tuple[StageReport, int]]:
        """Each stage's running totals, and how many items wait for it."""
        return [(pool.report(), len(pool.state.inbox.entries)) for pool in self._run.pools]

    def put(self, inputs: Sequence[T]) -> None:
        self._inbox.put_many([(each, each) for each in inputs])

    def put_first(self, inputs: Sequence[T]) -> bool:
        """Put inputs ahead of those that wait. Returns False if it is too late for that."""
        with self._run.input_lock:
            if not self._inbox.is_closed:
                self._inbox.give_back([(each, each) for each in inputs])
            return not self._inbox.is_closed

    def withdraw(self) -> list[T]:
        """Take back the inputs that have not begun."""
        return [ticket for ticket, _ in self._inbox.withdraw()]

    def stop(self) -> None:
        """Take no more inputs, and end once those inside are finished."""
        self._run.stop()

    def wait(self) -> None:
        """After `stop`: until the stages have ended or broken."""
        drive(self._run.wait(ThreadWaiter()))

    def halt(self, timeout: float) -> None:
        """Give up what is inside. `close` then waits no longer than `timeout` for the stages."""
        self._run.halt(timeout)

    def close(self) -> None:
        drive(self._run.close(ThreadWaiter()))
