"""The one transition that ends a job. Its follow-up jobs are stored in the same transaction."""

import logging
from collections.abc import Sequence

from msgspec.structs import replace

from betimes.model.errors import BetimesError, StoreBusy
from betimes.store.caller_connection import CallerConnection
from betimes.store.protocol import Transaction, WorkerStore
from betimes.store.records import Outcome

log = logging.getLogger("betimes")

MAX_WITH_FOLLOW_UPS = 50
"""How many outcomes that have follow-ups share one transaction."""


class _Refused(Exception):
    """Rolls a transaction back, because the follow-ups of one outcome cannot be stored."""

    def __init__(self, outcome: Outcome, cause: Exception) -> None:
        self.outcome = outcome
        self.cause = cause


def complete(
    store: WorkerStore, outcomes: Sequence[Outcome], caller: CallerConnection | None = None
) -> int:
    """Record the outcomes whose claims still stand, with their follow-ups, and count them.

    A job is never done without its follow-ups. If one is refused, or `follow_ups` raises, then in
    a `caller`'s transaction the error is raised, and the caller must roll back. Otherwise that job
    fails with the error, and the other outcomes are recorded as usual.
    """
    plain = [each for each in outcomes if not _has_follow_ups(each)]
    followed = list(filter(_has_follow_ups, outcomes)) if len(plain) < len(outcomes) else []
    if caller is not None:
        try:
            with store.transaction(caller) as tx:
                stood = tx.complete(plain) if plain else 0
                return stood + sum(_complete_one(tx, each) for each in followed)
        except _Refused as refused:
            raise refused.cause from None
    stood = store.complete(plain) if plain else 0
    while followed:
        batch = followed[:MAX_WITH_FOLLOW_UPS]
        try:
            with store.transaction() as tx:
                stood_now = sum(_complete_one(tx, each) for each in batch)
        except _Refused as refused:
            stood += store.complete([_as_failure(refused.outcome, refused.cause)])
            followed.remove(refused.outcome)
        else:
            stood += stood_now
            del followed[: len(batch)]
    return stood


def _has_follow_ups(outcome: Outcome) -> bool:
    return outcome.follow_ups is not None and outcome.kind in ("done", "failed")


def _complete_one(tx: Transaction, outcome: Outcome) -> bool:
    if not tx.complete([outcome]):
        return False
    record = tx.get(outcome.claim.id)
    assert record is not None and outcome.follow_ups is not None
    job = record.job(tx.now)
    try:
        follow_ups = outcome.follow_ups(job)
    except StoreBusy:
        raise  # No fault of the job's. The worker keeps the outcome, and tries again.
    except Exception as error:
        raise _Refused(outcome, error) from None
    if follow_ups and isinstance(answer := tx.add([follow_ups])[0], BetimesError):
        raise _Refused(outcome, answer)
    return True


def _as_failure(outcome: Outcome, cause: Exception) -> Outcome:
    # As `repr`, because a store cannot keep every character that an error's text may hold.
    reason = f"its follow-up jobs were not stored: {cause!r}"[:1_000]
    log.error("job %d of %s has failed, and %s", outcome.claim.id, outcome.claim.task, reason)
    error = f"{outcome.error}\n{reason}" if outcome.error else reason
    return replace(outcome, kind="failed", result=None, error=error, follow_ups=None)
