"""Whose turn it is in each lane.

Whatever adds, changes or ends a lane's job leaves a hint: a row that asks workers to look at it.
"""

from collections.abc import Collection, Iterable, Sequence

from betimes.store.postgres import locks
from betimes.store.postgres.jobs import OUTLINE
from betimes.store.postgres.sql import Call, Sql, numbers, texts
from betimes.store.records import MAX_ID, Claim
from betimes.store.rules.batches import earliest

HINTS_AT_ONCE = 1_000

_HINT = Sql("""
INSERT INTO betimes.lane_hints SELECT * FROM unnest($times::bigint[], $lanes::text[])
""")

HAS_HINTS = "(SELECT min(run_at) FROM betimes.lane_hints) IS NOT NULL"

# With `=` here, a planner whose statistics show no lanes may sort the whole lane from `jobs_lane`.
_FIRST_BEHIND = f"""
SELECT id, due_at, run_at FROM betimes.jobs AS other
WHERE other.state = 'behind'
    AND (other.lane, other.due_at) BETWEEN ({{lane}}, -{MAX_ID}) AND ({{lane}}, {MAX_ID})
ORDER BY other.lane, due_at, id LIMIT 1
"""

IS_OVERTAKEN = f"""(
    lane IS NOT NULL AND NOT keeps_turn AND coalesce((
        SELECT (first.due_at, first.id) < (jobs.due_at, jobs.id)
        FROM ({_FIRST_BEHIND.format(lane="jobs.lane")}) AS first
    ), false)
)"""

# `head` has the turn, and `next` is to get it. If another transaction has locked either, the hint
# is left for later: skipping a locked job would break the order if that transaction rolled back.
_PASS_TURNS = Sql(f"""
WITH hints AS (
    DELETE FROM betimes.lane_hints WHERE ctid = ANY(ARRAY(
        SELECT ctid FROM betimes.lane_hints ORDER BY run_at LIMIT $limit::int
    )) RETURNING lane
), moves AS (
    SELECT wanted.lane, head.id AS head, next.id AS next, next.run_at
    FROM (SELECT lane FROM hints UNION SELECT unnest($lanes::text[])) AS wanted
    CROSS JOIN LATERAL ({_FIRST_BEHIND.format(lane="wanted.lane")}) AS next
    LEFT JOIN LATERAL (
        SELECT id, due_at, state, keeps_turn FROM betimes.jobs
        WHERE lane = wanted.lane AND state IN ('scheduled', 'running') LIMIT 1
    ) AS head ON true
    WHERE head.id IS NULL OR (
        head.state = 'scheduled' AND NOT head.keeps_turn
        AND (next.due_at, next.id) < (head.due_at, head.id)
    )
), locked AS (
    SELECT id FROM betimes.jobs
    WHERE id = ANY(ARRAY(SELECT unnest(ARRAY[head, next]) FROM moves))
        AND state || '' IN ('behind', 'scheduled') AND NOT keeps_turn
    FOR UPDATE SKIP LOCKED
), judged AS (
    SELECT *, next IN (TABLE locked) AND (head IS NULL OR head IN (TABLE locked)) AS is_free
    FROM moves
), passed AS (
    UPDATE betimes.jobs
    SET state = CASE WHEN id IN (SELECT next FROM moves) THEN 'scheduled' ELSE 'behind' END
    WHERE id = ANY(ARRAY(SELECT unnest(ARRAY[head, next]) FROM judged WHERE is_free))
), again AS (
    INSERT INTO betimes.lane_hints SELECT {MAX_ID}, lane FROM judged WHERE NOT is_free
)
SELECT min(run_at) FILTER (WHERE is_free),
    (SELECT count(*) FROM hints) = $limit::int AND count(*) FILTER (WHERE NOT is_free) < $limit::int
FROM judged
""")

_OVERTAKEN = Sql(f"SELECT id FROM betimes.jobs WHERE id = ANY($ids::bigint[]) AND {IS_OVERTAKEN}")

_PARTS = [
    f"FROM betimes.jobs WHERE lane > $after AND state = '{s}'" for s in ("behind", "scheduled")
]

# Two indexes are read, up to `limit` entries each. The page ends at the lane where either stops.
SCHEDULED_AFTER = Sql(f"""
WITH page AS (
    SELECT coalesce(
        least(
            (SELECT lane {_PARTS[0]} ORDER BY lane LIMIT 1 OFFSET $limit::int),
            (SELECT lane {_PARTS[1]} ORDER BY lane LIMIT 1 OFFSET $limit::int)
        ),
        greatest((SELECT max(lane) {_PARTS[0]}), (SELECT max(lane) {_PARTS[1]}))
    )
)
SELECT {OUTLINE} {_PARTS[0]} AND lane <= (TABLE page)
UNION ALL SELECT {OUTLINE} {_PARTS[1]} AND lane <= (TABLE page)
""")

# Adding a job to a lane takes an id and reads a setting, so it holds both these locks until commit.
OPEN_ADDITIONS = Sql("""
SELECT virtualtransaction FROM pg_locks
WHERE database = (SELECT oid FROM pg_database WHERE datname = current_database()) AND (
    relation = 'betimes.job_ids'::regclass AND mode = 'RowExclusiveLock'
    OR relation = 'betimes.settings'::regclass
)
GROUP BY virtualtransaction HAVING count(DISTINCT relation::bigint) = 2
""")()


def hint(changes: Iterable[tuple[str | None, int]]) -> list[Call]:
    """Leave hints, given each changed job's lane and time. Workers take the soonest first."""
    soonest = earliest(changes)
    return [_HINT(times=numbers(soonest.values()), lanes=texts(soonest))] if soonest else []


def pass_turns(lanes: Collection[str] = ()) -> list[Call]:
    """Statements for these lanes, or else some hinted ones. They lock all lanes, so commit at once.

    The last gives the earliest time of a job that got its turn, and whether more hints wait.
    """
    limit = 0 if lanes else HINTS_AT_ONCE
    return [locks.whole(locks.LANES), _PASS_TURNS(lanes=texts(lanes), limit=limit)]


def overtaken(claims: Sequence[Claim]) -> Call:
    return _OVERTAKEN(ids=numbers(claim.id for claim in claims))
