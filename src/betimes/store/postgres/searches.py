"""The SQL that finds jobs by their fields."""

import re

from msgspec.structs import asdict, replace

from betimes.model.job import STATES
from betimes.store.filters import ERRED_AT, IS_RETRYING, Filter, FullFilter, Search
from betimes.store.postgres.jobs import COLUMNS
from betimes.store.postgres.sql import Call, Sql, texts
from betimes.store.records import PAGE_BYTES, state_in, stored_states

MANY_KEYS = 120_000


def page(where: Filter, before: int, limit: int) -> Call:
    """Rows of a record and whether more follow it. Long values are read only for those rows."""
    where = FullFilter.of(where)
    condition = f"{_condition(where)} AND id < $before::bigint"
    if newest := _newest(where, condition):
        condition = f"id = ANY(ARRAY({newest}))"
    return Sql(f"""
    SELECT {COLUMNS}, has_more FROM (
        SELECT *, lead(id) OVER newest IS NOT NULL AS has_more, sum(size) OVER newest - size AS used
        FROM (
            SELECT *, octet_length(payload) + coalesce(octet_length(result), 0)
                + coalesce(octet_length(failures), 0) AS size
            FROM betimes.jobs WHERE {condition}
            ORDER BY id DESC LIMIT $limit::int + 1
        ) AS found WINDOW newest AS (ORDER BY id DESC)
    ) AS sized WHERE used <= {PAGE_BYTES} ORDER BY id DESC LIMIT $limit::int
    """)(**_values(where), before=before, limit=limit)


def tasks_with(condition: str) -> str:
    """The body of a recursive `tasks(name)`. It takes one step in an index for each task."""
    first = f"SELECT min(task) FROM betimes.jobs WHERE {condition}"
    return f"{first} UNION ALL SELECT ({first} AND task > name) FROM tasks WHERE name NOTNULL"


def _newest(where: FullFilter, condition: str) -> str | None:
    """A query for a page's ids, if the planner's own would scan any number of newer jobs."""
    if where.key_prefix is not None:
        return _newest_by_prefix(condition)
    if where.key is not None or where.lane is not None or where == FullFilter():
        return None
    if where.queues is not None and where.task is None and not where.is_retrying:
        return _newest_waiting(where) if where.state == "scheduled" else None
    return _newest_of_each_task(where)


def _newest_of_each_task(where: FullFilter) -> str:
    """One seek for each task: in the index of retries, or for each state in the index of tasks."""
    if where.is_retrying:
        rest, among, states, order = replace(where, task=None), IS_RETRYING, "", "task"
        seek = "task BETWEEN name AND name AND (task, id) < (name, $before::bigint)"
    else:
        rest, among, order = replace(where, task=None, state=None), "true", "state"
        stored = stored_states(STATES if where.state is None else [where.state])
        states = f"unnest(ARRAY[{', '.join(stored)}]) AS kind,"
        seek = """task = name AND state BETWEEN kind AND kind
        AND (state, id) < (kind, $before::bigint)"""
    tasks = tasks_with(among) if where.task is None else "SELECT $task::text"
    return f"""
    WITH RECURSIVE tasks(name) AS ({tasks})
    SELECT id FROM tasks, {states} LATERAL (
        SELECT id FROM betimes.jobs WHERE {seek} AND {_condition(rest)}
        ORDER BY {order} DESC, id DESC LIMIT $limit::int + 1
    ) AS newest ORDER BY id DESC LIMIT $limit::int + 1
    """


def _newest_waiting(where: FullFilter) -> str:
    """Each of the two states has an index of its own. Adding 0 keeps the planner off the ids."""
    waiting = f"""
    SELECT id + 0 AS id FROM betimes.jobs
    WHERE {_condition(replace(where, state=None))} AND id + 0 < $before::bigint AND state =
    """
    return (
        f"{waiting} 'scheduled' UNION ALL {waiting} 'behind' ORDER BY id DESC LIMIT $limit::int + 1"
    )


def _newest_by_prefix(condition: str) -> str:
    """Sort the keys with the prefix by id, unless there are so many that scanning by id pays."""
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
    where = FullFilter.of(where)
    return Sql(f"SELECT count(*) FROM betimes.jobs WHERE {_condition(where)}")(**_values(where))


def matches(where: FullFilter, most: int) -> Call:
    return Sql(f"""
    SELECT count(*), coalesce(max(erred_at), 0) FROM (
        SELECT {ERRED_AT} AS erred_at FROM betimes.jobs WHERE {_condition(where)}
        LIMIT $most::bigint
    ) AS found
    """)(**_values(where), most=most)


def find(search: Search) -> Call:
    where = replace(FullFilter.of(search.where), state=None)
    key, onward = "''", "id > $id::bigint ORDER BY id"
    if search.is_by_key:
        key = "key"
        onward = "key >= $after::text AND (key > $after::text OR id > $id::bigint) ORDER BY key, id"
    return Sql(f"""
    SELECT {key}, id FROM betimes.jobs
    WHERE {_condition(where)} AND {state_in(search.states)} AND id <= $newest::bigint AND {onward}
    LIMIT $limit::int
    """)(**_values(where), after=search.key, id=search.id, newest=search.newest, limit=search.limit)


def _condition(where: FullFilter) -> str:
    special = {
        "key_prefix": "key LIKE $key_prefix::text",
        "queues": "queue = ANY($queues::text[])",
        "error_prefix": "starts_with(error, $error_prefix::text)",
        "erred_by": f"{ERRED_AT} <= $erred_by::bigint",
    }
    if where.state is not None:
        special["state"] = state_in([where.state])
    terms = [special.get(name, f"{name} = ${name}::text") for name in _values(where)]
    return " AND ".join(terms + [IS_RETRYING] * where.is_retrying) or "true"


def _values(where: FullFilter) -> dict[str, object]:
    given = {name: value for name, value in asdict(where).items() if value is not None}
    del given["is_retrying"]
    if where.key_prefix is not None:
        given["key_prefix"] = re.sub(r"[\\%_]", r"\\\g<0>", where.key_prefix) + "%"
    if where.queues is not None:
        given["queues"] = texts(where.queues)
    return given
