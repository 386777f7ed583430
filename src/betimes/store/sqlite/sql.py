"""Many rows in few statements.

The sqlite3 module gives up the GIL for each row that it steps. Beside a busy thread that costs
milliseconds a row, so rows go in as one VALUES list and come out as one JSON array.
"""

from collections.abc import Collection, Sequence
from functools import lru_cache
from itertools import chain
from typing import TypeVar

import msgspec

from betimes.store.caller_connection import Executor, Values

T = TypeVar("T")


def execute_rows(db: Executor, sql: str, rows: Sequence[Sequence[object]]) -> int:
    """Run `sql` with rows in place of `{rows}`, and return how many rows it changed."""
    changed = start = 0
    while left := len(rows) - start:
        # Few distinct sizes, so that the statements stay compiled.
        size = 256 if left >= 256 else min(left, 48)
        values = list(chain.from_iterable(rows[start : start + size]))
        changed += db.execute(_expand(sql, size, len(rows[0])), values).rowcount
        start += size
    return changed


def as_json(values: Collection[object]) -> str:
    """A parameter for `json_each`."""
    return msgspec.json.encode(values).decode()


def query_json(db: Executor, kind: type[T], sql: str, values: Values = ()) -> T:
    """Run a query whose one value is JSON, and decode that."""
    [(text,)] = db.execute(sql, values)
    return msgspec.json.decode(text, type=kind)


@lru_cache(maxsize=256)
def _expand(sql: str, count: int, width: int) -> str:
    return sql.format(rows=",".join([f"({','.join('?' * width)})"] * count))
