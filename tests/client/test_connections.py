"""`connection=`: enqueues, look-ups and controls inside the caller's transaction."""

import asyncio
import sqlite3
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, closing, contextmanager, suppress

import psycopg
import psycopg2.extras
import pytest
from psycopg.rows import dict_row
from sqlalchemy import orm
from sqlalchemy.ext import asyncio as aorm

from betimes import (
    App,
    InvalidJob,
    JobNotFound,
    KeyHeld,
    StoreBusy,
    StoreError,
    WrongState,
    testing,
)
from betimes.client.connections import caller_connection_of
from betimes.store import ClaimRequest, Outcome
from betimes.store.sqlite import database
from tests.support import eventually
from tests.support.connections import connect, django_alias, engine, is_file, sql, sqlalchemy_url
from tests.support.proxies import pgbouncer


class Undo(Exception):
    pass


@contextmanager
def by_driver(db):
    with closing(connect(db)) as connection, connection:
        as_dicts = lambda cursor, row: dict(enumerate(row))  # noqa: E731
        connection.row_factory = as_dicts if is_file(db) else dict_row
        yield connection


@contextmanager
def by_other_driver(db):
    """psycopg2, or a sqlite3 connection that begins its transactions by hand."""
    if is_file(db):
        (connection := sqlite3.connect(db, isolation_level=None)).execute("BEGIN")
    else:
        connection = psycopg2.connect(db, cursor_factory=psycopg2.extras.RealDictCursor)
    with closing(connection), connection:
        yield connection


@contextmanager
def by_scoped_session(db):
    session = orm.scoped_session(orm.sessionmaker(engine(db, on_server="psycopg2")))
    with session.begin():
        yield session


@contextmanager
def by_django(db):
    from django.db import connections, transaction
    from django.utils.connection import ConnectionProxy

    alias = django_alias(db)
    with closing(connections[alias]), transaction.atomic(alias):
        yield ConnectionProxy(connections, alias)


SYNC = {
    "driver": by_driver,
    "other driver": by_other_driver,
    "connection": lambda db: engine(db).begin(),
    "session": lambda db: orm.sessionmaker(engine(db)).begin(),
    "scoped session": by_scoped_session,
    "django": by_django,
}


@asynccontextmanager
async def by_async_sqlalchemy(db, driver, as_session):
    pool = aorm.create_async_engine(sqlalchemy_url(db, "aiosqlite", driver))
    try:
        async with (aorm.async_sessionmaker(pool) if as_session else pool).begin() as connection:
            yield connection
    finally:
        await pool.dispose()


@asynccontextmanager
async def by_async_driver(db):
    if is_file(db):
        with by_driver(db) as connection:
            yield connection
    else:
        async with await psycopg.AsyncConnection.connect(db, row_factory=dict_row) as connection:
            yield connection


ASYNC = {
    "driver": by_async_driver,
    "session": lambda db: by_async_sqlalchemy(db, "asyncpg", as_session=True),
    "connection": lambda db: by_async_sqlalchemy(db, "psycopg", as_session=False),
}


@pytest.fixture
def ran():
    return []


@pytest.fixture
def note(either, ran):
    return either.task(name="note")(lambda text="": ran.append(text))


def states(app):
    return {job.key: job.state for job in app.jobs.list()}


@pytest.mark.parametrize("begin", SYNC.values(), ids=SYNC)
def test_everything_commits_or_rolls_back_with_the_caller(either, db, note, ran, begin):
    jobs = either.jobs

    def change(connection):
        here = {"connection": connection}
        new = note.using(key="new 100%", lane="a", delay=5, **here).enqueue("new :x %s ?")
        either.enqueue_many([note.using(key="twin", if_exists="replace").prepare("twin")], **here)
        assert jobs.get(new.id, **here).payload == {"text": "new :x %s ?"}
        with pytest.raises(KeyHeld):
            note.using(key="new 100%", **here).enqueue()
        with pytest.raises(WrongState):
            jobs.resume("old", **here)
        with pytest.raises(JobNotFound):
            jobs.cancel("none", **here)
        assert jobs.cancel("old", **here).remaining == 1
        assert jobs.reschedule("new 100%", shift=-2, **here).remaining == 3
        assert jobs.pause_all(key_prefix="new 100%", **here) == 1
        assert jobs.resume_all(lane="a", **here) == 1
        assert jobs.delete("spare", **here).key == "spare"
        assert [job.key for job in jobs.list(lane="a", **here)] == ["new 100%", "old"]
        assert (jobs.count(state="cancelled", **here), jobs.count(state="cancelled")) == (2, 0)

    def prepare():
        for key in ("old", "twin", "spare"):
            note.using(key=key, delay=1, lane="a" if key == "old" else None).enqueue(key)

    with testing.clock(either) as t:
        prepare()
        with suppress(Undo), begin(db) as connection:
            change(connection)
            raise Undo
        t.advance(10)
        assert ran == ["old", "twin", "spare"]
        jobs.delete_all(state="done"), ran.clear(), prepare()
        with begin(db) as connection:
            change(connection)
        t.advance(10)
        assert ran == ["twin", "new :x %s ?"]


@pytest.mark.parametrize("begin", ASYNC.values(), ids=ASYNC)
def test_the_awaiting_forms_join_an_async_transaction(either, db, note, begin):
    async def change(commits):
        with suppress(Undo):
            async with begin(db) as connection:
                here, jobs = {"connection": connection}, either.ajobs
                job = await note.using(key="new", lane="a", delay=9, **here).aenqueue("é")
                twin = note.using(key="old", if_exists="replace", **here).prepare()
                await either.aenqueue_many([twin])
                with pytest.raises(KeyHeld):
                    await note.using(key="new", **here).aenqueue()
                assert (await jobs.pause(job.id, **here)).state == "paused"
                assert await jobs.cancel_all(key_prefix="ol", **here) == 1
                assert [each.id for each in await jobs.list(lane="a", **here)] == [job.id]
                assert await jobs.count(task="note", **here) == 3
                if not commits:
                    raise Undo

    note.using(key="old", delay=9).enqueue()
    asyncio.run(change(commits=False))
    assert states(either) == {"old": "scheduled"}
    asyncio.run(change(commits=True))
    assert states(either) == {"old": "cancelled", "new": "paused"}


def test_a_cancelled_coroutine_leaves_all_of_its_change_or_none(either, db, note, ran):
    async def main():
        async with ASYNC["session"](db) as session:
            await note.using(connection=session).aenqueue()
            for patience in range(1, 20):
                with suppress(TimeoutError):
                    call = note.using(lane=str(patience), connection=session).aenqueue()
                    await asyncio.wait_for(call, patience / 5000)

    asyncio.run(main())
    with testing.clock(either) as t:
        t.advance(1)
    assert len(ran) == either.jobs.count() > 1


def test_what_is_not_a_connection_to_the_store_is_refused(either, db, note, postgresql, tmp_path):
    other = App(postgresql.create_database())
    other.jobs.count(), other.close()
    for place in (other.client.store.address, tmp_path / "other.db", ":memory:"):
        with closing(connect(place)) as connection:
            for call in (
                note.using(connection=connection).enqueue,
                lambda: either.jobs.count(connection=connection),
                lambda: either.jobs.cancel(1, connection=connection),
            ):
                with pytest.raises(InvalidJob, match="the connection leads to"):
                    call()
            assert connection.execute("SELECT 1").fetchall() == [(1,)]
    with pytest.raises(InvalidJob, match=r"not sqlalchemy.*Engine"):
        note.using(connection=engine(db)).enqueue()
    with pytest.raises(InvalidJob, match="awaiting forms"):
        note.using(connection=aorm.AsyncSession()).enqueue()
    with pytest.raises(InvalidJob, match="share one connection"):
        either.enqueue_many([note.using(connection=n).prepare() for n in ("one", "two")])
    assert either.jobs.count() == other.jobs.count() == 0


def test_a_connection_that_is_in_no_transaction_commits_at_once(either, db, note):
    options = {"isolation_level": None} if is_file(db) else {"autocommit": True}
    with closing(connect(db, **options)) as connection:
        note.using(key="a", lane="a", delay=9, connection=connection).enqueue()
        either.jobs.pause("a", connection=connection)
        assert states(either) == {"a": "paused"}


def test_the_first_use_of_a_store_can_be_inside_a_transaction(either, db, note):
    with closing(connect(db)) as connection:
        connection.execute("CREATE TABLE orders (id integer)")
        connection.commit()
        for end in (connection.rollback, connection.commit):
            connection.execute("INSERT INTO orders VALUES (1)")
            note.using(key="a", connection=connection).enqueue()
            end()
    assert (states(either), sql(db, "SELECT id FROM orders")) == ({"a": "scheduled"}, [(1,)])


def test_a_plain_enqueue_that_waits_for_its_own_caller_points_to_connection(
    either, db, note, monkeypatch
):
    monkeypatch.setattr(database, "BUSY_TIMEOUT_SECONDS", 0.2)
    monkeypatch.setattr("betimes.store.postgres.store.TIMEOUT_SECONDS", 2.1)
    either.jobs.count()
    with closing(connect(db)) as connection:
        note.using(key="mine", connection=connection).enqueue()
        with pytest.raises(StoreBusy, match="connection="):
            note.using(key="mine").enqueue()
        connection.commit()
    assert either.jobs.count() == 1


def test_a_sqlite_connection_that_cannot_get_the_lock_is_told_how(app, tmp_path):
    job = app.task(name="t")(lambda: None).using(delay=9).enqueue()
    with closing(connect(tmp_path / "betimes.db")) as connection:
        connection.execute("BEGIN")
        app.jobs.get(job.id, connection=connection)
        app.jobs.pause(job.id)
        with pytest.raises(StoreBusy, match="BEGIN IMMEDIATE"):
            app.jobs.cancel(job.id, connection=connection)


def test_a_worker_hears_of_a_callers_commit_without_polling(either, db, note, work, monkeypatch):
    monkeypatch.setattr("betimes.worker.claim_loop.POLL_INTERVAL", 3_600_000_000)
    work(either)
    either.jobs.wait(note.enqueue().id, timeout=20)
    with closing(connect(db)) as connection, connection:
        job = note.using(connection=connection, lane="a").enqueue()
    assert either.jobs.wait(job.id, timeout=20).state == "done"


def test_the_apps_own_transaction_takes_tables_and_jobs_together(either, db, note):
    with either.transaction() as connection:
        connection.execute("CREATE TABLE orders (id integer)")
    for commits in (False, True):
        with suppress(Undo), either.transaction() as connection:
            connection.execute("INSERT INTO orders VALUES (1)")
            job = note.using(connection=connection).enqueue()
            with either.transaction(read_only=True) as reader:
                assert reader.execute("SELECT id FROM orders").fetchall() == []
            if not commits:
                raise Undo
    note.enqueue()
    assert (sql(db, "SELECT id FROM orders"), either.jobs.oldest(task="note").id) == (
        [(1,)],
        job.id,
    )
    with (
        pytest.raises(Exception, match=r"read-?only"),
        either.transaction(read_only=True) as reader,
    ):
        reader.execute("DELETE FROM orders")


@pytest.mark.parametrize("ended_by", ["a caught error", "a rollback"])
def test_a_lent_transaction_that_was_rolled_back_raises(either, db, note, ended_by):
    sql(db, f"CREATE TABLE seats (id integer UNIQUE {'ON CONFLICT ROLLBACK' * is_file(db)})")
    with pytest.raises(StoreError, match="rolled back"), either.transaction() as connection:
        note.using(connection=connection).enqueue()
        with suppress(connection.Error):
            connection.execute("INSERT INTO seats VALUES (1)")
            if ended_by == "a rollback":
                connection.rollback()
            connection.execute("INSERT INTO seats VALUES (1)")
    assert either.jobs.count() == 0 and sql(db, "SELECT * FROM seats") == []
    with either.transaction() as connection:
        connection.execute("INSERT INTO seats VALUES (1)")
        connection.execute("SAVEPOINT seat")
        with suppress(connection.Error):
            connection.execute("INSERT INTO nowhere VALUES (1)")
        connection.execute("ROLLBACK TO seat")
    assert sql(db, "SELECT * FROM seats") == [(1,)]


class TestOnPostgresql:
    @pytest.fixture
    def db(self, url):
        return url

    def test_an_open_transaction_holds_up_only_those_who_want_its_key(self, either, db, note):
        with ThreadPoolExecutor(2) as pool, closing(connect(db)) as connection:
            mine = note.using(key="k", connection=connection).enqueue()
            rival = note.using(key="k", if_exists="keep")
            rivals = [pool.submit(rival.enqueue), pool.submit(asyncio.run, rival.aenqueue())]
            waiting = "SELECT count(*) FROM pg_locks WHERE NOT granted"
            for number in range(20):
                note.using(key=f"other {number}").enqueue()
            eventually(lambda: sql(db, waiting) == [(2,)])
            connection.commit()
            assert [each.result().id for each in rivals] == [mine.id] * 2

    def test_a_job_that_a_caller_keeps_waits_for_its_commit(self, either, db, note, work):
        held = note.using(key="k").enqueue()
        with closing(connect(db)) as connection:
            note.using(key="k", if_exists="keep", connection=connection).enqueue()
            work(either)
            either.jobs.wait(note.enqueue().id, timeout=20)
            assert either.jobs.get(held.id).state == "scheduled"
            connection.commit()
        assert either.jobs.wait(held.id, timeout=20).state == "done"

    def test_a_transaction_can_use_more_keys_than_the_server_has_locks(self, either, db, note):
        with closing(connect(db)) as connection, connection:
            for part in range(100):
                jobs = (note.using(key=f"{part}:{n}").prepare() for n in range(200))
                either.enqueue_many(jobs, connection=connection)
        assert either.jobs.count() == 20_000

    def test_an_old_snapshot_cannot_give_a_key_two_holders(self, either, db, note):
        either.jobs.count()
        with closing(connect(db)) as connection:
            connection.isolation_level = psycopg.IsolationLevel.REPEATABLE_READ
            connection.execute("SELECT 1")
            note.using(key="k").enqueue()
            either.client.store.prune(100)
            with pytest.raises(StoreBusy, match=r"'k' was used after.*snapshot"):
                note.using(key="k", if_exists="keep", connection=connection).enqueue()
            note.using(key="other", connection=connection).enqueue()
        eventually(lambda: either.client.store.prune(100) and not sql(db, "TABLE betimes.key_uses"))

    def test_a_job_that_errs_before_its_replacement_commits_is_cancelled(self, either, db, note):
        store, old = either.client.store, note.using(key="k").enqueue()
        worker, want = store.join(10**7, [], lambda: None), [ClaimRequest(note.target.queue, 9, 0)]
        [[running]] = store.claim(worker, want, 0)
        with closing(connect(db)) as connection, connection:
            new = note.using(key="k", if_exists="replace", connection=connection).enqueue()
            assert store.complete([Outcome(running, "retry")]) == 1
        store.now()
        assert [each.id for each in store.claim(worker, want, 0)[0]] == [new.id]
        store.next_due(0), store.leave(worker)
        assert either.jobs.get(old.id).state == "cancelled"

    @pytest.mark.parametrize("way", SYNC)
    def test_callers_that_fill_a_poolers_pool_need_no_second_connection(self, either, db, way):
        either.jobs.count()
        with pgbouncer(db) as pooled, connect(pooled) as neighbour:
            neighbour.execute("SELECT 1")
            note = (app := App(pooled.replace("127.0.0.1", "localhost"))).task(name="note")(
                lambda: None
            )
            with SYNC[way](pooled) as connection:
                caller_connection_of(connection).execute(
                    "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ"
                )
                here = {"connection": connection}
                note.using(key="k", lane="a", if_exists="replace", **here).enqueue()
                app.jobs.reschedule("k", delay=60, **here)
                assert app.jobs.pause_all(lane="a", **here) == app.jobs.count(**here) == 1
        assert either.jobs.get("k").state == "paused"

    @pytest.mark.parametrize("way", ASYNC)
    def test_nor_do_coroutines(self, either, db, way):
        async def request():
            async with ASYNC[way](pooled) as connection:
                await note.using(key="k", connection=connection).aenqueue()

        either.jobs.count()
        with pgbouncer(db) as pooled, connect(pooled) as neighbour:
            neighbour.execute("SELECT 1")
            note = App(pooled).task(name="note")(lambda: None)
            asyncio.run(request())
        assert either.jobs.count() == 1

    def test_the_callers_settings_are_left_as_they_were(self, either, db, note):
        with closing(connect(db)) as connection:
            before = connection.execute("SHOW ALL").fetchall()
            began = time.time()
            job = note.using(key="k", delay=60, connection=connection).enqueue()
            either.jobs.pause("k", connection=connection)
            # PL/pgSQL lists its own settings once it has been used.
            after = connection.execute("SHOW ALL").fetchall()
            assert [row for row in after if not row[0].startswith("plpgsql.")] == before
            assert job.due_at.timestamp() >= began + 60
