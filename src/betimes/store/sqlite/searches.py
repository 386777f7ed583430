"""The SQL that finds jobs by their fields."""

from collections.abc import Iterator
from typing import Any

from msgspec.structs import asdict, replace

from betimes.store.caller_connection import Executor
from betimes.store.filters import ERRED_AT, IS_RETRYING, Filter, FullFilter, Search
from betimes.store.records import Record, state_in
from betimes.store.rules.routes import Kind
from betimes.store.sqlite import jobs
from betimes.store.sqlite.sql import query_json
from betimes.store.stats import Matches

SCAN_ROWS = 2_000
"""How many jobs, or entries of an index, it is cheap to read."""

# States that few jobs are in, so that their own index is narrower than a task's.
_FEW = ("running", "paused", "failed", "cancelled")

# No UTF-8 text holds the byte FF, so this range is exactly the keys with the prefix.
_HAS_PREFIX = "key >= :key_prefix AND key < :key_prefix || x'ff'"

# A webhook's queue does not tell its task.
_QUEUES_OF_TASK = (
    f"queue = '{Kind.TASK}' || :task",
    f"queue < '{Kind.TASK}'",
    f"queue > '{Kind.TASK}' || x'ff'",
)


def page(db: Executor, where: Filter, before: int, limit: int) -> tuple[list[Record], bool]:
    where = FullFilter.of(where)
    # Choosing the ids first keeps payloads out of any sort.
    ids = _newest(db, where, _values(where) | {"before": before, "limit": limit + 1})
    records = jobs.load(db, ids[:limit])
    return records, bool(records) and records[-1].id != ids[-1]


def count(db: Executor, where: Filter) -> int:
    where = FullFilter.of(where)
    sql = f"SELECT count(*) FROM betimes_jobs WHERE {_condition(where)}"
    [(total,)] = db.execute(sql, _values(where))
    return int(total)


def matches(db: Executor, where: FullFilter, most: int) -> Matches:
    sql = f"""
    SELECT count(*), coalesce(max(erred_at), 0) FROM (
        SELECT {ERRED_AT} AS erred_at FROM betimes_jobs
        WHERE {_condition(where)} LIMIT :most
    )"""
    [row] = db.execute(sql, _values(where) | {"most": most})
    return Matches(*row)


def find(db: Executor, search: Search) -> list[tuple[str, int]]:
    where = replace(
        FullFilter.of(search.where), state=search.states[0] if len(search.states) == 1 else None
    )
    key, index, onward = "''", "", "id > :id ORDER BY id"
    if search.is_by_key:
        # Given the prefix as a second lower bound, SQLite might start every batch from there.
        where = replace(where, key_prefix=None)
        key, index = "key", "INDEXED BY betimes_jobs_key"
        onward = "(key, id) > (:after, :id) AND key < :key_prefix || x'ff' ORDER BY key, id"
    sql = f"""
    SELECT json_group_array(json_array({key}, id)) FROM (
        SELECT key, id FROM betimes_jobs {index}
        WHERE {_condition(where)} AND {state_in(search.states)} AND id <= :newest AND {onward}
        LIMIT :limit
    )"""
    bounds = {"after": search.key, "id": search.id, "newest": search.newest, "limit": search.limit}
    return query_json(db, list[tuple[str, int]], sql, _values(FullFilter.of(search.where)) | bounds)


def _newest(db: Executor, where: FullFilter, values: dict[str, Any]) -> list[int]:
    """The newest matching ids: by walking back if matches are common, else by sorting them all."""
    condition = f"{_condition(where)} AND id < :before"
    if not (choices := list(_unordered_indexes(where))):
        return _ids(db, f"SELECT id FROM betimes_jobs WHERE {condition}", values)
    parts = next((each for each in choices if _is_small(db, each, values)), None)
    matches = " UNION ALL ".join(f"SELECT id {p} AND {condition}" for p in parts or choices[-1])
    if parts is None:
        if ids := _walk(db, where, values):
            return ids
        # Jobs of one kind come in runs, and the newest is far quicker to find than to sort for.
        [(newest,)] = db.execute(f"SELECT max(id) FROM ({matches})", values)
        if newest is None or (ids := _walk(db, where, values | {"before": newest + 1})):
            return ids
    return _ids(db, f"SELECT +id AS id FROM ({matches})", values)


def _is_small(db: Executor, parts: list[str], values: dict[str, Any]) -> bool:
    entries = " UNION ALL ".join(f"SELECT 1 {part}" for part in parts)
    return not db.execute(f"{entries} LIMIT 1 OFFSET {SCAN_ROWS}", values).fetchall()


def _walk(db: Executor, where: FullFilter, values: dict[str, Any]) -> list[int]:
    """A full page from the next few jobs, or nothing."""
    window = f"""
    SELECT id FROM betimes_jobs WHERE {_condition(FullFilter(task=where.task))} AND id < :before
    ORDER BY id DESC LIMIT {SCAN_ROWS}
    """
    index = "betimes_jobs_id" if where.task is None else "betimes_jobs_task"
    near = f"""
    SELECT id FROM betimes_jobs INDEXED BY {index}
    WHERE {_condition(where)} AND id < :before AND id >= (SELECT min(id) FROM ({window}))
    """
    ids = _ids(db, near, values)
    return ids if len(ids) == values["limit"] else []


def _unordered_indexes(where: FullFilter) -> Iterator[list[str]]:
    """Ways to read every match from indexes, each as a list of FROM clauses. None is by id."""

    def part(index: str, condition: str) -> str:
        return f"FROM betimes_jobs INDEXED BY betimes_jobs_{index} WHERE {condition}"

    if where.key is not None or where.lane is not None:
        return
    if where.key_prefix is not None:
        yield [part("key", _HAS_PREFIX)]
    if where.is_retrying:
        yield [part("retrying", _condition(FullFilter(task=where.task, is_retrying=True)))]
    elif where.state == "scheduled":
        ranges: tuple[str, ...] = ("1",) if where.task is None else _QUEUES_OF_TASK
        if where.queues is not None:
            ranges = (_in_queues(where),)
        due = [part("due", f"state = 'scheduled' AND {each}") for each in ranges]
        yield [*due, part("behind", "state = 'behind'")]
    elif where.state == "done":
        yield [part("expiry", "state = 'done'")]
    elif where.state == "running":
        yield [part("claimed", "worker > 0")]
    elif where.state is not None and where.key_prefix is not None:
        name = "cancelled" if where.state == "cancelled" else "stopped"
        yield [part(name, state_in([where.state]))]


def _ids(db: Executor, select: str, values: dict[str, Any]) -> list[int]:
    sql = f"SELECT json_group_array(id) FROM ({select} ORDER BY id DESC LIMIT :limit)"
    return sorted(query_json(db, list[int], sql, values), reverse=True)


def _condition(where: FullFilter) -> str:
    # A plus keeps SQLite off a column's index, where another is likely to be narrower.
    has_narrower = where.key or where.lane or where.state in _FEW
    by_field = {
        "key": "key = :key",
        "key_prefix": _HAS_PREFIX,
        "task": f"{'+' * bool(has_narrower)}task = :task",
        "lane": "lane = :lane",
        "queues": f"+{_in_queues(where)}",
        "error_prefix": "substr(error, 1, length(:error_prefix)) = :error_prefix",
        "erred_by": f"{ERRED_AT} <= :erred_by",
    }
    terms = [term for field, term in by_field.items() if getattr(where, field) is not None]
    if where.is_retrying:
        terms.append(IS_RETRYING)
    elif where.state is not None:
        terms.append("worker > 0" if where.state == "running" else state_in([where.state]))
    return " AND ".join(terms) or "1"


def _in_queues(where: FullFilter) -> str:
    return f"queue IN ({', '.join(f':queue_{n}' for n in range(len(where.queues or ())))})"


def _values(where: FullFilter) -> dict[str, Any]:
    return asdict(where) | {f"queue_{n}": queue for n, queue in enumerate(where.queues or ())}
