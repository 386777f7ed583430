"""Cutting work into batches of bounded size, and summing a batch up."""

from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

T = TypeVar("T")

STATEMENT_BYTES = 4 << 20
ROW_OVERHEAD_BYTES = 300


def in_parts(rows: Iterable[T], text_size: Callable[[T], int]) -> Iterator[list[T]]:
    """Lists of rows that each make a statement of about `STATEMENT_BYTES` at most."""
    part, size = [], 0
    for row in rows:
        part.append(row)
        if (size := size + ROW_OVERHEAD_BYTES + text_size(row)) > STATEMENT_BYTES:
            yield part
            part, size = [], 0
    if part:
        yield part


def earliest(times: Iterable[tuple[str | None, int]]) -> dict[str, int]:
    """The earliest time for each name, such as a queue's or a lane's. None is left out."""
    found: dict[str, int] = {}
    for name, at in times:
        if name is not None and at <= found.get(name, at):
            found[name] = at
    return found
