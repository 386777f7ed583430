"""Deleting in small steps: old salts with their visitors, details past retention, and sites."""

import time
from datetime import timedelta

from betimes.counter import salts, sites
from betimes.counter.database import Database
from betimes.counter.fold import REPORTS, TOTAL
from betimes.counter.sites import Site

# For each table, the columns of its key that follow `site`, and the rows to delete at a time.
_STEPS = {
    "visitors": ("day, visitor", 2_000),
    "rollups": ("report, day", 50),
    "imports": ("part", 200),
    "salts": ("day", 1_000),
}


def tidy(database: Database, retain_days: int | None, *, is_spool_behind: bool = False) -> None:
    """Erase expired salts, their visitors, and details older than `retain_days`, counting today."""
    with database.write() as db:
        if db.is_sqlite:
            db.rows("PRAGMA secure_delete = ON")
        db.change(
            "DELETE FROM {counter}salts WHERE used_at < ?",
            int(time.time()) - salts.LIFETIME_SECONDS,
        )
        every = sites.every(db)
    for site in every:
        # Hits that are still spooled need their day's visitors, or would count them again.
        if not is_spool_behind:
            _forget_visitors(database, site)
        if retain_days is not None:
            first = (site.today() - timedelta(days=retain_days - 1)).isoformat()
            details = tuple(report for report in REPORTS if report != TOTAL)
            _delete(database, "rollups", site, f"report IN {details} AND day < ?", first)


def remove_site(database: Database, site: Site) -> None:
    """The site's own row goes last, so that a removal that is cut short can be run again."""
    for table in _STEPS:
        _delete(database, table, site, "true")
    with database.write() as db:
        db.change("DELETE FROM {counter}sites WHERE id = ?", site.id)
        for table in _STEPS:
            db.change(f"DELETE FROM {{counter}}{table} WHERE site = ?", site.id)


def _forget_visitors(database: Database, site: Site) -> None:
    unsalted = "NOT EXISTS (SELECT 1 FROM {counter}salts WHERE site = ? AND day = ?)"
    day = ""
    while True:
        with database.read() as db:
            sql = "SELECT min(day) FROM {counter}visitors WHERE site = ? AND day > ?"
            [(day,)] = db.rows(sql, site.id, day)
            if day is None:
                return
            is_over = db.rows(f"SELECT 1 WHERE {unsalted}", site.id, day)
        if is_over:
            _delete(database, "visitors", site, f"day = ? AND {unsalted}", day, site.id, day)


def _delete(database: Database, table: str, site: Site, condition: str, *values: object) -> None:
    key, step = _STEPS[table]
    chosen = (
        f"SELECT site, {key} FROM {{counter}}{table} WHERE site = ? AND {condition} LIMIT {step}"
    )
    while True:
        with database.read() as db:
            if not db.rows(chosen, site.id, *values):
                return
        with database.write() as db:
            sites.lock(db, [site.id])
            sql = f"DELETE FROM {{counter}}{table} WHERE (site, {key}) IN ({chosen})"
            db.change(sql, site.id, *values)
