"""The SQL for callers: adding, reading, changing and pruning jobs."""

from collections.abc import Callable, Collection, Iterator, Sequence
from operator import attrgetter
from typing import Any, NamedTuple

from betimes.model.job import Ref
from betimes.store.postgres.sql import Call, Sql, numbers, texts
from betimes.store.records import WRITE_BYTES, Record
from betimes.store.rules.batches import in_parts
from betimes.store.rules.controls import CHANGES

_TYPES = dict.fromkeys(Record.__struct_fields__, "bigint") | {
    **dict.fromkeys(("holds_key", "keeps_turn"), "boolean"),
    **dict.fromkeys(("queue", "task", "url", "key", "lane", "state"), "text"),
    **dict.fromkeys(("payload", "result", "error", "failures", "allowed_hosts"), "text"),
}
_CHANGES = ("id", *CHANGES)

_READINGS = {name: name for name in _TYPES} | {
    "holds_key": "holds_key AND state <> 'running'",
    "state": "CASE state WHEN 'behind' THEN 'scheduled' ELSE state END",
}
COLUMNS = ", ".join(_READINGS.values())
_LEFT_OUT = {"payload": "'null'", "result": "NULL", "error": "NULL", "failures": "NULL"}
OUTLINE = ", ".join((_READINGS | _LEFT_OUT).values())
"""A job without its long values."""

# A key's holder is always its newest job. With `=` for BETWEEN, the planner may scan by id.
_NEWEST = """(
    SELECT id FROM betimes.jobs WHERE key BETWEEN {key} AND {key} {unfinished}
    ORDER BY key DESC, id DESC LIMIT 1
)"""


def _id_of(key: str) -> str:
    unfinished = _NEWEST.format(key=key, unfinished="AND finished_at IS NULL")
    return f"coalesce({unfinished}, {_NEWEST.format(key=key, unfinished='')})"


def _arrays(names: Collection[str]) -> str:
    return f"unnest({', '.join(f'${name}::{_TYPES[name]}[]' for name in names)})"


class Selection(NamedTuple):
    """Jobs chosen by ids or by keys, and the statements to read and lock them."""

    reading: Sql
    locking: Sql
    value: object

    def read(self) -> Call:
        return self.reading(value=self.value)

    def lock(self) -> Call:
        """Lock those that are free and not running. One that has just been claimed may be too."""
        return self.locking(value=self.value)


def _selection(
    condition: str, encode: Callable[[Any], object], columns: str = COLUMNS
) -> Callable[[object], Selection]:
    locking = Sql(f"""
    SELECT id, state = 'running' FROM betimes.jobs
    WHERE id = ANY(ARRAY(SELECT id FROM betimes.jobs WHERE {condition} AND state <> 'running'))
    FOR UPDATE SKIP LOCKED
    """)
    reading = Sql(f"SELECT {columns} FROM betimes.jobs WHERE {condition}")
    return lambda value: Selection(reading, locking, encode(value))


_OF_KEYS = f"id = ANY(ARRAY(SELECT {_id_of('wanted')} FROM unnest($value::text[]) AS wanted))"

_UNFINISHED = """id = ANY(ARRAY(
    SELECT job.id FROM unnest($value::text[]) AS wanted, LATERAL (
        SELECT id FROM betimes.jobs WHERE key BETWEEN wanted AND wanted AND finished_at IS NULL
        ORDER BY key DESC, id DESC
    ) AS job
))"""

_by_id = _selection("id = $value::bigint", str)
_by_key = _selection(f"id = {_id_of('$value::text')}", str)
by_keys = _selection(_OF_KEYS, texts)
holders = _selection(f"{_OF_KEYS} AND holds_key", texts, OUTLINE)
unfinished = _selection(_UNFINISHED, texts, OUTLINE)
outlines = _selection("id = ANY($value::bigint[])", numbers, OUTLINE)

NEW_IDS = Sql(
    "SELECT ARRAY(SELECT nextval('betimes.job_ids') FROM generate_series(1, $count::int))"
)

_INSERT = Sql(f"INSERT INTO betimes.jobs ({', '.join(_TYPES)}) SELECT * FROM {_arrays(_TYPES)}")

HASH_JOINS = Sql("SET LOCAL enable_nestloop = off")()
"""For updates from arrays. If the table looks empty, a nested loop would be chosen, and be slow."""

_UPDATE = Sql(f"""
UPDATE betimes.jobs SET {", ".join(f"{name} = new.{name}" for name in _CHANGES[1:])}
FROM {_arrays(_CHANGES)} AS new({", ".join(_CHANGES)})
WHERE jobs.id = ANY($id::bigint[]) AND jobs.id = new.id
""")

_DELETE = Sql("DELETE FROM betimes.jobs WHERE id = ANY($ids::bigint[])")

_SIZE = "octet_length(payload) + coalesce(octet_length(result), 0)"

COUNT_THAT_FIT = Sql(f"""
SELECT count(*) FROM (
    SELECT sum(size) OVER (ORDER BY position) - size AS used FROM (
        SELECT position, coalesce((SELECT {_SIZE} FROM betimes.jobs WHERE id = wanted), 0) AS size
        FROM unnest($ids::bigint[]) WITH ORDINALITY AS list(wanted, position)
    ) AS sized
) AS summed WHERE used < {WRITE_BYTES}
""")


def pruning(table: str, condition: str, expiry: str, size: str) -> Sql:
    """Deletes a bounded batch of expired rows. Gives their number, and whether there are more."""
    return Sql(f"""
    WITH old AS (
        SELECT ctid, {size} AS size FROM betimes.{table}
        WHERE {condition} AND {expiry} <= (SELECT betimes.now())
        ORDER BY {expiry} LIMIT $limit::int FOR UPDATE SKIP LOCKED
    ), summed AS (
        SELECT ctid, sum(size) OVER (ROWS UNBOUNDED PRECEDING) - size AS used FROM old
    ), deleted AS (
        DELETE FROM betimes.{table}
        WHERE ctid = ANY(ARRAY(SELECT ctid FROM summed WHERE used < {WRITE_BYTES})) RETURNING 1
    )
    SELECT count(*), count(*) = $limit::int OR count(*) < (SELECT count(*) FROM old) FROM deleted
    """)


PRUNE = pruning("jobs", "state IN ('done', 'cancelled')", "finished_at + retain", _SIZE)


def by_ref(ref: Ref) -> Selection:
    return (_by_key if isinstance(ref, str) else _by_id)(ref)


def insert(records: Sequence[Record]) -> Iterator[Call]:
    def size(record: Record) -> int:
        return len(record.payload) + len(record.result or "") + len(record.failures or "")

    for part in in_parts(records, size):
        yield _INSERT(**_columns(part, _TYPES))


def update(records: Sequence[Record]) -> list[Call]:
    return [HASH_JOINS, _UPDATE(**_columns(records, _CHANGES))] if records else []


def delete(records: Sequence[Record]) -> list[Call]:
    return [_DELETE(ids=numbers(record.id for record in records))] if records else []


def _columns(records: Sequence[Record], names: Collection[str]) -> dict[str, str]:
    return {
        name: (texts if _TYPES[name] == "text" else numbers)(
            map(attrgetter("stored_state" if name == "state" else name), records)
        )
        for name in names
    }
