"""Whose turn it is in each lane. Whatever adds, changes or ends a lane's job must `pass_turns`."""

from collections.abc import Iterable, Sequence

import msgspec

from betimes.store.caller_connection import Executor
from betimes.store.records import Claim
from betimes.store.sqlite import next_due
from betimes.store.sqlite.sql import as_json, query_json

_FIRST_BEHIND = """(
    SELECT place FROM betimes_jobs INDEXED BY betimes_jobs_behind
    WHERE lane = {lane} AND state = 'behind' ORDER BY due_at, id LIMIT 1
)"""

# For each lane whose turn must pass: the job that has it, if any, and the job that is to get it.
_MOVES = f"""
SELECT json_group_array(json_array(head.place, next.place, next.queue, next.run_at))
FROM json_each(?) AS wanted
CROSS JOIN betimes_jobs AS next ON next.place = {_FIRST_BEHIND.format(lane="wanted.value")}
LEFT JOIN betimes_jobs AS head ON head.place = (
    SELECT place FROM betimes_jobs INDEXED BY betimes_jobs_turn
    WHERE lane = wanted.value AND (state = 'scheduled' OR state = 'running')
)
WHERE head.place IS NULL OR (
    head.state = 'scheduled' AND NOT head.keeps_turn
    AND (next.due_at, next.id) < (head.due_at, head.id)
)
"""

# Any error undoes the whole transaction, so OR FAIL spares SQLite a statement journal.
_SET_STATE = """
UPDATE OR FAIL betimes_jobs SET state = ? WHERE place IN (SELECT value FROM json_each(?))
"""

_OVERTAKEN = f"""
SELECT json_group_array(job.id) FROM json_each(?) AS wanted
CROSS JOIN betimes_jobs AS job ON job.place = wanted.value
CROSS JOIN betimes_jobs AS next ON next.place = {_FIRST_BEHIND.format(lane="job.lane")}
WHERE NOT job.keeps_turn AND (next.due_at, next.id) < (job.due_at, job.id)
"""

# Two indexes are read, up to `limit` entries each. The page ends at the lane where either stops.
_SCHEDULED_AFTER = """
WITH parts(last) AS (
    SELECT (
        SELECT lane FROM betimes_jobs INDEXED BY betimes_jobs_behind
        WHERE lane > :after AND state = 'behind' ORDER BY lane LIMIT 1 OFFSET :limit
    ) UNION ALL SELECT (
        SELECT lane FROM betimes_jobs INDEXED BY betimes_jobs_turn
        WHERE lane > :after AND (state = 'scheduled' OR state = 'running') AND state = 'scheduled'
        ORDER BY lane LIMIT 1 OFFSET :limit
    )
), page(last) AS (SELECT coalesce(min(last), x'ff') FROM parts)
SELECT json_group_array(id) FROM (
    SELECT id FROM betimes_jobs INDEXED BY betimes_jobs_behind
    WHERE lane > :after AND lane <= (SELECT last FROM page) AND state = 'behind'
    UNION ALL SELECT id FROM betimes_jobs INDEXED BY betimes_jobs_turn
    WHERE lane > :after AND lane <= (SELECT last FROM page)
        AND (state = 'scheduled' OR state = 'running') AND state = 'scheduled'
)
"""

_decode_moves = msgspec.json.Decoder(list[tuple[int | None, int, str, int]]).decode


def pass_turns(db: Executor, lanes: Iterable[str | None]) -> int | None:
    """Give each lane's turn to its first job. Returns when to wake workers, if at all."""
    if not (names := {lane for lane in lanes if lane is not None}):
        return None
    [(found,)] = db.execute(_MOVES, (as_json(sorted(names)),))
    if not (moves := _decode_moves(found)):
        return None
    if losers := [head for head, *_ in moves if head is not None]:
        db.execute(_SET_STATE, ("behind", as_json(losers)))
    db.execute(_SET_STATE, ("scheduled", as_json([move[1] for move in moves])))
    return next_due.lower(db, [move[2:] for move in moves])


def scheduled_after(db: Executor, after: str, limit: int) -> list[int]:
    return query_json(db, list[int], _SCHEDULED_AFTER, {"after": after, "limit": limit})


def overtaken(db: Executor, claims: Sequence[Claim]) -> set[int]:
    return query_json(db, set[int], _OVERTAKEN, (as_json([claim.place for claim in claims]),))
