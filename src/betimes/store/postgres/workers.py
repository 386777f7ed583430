"""The SQL for the register of workers, and for putting their jobs back."""

from betimes.store import queues
from betimes.store.postgres import schema
from betimes.store.postgres.claims import UNSPENT
from betimes.store.postgres.database import OWN_SESSIONS
from betimes.store.postgres.sql import Sql

SESSION_NAME = "betimes worker "
"""Followed by its id: the `application_name` of a handler's open transaction."""

JOIN = Sql(f"""
INSERT INTO betimes.workers (lease, presence, serves, format)
VALUES ($lease, $presence, $serves, {len(schema.MIGRATIONS)}) RETURNING id
""")

BEAT = Sql("UPDATE betimes.workers SET beats = beats + 1 WHERE id = $worker")

PEERS = Sql("SELECT id, beats, lease, serves, presence::text FROM betimes.workers ORDER BY id")()

LEAVE = Sql("DELETE FROM betimes.workers WHERE id = $worker")

# The evictor has its own heartbeat to keep, so it waits for no lock. It will come back.
EVICT = Sql("""
DELETE FROM betimes.workers WHERE id = (
    SELECT id FROM betimes.workers WHERE id = $worker AND beats = $beats FOR UPDATE SKIP LOCKED
) RETURNING presence::text
""")

_PUT_BACK = f"UPDATE betimes.jobs SET {UNSPENT}, holds_key = false, set_at = run_at"
_HELD = "WHERE state = 'running' AND worker = $worker"


def _hinting(update: str) -> Sql:
    return Sql(f"""
    WITH freed AS ({update} RETURNING lane),
        hints AS (INSERT INTO betimes.lane_hints SELECT 0, lane FROM freed WHERE lane IS NOT NULL)
    SELECT 1 FROM freed
    """)


PUT_BACK = _hinting(f"{_PUT_BACK} {_HELD}")

# A frozen handler would keep its locks on the application's rows, and hold up the next attempt.
END_HANDLERS = Sql(f"""
SELECT pg_terminate_backend(pid) FROM pg_stat_get_activity(NULL)
WHERE application_name = '{SESSION_NAME}' || $worker::bigint AND {OWN_SESSIONS}
    AND NOT EXISTS (SELECT FROM betimes.workers WHERE id = $worker::bigint)
""")

INTERRUPT = _hinting(f"""
{_PUT_BACK}, interruptions = interruptions + 1, queue = CASE
    WHEN interruptions + 1 >= {queues.INTERRUPTIONS} AND queue = '{queues.TASK}' || task
    THEN '{queues.ALONE}' || task ELSE queue
END
{_HELD} AND NOT EXISTS (SELECT FROM betimes.workers WHERE id = $worker)
""")

VOID = Sql("""
UPDATE betimes.workers SET void_up_to = greatest(void_up_to, $number) WHERE id = $worker
""")

PUT_BACK_VOID = _hinting(f"{_PUT_BACK} {_HELD} AND claim = $number")
