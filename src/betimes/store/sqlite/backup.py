"""Copying a live store."""

import os
import sqlite3
import tempfile
from contextlib import closing
from pathlib import Path

from betimes.model.errors import StoreError
from betimes.store.sqlite import transfer


def copy_to(db: sqlite3.Connection, destination: Path) -> None:
    """The copy appears under its name only when it is whole and on disk."""
    if os.path.lexists(destination):
        raise StoreError(f"{destination} exists; give the backup a new name")
    try:
        with tempfile.TemporaryDirectory(prefix=".betimes-", dir=destination.parent) as folder:
            partial = Path(folder, "backup")
            partial.touch(0o600)
            with closing(sqlite3.connect(partial)) as copy:
                copy.execute("PRAGMA fullfsync = ON")
                # In one step, so that it reads one snapshot and writers cannot make it restart.
                db.backup(copy)
                copy.execute("PRAGMA journal_mode = DELETE")
                transfer.allow_changes(copy)
                # The live store's workers never use the copy, so nobody need wait for their leases.
                copy.execute("UPDATE betimes_workers SET lease = 0")
                copy.commit()
            partial.rename(destination)
        parent = os.open(destination.parent, os.O_RDONLY)
        try:
            os.fsync(parent)
        finally:
            os.close(parent)
    except (OSError, sqlite3.Error) as error:
        reason = getattr(error, "strerror", None) or error
        raise StoreError(f"cannot write the backup {destination}: {reason}") from error
