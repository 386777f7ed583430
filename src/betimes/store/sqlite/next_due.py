"""Each queue's first due time, in `betimes_heads`. Whatever schedules a job must `lower` it."""

from collections.abc import Iterable, Sequence

import msgspec

from betimes.store import holds
from betimes.store.caller_connection import Executor
from betimes.store.rules.batches import earliest
from betimes.store.rules.routes import Kind
from betimes.store.sqlite.sql import as_json, execute_rows

# Naming every priority makes SQLite seek once for each, and never scan its future jobs.
PRIORITIES = "(9, 8, 7, 6, 5, 4, 3, 2, 1, 0)"

_LOWER = """
INSERT INTO betimes_heads VALUES {rows}
ON CONFLICT (queue) DO UPDATE SET run_at = excluded.run_at WHERE excluded.run_at < run_at
"""

_FIRST = f"""
SELECT min((
    SELECT min(run_at) FROM betimes_jobs INDEXED BY betimes_jobs_due
    WHERE state = 'scheduled' AND queue = ? AND priority = level.value
)) FROM json_each('[{PRIORITIES[1:-1]}]') AS level
"""

_HELD = f"""
SELECT json_group_array(substr(name, {len(holds.PREFIX) + 1})) FROM betimes_settings
WHERE name GLOB '{holds.PREFIX}*'
"""

_DUE_BY = f"""
SELECT json_group_object(queue, run_at), ({_HELD}) FROM (
    SELECT * FROM betimes_heads WHERE queue < '{Kind.URL}' AND +run_at <= ?1
    UNION ALL SELECT * FROM (
        SELECT * FROM betimes_heads WHERE queue > ?2 AND +run_at <= ?1 ORDER BY queue LIMIT ?3
    )
)
"""

_FIRST_UNHELD = f"""
SELECT 1 FROM betimes_jobs INDEXED BY betimes_jobs_due
WHERE state = 'scheduled' AND queue = ? AND priority IN {PRIORITIES} AND run_at <= ?
    AND task NOT IN (SELECT value FROM json_each(({_HELD})))
LIMIT 1
"""

_TOP_PRIORITIES = f"""
SELECT json_group_object(wanted.value, (
    SELECT priority FROM betimes_jobs INDEXED BY betimes_jobs_due
    WHERE state = 'scheduled' AND queue = wanted.value AND priority IN {PRIORITIES} AND run_at <= ?2
    ORDER BY priority DESC LIMIT 1
)) FROM json_each(?1) AS wanted
"""

_NAMES = msgspec.json.Decoder(list[str])
_TIMES = msgspec.json.Decoder(dict[str, int])


def lower(db: Executor, scheduled: Iterable[tuple[str, int]]) -> int | None:
    """Note jobs as (queue, run_at). If a queue is now due sooner, return when to wake workers."""
    firsts = earliest(scheduled)
    return min(firsts.values()) if execute_rows(db, _LOWER, list(firsts.items())) else None


def refresh(db: Executor, queue: str) -> None:
    """Make a queue's due time exact, after jobs have left the queue."""
    [(run_at,)] = db.execute(_FIRST, (queue,))
    if run_at is None:
        db.execute("DELETE FROM betimes_heads WHERE queue = ?", (queue,))
    else:
        db.execute("UPDATE betimes_heads SET run_at = ? WHERE queue = ?", (run_at, queue))


def due_by(db: Executor, until: int, after: str, limit: int) -> dict[str, int]:
    [(due_times, tasks)] = db.execute(_DUE_BY, (until, after, limit))
    return holds.unheld(_TIMES.decode(due_times), _NAMES.decode(tasks))


def top_priorities(db: Executor, queues: Sequence[str], until: int) -> dict[str, int]:
    [(found,)] = db.execute(_TOP_PRIORITIES, (as_json(queues), until))
    return {queue: top for queue, top in msgspec.json.decode(found).items() if top is not None}


def is_held(db: Executor, queue: str, until: int) -> bool:
    return not db.execute(_FIRST_UNHELD, (queue, until)).fetchall()


def held(db: Executor) -> list[str]:
    [(tasks,)] = db.execute(_HELD)
    return _NAMES.decode(tasks)
