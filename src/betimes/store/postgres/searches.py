"""The SQL that finds jobs by their fields."""

import re

import msgspec

from betimes.job import STATES
from betimes.store.filters import Filter, Search
from betimes.store.postgres.jobs import COLUMNS
from betimes.store.postgres.sql import Call, Sql
from betimes.store.records import PAGE_BYTES, state_in, stored_states

MANY_KEYS = 120_000


def page(where: Filter, before: int, limit: int) -> Call:
    """Rows of a record and whether more follow it. Long values are read only for those rows."""
    condition = f"{_condition(where)} AND id < $before::bigint"
    if _values(where) and _values(where).keys() <= {"task", "state"}:
        condition = f"id = ANY(ARRAY({_newest_of_each_kind(where)}))"
    elif where.key_prefix is not None:
        condition = f"id = ANY(ARRAY({_newest_by_prefix(condition)}))"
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
