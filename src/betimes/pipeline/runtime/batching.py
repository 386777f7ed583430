"""The worker of a `batch` stage."""

import time

from betimes.pipeline.runtime.channel import Entry
from betimes.pipeline.runtime.stage_worker import NOTHING, StageWorker
from betimes.pipeline.runtime.tickets import Group


class BatchWorker(StageWorker):
    async def work(self) -> None:
        inbox, size, within = self.state.inbox, self.stage.size, self.stage.within
        batch: list[Entry] = []
        opened_at = 0.0
        while not self.is_leaving:
            if not batch:
                opened_at = time.monotonic()
            batch += await self._gather(size - len(batch))
            left = None if within is None or not batch else opened_at + within - time.monotonic()
            if len(batch) == size or (left is not None and left <= 0):
                await self._send(batch)
            elif not inbox.entries and not await self.wait_for_items(inbox, left):
                return await self._send(batch)

    async def _gather(self, most: int) -> list[Entry]:
        entries = self.state.inbox.take(most)
        self.meter.items += len(entries)
        if not entries or entries[0][0] is None:
            return entries
        shared = []
        for tag, item in entries:
            if (item := self.admit(tag, item)) is NOTHING:
                continue
            if tag.unbatched:
                await self._send([(tag, item)])
            else:
                shared.append((tag, item))
        return shared

    async def _send(self, batch: list[Entry]) -> None:
        """Pass a batch on, and empty the list."""
        if batch:
            ticket = None if batch[0][0] is None else Group([tag for tag, _ in batch])
            is_full = self.state.outlet.put(ticket, [item for _, item in batch])
            batch.clear()
            if is_full:
                await self.wait_for_room(self.state.outlet)
