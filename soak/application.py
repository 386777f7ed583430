"""An application that shares the store's SQLite file, and knows nothing of Betimes.

It writes, reads and checkpoints at once, each on a connection of its own.
"""

import os
import random
import secrets
import sqlite3
import threading
import time
from collections.abc import Callable
from pathlib import Path

from soak.history import History

history = History(Path(os.environ["SOAK_HISTORY"]))

_PASSING_TROUBLE = ("SQLITE_BUSY", "SQLITE_FULL", "SQLITE_IOERR", "SQLITE_PROTOCOL")


def write(db: sqlite3.Connection) -> None:
    time.sleep(0.04)
    db.execute("INSERT INTO notes VALUES (?)", (name := secrets.token_hex(8),))
    history.note("written", row=name)


def read(db: sqlite3.Connection) -> None:
    """An open snapshot makes others' checkpoints stop short."""
    time.sleep(random.choice([0.01, 0.1]))
    with db:
        db.execute("BEGIN")
        db.execute("SELECT count(*) FROM notes").fetchall()
        time.sleep(random.choice([0, 0, 0.005, 0.05]))


def checkpoint(db: sqlite3.Connection) -> None:
    time.sleep(0.004)
    [mode] = random.choices(["PASSIVE", "FULL", "RESTART", "TRUNCATE"], [200, 1, 1, 1])
    db.execute(f"PRAGMA wal_checkpoint({mode})").fetchall()


def repeat(step: Callable[[sqlite3.Connection], None], timeout: float) -> None:
    db = sqlite3.connect(os.environ["BETIMES_DB"], timeout=timeout, isolation_level=None)
    # A common setting, which widens the moment in which a checkpoint can race a commit.
    db.execute("PRAGMA mmap_size = 134217728")
    while True:
        try:
            step(db)
        except sqlite3.DatabaseError as error:
            if not error.sqlite_errorname.startswith(_PASSING_TROUBLE):
                history.note("damage", what=f"the application's {step.__name__}: {error}")
                return


if __name__ == "__main__":
    # A checkpoint that waits keeps every writer out, so it does not wait long.
    for step, timeout in ((write, 5), (read, 5), (checkpoint, 0.02)):
        threading.Thread(target=repeat, args=(step, timeout)).start()
