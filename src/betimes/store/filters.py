"""Choosing stored jobs by their fields."""

import msgspec

from betimes.job import State


class Filter(msgspec.Struct, frozen=True):
    key: str | None = None
    key_prefix: str | None = None
    task: str | None = None
    state: State | None = None
    lane: str | None = None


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
