"""The SQL for workers: taking jobs, and recording how they ended."""

import struct
from collections.abc import Sequence

from betimes.store import holds
from betimes.store.postgres import lanes, locks, next_due, replaced
from betimes.store.postgres.connection import Rows
from betimes.store.postgres.jobs import HASH_JOINS
from betimes.store.postgres.sql import Call, Sql, numbers, texts
from betimes.store.records import CLAIM_BYTES, KEPT_FAILURES, Claim, ClaimRequest, Outcome

# One seek for each priority, so that no future jobs are scanned. A job can have been overtaken in
# its lane only while some lane has a hint, so that cheaper test comes first.
_FIRST = f"""
SELECT job.* FROM generate_series(9, 0, -1) AS level, LATERAL (
    SELECT ctid, octet_length(payload) AS size FROM betimes.jobs
    WHERE state = 'scheduled' AND queue = $queue AND priority = level AND {{times}}
        AND task <> ALL(ARRAY(TABLE held)) AND NOT ({lanes.HAS_HINTS} AND {lanes.IS_OVERTAKEN})
        AND id <> ALL({replaced.IDS})
    ORDER BY run_at, id LIMIT $limit::int FOR UPDATE SKIP LOCKED
) AS job WHERE EXISTS (SELECT FROM claimant)
"""

# The lock on the worker's row keeps an eviction from missing these jobs.
_TAKE = Sql(f"""
WITH held AS ({next_due.HELD}), claimant AS (
    SELECT FROM betimes.workers
    WHERE id = $worker AND void_up_to < $number AND '{holds.EVERYTHING}' <> ALL(ARRAY(TABLE held))
    FOR SHARE
), due AS (
    {_FIRST.format(times="run_at <= $now")} LIMIT $limit::int
), soon AS (
    {_FIRST.format(times="run_at > $now AND run_at <= $until")}
    LIMIT greatest($ahead::int - (SELECT count(*) FROM due), 0)
), taken AS (
    SELECT ctid, sum(size) OVER (ROWS UNBOUNDED PRECEDING) - size AS used
    FROM (TABLE due UNION ALL TABLE soon) AS found
)
UPDATE betimes.jobs
SET state = 'running', worker = $worker, claim = $number, attempt = attempt + 1,
    started_at = greatest($now, run_at)
WHERE ctid = ANY(ARRAY(SELECT ctid FROM taken WHERE used < {CLAIM_BYTES}))
RETURNING id, ctid, claim, worker, task, url, key, holds_key, priority, due_at, run_at, started_at,
    attempt, attempts, payload, lane, allowed_hosts, CASE WHEN url IS NOT NULL AND id > (
        SELECT value::bigint FROM betimes.settings WHERE name = 'last_unstamped_id'
    ) THEN created_at END, interruptions
""")

NOTE_RATE = Sql("""
INSERT INTO betimes.rates SELECT 0, $task::text
WHERE NOT EXISTS (SELECT FROM betimes.rates WHERE task = $task::text) ON CONFLICT DO NOTHING
""")

LOCK_RATE = Sql("SELECT last_at FROM betimes.rates WHERE task = $task FOR UPDATE SKIP LOCKED")

SET_RATE = Sql("UPDATE betimes.rates SET last_at = $last WHERE task = $task")

# An outcome counts only if its claim is still the job's current one.
_FENCE = """
WHERE jobs.id = ANY($ids::bigint[]) AND jobs.id = end_.id AND jobs.claim = end_.claim
    AND jobs.worker = end_.worker
"""

_END = f"""
WITH changed AS (
    UPDATE betimes.jobs
    SET state = CASE kind WHEN 'retry' THEN 'scheduled' ELSE kind END, worker = NULL,
        holds_key = false, started_at = end_.started_at, result = end_.result, error = end_.error,
        keeps_turn = kind = 'retry', attempt = attempt - refund,
        failures = CASE kind WHEN 'done' THEN failures ELSE (
            (coalesce(failures, '[]')::jsonb - (-{KEPT_FAILURES})) || jsonb_build_array(
                jsonb_build_array(attempt, end_.started_at, end_.ended_at, end_.error)
            )
        )::text END,
        run_at = CASE kind WHEN 'retry' THEN retry_at ELSE run_at END,
        finished_at = CASE WHEN kind <> 'retry' THEN ended_at END
    FROM unnest(
        $ids::bigint[], $claims::bigint[], $workers::bigint[], $kinds::text[], $starts::bigint[],
        $ends::bigint[], $retries::bigint[], $results::text[], $errors::text[], $refunds::int[]
    ) AS end_(id, claim, worker, kind, started_at, ended_at, retry_at, result, error, refund)
    {{fence}} RETURNING 1
) SELECT count(*) FROM changed
"""

_ENDED = Sql(_END.format(fence=_FENCE))

# At SERIALIZABLE, reading a page of an index conflicts with everyone who ends a job on that page.
# So this finds the rows by their physical place instead.
_FENCE_IN_PLACE = """
WHERE jobs.ctid = ANY($places::tid[]) AND jobs.id + 0 = end_.id AND jobs.claim = end_.claim
    AND jobs.worker = end_.worker
"""
_ENDED_IN_PLACE = Sql(_END.format(fence=_FENCE_IN_PLACE))

UNCLAIM = """
state = 'scheduled', worker = NULL, attempt = attempt - 1,
started_at = CASE WHEN attempt > 1 THEN started_at END
"""

# A job that never started gets its key back, unless a newer job has used the key meanwhile.
_UNSTARTED = Sql(f"""
WITH changed AS (
    UPDATE betimes.jobs
    SET {UNCLAIM}, holds_key = $returns_keys::boolean AND holds_key AND jobs.id = (
        SELECT id FROM betimes.jobs AS same WHERE same.key BETWEEN jobs.key AND jobs.key
        ORDER BY key DESC, id DESC LIMIT 1
    )
    FROM unnest($ids::bigint[], $claims::bigint[], $workers::bigint[]) AS end_(id, claim, worker)
    {_FENCE} RETURNING 1
) SELECT count(*) FROM changed
""")


def take(worker: int, number: int, request: ClaimRequest, now: int, until: int) -> Call:
    return _TAKE(
        worker=worker,
        number=number,
        queue=request.queue,
        limit=max(request.limit, 0),
        ahead=min(request.limit, request.ahead),
        now=now,
        until=until,
    )


def taken(rows: Rows, request: ClaimRequest, now: int) -> list[Claim]:
    claims = [Claim(*row) for row in rows]
    request.mark_isolated(claims)
    claims.sort(key=lambda each: (each.run_at > now, -each.priority, each.run_at, each.id))
    return claims


def ended(outcomes: Sequence[Outcome], *, in_place: bool = False) -> Call:
    """Counts the outcomes that stood. `in_place` reads no index, so it misses a moved row."""
    return (_ENDED_IN_PLACE if in_place else _ENDED)(
        places=texts(_tid(each.claim) for each in outcomes) if in_place else None,
        **_fences([each.claim for each in outcomes]),
        kinds=texts([each.kind for each in outcomes]),
        starts=numbers([each.started_at for each in outcomes]),
        ends=numbers([each.finished_at for each in outcomes]),
        retries=numbers([each.retry_at for each in outcomes]),
        results=texts([each.result for each in outcomes]),
        errors=texts([each.error for each in outcomes]),
        refunds=numbers([0 if each.spends_attempt else 1 for each in outcomes]),
    )


def complete(outcomes: Sequence[Outcome], *, returns_keys: bool) -> tuple[list[Call], list[Call]]:
    """The statements that prepare, and those that each count the outcomes that stood."""
    started = [each for each in outcomes if each.kind != "unstarted"]
    unstarted = [each.claim for each in outcomes if each.kind == "unstarted"]
    keys = [claim.key for claim in unstarted if claim.key is not None and claim.held_key]
    guards = (
        [locks.SHORT_TIMEOUT, *locks.keys(keys), locks.NO_TIMEOUT] if keys and returns_keys else []
    )
    updates = [_UNSTARTED(**_fences(unstarted), returns_keys=returns_keys)] if unstarted else []
    return [HASH_JOINS, *guards], [*updates, ended(started)] if started else updates


def _tid(claim: Claim) -> str:
    assert isinstance(claim.place, bytes)
    return "({},{})".format(*struct.unpack("!IH", claim.place))


def _fences(claims: Sequence[Claim]) -> dict[str, str]:
    return {
        "ids": numbers([claim.id for claim in claims]),
        "claims": numbers([claim.number for claim in claims]),
        "workers": numbers([claim.worker for claim in claims]),
    }
