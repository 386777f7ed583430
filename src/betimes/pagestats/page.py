"""The record that travels through the stages, each of which fills in more of it."""

from msgspec import Struct


class Entry(Struct, frozen=True):
    """A page that the source listed, and what the destination already knows of it."""

    ref: int | str | bytes
    """How the source finds it again: a row's id, or a file's path."""
    id: int | str
    has_row: bool
    fingerprint: str | None


class Stats(Struct, frozen=True):
    title: str | None
    encoding: str
    tag_count: int
    tags: dict[str, int]
    text: str
    words: int
    links: int
    semantic_score: float


class Page(Struct, frozen=True):
    entry: Entry
    path: str | None = None
    url: str | None = None
    title: str | None = None
    fingerprint: str | None = None
    size: int | None = None
    content: bytes | None = None
    stats: Stats | None = None
    error: str | None = None

    def __repr__(self) -> str:
        # A failed stage names its item, and a page's content can be megabytes.
        return f"<Page {self.entry.id!r} at {self.path!r}, error={self.error!r}>"


class BadPage(Exception):
    """Why a page has no statistics: one word for the kind of error, a colon, and the details."""
