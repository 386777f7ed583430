"""A stage's worker: take an item, call the function, pass the result on."""

import reprlib
import threading
import time
from collections.abc import AsyncGenerator, Callable
from contextlib import AsyncExitStack, aclosing
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import partial
from types import CoroutineType
from typing import TYPE_CHECKING, Any, TypeGuard

from betimes.pipeline import forks
from betimes.pipeline.awaiter import Awaiter
from betimes.pipeline.report import BUSY, OFF
from betimes.pipeline.runtime.actor import Actor
from betimes.pipeline.runtime.channel import Channel, Outlet
from betimes.pipeline.runtime.tickets import Failure
from betimes.pipeline.runtime.waiters import Waiter, wake_one
from betimes.pipeline.signals import (
    CurrentWorker,
    Halted,
    Instead,
    Stop,
    Verdict,
    WorkerLost,
    working,
)
from betimes.pipeline.stage import Stage

if TYPE_CHECKING:
    from betimes.pipeline.runtime.loops import Loop

NOTHING = object()
"""In place of a result: the item was filtered out or given up."""

FIRST_RETRY_SECONDS = 0.05
MAX_RETRY_SECONDS = 5.0

_brief = reprlib.Repr()
_brief.maxstring = _brief.maxother = 200


@dataclass(eq=False)
class StageState:
    """What a stage's workers share."""

    stage: Stage
    inbox: Channel
    outlet: Outlet
    fail: Callable[[BaseException, str], None]
    """Ends the run with an error, and a note on where it arose."""
    stop: Callable[[], None] | None
    """Ends the input. None in a run that isolates errors, which go to the input's ticket."""
    need_loop: Callable[[], "Loop"]
    """Gives the run's event loop, and starts one if there is none."""
    workers: int = 0
    next_start: float = 0.0
    _lock: threading.Lock = field(default_factory=threading.Lock)

    def may_start(self, rate: float) -> bool:
        """Whether the stage's rate allows a call now. If so, the call is counted."""
        with self._lock:
            now = time.monotonic()
            if now < self.next_start:
                return False
            # Up to 2 ms of lateness is made up for, or a high rate would never be reached.
            self.next_start = max(self.next_start, now - 0.002) + 1 / rate
            return True


current_stage: ContextVar[StageState] = ContextVar("betimes.current_stage")


class StageWorker(Actor):
    """Runs a plain function on a thread. Subclasses run theirs elsewhere, by overriding `open`."""

    is_async = False

    def __init__(self, state: StageState, number: int, waiter: Waiter) -> None:
        super().__init__(waiter)
        self.state = state
        self.stage = state.stage
        self.number = number
        self.has_opened = False
        self.function: Callable[[Any], Any] = state.stage.function
        self._pid = forks.pid
        self._may_cancel = True
        self._stack = AsyncExitStack()
        self._awaiter = Awaiter(
            self._stack, lambda work: state.need_loop().run(work, waiter, self.should_cancel)
        )

    async def main(self) -> None:
        name = self.stage.name
        working.set(CurrentWorker(name, self.number))
        current_stage.set(self.state)
        try:
            # No error passes through the stack, so clean-up is the same however the run ends.
            async with self._stack as stack:
                place = f"in the setup of stage {name!r}"
                try:
                    await self.open(stack)
                    forks.end_if_forked(self._pid)
                    place, self.has_opened = f"in stage {name!r}", True
                    self.meter.switch(BUSY)
                    await self.work()
                except BaseException as error:
                    forks.end_if_forked(self._pid, error)
                    if not self.is_halted:
                        self.state.fail(error, place)
                self.meter.switch(OFF)
                self._may_cancel = False
            forks.end_if_forked(self._pid)
        except BaseException as error:
            forks.end_if_forked(self._pid, error)
            self.state.fail(error, f"in the clean-up of stage {name!r}")
        # This worker may have been woken for an item that it leaves, so wake another.
        wake_one(self.state.inbox.getters)

    async def open(self, stack: AsyncExitStack) -> None:
        self.function = self._awaiter.bind(self.stage.function, self.stage.setup)

    def should_cancel(self) -> bool:
        """True once after a halt, unless the clean-up has begun."""
        if not (self.is_halted and self._may_cancel):
            return False
        self._may_cancel = False
        return True

    async def work(self) -> None:
        stage = self.stage
        is_plain = stage.kind == "map" and not (stage.rate or stage.gate or self.is_async)
        while not self.is_leaving:
            await (self._map_quickly() if is_plain else self._handle_each())
            if not self.is_leaving and not await self.wait_for_items(self.state.inbox):
                return

    async def _map_quickly(self) -> None:
        """`_handle_each` for the commonest stage, with nothing awaited while all goes well."""
        inbox, outlet, meter = self.state.inbox, self.state.outlet, self.meter
        entries, putters, put = inbox.entries, inbox.putters, outlet.put
        function, pid = self.function, self._pid
        while not self.is_leaving:
            try:
                tag, item = entries.popleft()
            except IndexError:
                return
            if putters and 2 * len(entries) <= inbox.capacity:
                inbox.make_room()
            try:
                result = function(item)
                if type(result) is CoroutineType:
                    result = self._awaiter.result(result)
            except BaseException as error:
                forks.end_if_forked(pid, error)
                failure = error
            else:
                if forks.pid != pid:
                    forks.end_forked_child(None)
                meter.items += 1
                if put(tag, result):
                    await self.wait_for_room(outlet)
                continue
            await self.handle(tag, item, failure)
            del failure

    async def _handle_each(self) -> None:
        state, stage = self.state, self.stage
        while not self.is_leaving and state.inbox.entries:
            # The wait for a rate comes first, so that meanwhile the item can be taken back.
            if stage.rate is not None and not state.may_start(stage.rate):
                await self._wait_for_rate()
                continue
            for tag, item in state.inbox.take(1):
                if stage.gate is None or (item := self.admit(tag, item)) is not NOTHING:
                    await self.handle(tag, item)
            await self.between_items()

    async def _wait_for_rate(self) -> None:
        inbox = self.state.inbox
        while not (self.is_leaving or inbox.is_exhausted()):
            if (left := self.state.next_start - time.monotonic()) <= 0:
                return
            await self.waiter.wait(min(left, 0.1))

    async def between_items(self) -> None:
        """A hook for subclasses, called after each item and each result of a `flat_map`."""

    def admit(self, tag: Any, item: Any) -> Any:
        """Pass an item through the stage's gate, if any. NOTHING means that it was refused."""
        try:
            return item if self.stage.gate is None else self.stage.gate(item)
        except Exception as error:
            tag.fail(Failure(error, self.stage.name))
            self.state.outlet.skip(tag)
            return NOTHING

    async def handle(self, tag: Any, item: Any, failure: BaseException | None = None) -> None:
        """Run all of an item's attempts. `failure` is the first one's error, if it has run."""
        stage, outlet = self.stage, self.state.outlet
        is_flat = stage.kind == "flat_map"
        tag = outlet.fork(tag) if is_flat else tag
        made = [0]  # How many results a `flat_map` has passed on, over all attempts.
        attempt = 0 if failure is None else 1
        result = NOTHING
        while attempt == 0 or (failure is not None and self._may_retry(failure, attempt)):
            if attempt:
                self.meter.retries += 1
                pause = min(FIRST_RETRY_SECONDS * 2 ** min(attempt - 1, 20), MAX_RETRY_SECONDS)
                await self.sleep_until(time.monotonic() + pause)
                while stage.rate is not None and not self.state.may_start(stage.rate):
                    await self.sleep_until(self.state.next_start)
            attempt, failure = attempt + 1, None
            try:
                if is_flat:
                    await self._flat_map(tag, item, made)
                else:
                    returned = self.function(item)
                    if self.is_async:
                        returned = await returned
                    while type(returned) is CoroutineType:
                        returned = (
                            await returned if self.is_async else self._awaiter.result(returned)
                        )
                    if stage.kind == "filter":
                        returned = item if returned else NOTHING
                    result = returned
            except BaseException as error:
                failure = error
            if forks.pid != self._pid:
                forks.end_forked_child(failure)
        if failure is not None:
            result = self._give_up(tag, item, failure)
            del failure
        self.meter.items += 1
        if is_flat and result is not NOTHING:
            outlet.put_part(tag, result)
        if is_flat or result is NOTHING:
            outlet.skip(tag)
            is_full = outlet.is_full(None)
        else:
            is_full = outlet.put(tag, result)
        if is_full:
            await self.wait_for_room(outlet)

    async def _flat_map(self, tag: Any, item: Any, made: list[int]) -> None:
        """Pass on an item's results as they are made. A retry skips those already passed on."""
        outlet, position = self.state.outlet, 0
        async with aclosing(self.outputs(item)) as outputs:
            async for output in outputs:
                if forks.pid != self._pid:
                    forks.end_forked_child(None)
                position += 1
                if position > made[0]:
                    made[0] = position
                    if outlet.put_part(tag, output):
                        await self.wait_for_room(outlet, tag)
                if self.is_halted:
                    raise Halted
                await self.between_items()

    async def outputs(self, item: Any) -> AsyncGenerator[Any, None]:
        for output in self._awaiter.outputs(self.function(item)):
            yield output

    def _may_retry(self, failure: BaseException, attempt: int) -> bool:
        return (
            attempt < self.stage.attempts
            and _is_ordinary(failure)
            and type(failure) is not WorkerLost
        )

    def _give_up(self, tag: Any, item: Any, failure: BaseException) -> Any:
        if self.is_halted:
            raise Halted
        stage, state = self.stage, self.state
        self.meter.errors += not isinstance(failure, Stop)
        if _is_ordinary(failure):
            if stage.on_error == "skip":
                return NOTHING
            if callable(stage.on_error):
                try:
                    answer = forks.call(partial(stage.on_error, stage.name, item, failure))
                except BaseException as error:
                    if error is not failure and error.__context__ is None:
                        error.__context__ = failure
                    failure = error
                else:
                    return answer.value if isinstance(answer, Instead) else NOTHING
        if state.stop is not None:
            if not isinstance(failure, Stop):
                state.fail(failure, f"in {where(stage, item)}")
                raise Halted
            state.stop()
        if tag is not None:
            tag.fail(Failure(failure, stage.name))
        return NOTHING


def _is_ordinary(failure: BaseException) -> TypeGuard[Exception]:
    return isinstance(failure, Exception) and not isinstance(failure, Verdict)


def where(stage: Stage, item: object) -> str:
    return f"stage {stage.name!r}, on item {_brief.repr(item)}"
