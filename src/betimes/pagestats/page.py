"""The record that travels through the stages, each of which fills in more of it."""

from dataclasses import dataclass, field
from typing import NamedTuple


class Entry(NamedTuple):
    """A page that the source listed, and what the destination already knows of it."""

    ref: int | str | bytes
    """How the source finds it again: a row's id, or a file's path."""
    id: int | str
    has_row: bool
    fingerprint: str | None


@dataclass(frozen=True, slots=True)
class Stats:
    title: str | None
    encoding: str
    tag_count: int
    tags: dict[str, int] = field(repr=False)
    text: str = field(repr=False)
    words: int
    links: int
    semantic_score: float


@dataclass(frozen=True, slots=True)
class Page:
    entry: Entry
    path: str | None = None
    url: str | None = None
    title: str | None = None
    fingerprint: str | None = None
    size: int | None = None
    content: bytes | None = field(default=None, repr=False)
    stats: Stats | None = None
    error: str | None = None


class BadPage(Exception):
    """Why a page has no statistics: one word for the kind of trouble, a colon, and the details."""
