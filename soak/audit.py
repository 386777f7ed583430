"""The end of a campaign: let the work finish, and copy what the store holds into the history."""

import json
import os
import sqlite3
import time
from contextlib import suppress

import psycopg

from soak import history, holds
from soak.checker.schedules import PERIODS
from soak.client import Client
from soak.probes import wait_for
from soak.rig import SITE, Rig

_UNFINISHED = """
SELECT id, state, payload FROM {jobs}
WHERE state NOT IN ('done', 'failed', 'cancelled') AND task NOT IN ('orphan', 'counter.tidy')
    AND task NOT LIKE 'tick-%'
"""


def drain(client: Client, patience: float) -> None:
    """Wait for as long as jobs are finishing."""
    rig = client.rig
    left: set[int] | None = None

    def has_moved() -> bool:
        nonlocal left
        holds.release_all(client)
        with suppress(sqlite3.DatabaseError, psycopg.OperationalError):
            rows = rig.query(_UNFINISHED)
            for id, state, payload in rows:
                if state == "paused":
                    job = {"id": id, "name": history.name_in(json.loads(payload))}
                    client.control("python", "resume", job)
            earlier, left = left, {id for id, *_ in rows}
            return left != earlier
        return False

    while wait_for(has_moved, patience) and left:
        pass


def await_ticks(rig: Rig, patience: float) -> None:
    """Wait for each schedule to reach the present, for as long as those behind are ticking."""
    start, calm = rig.history.size(), time.time()
    rig.history.note("calm", since=calm)
    behind, ticks = set(PERIODS), set()

    def has_moved() -> bool:
        count = len(ticks)
        for event in history.read(rig.history.path, start):
            if event["kind"] == "begin" and (task := event["name"].partition("@")[0]) in behind:
                ticks.add(event["name"])
                behind.difference_update([task] * (event["due"] > calm))
        return len(ticks) > count

    while behind and wait_for(has_moved, patience):
        pass


def name_of(task: str, due_at: int, payload: str) -> str | None:
    """A stored job's name in the history, if it has one."""
    if task in PERIODS:
        return history.tick_name(task, due_at / 1e6)
    return history.name_in(json.loads(payload))


def is_whole(rig: Rig) -> bool:
    """Whether the store is fit to be read."""
    try:
        faults = [("ok",)] if rig.cluster else rig.query("PRAGMA integrity_check")
    except sqlite3.DatabaseError as error:
        faults = [(str(error),)]
    if faults != [("ok",)]:
        rig.history.note("damage", what=str(faults))
    return faults == [("ok",)]


def record(rig: Rig) -> None:
    note, began = rig.history.note, time.time()
    columns = "id, task, state, attempt, due_at, payload, result, error, failures"
    for id, task, state, attempt, due, payload, result, error, failures in rig.query(
        f"SELECT {columns} FROM {{jobs}}"
    ):
        try:
            name, result = name_of(task, due, payload), json.loads(result or "null")
        except ValueError:
            note("exposure", what=f"job {id} holds something other than JSON")
            continue
        if name:
            row = {"id": id, "task": task, "state": state, "attempt": attempt, "due": due / 1e6}
            row |= {"stumbles": json.loads(payload).get("stumbles", False), "failures": failures}
            note("stored", name=name, **row, result=result, error=error)
    for name, run in rig.query("SELECT name, run FROM ledger"):
        note("ledger", name=name, run=run)
    for (name,) in rig.query("SELECT name FROM orders"):
        note("order", name=name)
    note("notes", began=began, rows=[name for (name,) in rig.query("SELECT name FROM notes")])
    ever = ("--from", "2000-01-01", "--to", "2100-01-01")
    report = rig.run("betimes", "counter", "report", SITE, "--by", "page", "--json", *ever)
    note("views", pages={row["value"]: row["views"] for row in json.loads(report.stdout)})
    note("listing", warnings=rig.run("betimes", "jobs", "list", "--limit", "1").stderr)
    if rig.cluster is None and (mode := os.stat(rig.db).st_mode) & 0o077:
        note("exposure", what=f"the store's file has mode {mode & 0o777:o}")
    note("audited")
