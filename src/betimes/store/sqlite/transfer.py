"""Making a store read-only for good, because its jobs are moving to another.

Triggers do it, so that it also binds the programs that have the file open already.
"""

from itertools import product
from sqlite3 import Connection

SETTING = "moved_to"

_NAMES = "SELECT name FROM sqlite_master WHERE type = ? AND name GLOB ? AND name NOT GLOB '*\"*'"


def forbid_changes(db: Connection, successor: str) -> None:
    db.execute("INSERT INTO betimes_settings VALUES (?, ?)", (SETTING, successor))
    [(reason,)] = db.execute("SELECT quote(?)", (f"it was moved to {successor}",))
    tables = db.execute(_NAMES, ("table", "betimes_*")).fetchall()
    for (table,), event in product(tables, ("insert", "update", "delete")):
        name = f"betimes_sealed_{table.removeprefix('betimes_')}_{event}"
        refusal = f"BEGIN SELECT RAISE(ABORT, {reason}); END"
        db.execute(f'CREATE TRIGGER "{name}" BEFORE {event} ON "{table}" {refusal}')


def allow_changes(db: Connection) -> None:
    for (name,) in db.execute(_NAMES, ("trigger", "betimes_sealed_*")).fetchall():
        db.execute(f'DROP TRIGGER "{name}"')
    db.execute("DELETE FROM betimes_settings WHERE name = ?", (SETTING,))
