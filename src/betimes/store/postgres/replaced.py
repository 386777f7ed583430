"""Jobs that a newer one replaced while they ran. They are cancelled if they come back to wait.

They are noted in a table of their own, because a caller must never lock a running job. The note
may commit after its job has come back, so claims pass over noted jobs until a worker cancels them.
"""

from collections.abc import Sequence

from betimes.store.postgres.sql import Call, Sql, numbers

_NOTE = Sql("INSERT INTO betimes.replaced SELECT unnest($ids::bigint[]) ON CONFLICT DO NOTHING")

IDS = "ARRAY(SELECT id FROM betimes.replaced ORDER BY id)"

_WAITING = f"FROM betimes.jobs WHERE id = ANY({IDS}) AND state || '' IN ('scheduled', 'behind')"

ARE_WAITING = f"EXISTS (SELECT {_WAITING})"

_CANCEL = Sql(f"""
WITH cancelled AS (
    UPDATE betimes.jobs
    SET state = 'cancelled', holds_key = false, finished_at = betimes.now(),
        frozen = greatest(run_at - betimes.now(), 0)
    WHERE id = ANY(ARRAY(SELECT id {_WAITING} FOR UPDATE SKIP LOCKED)) RETURNING lane
)
INSERT INTO betimes.lane_hints SELECT 0, lane FROM cancelled WHERE lane IS NOT NULL
""")()

FORGET_FINISHED = Sql("""
DELETE FROM betimes.replaced WHERE id = ANY(ARRAY(
    SELECT id FROM betimes.replaced WHERE (
        SELECT finished_at IS NULL FROM betimes.jobs WHERE jobs.id = replaced.id
    ) IS NOT TRUE
    ORDER BY id FOR UPDATE SKIP LOCKED
))
""")()

CANCEL_WAITING = [_CANCEL, FORGET_FINISHED]


def note(ids: Sequence[int]) -> list[Call]:
    return [_NOTE(ids=numbers(ids))] if ids else []
