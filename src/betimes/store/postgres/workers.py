"""The SQL for the register of workers, and for putting their jobs back."""

from betimes.store.postgres import schema
from betimes.store.postgres.claims import UNCLAIM
from betimes.store.postgres.database import SLOW_SESSIONS
from betimes.store.postgres.sql import Sql
from betimes.store.records import STOPPING_BEATS
from betimes.store.rules.routes import CRASHES_BEFORE_ISOLATION, Kind

SESSION_NAME = "betimes worker "
"""Followed by its id: the `application_name` of a handler's open transaction."""

JOIN = Sql(f"""
INSERT INTO betimes.workers (lease, presence, serves, format)
VALUES ($lease, $presence, $serves, {schema.MIGRATIONS.latest}) RETURNING id
""")

# After a failover, a worker whose registration was lost may find that another has its id.
_IS_OWN = "id = $worker AND presence = coalesce($presence::uuid, presence)"

BEAT = Sql(f"UPDATE betimes.workers SET beats = beats + 1 WHERE {_IS_OWN} RETURNING 1")

MARK_STOPPING = Sql(f"UPDATE betimes.workers SET beats = {STOPPING_BEATS} WHERE {_IS_OWN}")

ALL = Sql("SELECT id, beats, lease, serves, presence::text FROM betimes.workers ORDER BY id")()

LEAVE = Sql(f"DELETE FROM betimes.workers WHERE {_IS_OWN}")

# The evicting worker has its own heartbeat to keep, so it skips a locked row and tries again later.
EVICT = Sql("""
DELETE FROM betimes.workers WHERE id = (
    SELECT id FROM betimes.workers WHERE id = $worker AND beats = $beats FOR UPDATE SKIP LOCKED
) RETURNING presence::text
""")

_PUT_BACK = f"UPDATE betimes.jobs SET {UNCLAIM}, holds_key = false, set_at = run_at"
_CLAIMED_BY = "WHERE state = 'running' AND worker = $worker"
_IS_GONE = "NOT EXISTS (SELECT FROM betimes.workers WHERE id = $worker::bigint)"

CLAIMED = Sql(f"SELECT ARRAY(SELECT id FROM betimes.jobs {_CLAIMED_BY})")


def _with_lane_hints(update: str) -> Sql:
    return Sql(f"""
    WITH freed AS ({update} RETURNING lane),
        hints AS (INSERT INTO betimes.lane_hints SELECT 0, lane FROM freed WHERE lane IS NOT NULL)
    SELECT 1 FROM freed
    """)


PUT_BACK = _with_lane_hints(f"{_PUT_BACK} {_CLAIMED_BY} AND {_IS_GONE}")

PUT_BACK_SOME = _with_lane_hints(f"{_PUT_BACK} {_CLAIMED_BY} AND id = ANY($ids::bigint[])")

# A frozen handler would keep its locks on the application's rows, and hold up the next attempt.
END_HANDLERS = Sql(f"""
SELECT betimes.end_session(pid) FROM betimes.own_sessions()
WHERE name = '{SESSION_NAME}' || $worker::bigint AND {_IS_GONE}
""")

END_STUCK_SESSIONS = Sql(f"""
SELECT betimes.end_session(pid) FROM {SLOW_SESSIONS}
    AND state = 'active' AND wait_event IN ('ClientRead', 'ClientWrite')
""")()
"""No time-out of the server's covers a client that stops in the middle of a message."""

INTERRUPT = _with_lane_hints(f"""
{_PUT_BACK}, interruptions = interruptions + 1, queue = CASE
    WHEN interruptions + 1 >= {CRASHES_BEFORE_ISOLATION} AND queue = '{Kind.TASK}' || task
    THEN '{Kind.ISOLATED}' || task ELSE queue
END
{_CLAIMED_BY} AND {_IS_GONE}
""")

# For a claim whose answer was lost: keep it from taking effect late, and undo it if it has.
VOID = Sql("""
UPDATE betimes.workers SET void_up_to = greatest(void_up_to, $number) WHERE id = $worker
""")

PUT_BACK_VOID = _with_lane_hints(f"{_PUT_BACK} {_CLAIMED_BY} AND claim = $number")
