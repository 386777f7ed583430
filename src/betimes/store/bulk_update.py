"""One control on many jobs: in short transactions, and all measured from one instant."""

import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass

import msgspec

from betimes.model.clock import DAY
from betimes.model.errors import InvalidJob
from betimes.model.job import State
from betimes.store.caller_connection import CallerConnection
from betimes.store.filters import Filter, Search
from betimes.store.idempotency import UNDER_WAY, IdempotentCall, StoredResponse
from betimes.store.protocol import JobStore, Transaction
from betimes.store.records import MAX_ID, Record
from betimes.store.rules.controls import Control

BATCH = 500
PAUSE_SECONDS = 0.002
"""The pause between batches, so that claims and enqueues can get the write lock."""


class _Progress(msgspec.Struct, frozen=True):
    """How far an update has come. An idempotent one keeps this in its stored response."""

    instant: int
    newest: int
    """Jobs that are added after the start are left alone."""
    key: str = ""
    id: int = 0
    count: int = 0


@dataclass(frozen=True)
class BulkUpdate:
    where: Filter
    states: tuple[State, ...]
    control_at: Callable[[int], Control]
    """Makes the control for the update's instant. A job that it leaves unchanged is not counted."""

    def run(self, store: JobStore, caller: CallerConnection | None = None) -> int:
        """Return how many jobs were changed."""
        progress = _begin(store, caller)
        while found := self._find(store, progress, caller):
            with store.transaction(caller) as tx:
                progress = self._apply(tx, progress, found)
            if _is_finished(progress, found):
                break
            if caller is None:
                time.sleep(PAUSE_SECONDS)
        return progress.count

    def run_once(self, store: JobStore, call: IdempotentCall[int]) -> StoredResponse:
        """Each batch records how far it came, so a repeat of the request goes on from there."""
        while True:
            seen = store.stored_response(call.key)
            if seen is None:
                progress = _begin(store, None)
            elif seen.status == UNDER_WAY and seen.digest == call.digest:
                progress = msgspec.json.decode(seen.body, type=_Progress)
            else:
                return seen
            found = self._find(store, progress, None)
            with store.transaction() as tx:
                if tx.stored_response(call.key) != seen:
                    continue
                progress = self._apply(tx, progress, found)
                if _is_finished(progress, found):
                    response = call.response(progress.count, tx.now)
                else:
                    body = msgspec.json.encode(progress)
                    response = StoredResponse(call.key, call.digest, UNDER_WAY, body, tx.now + DAY)
                tx.put_stored_response(response)
            time.sleep(PAUSE_SECONDS)

    def _find(
        self, store: JobStore, progress: _Progress, caller: CallerConnection | None
    ) -> list[tuple[str, int]]:
        key = progress.key or self.where.key_prefix or ""
        search = Search(self.where, self.states, progress.newest, key, progress.id, BATCH)
        return store.find(search, caller)

    def _apply(
        self, tx: Transaction, progress: _Progress, found: list[tuple[str, int]]
    ) -> _Progress:
        if not found:
            return progress
        found = found[: tx.count_that_fit([id for _, id in found])]
        control = self.control_at(progress.instant)
        changed: list[Record] = []
        deleted: list[Record] = []
        for record in tx.get_many([id for _, id in found]):
            # One job that a shift would take past the longest delay must not stop the rest.
            with suppress(InvalidJob):
                if record.state not in self.states:
                    continue
                if (result := control(record, progress.instant)) is None:
                    deleted.append(record)
                elif result is not record:
                    changed.append(result)
        tx.update(changed)
        tx.delete(deleted)
        count = progress.count + len(changed) + len(deleted)
        return _Progress(progress.instant, progress.newest, *found[-1], count)


def pages(store: JobStore) -> Iterator[list[Record]]:
    """Every job, newest first. It goes by id, so no job is missed because its state changes."""
    before, has_more = MAX_ID, True
    while has_more:
        records, has_more = store.page(Filter(), before, 2_000)
        if records:
            before = records[-1].id
            yield records


def _is_finished(progress: _Progress, found: list[tuple[str, int]]) -> bool:
    """Whether the search has run out, and the last batch was not cut short by its jobs' size."""
    return not found or (len(found) < BATCH and found[-1] == (progress.key, progress.id))


def _begin(store: JobStore, caller: CallerConnection | None) -> _Progress:
    if caller is not None:
        # On SQLite, a transaction that reads first cannot wait for the write lock later.
        with store.transaction(caller):
            pass
    newest, _ = store.page(Filter(), MAX_ID, 1, caller)
    return _Progress(store.now(caller), newest[0].id if newest else 0)
