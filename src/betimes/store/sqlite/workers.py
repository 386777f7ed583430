"""The SQL for the register of workers, and for putting their jobs back."""

from collections.abc import Collection

from betimes.store.caller_connection import Executor
from betimes.store.records import STOPPING_BEATS
from betimes.store.rules.routes import CRASHES_BEFORE_ISOLATION, Kind
from betimes.store.sqlite import lanes, next_due, replaced
from betimes.store.sqlite.claims import UNCLAIM
from betimes.store.sqlite.sql import as_json

JOIN = "INSERT INTO betimes_workers (lease, serves, format) VALUES (?, ?, ?)"
BEAT = "UPDATE betimes_workers SET beats = beats + 1 WHERE id = ?"
MARK_STOPPING = f"UPDATE betimes_workers SET beats = {STOPPING_BEATS} WHERE id = ?"
ALL = "SELECT id, beats, lease, serves FROM betimes_workers"
LEAVE = "DELETE FROM betimes_workers WHERE id = ?"
EVICT = f"{LEAVE} AND beats = ?"
CLAIMED = "SELECT json_group_array(id) FROM betimes_jobs WHERE worker = ?"

INTERRUPT = f"""
UPDATE betimes_jobs SET interruptions = interruptions + 1, queue = iif(
    interruptions + 1 >= {CRASHES_BEFORE_ISOLATION} AND queue = '{Kind.TASK}' || task,
    '{Kind.ISOLATED}' || task, queue
) WHERE worker = ?
"""

_CHOSEN = "worker = :worker AND (:ids IS NULL OR +id IN (SELECT value FROM json_each(:ids)))"

_PUT_BACK = f"UPDATE betimes_jobs SET {UNCLAIM}, set_at = run_at WHERE {_CHOSEN}"


def put_back(
    db: Executor, worker: int, now: int, ids: Collection[int] | None = None
) -> tuple[int, int | None]:
    """Free a worker's jobs, or some. Return how many, and when to wake workers, if at all."""
    chosen = {"worker": worker, "ids": None if ids is None else as_json(ids)}
    firsts = f"SELECT queue, min(run_at) FROM betimes_jobs WHERE {_CHOSEN} GROUP BY queue"
    soonest = next_due.lower(db, db.execute(firsts, chosen))
    names = db.execute(f"SELECT lane FROM betimes_jobs WHERE {_CHOSEN} GROUP BY 1", chosen)
    waiting = [lane for (lane,) in names]
    freed = db.execute(_PUT_BACK, chosen).rowcount
    replaced.cancel_waiting(db, now)
    lanes.pass_turns(db, waiting)
    return freed, soonest
