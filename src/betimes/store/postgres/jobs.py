"""The SQL for callers: adding, finding, changing and pruning jobs."""

import re
from collections.abc import Callable, Collection, Iterator, Sequence
from operator import attrgetter
from typing import TypeVar

import msgspec

from betimes.job import Ref
from betimes.store.postgres.sql import Call, Sql, numbers, texts
from betimes.store.records import PAGE_BYTES, Filter, Record

T = TypeVar("T")

STATEMENT_BYTES = 4 << 20

_TYPES = dict.fromkeys(Record.__struct_fields__, "bigint") | {
    "holds_key": "boolean",
    **dict.fromkeys(("queue", "task", "url", "key", "state", "payload", "result", "error"), "text"),
}
_CHANGES = [
    "id",
    "state",
    "holds_key",
    "due_at",
    "run_at",
    "frozen",
    "attempt",
    "started_at",
    "finished_at",
]

_COLUMNS = ", ".join(_TYPES).replace("holds_key", "holds_key AND state <> 'running'")

# A key's holder is always its newest job. Given `=`, the planner may walk the ids instead.
_NEWEST = """(
    SELECT id FROM betimes.jobs WHERE key BETWEEN {key} AND {key} {unfinished}
    ORDER BY key DESC, id DESC LIMIT 1
)"""


def _id_of(key: str) -> str:
    unfinished = _NEWEST.format(key=key, unfinished="AND finished_at IS NULL")
    return f"coalesce({unfinished}, {_NEWEST.format(key=key, unfinished='')})"


def _arrays(names: Collection[str]) -> str:
    return f"unnest({', '.join(f'${name}::{_TYPES[name]}[]' for name in names)})"


_SELECT = f"SELECT {_COLUMNS} FROM betimes.jobs WHERE id"

_GET = {
    (kind, lock): Sql(f"{_SELECT} = {id} {'FOR UPDATE' * lock}")
    for kind, id in (("id", "$ref"), ("key", _id_of("$ref::text")))
    for lock in (False, True)
}

_BY_KEYS = Sql(f"""
{_SELECT} = ANY(ARRAY(SELECT {_id_of("wanted")} FROM unnest($keys::text[]) AS wanted))
""")

_LOCK_HOLDERS = Sql("""
SELECT count(*) FROM (
    SELECT FROM betimes.jobs
    WHERE key = ANY($keys::text[]) AND finished_at IS NULL AND holds_key AND state <> 'running'
    FOR UPDATE
) AS holders
""")

NEW_IDS = Sql(
    "SELECT ARRAY(SELECT nextval('betimes.job_ids') FROM generate_series(1, $count::int))"
)

_INSERT = Sql(f"INSERT INTO betimes.jobs ({', '.join(_TYPES)}) SELECT * FROM {_arrays(_TYPES)}")

HASH_JOINS = Sql("SET LOCAL enable_nestloop = off")()
"""For updates from arrays, which a loop would read once for each row if the table looks empty."""

_UPDATE = Sql(f"""
UPDATE betimes.jobs SET {", ".join(f"{name} = new.{name}" for name in _CHANGES[1:])}
FROM {_arrays(_CHANGES)} AS new({", ".join(_CHANGES)})
WHERE jobs.id = ANY($id::bigint[]) AND jobs.id = new.id
""")

DELETE = Sql("DELETE FROM betimes.jobs WHERE id = $id")

PRUNE = Sql("""
WITH old AS (
    SELECT ctid FROM betimes.jobs
    WHERE state IN ('done', 'cancelled') AND finished_at + retain <= (SELECT betimes.now())
    ORDER BY finished_at + retain LIMIT $limit FOR UPDATE SKIP LOCKED
)
DELETE FROM betimes.jobs WHERE ctid = ANY(ARRAY(SELECT ctid FROM old)) RETURNING 1
""")


def get(ref: Ref, *, lock: bool = False) -> Call:
    return _GET["key" if isinstance(ref, str) else "id", lock](ref=ref)


def by_keys(keys: Collection[str]) -> Call:
    return _BY_KEYS(keys=texts(keys))


def lock_holders(keys: Collection[str]) -> Call:
    """Keep workers and controls off the jobs that are about to be replaced."""
    return _LOCK_HOLDERS(keys=texts(keys))


def in_parts(rows: Sequence[T], text_size: Callable[[T], int]) -> Iterator[Sequence[T]]:
    """Slices that each make a statement of bounded size."""
    start = size = 0
    for end, row in enumerate(rows, 1):
        size += 300 + text_size(row)
        if size > STATEMENT_BYTES or end == len(rows):
            yield rows[start:end]
            start, size = end, 0


def insert(records: Sequence[Record]) -> Iterator[Call]:
    for part in in_parts(records, lambda each: len(each.payload) + len(each.result or "")):
        yield _INSERT(**_columns(part, _TYPES))


def update(records: Sequence[Record]) -> list[Call]:
    """Write the fields that a control can change."""
    return [HASH_JOINS, _UPDATE(**_columns(records, _CHANGES))] if records else []


def page(where: Filter, before: int, limit: int) -> Call:
    """Rows of a record and whether more follow it. Long values are read only for those rows."""
    return Sql(f"""
    SELECT {_COLUMNS}, has_more FROM (
        SELECT *, lead(id) OVER newest IS NOT NULL AS has_more, sum(size) OVER newest - size AS used
        FROM (
            SELECT *, octet_length(payload) + coalesce(octet_length(result), 0) AS size
            FROM betimes.jobs WHERE {_condition(where)} AND id < $before
            ORDER BY id DESC LIMIT $limit::int + 1
        ) AS found WINDOW newest AS (ORDER BY id DESC)
    ) AS sized WHERE used <= {PAGE_BYTES} ORDER BY id DESC LIMIT $limit::int
    """)(**_values(where), before=before, limit=limit)


def count(where: Filter) -> Call:
    return Sql(f"SELECT count(*) FROM betimes.jobs WHERE {_condition(where)}")(**_values(where))


def _columns(records: Sequence[Record], names: Collection[str]) -> dict[str, str]:
    return {
        name: (texts if _TYPES[name] == "text" else numbers)(map(attrgetter(name), records))
        for name in names
    }


def _condition(where: Filter) -> str:
    terms = [
        "key LIKE $key_prefix" if name == "key_prefix" else f"{name} = ${name}"
        for name in _values(where)
    ]
    return " AND ".join(terms) or "true"


def _values(where: Filter) -> dict[str, str]:
    given = {name: v for name, v in msgspec.structs.asdict(where).items() if v is not None}
    if where.key_prefix is not None:
        given["key_prefix"] = re.sub(r"[\\%_]", r"\\\g<0>", where.key_prefix) + "%"
    return given
