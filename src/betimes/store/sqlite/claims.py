"""The SQL for workers: taking jobs, and recording how they ended."""

from collections.abc import Sequence

import msgspec

from betimes.store import holds
from betimes.store.caller_connection import Executor
from betimes.store.records import CLAIM_BYTES, KEPT_FAILURES, Claim, ClaimRequest, Outcome
from betimes.store.rules.rates import Rate
from betimes.store.sqlite import next_due, replaced
from betimes.store.sqlite.sql import as_json, execute_rows

SMALL_PAYLOAD = 4096

_CLAIMS = msgspec.json.Decoder(list[Claim])

_SELECT = f"""
SELECT json_group_array(json_array(
    id, place, claims + 1, :worker, task, url, key, holds_key, priority, due_at, run_at,
    max(run_at, :now), attempt + 1, attempts, small, lane, allowed_hosts, stamp,
    interruptions
)) FROM (
    SELECT id, place, claims, task, url, key, holds_key, priority, due_at, run_at, attempt,
        attempts, lane, iif(size <= {SMALL_PAYLOAD}, payload, '') AS small, allowed_hosts,
        interruptions, CASE WHEN url IS NOT NULL AND id > (
            SELECT CAST(value AS INTEGER) FROM betimes_settings WHERE name = 'last_unstamped_id'
        ) THEN created_at END AS stamp
    FROM betimes_jobs INDEXED BY betimes_jobs_due
    WHERE state = 'scheduled' AND queue = :queue AND priority IN {next_due.PRIORITIES}
        AND run_at > :after AND run_at <= :until
        AND (:held = '[]' OR task NOT IN (SELECT value FROM json_each(:held)))
    ORDER BY priority DESC, run_at, id LIMIT :limit
)
"""

_TAKE = """
UPDATE betimes_jobs
SET state = 'running', worker = :worker, claims = claims + 1, attempt = attempt + 1, holds_key = 0,
    started_at = max(:now, run_at)
WHERE place IN (SELECT value FROM json_each(:places))
"""

# An outcome counts only if its claim is still the job's current one.
_FENCE = """
FROM (VALUES {rows}) WHERE place = column1 AND claims = column2 AND +worker = column3
"""

# `size` is the payload's until the job is done. From then on it tells what pruning it will cost.
_DONE = f"""
UPDATE betimes_jobs
SET state = 'done', worker = NULL, started_at = column4, finished_at = column5,
    result = nullif(column6, ''), error = NULL, size = size + length(CAST(column6 AS BLOB))
{_FENCE}
"""

_SET_ERROR = f"""
worker = NULL, started_at = column4, error = column6, failures = json_insert(
    json_remove(coalesce(failures, '[]'), '$[#-{KEPT_FAILURES}]'),
    '$[#]', json_array(attempt, column4, column5, column6)
)
"""

_FAILED = f"UPDATE betimes_jobs SET state = 'failed', finished_at = column5, {_SET_ERROR} {_FENCE}"

_RETRY = f"""
UPDATE betimes_jobs
SET state = 'scheduled', run_at = column7, keeps_turn = 1, attempt = attempt - column8,
{_SET_ERROR} {_FENCE}
"""

UNCLAIM = """
state = 'scheduled', worker = NULL, attempt = attempt - 1,
started_at = iif(attempt = 1, NULL, started_at)
"""

# A job that never started gets its key back, unless a newer job has used the key meanwhile.
_UNSTARTED = f"""
UPDATE betimes_jobs
SET {UNCLAIM}, holds_key = column4 AND NOT EXISTS (
    SELECT 1 FROM betimes_jobs AS newer
    WHERE newer.key = betimes_jobs.key AND newer.id > betimes_jobs.id
)
{_FENCE}
"""

_SCHEDULED = """
SELECT queue, min(run_at) FROM betimes_jobs NOT INDEXED
WHERE place IN (SELECT value FROM json_each(?)) AND state = 'scheduled' GROUP BY queue
"""


def take(db: Executor, worker: int, request: ClaimRequest, now: int, until: int) -> list[Claim]:
    [(is_registered,)] = db.execute("SELECT count(*) FROM betimes_workers WHERE id = ?", (worker,))
    held = next_due.held(db)
    if not is_registered or holds.EVERYTHING in held:
        return []

    def select(after: int, until: int, limit: int) -> list[Claim]:
        if limit <= 0:
            return []
        values = {"queue": request.queue, "after": after, "until": until, "limit": limit}
        [(rows,)] = db.execute(
            _SELECT, values | {"worker": worker, "now": now, "held": as_json(held)}
        )
        return _CLAIMS.decode(rows)

    claims = select(-1, now, request.limit)
    claims += select(now, until, min(request.limit, request.ahead) - len(claims))
    _load_large_payloads(db, claims)
    request.mark_isolated(claims)
    if claims:
        db.execute(_TAKE, {"worker": worker, "now": now, "places": _places(claims)})
    next_due.refresh(db, request.queue)
    return claims


def take_at_rate(
    db: Executor, worker: int, request: ClaimRequest, now: int, until: int, rate: Rate
) -> tuple[list[Claim], int]:
    [(last,)] = db.execute("SELECT max(last_at) FROM betimes_rates WHERE task = ?", (rate.task,))
    claims = take(db, worker, rate.narrow(request, last or 0, now, until), now, until)
    last = rate.space(claims, last or 0, until)
    db.execute("REPLACE INTO betimes_rates VALUES (?, ?)", (rate.task, last))
    return claims, last + rate.gap


def _load_large_payloads(db: Executor, claims: list[Claim]) -> None:
    """Fetch the payloads that `_SELECT` left out, and cut the batch short once it holds enough."""
    size = 0
    for position, claim in enumerate(claims):
        if not claim.payload:
            if size >= CLAIM_BYTES:
                del claims[position:]
                return
            sql = "SELECT payload FROM betimes_jobs WHERE id = ?"
            [(claim.payload,)] = db.execute(sql, (claim.id,))
            size += len(claim.payload)


def complete(db: Executor, outcomes: Sequence[Outcome], now: int) -> tuple[int, int | None]:
    """Return how many outcomes stood, and when to wake workers, if at all."""
    rows: dict[str, list[tuple[object, ...]]] = {_DONE: [], _FAILED: [], _RETRY: [], _UNSTARTED: []}
    done, failed, retry, unstarted = rows.values()
    waiting = []
    for end in outcomes:
        claim = end.claim
        fence = (claim.place, claim.number, claim.worker)
        if end.kind == "done":
            done.append((*fence, end.started_at, end.finished_at, end.result or ""))
        elif end.kind == "failed":
            failed.append((*fence, end.started_at, end.finished_at, end.error))
        elif end.kind == "retry":
            again = (end.retry_at, not end.spends_attempt)
            retry.append((*fence, end.started_at, end.finished_at, end.error, *again))
            waiting.append(claim)
        else:
            unstarted.append((*fence, claim.held_key))
            waiting.append(claim)
    stood = sum(execute_rows(db, sql, batch) for sql, batch in rows.items())
    if len(done) < len(outcomes):
        replaced.cancel_waiting(db, now)
    if not waiting:
        return stood, None
    return stood, next_due.lower(db, db.execute(_SCHEDULED, (_places(waiting),)))


def _places(claims: Sequence[Claim]) -> str:
    return as_json([claim.place for claim in claims])
