"""The end of a campaign: let the work finish, and copy what the store holds into the history."""

import json
import os
import sqlite3
from contextlib import suppress

import psycopg

from soak.client import Client
from soak.probes import wait_for
from soak.rig import SITE, Rig

_UNFINISHED = """
SELECT id, state, payload FROM {jobs}
WHERE state NOT IN ('done', 'failed', 'cancelled') AND task NOT IN ('orphan', 'counter.tidy')
"""


def drain(client: Client) -> None:
    """Wait for as long as jobs are finishing."""
    rig = client.rig
    left: set[int] | None = None

    def has_moved() -> bool:
        nonlocal left
        with suppress(sqlite3.OperationalError, psycopg.OperationalError):
            rows = rig.query(_UNFINISHED)
            for id, state, payload in rows:
                if state == "paused":
                    client.control("python", "resume", {"id": id, **json.loads(payload)})
            earlier, left = left, {id for id, *_ in rows}
            return left != earlier
        return False

    while wait_for(has_moved, 60) and left:
        pass


def record(rig: Rig) -> None:
    note = rig.history.note
    columns = "id, task, state, attempt, due_at, payload, result, error"
    for id, task, state, attempt, due, *texts, error in rig.query(
        f"SELECT {columns} FROM {{jobs}}"
    ):
        try:
            payload, result = (json.loads(text or "null") for text in texts)
        except ValueError:
            note("exposure", what=f"job {id} holds something other than JSON")
            continue
        if isinstance(payload, dict) and "name" in payload:
            row = {"id": id, "task": task, "state": state, "attempt": attempt, "due": due / 1e6}
            note("stored", name=payload["name"], **row, result=result, error=error)
    for name, run in rig.query("SELECT name, run FROM ledger"):
        note("ledger", name=name, run=run)
    ever = ("--from", "2000-01-01", "--to", "2100-01-01")
    report = rig.run("betimes", "counter", "report", SITE, "--by", "page", "--json", *ever)
    note("views", pages={row["value"]: row["views"] for row in json.loads(report.stdout)})
    note("listing", warnings=rig.run("betimes", "jobs", "list", "--limit", "1").stderr)
    if rig.database is None:
        if (mode := os.stat(rig.db).st_mode) & 0o077:
            note("exposure", what=f"the store's file has mode {mode & 0o777:o}")
        if (faults := rig.query("PRAGMA integrity_check")) != [("ok",)]:
            note("damage", what=str(faults))
    note("audited")
