import asyncio
import subprocess
import sys
from datetime import UTC, datetime, timedelta

import pytest

from betimes import Fail, InvalidJob, Pipeline, Retry, StoreError, current_job, testing
from tests.support import eventually

START = datetime(2001, 1, 1, tzinfo=UTC)


def test_chained_jobs_and_ticks_run_in_order_each_at_its_own_time(either):
    seen = []

    def see(name):
        seen.append((name, (either.now() - START).total_seconds() / 60))

    @either.task
    def chain(left: int):
        see("chain")
        if left:
            chain.using(delay=timedelta(minutes=25)).enqueue(left - 1)

    either.task(name="tick", cron="*/30 * * * *")(lambda: see("tick"))
    with testing.clock(either, START) as t:
        chain.enqueue(3)
        assert seen == []
        t.advance(hours=1)
        assert either.now() == t.now == START + timedelta(hours=1)
        assert either.jobs.list(state="scheduled")[0].remaining == 15 * 60
    assert seen == [("chain", 0), ("chain", 25), ("tick", 30), ("chain", 50), ("tick", 60)]
    assert either.now().year > 2001


@pytest.mark.parametrize("error", [ValueError("no"), Fail("no"), KeyboardInterrupt()])
def test_a_handlers_error_is_raised_with_the_clock_at_its_job(app, error):
    @app.task
    def broken():
        raise error

    with testing.clock(app, START) as t:
        job = broken.using(delay=10).enqueue()
        with pytest.raises(type(error)) as raised:
            t.advance(hours=1)
        assert raised.value is error and t.now == job.due_at
        assert app.jobs.get(job.id).attempt == 1


def test_a_retry_that_was_asked_for_is_no_error_until_it_is_the_last(app):
    @app.task(attempts=3)
    def busy():
        raise Retry(delay=60)

    with testing.clock(app, START) as t:
        busy.enqueue()
        t.advance(119)
        with pytest.raises(Retry):
            t.advance(1)


def test_every_kind_of_task_runs_even_from_inside_an_event_loop(app):
    batches, loops = [], set()

    @app.task
    async def coroutine():
        loops.add(asyncio.get_running_loop())
        return current_job().attempt

    @app.task(batch=3)
    def batch(items: list[int]):
        batches.append(items)
        assert 4 not in items

    apart = app.task(name="apart", mode="process")(lambda: "apart")
    staged = app.pipeline("staged", Pipeline().map(str).map(len))
    paced = app.task(name="paced", rate=0.5)(lambda: (app.now() - START).total_seconds())

    async def main():
        with testing.clock(app, START, raises=False) as t:
            jobs = [
                await coroutine.aenqueue(),
                coroutine.enqueue(),
                apart.enqueue(),
                staged.enqueue(123),
            ]
            jobs += [paced.enqueue(), paced.enqueue()]
            app.enqueue_many(map(batch.prepare, range(5)))
            t.advance(0.5), batches.append("retries"), t.advance(2)
            return [app.jobs.get(job.id).result for job in jobs]

    assert asyncio.run(main()) == [1, 1, "apart", 3, 0, 2]
    assert batches[:6] == [[0, 1, 2], [3, 4], [3], [4], "retries", [4]] and len(loops) == 1


def test_db_keeps_a_test_away_from_the_apps_own_store(app, tmp_path, work):
    task = app.task(name="t")(lambda: None)
    real = task.using(delay=60).enqueue()
    work(app)
    eventually(app.client.store.workers)
    with pytest.raises(StoreError, match="a worker is running"), testing.clock(app):
        pass
    with testing.clock(app, db=tmp_path / "test.db") as t:
        assert app.jobs.count() == 0
        t.advance(days=1)
        with pytest.raises(InvalidJob, match="cannot go back"):
            t.advance_to(START)
    assert app.jobs.get(real.id).state == "scheduled"


def test_it_needs_no_import_of_its_own():
    subprocess.run([sys.executable, "-c", "import betimes; betimes.testing.clock"], check=True)


def test_a_task_that_is_defined_after_the_clock_has_started_runs_too(app):
    with testing.clock(app, START) as t:
        job = app.task(name="late")(lambda: "ran").enqueue()
        t.advance()
        assert app.jobs.get(job.id).result == "ran"


def test_a_plain_handler_may_run_a_loop_although_the_test_is_async(app):
    task = app.task(name="t")(lambda: asyncio.run(asyncio.sleep(0, "ran")))

    async def main():
        with testing.clock(app, START) as t:
            job = task.enqueue()
            t.advance()
            return app.jobs.get(job.id).result

    assert asyncio.run(main()) == "ran"
