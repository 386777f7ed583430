"""Closing a store to changes for good, because its jobs are moving to another.

Triggers do it, so that it also binds the programs that have the file open already.
"""

from itertools import product
from sqlite3 import Connection

SETTING = "moved_to"

_TRIGGERS = {
    f"betimes_sealed_{table}_{event}": f"BEFORE {event} ON betimes_{table}"
    for table, event in product(
        ("jobs", "workers", "receipts", "settings"), ("insert", "update", "delete")
    )
}


def apply(db: Connection, successor: str) -> None:
    db.execute("INSERT INTO betimes_settings VALUES (?, ?)", (SETTING, successor))
    [(reason,)] = db.execute("SELECT quote(?)", (f"it was moved to {successor}",))
    for name, event in _TRIGGERS.items():
        db.execute(f"CREATE TRIGGER {name} {event} BEGIN SELECT RAISE(ABORT, {reason}); END")


def lift(db: Connection) -> None:
    for name in _TRIGGERS:
        db.execute(f"DROP TRIGGER IF EXISTS {name}")
    db.execute("DELETE FROM betimes_settings WHERE name = ?", (SETTING,))
