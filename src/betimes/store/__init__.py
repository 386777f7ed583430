"""Where jobs are kept: one narrow protocol, and the rules that every store shares."""

import os
from pathlib import Path

from betimes.clock import Clock
from betimes.errors import StoreError
from betimes.store.controls import Control
from betimes.store.group import GroupCommit
from betimes.store.protocol import Store
from betimes.store.records import (
    Accepted,
    Claim,
    Filter,
    NewJob,
    Outcome,
    Peer,
    Record,
    Want,
)
from betimes.store.sqlite import SqliteStore

__all__ = [
    "Accepted",
    "Claim",
    "Control",
    "Filter",
    "GroupCommit",
    "NewJob",
    "Outcome",
    "Peer",
    "Record",
    "Store",
    "Want",
    "open_store",
]


def open_store(location: str, folder: Path, clock: Clock) -> Store:
    """The store at a location, relative to `folder`. It connects when it is first used."""
    scheme, is_url, _ = location.partition("://")
    if is_url:
        # The rest of a URL may hold a password, so it stays out of the message.
        raise StoreError(f"{scheme}:// stores are not supported; give the path of a SQLite file")
    if location in ("", ":memory:"):
        raise StoreError(f"the store must be a file that workers can share, not {location!r}")
    return SqliteStore(folder / os.path.expanduser(location), clock)
