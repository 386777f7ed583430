"""The SQL for callers: adding, finding, changing and pruning jobs."""

import re
from collections.abc import Callable, Collection, Iterator, Sequence
from functools import partial
from operator import attrgetter
from typing import NamedTuple, TypeVar

import msgspec

from betimes.job import STATES, Ref
from betimes.store.postgres.sql import Call, Sql, numbers, texts
from betimes.store.records import PAGE_BYTES, Filter, Record, Search, state_in, stored_states

T = TypeVar("T")

STATEMENT_BYTES = 4 << 20
MANY_KEYS = 120_000

_TYPES = dict.fromkeys(Record.__struct_fields__, "bigint") | {
    **dict.fromkeys(("holds_key", "keeps_turn"), "boolean"),
    **dict.fromkeys(("queue", "task", "url", "key", "lane", "state"), "text"),
    **dict.fromkeys(("payload", "result", "error", "failures"), "text"),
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
    "keeps_turn",
    "set_at",
]

_READINGS = {name: name for name in _TYPES} | {
    "holds_key": "holds_key AND state <> 'running'",
    "state": "CASE state WHEN 'behind' THEN 'scheduled' ELSE state END",
}
_COLUMNS = ", ".join(_READINGS.values())
_OUTLINE = ", ".join(
    (
        _READINGS | {"payload": "'null'", "result": "NULL", "error": "NULL", "failures": "NULL"}
    ).values()
)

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


class Selection(NamedTuple):
    """Some jobs, named by one value."""

    reading: Sql
    locking: Sql
    value: object

    def read(self) -> Call:
        return self.reading(value=self.value)

    def lock(self) -> Call:
        """Lock those that nobody else has and that are not running, or have only just begun to."""
        return self.locking(value=self.value)


def _selection(condition: str, columns: str = _COLUMNS) -> Callable[[object], Selection]:
    locking = f"""
    SELECT id, state = 'running' FROM betimes.jobs
    WHERE id = ANY(ARRAY(SELECT id FROM betimes.jobs WHERE {condition} AND state <> 'running'))
    FOR UPDATE SKIP LOCKED
    """
    reading = f"SELECT {columns} FROM betimes.jobs WHERE {condition}"
    return partial(Selection, Sql(reading), Sql(locking))


_OF_KEYS = f"id = ANY(ARRAY(SELECT {_id_of('wanted')} FROM unnest($value::text[]) AS wanted))"

_BY_ID = _selection("id = $value::bigint")
_BY_KEY = _selection(f"id = {_id_of('$value::text')}")
_BY_KEYS = _selection(_OF_KEYS)
_HOLDERS = _selection(f"{_OF_KEYS} AND holds_key", _OUTLINE)
_OUTLINES = _selection("id = ANY($value::bigint[])", _OUTLINE)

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

_DELETE = Sql("DELETE FROM betimes.jobs WHERE id = ANY($ids::bigint[])")

PRUNE = Sql("""
WITH old AS (
    SELECT ctid FROM betimes.jobs
    WHERE state IN ('done', 'cancelled') AND finished_at + retain <= (SELECT betimes.now())
    ORDER BY finished_at + retain LIMIT $limit FOR UPDATE SKIP LOCKED
)
DELETE FROM betimes.jobs WHERE ctid = ANY(ARRAY(SELECT ctid FROM old)) RETURNING 1
""")


def by_ref(ref: Ref) -> Selection:
    return (_BY_KEY if isinstance(ref, str) else _BY_ID)(ref)


def by_keys(keys: Collection[str]) -> Selection:
    return _BY_KEYS(texts(keys))


def holders(keys: Collection[str]) -> Selection:
    return _HOLDERS(texts(keys))


def outlines(ids: Sequence[int]) -> Selection:
    return _OUTLINES(numbers(ids))


def in_parts(rows: Sequence[T], text_size: Callable[[T], int]) -> Iterator[Sequence[T]]:
    """Slices that each make a statement of bounded size."""
    start = size = 0
    for end, row in enumerate(rows, 1):
        size += 300 + text_size(row)
        if size > STATEMENT_BYTES or end == len(rows):
            yield rows[start:end]
            start, size = end, 0


def insert(records: Sequence[Record]) -> Iterator[Call]:
    def size(record: Record) -> int:
        return len(record.payload) + len(record.result or "") + len(record.failures or "")

    for part in in_parts(records, size):
        yield _INSERT(**_columns(part, _TYPES))


def update(records: Sequence[Record]) -> list[Call]:
    return [HASH_JOINS, _UPDATE(**_columns(records, _CHANGES))] if records else []


def delete(records: Sequence[Record]) -> list[Call]:
    return [_DELETE(ids=numbers(record.id for record in records))] if records else []


def page(where: Filter, before: int, limit: int) -> Call:
    """Rows of a record and whether more follow it. Long values are read only for those rows."""
    condition = f"{_condition(where)} AND id < $before::bigint"
    if _values(where) and _values(where).keys() <= {"task", "state"}:
        condition = f"id = ANY(ARRAY({_newest_of_each_kind(where)}))"
    elif where.key_prefix is not None:
        condition = f"id = ANY(ARRAY({_newest_by_prefix(condition)}))"
    return Sql(f"""
    SELECT {_COLUMNS}, has_more FROM (
        SELECT *, lead(id) OVER newest IS NOT NULL AS has_more, sum(size) OVER newest - size AS used
        FROM (
            SELECT *, octet_length(payload) + coalesce(octet_length(result), 0)
                + coalesce(octet_length(failures), 0) AS size
            FROM betimes.jobs WHERE {condition}
            ORDER BY id DESC LIMIT $limit::int + 1
        ) AS found WINDOW newest AS (ORDER BY id DESC)
    ) AS sized WHERE used <= {PAGE_BYTES} ORDER BY id DESC LIMIT $limit::int
    """)(**_values(where), before=before, limit=limit)


def _newest_of_each_kind(where: Filter) -> str:
    """Left to itself the planner walks the ids, past any number of newer jobs of other kinds."""
    tasks = "SELECT $task::text"
    if where.task is None:
        tasks = """
        SELECT min(task) FROM betimes.jobs UNION ALL
        SELECT (SELECT min(task) FROM betimes.jobs WHERE task > name) FROM tasks WHERE name NOTNULL
        """
    states = stored_states(STATES if where.state is None else [where.state])
    return f"""
    WITH RECURSIVE tasks(name) AS ({tasks})
    SELECT id FROM tasks, unnest(ARRAY[{", ".join(states)}]) AS kind, LATERAL (
        SELECT id FROM betimes.jobs
        WHERE task = name AND state BETWEEN kind AND kind AND (state, id) < (kind, $before::bigint)
        ORDER BY state DESC, id DESC LIMIT $limit::int + 1
    ) AS newest ORDER BY id DESC LIMIT $limit::int + 1
    """


def _newest_by_prefix(condition: str) -> str:
    """The planner walks the ids here too, which pays only if a great many keys have the prefix."""
    newest = f"""
    SELECT id FROM betimes.jobs WHERE {condition} AND {{}} ORDER BY id DESC LIMIT $limit::int + 1
    """
    is_many = f"(SELECT count(*) FROM keyed) = {MANY_KEYS}"
    return f"""
    WITH keyed AS (
        SELECT id FROM betimes.jobs WHERE key LIKE $key_prefix::text ORDER BY key LIMIT {MANY_KEYS}
    )
    ({newest.format(is_many)})
    UNION ALL ({newest.format(f"NOT {is_many} AND id = ANY(ARRAY(TABLE keyed))")})
    """


def count(where: Filter) -> Call:
    return Sql(f"SELECT count(*) FROM betimes.jobs WHERE {_condition(where)}")(**_values(where))


def find(search: Search) -> Call:
    where = msgspec.structs.replace(search.where, state=None)
    key, onward = "''", "id > $id::bigint ORDER BY id"
    if search.is_by_key:
        key = "key"
        onward = "key >= $after::text AND (key > $after::text OR id > $id::bigint) ORDER BY key, id"
    return Sql(f"""
    SELECT {key}, id FROM betimes.jobs
    WHERE {_condition(where)} AND {state_in(search.states)} AND id <= $newest::bigint AND {onward}
    LIMIT $limit::int
    """)(**_values(where), after=search.key, id=search.id, newest=search.newest, limit=search.limit)


def _columns(records: Sequence[Record], names: Collection[str]) -> dict[str, str]:
    return {
        name: (texts if _TYPES[name] == "text" else numbers)(
            map(attrgetter("stored_state" if name == "state" else name), records)
        )
        for name in names
    }


def _condition(where: Filter) -> str:
    special = {"key_prefix": "key LIKE $key_prefix::text"}
    if where.state is not None:
        special["state"] = state_in([where.state])
    terms = [special.get(name, f"{name} = ${name}::text") for name in _values(where)]
    return " AND ".join(terms) or "true"


def _values(where: Filter) -> dict[str, str]:
    given = {name: v for name, v in msgspec.structs.asdict(where).items() if v is not None}
    if where.key_prefix is not None:
        given["key_prefix"] = re.sub(r"[\\%_]", r"\\\g<0>", where.key_prefix) + "%"
    return given
