"""The SQL for statistics."""

from collections.abc import Mapping, Sequence
from itertools import starmap

from betimes.store import stats
from betimes.store.filters import IS_RETRYING, FullFilter
from betimes.store.records import MAX_ID
from betimes.store.sqlite import searches
from betimes.store.sqlite.database import Database
from betimes.store.sqlite.next_due import PRIORITIES
from betimes.store.sqlite.sql import as_json, execute_rows, query_json
from betimes.store.stats import DUE, CountBucket, Matches, Retries, Tally

_ADD = """
INSERT INTO betimes_tallies
SELECT json_extract(value, '$[0]'), json_extract(value, '$[1]'), json_extract(value, '$[2]'),
    json_extract(value, '$[3]'), json_extract(value, '$[4]')
FROM json_each(?) WHERE true
ON CONFLICT (step, slot, task, name) DO UPDATE SET amount = amount + excluded.amount
"""

_DROP = """
DELETE FROM betimes_tallies WHERE (step, slot) IN (
    SELECT step, slot FROM (VALUES {rows}) CROSS JOIN betimes_tallies
    WHERE step = column1 AND slot < column2
)
"""

_STATUSES = "SELECT json_group_object(id, status) FROM betimes_workers WHERE status IS NOT NULL"

_TALLIES = """
SELECT json_group_array(json_array(step, slot, task, name, amount)) FROM betimes_tallies
WHERE step = ?
"""


def _bar(run_at: str) -> str:
    return f"iif({run_at} <= :now, {DUE}, min(({run_at} - :now - 1) / :step, :bars))"


_LEVEL = """
FROM betimes_jobs INDEXED BY betimes_jobs_due
WHERE state = 'scheduled' AND queue = level.queue AND priority = level.priority
"""

# Counting ranges of the index is ten times faster than grouping its entries. A LIMIT keeps SQLite
# from merging a subquery, and so from running its seeks again at each use.
_CENSUS = f"""
WITH RECURSIVE bars(bar) AS (SELECT {DUE} UNION ALL SELECT bar + 1 FROM bars WHERE bar < :bars),
level AS (
    SELECT queue, value AS priority FROM betimes_heads, json_each('[{PRIORITIES[1:-1]}]')
),
span AS (
    SELECT *, (SELECT min(run_at) {_LEVEL}) AS first_at, (SELECT max(run_at) {_LEVEL}) AS last_at,
        (SELECT id {_LEVEL} ORDER BY run_at, id LIMIT 1) AS first_id
    FROM level WHERE EXISTS (SELECT 1 {_LEVEL}) LIMIT -1 OFFSET 0
),
other AS (
    SELECT queue, state, {_bar("run_at")} AS bar, run_at, id
    FROM betimes_jobs INDEXED BY betimes_jobs_behind WHERE state = 'behind'
    UNION ALL SELECT queue, state, 0, started_at, id FROM betimes_jobs WHERE worker > 0
    UNION ALL SELECT queue, state, 0, run_at, id FROM betimes_jobs INDEXED BY betimes_jobs_stopped
    WHERE state = 'failed' OR state = 'paused'
),
bucket(queue, state, bar, count, first_at, first_id) AS (
    SELECT queue, 'scheduled', bar, (
        SELECT count(*) {_LEVEL} AND run_at > iif(bar = {DUE}, -1, :now + bar * :step)
            AND run_at <= iif(bar = :bars, {MAX_ID}, :now + (bar + 1) * :step)
    ), first_at, first_id
    FROM span AS level CROSS JOIN bars WHERE bar BETWEEN {_bar("first_at")} AND {_bar("last_at")}
    UNION ALL SELECT queue, state, bar, count(*), min(run_at), id FROM other GROUP BY 1, 2, 3
)
SELECT json_group_array(json_array(queue, state, bar, count, first_at, first_id)) FROM bucket
"""

_RETRYING = f"betimes_jobs INDEXED BY betimes_jobs_retrying WHERE {IS_RETRYING}"

_RETRIES = f"""
SELECT queue, count(next_at), count(*) - count(next_at), max(errors), min(next_at) FROM (
    SELECT queue, attempt AS errors, run_at AS next_at FROM {_RETRYING}
    UNION ALL SELECT queue, attempt - 1, NULL FROM betimes_jobs WHERE worker > 0 AND attempt > 1
) GROUP BY queue
"""

_ERRORS = f"""
WITH RECURSIVE tasks(name) AS (
    SELECT min(task) FROM {_RETRYING}
    UNION ALL SELECT (SELECT min(task) FROM {_RETRYING} AND task > name) FROM tasks
    WHERE name NOTNULL
)
SELECT json_group_array(json_array(queue, start, jobs)) FROM (
    SELECT queue, start, count(*) AS jobs FROM (
        SELECT queue, substr(coalesce(error, ''), 1, {stats.ERROR_START}) AS start
        FROM tasks CROSS JOIN betimes_jobs WHERE place IN (
            SELECT place FROM {_RETRYING} AND task = name ORDER BY id LIMIT {stats.ERRORS_PER_TASK}
        ) LIMIT {stats.MAX_ERRORS}
    ) GROUP BY queue, start
)
"""


class SqliteStats:
    def __init__(self, database: Database) -> None:
        self._database = database

    def report(
        self, worker: int, status: str, tallies: Sequence[Tally], oldest: Mapping[int, int]
    ) -> None:
        with self._database.write(synced=False) as db:
            db.execute("UPDATE betimes_workers SET status = ? WHERE id = ?", (status, worker))
            if tallies:
                db.execute(_ADD, (as_json(tallies),))
                execute_rows(db, _DROP, list(oldest.items()))

    def statuses(self) -> dict[int, str]:
        with self._database.read() as db:
            return query_json(db, dict[int, str], _STATUSES)

    def tallies(self, step: int) -> list[Tally]:
        with self._database.read() as db:
            return query_json(db, list[Tally], _TALLIES, (step,))

    def census(self, now: int, step: int, bars: int) -> list[CountBucket]:
        with self._database.snapshot() as db:
            values = {"now": now, "step": step, "bars": bars}
            return [
                each for each in query_json(db, list[CountBucket], _CENSUS, values) if each.count
            ]

    def retries(self) -> list[Retries]:
        with self._database.snapshot() as db:
            return list(starmap(Retries, db.execute(_RETRIES)))

    def errors(self) -> list[tuple[str, str, int]]:
        with self._database.read() as db:
            return query_json(db, list[tuple[str, str, int]], _ERRORS)

    def matches(self, where: FullFilter, most: int) -> Matches:
        with self._database.snapshot() as db:
            return searches.matches(db, where, most)
