"""Which stored formats open, and that all ways to today's schema lead to the same one."""

import re
import subprocess
from pathlib import Path

import msgspec
import pytest

from betimes import App, StoreError
from betimes.tasks.cron import Plan, Schedule
from tests.store.support import FORMATS, load, load_first_release
from tests.support.connections import is_file, sql
from tests.support.databases import postgresql_program


def table(db, name):
    return f"betimes_{name}" if is_file(db) else f"betimes.{name}"


def dump(url, *options):
    text = subprocess.check_output([postgresql_program("pg_dump"), *options, url], text=True)
    return re.sub(r"^\\(un)?restrict .*", "", text, flags=re.M).splitlines()


def schema_of(db):
    """Every definition, apart from its comments and layout, and the store's own rows."""
    if is_file(db):
        # SQLite's planner breaks ties by the order in which a table's indexes were made.
        found = sql(db, "SELECT coalesce(sql, name) FROM sqlite_master ORDER BY tbl_name, rowid")
        definitions = [re.sub(r"--.*|\s", "", text).lower() for (text,) in found]
    else:
        definitions = dump(db, "--schema-only")
    versions = sql(db, f"SELECT version FROM {table(db, 'migrations')} ORDER BY 1")
    of_app = "name IN ('tasks', 'cron:tick', 'hold:tick')"
    settings = sql(db, f"SELECT name FROM {table(db, 'settings')} WHERE NOT {of_app} ORDER BY 1")
    return definitions, versions, settings


@pytest.mark.parametrize("fixture", sorted(FORMATS.glob("0*")), ids=lambda path: path.name)
def test_a_store_of_every_released_format_opens_whole(fixture, tmp_path, request, work):
    db = request.getfixturevalue("url") if fixture.suffix == ".sql" else str(tmp_path / "a.db")
    load(fixture, db)
    store = (app := App(db)).client.store
    found = {job.key: (job.state, job.payload, job.result) for job in app.jobs.list()}
    assert found == {
        state: (state, {"house": "färm"}, "färm" if state == "done" else None)
        for state in ("scheduled", "paused", "running", "done", "failed", "cancelled")
    }
    assert store.stored_response("named").body == b"{}"
    assert [job.key for job in app.jobs.list(lane="a", state="scheduled")] == ["scheduled"]
    assert list(app.holds()) == ["tick"]
    plan = msgspec.json.decode(store.settings()["cron:tick"], type=Plan)
    assert plan.schedule == Schedule("0 0 1 1 *", "Europe/Helsinki", "latest")
    is_first = fixture.name in ("0004.sqlite", "0003.sql")
    assert store.get("paused").allowed_hosts == (None if is_first else "10.0.0.0/8")
    assert app.task(name="build")(lambda house: house).enqueue("mill").id == 7
    work(app)
    assert app.jobs.wait("running", timeout=20).result == "färm"


def test_a_new_store_is_the_same_as_one_migrated_from_the_first_release(db, tmp_path, request):
    if is_file(db):
        new = str(tmp_path / "new.db")
    else:
        new = request.getfixturevalue("postgresql").create_database()
    load_first_release(db)
    sql(db, f"DELETE FROM {table(db, 'workers')}")
    for app in (App(db), App(new)):
        app.jobs.count(), app.close()
    assert schema_of(new) == schema_of(db)
    assert App(new).client.store.version() == (5 if is_file(db) else 4)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ("INSERT INTO {} VALUES (99)", "schema version 99.*upgrade Betimes"),
        ("DELETE FROM {} WHERE version > 2", "schema version 2, from before the first release"),
    ],
    ids=["newer", "unreleased"],
)
def test_a_format_that_this_release_does_not_know_is_refused_untouched(db, change, message):
    load_first_release(db)
    sql(db, change.format(table(db, "migrations")))
    contents = Path(db).read_bytes if is_file(db) else lambda: dump(db)
    before = contents()
    for act in (App(db).jobs.count, App(db).task(name="t")(lambda: None).enqueue):
        with pytest.raises(StoreError, match=message):
            act()
    assert contents() == before
