"""Choosing stored jobs by their fields."""

from typing import Self

import msgspec

from betimes.model.job import State

# These are SQL on both stores.
IS_RETRYING = "state = 'scheduled' AND keeps_turn"
ERRED_AT = "coalesce(finished_at, started_at, 0)"
"""When a failed job ended, or when the last attempt of one that is being retried began."""


class Filter(msgspec.Struct, frozen=True):
    """The fields by which Python, HTTP and the command line choose jobs."""

    key: str | None = None
    key_prefix: str | None = None
    task: str | None = None
    state: State | None = None
    lane: str | None = None


class FullFilter(Filter, frozen=True):
    """A store takes this wherever it takes a `Filter`. The dashboard uses the further fields."""

    queues: tuple[str, ...] | None = None
    is_retrying: bool = False
    """Only jobs whose last attempt failed, and that wait for the next."""
    error_prefix: str | None = None
    erred_by: int | None = None
    """Only jobs whose `ERRED_AT` is no later than this."""

    @classmethod
    def of(cls, where: Filter) -> Self:
        return cls(**msgspec.structs.asdict(where))


class Search(msgspec.Struct, frozen=True):
    """Up to `limit` jobs in `states`, with ids up to `newest`, that come after `key` and `id`."""

    where: Filter
    states: tuple[State, ...]
    newest: int
    key: str
    id: int
    limit: int

    @property
    def is_by_key(self) -> bool:
        """Whether it walks the index of keys. Otherwise it goes by id, and `key` is empty."""
        return self.where.key_prefix is not None and self.where.lane is None
