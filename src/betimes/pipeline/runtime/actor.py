"""What a run's source, workers and consumer have in common: how they wait."""

import time

from betimes.pipeline.report import BLOCKED, BUSY, STARVED, Meter
from betimes.pipeline.runtime.channel import Channel, Outlet
from betimes.pipeline.runtime.waiters import Waiter, park
from betimes.pipeline.signals import Halted


class Actor:
    """A thread or coroutine that takes from a queue or puts to one, and can be told to stop."""

    def __init__(self, waiter: Waiter) -> None:
        self.waiter = waiter
        self.meter = Meter()
        self.is_leaving = False
        """Take no further item."""
        self.is_halted = False
        """Give up the present item too."""

    def retire(self) -> None:
        self.is_leaving = True
        self.waiter.wake()

    def halt(self) -> None:
        self.is_halted = True
        self.retire()

    async def wait_for_items(self, inbox: Channel, timeout: float | None = None) -> bool:
        """Wait once. False means that no item will ever come."""
        if inbox.is_exhausted():
            return False

        def is_ready() -> bool:
            if inbox.on_idle is not None:
                inbox.on_idle()
            return bool(inbox.entries) or inbox.is_exhausted()

        self.meter.switch(STARVED)
        await park(self.waiter, inbox.getters, is_ready, timeout)
        self.meter.switch(BUSY)
        return True

    async def wait_for_room(self, outlet: Outlet, tag: object = None) -> None:
        self.meter.switch(BLOCKED)
        while outlet.is_full(tag):
            if self.is_halted:
                raise Halted
            await park(self.waiter, outlet.putters, lambda: not outlet.is_full(tag))
        self.meter.switch(BUSY)

    async def sleep_until(self, moment: float) -> None:
        while not self.is_halted:
            if (left := moment - time.monotonic()) <= 0:
                return
            await self.waiter.wait(left)
        raise Halted
