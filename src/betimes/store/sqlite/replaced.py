"""Jobs that a newer one replaced while they ran. They are cancelled if they come back to wait."""

from collections.abc import Sequence

from betimes.store.caller_connection import Executor
from betimes.store.sqlite.sql import execute_rows

_CANCEL = """
UPDATE betimes_jobs
SET state = 'cancelled', holds_key = 0, frozen = max(run_at - :now, 0), finished_at = :now
WHERE id IN betimes_replaced AND +state = 'scheduled'
"""

_FORGET = """
DELETE FROM betimes_replaced WHERE NOT EXISTS (
    SELECT 1 FROM betimes_jobs WHERE id = betimes_replaced.id AND finished_at IS NULL
)
"""


def note(db: Executor, ids: Sequence[int]) -> None:
    execute_rows(db, "INSERT OR IGNORE INTO betimes_replaced VALUES {rows}", [(id,) for id in ids])


def cancel_waiting(db: Executor, now: int) -> None:
    """Call whenever running jobs have failed or gone back, and before their lanes' turns pass."""
    if db.execute("SELECT 1 FROM betimes_replaced LIMIT 1").fetchall():
        db.execute(_CANCEL, {"now": now})
        forget_finished(db)


def forget_finished(db: Executor) -> None:
    db.execute(_FORGET)
