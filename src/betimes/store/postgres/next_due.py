"""The SQL that tells workers which queues have due jobs.

It hops through the index of due jobs, from each queue and priority to the next. A table of due
times, as SQLite has, would make every enqueue on a queue wait for the commit of the one before.
"""

from betimes.store import holds
from betimes.store.postgres import lanes, replaced
from betimes.store.postgres.sql import Sql
from betimes.store.rules.routes import Kind

_HOP = """
SELECT queue, priority, run_at, id FROM betimes.jobs WHERE state = 'scheduled' AND {}
ORDER BY queue, priority, run_at, id LIMIT 1
"""
_ONWARD = "(queue, priority) > (last.queue, last.priority)"


def firsts(condition: str) -> str:
    """A recursive query named `firsts`: the first job of each matching queue and priority."""
    return f"""firsts AS (
        ({_HOP.format(condition)}) UNION ALL SELECT next.* FROM firsts AS last,
        LATERAL ({_HOP.format(f"{_ONWARD} AND {condition}")}) AS next
    )"""


# Two walks: all queues that sort before the webhooks' origins, and one page of those origins.
DUE_BY = Sql(f"""
WITH RECURSIVE {firsts(f"queue < '{Kind.URL}'")}, origins AS (
    SELECT *, 1 AS number FROM ({_HOP.format("queue > $after")}) AS first
    UNION ALL SELECT next.*, number + (next.queue > last.queue)::int
    FROM origins AS last, LATERAL ({_HOP.format(_ONWARD)}) AS next WHERE number <= $limit::int
)
SELECT queue, min(run_at) FROM firsts WHERE run_at <= $until GROUP BY queue
UNION ALL SELECT queue, min(run_at) FROM origins WHERE number <= $limit::int GROUP BY queue
""")

HELD = f"""
SELECT substr(name, {len(holds.PREFIX) + 1}) AS task FROM betimes.settings
WHERE starts_with(name, '{holds.PREFIX}')
"""

HOLDS_AND_BACKLOGS = Sql(f"SELECT ARRAY({HELD}), {lanes.HAS_HINTS}, {replaced.ARE_WAITING}")()

_TOP_PRIORITY = """
SELECT level FROM generate_series(9, 0, -1) AS level, LATERAL (
    SELECT FROM betimes.jobs
    WHERE state = 'scheduled' AND priority = level AND run_at <= $until AND {}
    ORDER BY run_at, id LIMIT 1
) AS job LIMIT 1
"""

FIRST_UNHELD = Sql(_TOP_PRIORITY.format(f"queue = $queue AND task <> ALL(ARRAY({HELD}))"))

TOP_PRIORITIES = Sql(f"""
SELECT wanted, top.level
FROM unnest($queues::text[]) AS wanted, LATERAL ({_TOP_PRIORITY.format("queue = wanted")}) AS top
""")
