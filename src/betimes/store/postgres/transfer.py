"""Filling an empty store with the whole of another."""

from collections.abc import Iterable, Mapping, Sequence

from betimes.model.errors import StoreError
from betimes.store.idempotency import StoredResponse
from betimes.store.postgres import idempotency, jobs, lanes, locks
from betimes.store.postgres.database import EngineTransaction
from betimes.store.postgres.sql import Sql
from betimes.store.postgres.transaction import PUT_SETTING
from betimes.store.records import Record
from betimes.store.rules.batches import in_parts

_LOCK = Sql("LOCK betimes.jobs, betimes.workers, betimes.receipts IN EXCLUSIVE MODE")()

_FACTS = Sql("""
SELECT value, EXISTS (TABLE betimes.jobs) OR EXISTS (TABLE betimes.workers)
    OR EXISTS (TABLE betimes.receipts)
FROM betimes.settings WHERE name = 'store_id'
""")()

_NO_SETTINGS = Sql("DELETE FROM betimes.settings")()

_NEXT_ID = Sql("SELECT setval('betimes.job_ids', greatest($id, nextval('betimes.job_ids')), false)")


def reserve(transaction: EngineTransaction, store_id: str, where: str) -> bool:
    """Lock the store, which must be empty. False if the store `store_id` has moved in already."""
    *_, [(own_id, is_used)] = transaction.send(locks.whole(locks.SETTINGS), _LOCK, _FACTS)
    if own_id != store_id and is_used:
        raise StoreError(f"{where} is in use, and stores cannot be merged; move into an empty one")
    return bool(own_id != store_id)


def fill(
    transaction: EngineTransaction,
    pages: Iterable[Sequence[Record]],
    responses: Iterable[StoredResponse],
    settings: Mapping[str, str],
    next_id: int,
) -> None:
    for page in pages:
        transaction.send(*jobs.insert(page), *lanes.hint((job.lane, job.run_at) for job in page))
    for batch in in_parts(responses, lambda each: len(each.body)):
        transaction.send(*idempotency.put(batch))
    values = [PUT_SETTING(name=name, value=value) for name, value in settings.items()]
    transaction.commit(_NO_SETTINGS, *values, _NEXT_ID(id=next_id))
