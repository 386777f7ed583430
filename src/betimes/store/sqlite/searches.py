"""The SQL that finds jobs by their fields."""

from typing import Any

import msgspec
from msgspec.structs import asdict, replace

from betimes.store import queues
from betimes.store.links import Executor
from betimes.store.records import Filter, Record, Search, state_in
from betimes.store.sqlite import jobs

FIRST_WINDOW = 1_000
ENTRIES_PER_ROW = 8
"""How many entries of an index can be sorted in the time that it takes to read one job."""

_FEW = ("running", "paused", "failed")

# No UTF-8 text holds the byte FF, so this range is exactly the keys with the prefix.
_HAS_PREFIX = "key >= :key_prefix AND key < :key_prefix || x'ff'"

# What the index can tell of a job's task, which spares reading most others' jobs.
_MAY_BE_OF_TASK = f"""
(:task IS NULL OR queue = '{queues.TASK}' || :task OR queue NOT GLOB '{queues.TASK}*')
"""


def page(db: Executor, where: Filter, before: int, limit: int) -> tuple[list[Record], bool]:
    # Choosing the ids first keeps payloads out of any sort.
    ids = _newest(db, where, asdict(where) | {"before": before, "limit": limit + 1})
    records = jobs.load(db, ids[:limit])
    return records, bool(records) and records[-1].id != ids[-1]


def count(db: Executor, where: Filter) -> int:
    sql = f"SELECT count(*) FROM betimes_jobs WHERE {_condition(where)}"
    [(total,)] = db.execute(sql, asdict(where))
    return int(total)


def find(db: Executor, search: Search) -> list[tuple[str, int]]:
    where = replace(search.where, state=search.states[0] if len(search.states) == 1 else None)
    key, index, onward = "''", "", "id > :id ORDER BY id"
    if search.is_by_key:
        # With the prefix as a second lower bound, each batch might start from that.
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
    [(found,)] = db.execute(sql, asdict(search.where) | bounds)
    return msgspec.json.decode(found, type=list[tuple[str, int]])


def _newest(db: Executor, where: Filter, values: dict[str, Any]) -> list[int]:
    """Common matches are soon met by walking the ids, and rare ones by sorting an index of them.

    Which they are is not known, so it tries both, with ever more effort.
    """
    condition = f"{_condition(where)} AND id < :before"
    if not (sources := _unordered_sources(where)):
        return _ids(db, f"SELECT id FROM betimes_jobs WHERE {condition}", values)
    entries = " UNION ALL ".join(f"SELECT 1 {source}" for source in sources)
    walk = f"""
    SELECT id FROM betimes_jobs WHERE {_condition(Filter(task=where.task))} AND id < :before
    ORDER BY id DESC
    """
    window = FIRST_WINDOW
    while True:
        values |= {"window": window, "most": window * ENTRIES_PER_ROW}
        [(has_many,)] = db.execute(f"SELECT EXISTS ({entries} LIMIT 1 OFFSET :most)", values)
        if not has_many:
            found = [_ids(db, f"SELECT id {each} AND {condition}", values) for each in sources]
            return sorted((id for ids in found for id in ids), reverse=True)[: values["limit"]]
        [(last,)] = db.execute(f"SELECT ({walk} LIMIT 1 OFFSET :window)", values)
        index = "betimes_jobs_id" if where.task is None else "betimes_jobs_task"
        near = f"SELECT id FROM betimes_jobs INDEXED BY {index} WHERE {condition} AND id > :last"
        ids = _ids(db, near, values | {"last": last or 0})
        if last is None or len(ids) == values["limit"]:
            return ids
        window *= 4


def _unordered_sources(where: Filter) -> list[str]:
    """The parts of indexes that hold every match, unless one that is in order of id does."""

    def source(index: str, condition: str) -> str:
        return f"FROM betimes_jobs INDEXED BY betimes_jobs_{index} WHERE {condition}"

    if where.key is not None or where.lane is not None or where.state in _FEW:
        return []
    if where.key_prefix is not None:
        return [source("key", _HAS_PREFIX)]
    if where.state == "scheduled":
        due = source("due", f"state = 'scheduled' AND {_MAY_BE_OF_TASK}")
        return [due, source("behind", "state = 'behind'")]
    if where.state in ("done", "cancelled"):
        return [source("expiry", f"state = '{where.state}'")]
    return []


def _ids(db: Executor, select: str, values: dict[str, Any]) -> list[int]:
    sql = f"SELECT json_group_array(id) FROM ({select} ORDER BY id DESC LIMIT :limit)"
    [(found,)] = db.execute(sql, values)
    return sorted(msgspec.json.decode(found, type=list[int]), reverse=True)


def _condition(where: Filter) -> str:
    terms = ["1"]
    if where.key is not None:
        terms.append("key = :key")
    if where.key_prefix is not None:
        terms.append(_HAS_PREFIX)
    if where.task is not None:
        # A plus keeps SQLite off the index of tasks, where another is likely to be narrower.
        has_narrower = where.key or where.lane or where.state in _FEW
        terms.append(f"{'+' * bool(has_narrower)}task = :task")
    if where.lane is not None:
        terms.append("lane = :lane")
    if where.state == "running":
        terms.append("worker > 0")
    elif where.state is not None:
        terms.append(state_in([where.state]))
    return " AND ".join(terms)
