"""The SQL for statistics."""

from collections.abc import Mapping, Sequence
from itertools import starmap

import msgspec

from betimes.store import stats
from betimes.store.filters import IS_RETRYING, FullFilter
from betimes.store.postgres import locks, next_due, searches
from betimes.store.postgres.database import Database
from betimes.store.postgres.sql import Sql, numbers
from betimes.store.records import MAX_ID
from betimes.store.stats import DUE, CountBucket, Matches, Retries, Tally

TIMEOUT_SECONDS = 60.0

_UNSYNCED = Sql("SET LOCAL synchronous_commit = off")()

_STATUS = Sql("UPDATE betimes.workers SET status = $status WHERE id = $worker")

_ADD = Sql("""
INSERT INTO betimes.tallies AS old (step, slot, task, name, amount)
SELECT (new->>0)::bigint, (new->>1)::bigint, new->>2, new->>3, (new->>4)::float8
FROM json_array_elements($tallies::json) AS new
ON CONFLICT (step, slot, task, name) DO UPDATE SET amount = old.amount + excluded.amount
""")

_DROP = Sql("""
DELETE FROM betimes.tallies USING unnest($steps::bigint[], $slots::bigint[]) AS oldest(step, slot)
WHERE tallies.step = oldest.step AND tallies.slot < oldest.slot
""")

_STATUSES = Sql("SELECT id, status FROM betimes.workers WHERE status IS NOT NULL")()

_TALLIES = Sql("""
SELECT coalesce(json_agg(json_build_array(step, slot, task, name, amount)), '[]')::text
FROM betimes.tallies WHERE step = $step
""")


def _bar(run_at: str) -> str:
    later = f"least(({run_at} - $now::bigint - 1) / $step::bigint, $bars::bigint)"
    return f"CASE WHEN {run_at} <= $now::bigint THEN {DUE} ELSE {later} END"


_LEVEL = """
FROM betimes.jobs WHERE state = 'scheduled' AND queue = firsts.queue AND priority = firsts.priority
"""

_CENSUS = Sql(f"""
WITH RECURSIVE {next_due.firsts("true")}, other AS (
    SELECT queue, state, {_bar("run_at")} AS bar, run_at, id FROM betimes.jobs
    WHERE state = 'behind'
    UNION ALL SELECT queue, state, 0, started_at, id FROM betimes.jobs WHERE state = 'running'
    UNION ALL SELECT queue, state, 0, run_at, id FROM betimes.jobs
    WHERE state IN ('failed', 'paused')
)
SELECT queue, 'scheduled', bar, (
    SELECT count(*) {_LEVEL}
        AND run_at > CASE bar WHEN {DUE} THEN -1 ELSE $now + bar * $step END
        AND run_at <= CASE bar WHEN $bars THEN {MAX_ID} ELSE $now + (bar + 1) * $step END
), run_at, id
FROM firsts, LATERAL (SELECT max(run_at) AS last_at {_LEVEL}) AS last,
    generate_series({_bar("firsts.run_at")}, {_bar("last_at")}) AS bar
UNION ALL
SELECT queue, state, bar, count(*), min(run_at), (min(ARRAY[run_at, id]))[2] FROM other
GROUP BY queue, state, bar
""")

_RETRIES = Sql(f"""
SELECT queue, count(next_at), count(*) - count(next_at), max(errors), min(next_at) FROM (
    SELECT queue, attempt AS errors, run_at AS next_at FROM betimes.jobs WHERE {IS_RETRYING}
    UNION ALL SELECT queue, attempt - 1, NULL FROM betimes.jobs
    WHERE state = 'running' AND attempt > 1
) AS erred GROUP BY queue
""")()

_ERRORS = Sql(f"""
WITH RECURSIVE tasks(name) AS ({searches.tasks_with(IS_RETRYING)})
SELECT queue, start, count(*) FROM (
    SELECT queue, left(coalesce(error, ''), {stats.ERROR_START}) AS start FROM tasks, LATERAL (
        SELECT queue, error FROM betimes.jobs WHERE {IS_RETRYING} AND task BETWEEN name AND name
        ORDER BY task, id LIMIT {stats.ERRORS_PER_TASK}
    ) AS oldest LIMIT {stats.MAX_ERRORS}
) AS sample GROUP BY queue, start
""")()


class PostgresStats:
    def __init__(self, database: Database) -> None:
        self._database = database

    def report(
        self, worker: int, status: str, tallies: Sequence[Tally], oldest: Mapping[int, int]
    ) -> None:
        adding = [
            locks.whole(locks.TALLIES),
            _ADD(tallies=msgspec.json.encode(tallies).decode()),
            _DROP(steps=numbers(oldest), slots=numbers(oldest.values())),
        ]
        # The worker's row comes last, because its claims wait while that is locked.
        self._database.run(
            _UNSYNCED, *adding * bool(tallies), _STATUS(worker=worker, status=status)
        )

    def statuses(self) -> dict[int, str]:
        return dict(self._database.read(_STATUSES))

    def tallies(self, step: int) -> list[Tally]:
        [(found,)] = self._database.read(_TALLIES(step=step))
        return msgspec.json.decode(found, type=list[Tally])

    def census(self, now: int, step: int, bars: int) -> list[CountBucket]:
        call = _CENSUS(now=now, step=step, bars=bars)
        rows = self._database.read(call, timeout=TIMEOUT_SECONDS, plans="indexed")
        return [bucket for bucket in starmap(CountBucket, rows) if bucket.count]

    def retries(self) -> list[Retries]:
        rows = self._database.read(_RETRIES, timeout=TIMEOUT_SECONDS, plans="free")
        return list(starmap(Retries, rows))

    def errors(self) -> list[tuple[str, str, int]]:
        rows = self._database.read(_ERRORS, timeout=TIMEOUT_SECONDS, plans="indexed")
        return [(queue, start, jobs) for queue, start, jobs in rows]

    def matches(self, where: FullFilter, most: int) -> Matches:
        call = searches.matches(where, most)
        [row] = self._database.read(call, timeout=TIMEOUT_SECONDS, plans="indexed")
        return Matches(*row)
