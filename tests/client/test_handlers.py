"""Transactional tasks: what a handler writes commits with its job's completion."""

import multiprocessing
import threading
import time
from contextlib import closing, contextmanager, suppress

import psycopg
import pytest
from sqlalchemy import orm, text

from betimes import App, InvalidJob, TooLate, current_connection, current_job, testing
from betimes.store import IdempotentCall, apply
from betimes.store.rules import controls
from tests.support import eventually
from tests.support.connections import connect, django_alias, engine, is_file, sql
from tests.support.daemons import free_port
from tests.support.proxies import pgbouncer

PAY = "UPDATE purse SET gold = gold + 1"


@pytest.fixture
def either(either, db):
    sql(db, "CREATE TABLE purse (gold integer)"), sql(db, "INSERT INTO purse VALUES (0)")
    return either


def gold(db):
    return sql(db, "SELECT gold FROM purse")[0][0]


@pytest.fixture(params=["own", "session", "bound session", "engine", "django"])
def way(request, db):
    """A value for `transactional`, and how a handler runs a statement with it."""
    if request.param == "own":
        yield True, lambda statement: current_connection().execute(statement)
    elif request.param == "bound session":
        session = orm.scoped_session(orm.sessionmaker(engine(db)))
        yield session.begin, lambda statement: session.execute(text(statement))
    elif request.param == "django":
        from django.db import connections, transaction

        alias = django_alias(db)
        yield lambda: transaction.atomic(alias), lambda s: connections[alias].cursor().execute(s)
        connections[alias].close()
    else:
        begin = (engine(db) if request.param == "engine" else orm.sessionmaker(engine(db))).begin
        yield begin, lambda statement: current_connection().execute(text(statement))


def test_writes_enqueues_and_controls_happen_once_however_many_attempts_fail(either, db, way):
    opener, execute = way
    later = either.task(name="later")(lambda: None)

    @either.task(transactional=opener)
    def pay() -> int:
        execute(PAY)
        later.using(delay=900, key="next").enqueue()
        either.jobs.reschedule("timer", shift=-100)
        assert either.jobs.get("next").remaining == 900
        if current_job().attempt < 3:
            raise OSError("not yet")
        return 7

    with testing.clock(either, raises=False) as t:
        timer = later.using(delay=1000, key="timer").enqueue()
        job = pay.using(lane="a").enqueue()
        follower = later.using(lane="a").enqueue()
        t.advance(60)
    job = either.jobs.get(job.id)
    assert (job.state, job.attempt, job.result, job.error, gold(db)) == ("done", 3, 7, None, 1)
    assert (timer.due_at - either.jobs.get("timer").due_at).total_seconds() == 100
    assert (either.jobs.count(key="next"), either.jobs.get(follower.id).state) == (1, "done")


@pytest.mark.parametrize("end", ["COMMIT", "ROLLBACK"])
def test_ending_the_transaction_by_hand_keeps_nothing_even_if_hushed(either, db, way, end):
    opener, execute = way

    @either.task(transactional=opener)
    def pay():
        current_connection()
        execute(PAY)
        with suppress(Exception):
            execute(end)

    with testing.clock(either) as t:
        job = pay.enqueue()
        with pytest.raises(RuntimeError, match="must not commit or roll back"):
            t.advance()
    assert (either.jobs.get(job.id).state, gold(db)) == ("scheduled", 0)


@pytest.mark.parametrize("through", ["own", "session"])
def test_a_commit_in_any_form_is_an_error_that_says_so(either, db, through):
    ends = [lambda c: c.commit()]
    if through == "own":
        ends += [lambda c: c.__exit__(None, None, None), lambda c: (c.rollback(), c.execute(PAY))]
        ends += [lambda c: c.executescript("SELECT 1")] * is_file(db)

    @either.task(transactional=through == "own" or orm.sessionmaker(engine(db)).begin, attempts=1)
    def pay(end: int):
        current_connection().execute(PAY if through == "own" else text(PAY))
        end < len(ends) and ends[end](current_connection())

    with testing.clock(either, raises=False) as t:
        jobs = [pay.enqueue(end) for end in range(len(ends) + 1)]
        t.advance()
    for job in jobs[:-1]:
        assert "must not commit" in either.jobs.get(job.id).error.partition("\n")[0]
    assert gold(db) == 1


def test_a_context_manager_that_keeps_nothing_does_not_pass_for_success(either, db, tmp_path):
    sessions = orm.sessionmaker(engine(db))

    @contextmanager
    def hushing():
        with suppress(ZeroDivisionError), sessions.begin() as session:
            yield session

    autocommit = {"isolation_level": None} if is_file(db) else {"autocommit": True}
    cases = {
        "did not commit": sessions,
        "ZeroDivisionError": hushing,
        "commits each statement": lambda: closing(connect(db, **autocommit)),
        "the connection leads to": engine(tmp_path / "other.db").begin,
    }
    for reason, opener in cases.items():

        @either.task(name=reason, transactional=opener, attempts=1)
        def pay(reason=reason):
            current_connection().execute(text(PAY))
            return 1 / (reason != "ZeroDivisionError")

    with testing.clock(either, raises=False) as t:
        jobs = [either.tasks[reason].enqueue() for reason in cases]
        t.advance()
    assert all(job.task in either.jobs.get(job.id).error for job in jobs)
    assert gold(db) == 0


def test_a_batch_commits_as_one_and_only_its_culprit_is_left_out(either, db, work):
    @either.task(transactional=True, batch=50, attempts=1)
    def pay(amounts: list[int]):
        current_connection().execute(f"UPDATE purse SET gold = gold + {sum(amounts)}")
        assert 13 not in amounts

    either.enqueue_many(pay.prepare(amount) for amount in range(200))
    work(either)
    eventually(lambda: either.jobs.count(state="done") == 199 and either.jobs.count(state="failed"))
    assert gold(db) == sum(range(200)) - 13


def test_a_handler_whose_job_was_taken_away_keeps_nothing(either, db):
    store = either.client.store

    @either.task(transactional=True)
    def pay():
        store.evict(*store.workers())
        current_connection().execute(PAY)

    with testing.clock(either) as t:
        job = pay.enqueue()
        with pytest.raises(RuntimeError, match="gone to another worker"):
            t.advance()
    assert (either.jobs.get(job.id).attempt, gold(db)) == (0, 0)


def test_slow_work_before_the_first_call_locks_nothing_and_controls_never_wait(either, db, work):
    steps = [threading.Event() for _ in range(4)]

    @either.task(transactional=True)
    def pay():
        steps[0].set(), steps[1].wait()
        current_connection().execute(PAY)
        pay.using(key="k", delay=3600).enqueue()
        steps[2].set(), steps[3].wait()

    job = pay.using(key="k").enqueue()
    work(either)
    elsewhere = App(db)
    try:
        assert steps[0].wait(20)
        sql(db, PAY)
        steps[1].set()
        assert steps[2].wait(20)
        with closing(connect(db)) as connection:
            for app, ref, given in [
                (either, "k", None),
                (elsewhere, job.id, None),
                (either, "k", connection),
            ]:
                with pytest.raises(TooLate):
                    app.jobs.cancel(ref, connection=given)
        once = IdempotentCall(
            "name", b"", lambda refusal, _: (409, type(refusal).__name__.encode())
        )
        assert (
            apply.change_once(elsewhere.client.store, "k", controls.pause, once).body == b"TooLate"
        )
    finally:
        steps[1].set(), steps[3].set(), elsewhere.close()
    assert (either.jobs.wait(job.id, timeout=20).attempt, gold(db)) == (1, 2)


def test_handlers_on_sqlite_leave_gaps_for_the_applications_own_writers(app):
    with app.client.store.wait_to_write():
        time.sleep(0.1)
        ended_at = time.monotonic()
    with app.client.store.wait_to_write():
        assert time.monotonic() - ended_at >= 0.05


def test_a_handler_can_fork_inside_its_transaction(either, db):
    @either.task(transactional=True)
    def pay():
        current_connection().execute(PAY)
        (child := multiprocessing.get_context("fork").Process(target=int)).start()
        child.join()

    with testing.clock(either) as t:
        pay.enqueue()
        t.advance()
    assert gold(db) == 1


def test_mistakes_are_named(app):
    async def coroutine(): ...

    with pytest.raises(InvalidJob, match="plain def"):
        app.task(transactional=True)(coroutine)
    with pytest.raises(InvalidJob, match=r"Session\.begin"):
        app.task(transactional="yes")(print)
    with pytest.raises(RuntimeError, match="transactional task"):
        current_connection()


class TestOnPostgresql:
    @pytest.fixture
    def db(self, url):
        return url

    @pytest.mark.parametrize("then", ["returns", "writes"])
    def test_a_lost_connection_spends_no_attempt(self, either, db, way, then):
        (opener, execute), attempts = way, []

        @either.task(transactional=opener, attempts=1)
        def pay():
            execute(PAY)
            attempts.append(current_job().attempt)
            if len(attempts) == 1:
                others = "pg_stat_activity WHERE datname = current_database() AND query ~ '^UPDATE'"
                assert sql(db, f"SELECT pg_terminate_backend(pid, 20000) FROM {others}")
                then == "writes" and execute(PAY)

        with testing.clock(either, raises=False) as t:
            job = pay.enqueue()
            t.advance(1)
        job = either.jobs.get(job.id)
        assert (job.state, job.attempt, attempts, gold(db)) == ("done", 1, [1, 1], 1)

    def test_a_connection_that_ends_inside_the_commit_spends_no_attempt(self, either):
        errors = [psycopg.InternalError("received 2 results from command 'COMMIT'")]

        @contextmanager
        def begin():
            with closing(connect(either.db)) as connection:
                yield connection
                if errors:
                    raise errors.pop()
                connection.commit()

        pay = either.task(name="pay", transactional=begin, attempts=1)(lambda: None)
        with testing.clock(either, raises=False) as t:
            job = pay.enqueue()
            t.advance(1)
        assert either.jobs.get(job.id).state == "done"

    def test_an_outage_of_another_database_is_the_handlers_error(self, either):
        @either.task(transactional=True, attempts=1)
        def pay():
            current_connection().execute(PAY)
            connect(f"postgresql://127.0.0.1:{free_port()}/other")

        with testing.clock(either, raises=False) as t:
            job = pay.enqueue()
            t.advance(1)
        assert either.jobs.get(job.id).state == "failed"

    def test_a_job_that_always_meets_trouble_backs_off_and_never_fails(self, either):
        @either.task(transactional=True, attempts=1)
        def pay():
            current_connection().execute("DO $$ BEGIN RAISE serialization_failure; END $$")

        with testing.clock(either, raises=False) as t:
            job = pay.enqueue()
            t.advance(minutes=10)
        job = either.jobs.get(job.id)
        assert job.state == "scheduled" and 5 < job.attempt < 15 and "serialization" in job.error

    @pytest.mark.parametrize("rows", ["apart", "shared"])
    def test_serializable_jobs_all_succeed_and_conflict_only_over_their_own_rows(
        self, either, db, work, rows
    ):
        name = db.rpartition("/")[2]
        sql(db, f"ALTER DATABASE {name} SET default_transaction_isolation = serializable")
        together, runs = threading.Barrier(8), []

        @either.task(transactional=True, attempts=1)
        def pay(number: int):
            current_connection().execute(
                PAY if rows == "shared" else "INSERT INTO purse VALUES (1)"
            )
            runs.append(number)
            if rows == "apart":
                together.wait(20)

        either.enqueue_many(pay.prepare(number) for number in range(24))
        sql(db, "ANALYZE")
        work(either)
        eventually(lambda: either.jobs.count(state="done") == 24)
        assert sql(db, "SELECT sum(gold) FROM purse") == [(24,)]
        assert rows == "shared" or len(runs) == 24

    def test_handlers_that_fill_a_poolers_pool_need_no_second_connection(self, db, either, work):
        together = threading.Barrier(2)
        with pgbouncer(db) as pooled:
            later = (app := App(pooled)).task(name="later")(lambda: None)

            @app.task(transactional=True, workers=2)
            def pay(number: int):
                current_connection(), together.wait(20)
                later.using(at=app.now(), key=f"{number}").enqueue()
                app.jobs.reschedule(f"{number}", delay=60)

            jobs = app.enqueue_many([pay.prepare(1), pay.prepare(2)])
            worker = work(app)
            ends = [either.jobs.wait(job.id, timeout=20) for job in jobs]
            worker.stop(1)
            eventually(lambda: not either.client.store.workers())
        assert [(job.state, job.attempt) for job in ends] == [("done", 1)] * 2
        assert sql(db, "SELECT failures FROM betimes.jobs WHERE failures IS NOT NULL") == []
