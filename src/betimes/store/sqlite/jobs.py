"""The SQL for callers: adding, reading, changing and pruning jobs."""

from collections.abc import Collection, Sequence
from contextlib import closing
from operator import attrgetter

import msgspec

from betimes.model.job import Ref
from betimes.store.caller_connection import Executor
from betimes.store.records import PAGE_BYTES, WRITE_BYTES, Pruned, Record
from betimes.store.rules.controls import CHANGES
from betimes.store.sqlite.sql import as_json, execute_rows


def _as_json(**stand_ins: str) -> str:
    columns = {name: f"job.{name}" for name in Record.__struct_fields__} | stand_ins
    columns["state"] = "iif(job.state = 'behind', 'scheduled', job.state)"
    return f"json_array({', '.join(columns.values())})"


_AS_JSON = _as_json()
_OUTLINE = _as_json(payload="'null'", result="NULL", error="NULL", failures="NULL")
_RECORD = msgspec.json.Decoder(Record, strict=False)

# A key's holder is always its newest job. Its other unfinished jobs have an index of their own.
_ID_OF_KEY = """(
    SELECT iif(holds_key, id, coalesce((
        SELECT max(id) FROM betimes_jobs INDEXED BY betimes_jobs_key_under_way
        WHERE key = {key} AND holds_key = 0 AND finished_at IS NULL
    ), id))
    FROM betimes_jobs INDEXED BY betimes_jobs_key WHERE key = {key} ORDER BY id DESC LIMIT 1
)"""

_BY_ID = f"SELECT {_AS_JSON} FROM betimes_jobs AS job WHERE id = ?1"
_BY_KEY = f"SELECT {_AS_JSON} FROM betimes_jobs AS job WHERE id = {_ID_OF_KEY.format(key='?1')}"
_BY_KEYS = f"""
SELECT group_concat({_AS_JSON}, char(10))
FROM json_each(?) AS wanted CROSS JOIN betimes_jobs AS job
WHERE job.id = {_ID_OF_KEY.format(key="wanted.value")}
"""

_OUTLINES = f"""
SELECT group_concat({_OUTLINE}, char(10))
FROM json_each(?) AS wanted CROSS JOIN betimes_jobs AS job ON job.id = wanted.value
"""

_CLAIMED_BEFORE = f"""
SELECT group_concat({_OUTLINE}, char(10))
FROM json_each(?) AS wanted CROSS JOIN betimes_jobs AS job INDEXED BY betimes_jobs_key_under_way
WHERE job.key = wanted.value AND job.holds_key = 0 AND job.finished_at IS NULL
"""

# A job's place is its due millisecond and the low bits of its id. If that is taken, it is -id.
_INSERT = """
INSERT INTO betimes_jobs (
    place, id, queue, task, url, key, holds_key, priority, due_at, run_at, attempts, retain,
    created_at, size, payload, lane, state, allowed_hosts
)
SELECT iif(EXISTS (SELECT 1 FROM betimes_jobs WHERE place = wanted), -column1, wanted),
    column1, column2, column3, nullif(column4, ''), nullif(column5, ''), column5 != '', column6,
    column7, column7, column8, column9, column10, length(CAST(column11 AS BLOB)), column11,
    nullif(column12, ''), iif(column12 = '', 'scheduled', 'behind'), nullif(column13, '')
FROM (SELECT *, (column7 / 1000 << 20) + column1 % (1 << 20) AS wanted FROM (VALUES {rows}))
"""

_ASSIGNMENTS = ", ".join(f"{name} = column{number}" for number, name in enumerate(CHANGES, 2))
_UPDATE = f"UPDATE betimes_jobs SET {_ASSIGNMENTS} FROM (VALUES {{rows}}) WHERE id = column1"
_changes_of = attrgetter("id", *("stored_state" if name == "state" else name for name in CHANGES))

_COUNT_THAT_FIT = f"""
SELECT count(*) FROM (
    SELECT total(size) OVER (ORDER BY wanted.key ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING)
        AS used
    FROM json_each(?) AS wanted LEFT JOIN betimes_jobs AS job ON job.id = wanted.value
) WHERE used < {WRITE_BYTES}
"""

_EXPIRED = """
SELECT json_group_array(id), total(size) FROM (
    SELECT id, size FROM betimes_jobs INDEXED BY betimes_jobs_expiry
    WHERE (state = 'done' OR state = 'cancelled') AND finished_at + retain <= ? LIMIT ?
)
"""

# `betimes_last_id` is updated only when jobs are deleted, which spares each enqueue a page's write.
_NEWEST = "coalesce((SELECT max(id) FROM betimes_jobs), 0)"
_LAST_ID = f"SELECT max(id, {_NEWEST}) FROM betimes_last_id"
_KEEP_LAST_ID = f"UPDATE betimes_last_id SET id = {_NEWEST} WHERE id < {_NEWEST}"


def next_id(db: Executor) -> int:
    [(last,)] = db.execute(_LAST_ID)
    return int(last) + 1


def get(db: Executor, ref: Ref) -> Record | None:
    rows = db.execute(_BY_KEY if isinstance(ref, str) else _BY_ID, (ref,)).fetchall()
    return _RECORD.decode(rows[0][0]) if rows else None


def by_keys(db: Executor, keys: Sequence[str]) -> dict[str, Record]:
    found: dict[str, Record] = {}
    # In slices, so that the largest payloads still fit one SQLite string.
    for start in range(0, len(keys), 256):
        [(lines,)] = db.execute(_BY_KEYS, (as_json(keys[start : start + 256]),))
        found |= {record.key or "": record for record in _RECORD.decode_lines(lines or "")}
    return found


def outlines(db: Executor, ids: Sequence[int]) -> list[Record]:
    """Jobs without their payloads, results and errors."""
    [(lines,)] = db.execute(_OUTLINES, (as_json(ids),))
    return _RECORD.decode_lines(lines or "")


def claimed_before(db: Executor, keys: Collection[str]) -> list[Record]:
    """Outlines of these keys' unfinished jobs that have been claimed, and so hold no key."""
    if not keys:
        return []
    [(lines,)] = db.execute(_CLAIMED_BEFORE, (as_json(keys),))
    return _RECORD.decode_lines(lines or "")


def count_that_fit(db: Executor, ids: Sequence[int]) -> int:
    [(count,)] = db.execute(_COUNT_THAT_FIT, (as_json(ids),))
    return int(count)


def insert(db: Executor, records: Sequence[Record]) -> None:
    # The sqlite3 module binds "" several times faster than None.
    rows = [
        (
            job.id,
            job.queue,
            job.task,
            job.url or "",
            job.key or "",
            job.priority,
            job.due_at,
            job.attempts,
            job.retain,
            job.created_at,
            job.payload,
            job.lane or "",
            job.allowed_hosts or "",
        )
        for job in records
    ]
    execute_rows(db, _INSERT, rows)


def update(db: Executor, records: Sequence[Record]) -> None:
    execute_rows(db, _UPDATE, list(map(_changes_of, records)))


def delete(db: Executor, ids: Sequence[int]) -> None:
    sql = "DELETE FROM betimes_jobs WHERE id IN (SELECT value FROM json_each(?))"
    db.execute(_KEEP_LAST_ID)
    db.execute(sql, (as_json(ids),))


def prune(db: Executor, now: int, limit: int) -> Pruned:
    [(found, size)] = db.execute(_EXPIRED, (now, limit))
    ids = msgspec.json.decode(found, type=list[int])
    count = len(ids) if size < WRITE_BYTES else count_that_fit(db, ids)
    if count:
        delete(db, ids[:count])
    return Pruned(count, count < len(ids) or count == limit)


def load(db: Executor, ids: Sequence[int]) -> list[Record]:
    """Newest first, and cut short once they are large."""
    sql = f"""
    SELECT {_AS_JSON} FROM betimes_jobs AS job WHERE id IN (SELECT value FROM json_each(?))
    ORDER BY id DESC
    """
    records: list[Record] = []
    size = 0
    with closing(db.execute(sql, (as_json(ids),))) as rows:
        for (row,) in rows:
            records.append(_RECORD.decode(row))
            if (size := size + len(row)) > PAGE_BYTES:
                break
    return records
