import subprocess
import sys
import traceback
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import psycopg
import pytest

from betimes import App, Clock, KeyHeld, StoreBusy, StoreError
from betimes.counter.database import Database
from betimes.store import ClaimRequest, apply
from betimes.store.postgres import database, replaced, schema
from betimes.store.postgres.clock import DatabaseClock
from betimes.store.postgres.sql import Sql
from betimes.store.rules import controls
from tests.store.support import load_first_release
from tests.support import eventually
from tests.support.databases import PASSWORD, query


def noop_on(app):
    return app.task(name="noop")(lambda: None)


def test_processes_that_start_together_migrate_once(url):
    code = f"import betimes; betimes.App({url!r}).task(name='t')(lambda: 0).enqueue()"
    with psycopg.connect(url) as gate:
        gate.execute("SELECT pg_advisory_xact_lock(%s, 0)", [schema.locks.SCHEMA])
        starts = [subprocess.Popen([sys.executable, "-c", code]) for _ in range(4)]
        eventually(lambda: query(url, "SELECT count(*) FROM pg_locks WHERE NOT granted") == [(4,)])
    assert [start.wait() for start in starts] == [0] * 4
    assert App(url).jobs.count() == 4
    outside = "SELECT relname FROM pg_class WHERE relnamespace = 'public'::regnamespace"
    assert query(url, outside) == []


def test_a_start_with_nothing_to_migrate_waits_for_no_table(url):
    noop_on(App(url)).enqueue()
    with psycopg.connect(url) as dump:
        dump.execute("LOCK betimes.migrations IN EXCLUSIVE MODE")
        dump.execute("LOCK betimes.jobs, betimes.workers, betimes.settings IN ROW EXCLUSIVE MODE")
        dump.execute("SELECT pg_advisory_xact_lock(%s, 0)", [schema.locks.SCHEMA])
        assert noop_on(App(url)).enqueue().id == 2


def test_a_migration_is_whole_or_nothing_and_does_not_queue_behind_a_dump(
    url, tmp_path, monkeypatch
):
    job = noop_on(App(url)).enqueue()
    step, extra = tmp_path / "9999.sql", "ALTER TABLE betimes.jobs ADD extra text;"
    monkeypatch.setitem(schema.MIGRATIONS.files, schema.MIGRATIONS.latest + 1, step)
    step.write_text(f"{extra} DROP TABLE nonsense;")
    with pytest.raises(StoreError, match="nonsense"):
        App(url).jobs.count()
    step.write_text(extra)
    with psycopg.connect(url) as dump:
        dump.execute("TABLE betimes.jobs")
        with pytest.raises(StoreBusy, match="lock timeout"):
            App(url).jobs.count()
    assert App(url).jobs.get(job.id) == job
    assert query(url, "SELECT extra FROM betimes.jobs") == [(None,)]


def test_an_applications_role_can_still_add_jobs_after_a_migration(url):
    name = url.rpartition("/")[2]
    load_first_release(url)
    query(url, f"CREATE ROLE {name} LOGIN PASSWORD '{PASSWORD}'")
    for objects in ("SCHEMA", "ALL TABLES IN SCHEMA", "ALL SEQUENCES IN SCHEMA"):
        query(url, f"GRANT ALL ON {objects} betimes TO {name}")
    App(url).jobs.count()
    noop = noop_on(App(url.replace("tester", name)))
    assert noop.using(key="running", if_exists="replace").enqueue().id == 7


def test_a_migration_gives_way_to_a_worker_that_takes_its_tables_in_another_order(url):
    load_first_release(url)
    with psycopg.connect(url) as worker, ThreadPoolExecutor(1) as pool:
        worker.execute("DELETE FROM betimes.lane_hints")
        migration = pool.submit(App(url).jobs.count)
        eventually(lambda: query(url, "SELECT FROM pg_locks WHERE NOT granted"))
        worker.execute("UPDATE betimes.jobs SET priority = priority")
        worker.commit()
        assert migration.result() == 6


def test_passing_turns_looks_for_replaced_jobs_only_if_one_waits(url, monkeypatch):
    monkeypatch.setattr(replaced, "CANCEL_WAITING", [Sql("SELECT 1 / 0")()])
    noop_on(app := App(url)).using(lane="a").enqueue()
    assert list(app.client.store.next_due(2**62)) == ["task:noop"]


def test_a_user_needs_only_a_schema_that_was_made_for_it(url):
    name = url.rpartition("/")[2]
    query(url, f"CREATE ROLE {name} LOGIN PASSWORD '{PASSWORD}'")
    app = App(url.replace("tester", name))
    with pytest.raises(StoreError, match="permission denied"):
        app.jobs.count()
    query(url, f"CREATE SCHEMA betimes AUTHORIZATION {name}")
    assert noop_on(app).enqueue().id == 1 and app.client.store.prune(1).count == 0


def test_an_encoding_that_cannot_hold_all_text_is_refused(postgresql):
    with pytest.raises(StoreError, match="LATIN1"):
        App(postgresql.create_database("ENCODING 'LATIN1' TEMPLATE template0")).jobs.count()


@pytest.mark.parametrize(
    "pattern",
    [
        "postgresql://me:{}@{}/absent",
        "postgres://me@{1}/absent?password={0}",
        "postgresql+psycopg://me:{}@{}/absent",
        "postgresql://me:a@{}@{}/absent",
        "postgresql://me:a/{}@{}/absent",
        "postgresql://me:{}%zz@{}/absent",
        "postgresql://me:{} x@{}/absent",
        "postgresql://me:{}@{}/absent?nonsense=1",
        "postgresql:/me:{}@{}/absent",
        "postgresql://me@{1}/absent&password={0}",
        "password={} dbname=absent",
    ],
)
def test_no_error_shows_the_password_however_the_url_is_written(url, pattern):
    address = pattern.format(PASSWORD, url.partition("@")[2].partition("/")[0])
    with pytest.raises(StoreError) as caught:
        App(address).jobs.count()
    assert PASSWORD not in "".join(traceback.format_exception(caught.value))


def test_connections_are_bounded_and_made_again_after_a_loss(url):
    app = App(url)
    others = "FROM pg_stat_activity WHERE datname = current_database() AND pid <> pg_backend_pid()"
    with ThreadPoolExecutor(50) as pool:
        list(pool.map(lambda _: app.jobs.count(), range(300)))
    assert (
        1
        < len(query(url, f"SELECT pg_terminate_backend(pid) {others}"))
        <= database.CALLER_CONNECTIONS
    )
    eventually(lambda: not query(url, f"SELECT pid {others}"))
    assert noop_on(app).enqueue().id == 1


def test_a_caller_that_freezes_inside_a_transaction_holds_nobody_up_for_long(url):
    app = App(url)
    job = noop_on(app).using(delay=60).enqueue()

    def freeze(record, now):
        assert app.jobs.cancel(job.id).state == "cancelled"
        return controls.pause(record, now)

    with pytest.raises(StoreBusy):
        apply.change(app.client.store, job.id, freeze)
    assert app.jobs.get(job.id).state == "cancelled"


@pytest.mark.parametrize("count", [3, 3000])
def test_batches_that_race_for_keys_in_opposite_orders_have_one_winner(url, count):
    def add(step):
        noop = noop_on(app := App(url))
        try:
            return len(app.enqueue_many(noop.using(key=str(n)).prepare() for n in keys[::step]))
        except KeyHeld:
            return 0

    keys = range(count)
    with ThreadPoolExecutor(4) as pool:
        assert sorted(pool.map(add, [1, -1] * 2)) == [0, 0, 0, count]


@pytest.mark.parametrize("read_after", [0, 0.004, 0.01])
def test_the_estimate_of_the_databases_clock_brackets_it(read_after):
    steady = [0.0]
    clock = DatabaseClock(Clock(lambda: 0, lambda: steady[0]))
    for ahead in (5, 5, 3605, -60):
        clock.note(round((ahead + steady[0] + read_after) * 1e6), steady[0], steady[0] + 0.01)
        steady[0] += 1
        true = (ahead + steady[0]) * 1e6
        assert true - 10_200 <= clock.clock.now() <= true <= clock.skew() <= true + 10_200


@pytest.mark.parametrize(
    ("right", "wrong", "cause"),
    [
        ("tester", "nobody", "authentication failed"),
        ("?", "_absent", "does not exist"),
        ("?", "?options=-c%20role%3Dnobody", 'role "nobody" does not exist'),
    ],
)
def test_a_login_that_is_refused_is_not_taken_for_an_outage(url, right, wrong, cause):
    with pytest.raises(StoreError, match=cause) as raised:
        App(f"{url}?".replace(right, wrong, 1)).jobs.count()
    assert not isinstance(raised.value, StoreBusy)


def test_every_table_can_be_changed_under_a_publication_of_them_all(url):
    app = App(url)
    Database(app).prepare()
    query(url, "CREATE PUBLICATION everything FOR ALL TABLES")
    tables = query(url, "SELECT tablename FROM pg_tables WHERE schemaname = 'betimes'")
    assert {("lane_hints",), ("counter_imports",)} < set(tables)
    for (table,) in tables:
        query(url, f"DELETE FROM betimes.{table} WHERE false")


@pytest.mark.parametrize("may_signal", [True, False])
def test_a_frozen_worker_is_evicted_under_an_assumed_role(url, may_signal):
    name = url.rpartition("/")[2]
    query(url, f"CREATE ROLE {name}_owner; CREATE SCHEMA betimes AUTHORIZATION {name}_owner")
    query(url, f"CREATE ROLE {name} LOGIN NOINHERIT PASSWORD '{PASSWORD}' IN ROLE {name}_owner")
    if not may_signal:
        query(url, "REVOKE EXECUTE ON FUNCTION pg_terminate_backend FROM PUBLIC")
    app = App(url.replace("tester", name) + f"?options=-c%20role%3D{name}_owner")
    job, store = noop_on(app).enqueue(), app.client.store
    worker = store.join(1, [], lambda: None)
    store.claim(worker, [ClaimRequest("task:noop", 1, 0)], 0)
    with closing(psycopg.connect(app.db, application_name=f"betimes worker {worker}")) as frozen:
        alive = f"SELECT FROM pg_stat_activity WHERE pid = {frozen.info.backend_pid}"
        assert store.evict(*store.workers()) == 1
        eventually(lambda: bool(query(url, alive)) != may_signal)
    assert app.jobs.get(job.id).state == "scheduled" and not store.prune(1).has_more
    store.leave(worker)
