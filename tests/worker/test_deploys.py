"""Changing code under waiting jobs, and options that hold across workers."""

import threading
import time

import pytest

from betimes import App, Fail, InvalidJob, Job, Pipeline, current_connection, testing
from betimes.store import ClaimRequest, Outcome, completion
from tests.support import eventually
from tests.support.clocks import ManualClock
from tests.support.connections import sql


def test_jobs_of_an_old_name_run_on_the_tasks_own_workers_with_todays_defaults(either, db, work):
    old = App(db).task(name="erect")(lambda house, size=1: None)
    old.client.add([old.prepare("farm").new_job()] * 20, None)
    busy, built = threading.Lock(), []

    @either.task(aliases=["erect"], workers=1)
    def build(house: str, size: int = 2):
        assert busy.acquire(blocking=False)
        time.sleep(0.001)
        built.append((house, size)), busy.release()

    either.enqueue_many([build.prepare("mill")] * 20)
    work(either)
    eventually(lambda: either.jobs.count(state="done") == 40)
    assert built == [("farm", 2)] * 20 + [("mill", 2)] * 20
    assert {job.attempt for job in either.jobs.list()} == {1}


def test_names_and_aliases_do_not_collide(app):
    app.task(name="a", aliases=["b"])(lambda: None)
    for options in ({"name": "b"}, {"name": "c", "aliases": ["a"]}):
        with pytest.raises(ValueError, match="exists"):
            app.task(**options)(lambda: None)
    with pytest.raises(InvalidJob, match=r"aliases=\['old'\]"):
        app.task(name="c", aliases="old")(lambda: None)
    assert list(app.tasks) == ["a"]


def test_on_failure_gets_each_job_that_fails_for_good_and_is_itself_retried(either, db, work):
    sql(db, "CREATE TABLE refunds (gold integer)")
    calls = []

    def refund(job):
        current_connection().execute(f"INSERT INTO refunds VALUES ({job.payload['gold']})")
        calls.append(job)
        assert len(calls) > 1

    @either.task(transactional=True, attempts=2, backoff=0, on_failure=refund)
    def buy(gold: int):
        raise ValueError("sold out")

    job = buy.using(key="k").enqueue(5)
    work(either)
    eventually(lambda: either.jobs.count(task="buy.on_failure", state="done"))
    assert calls == [either.jobs.get(job.id)] * 2 and "sold out" in calls[0].error
    assert sql(db, "SELECT gold FROM refunds") == [(5,)]


def test_on_failure_can_be_a_task_or_a_coroutine_and_hears_of_a_payload_that_no_longer_fits(app):
    heard = []

    @app.task
    def alert(failed: Job):
        heard.append((failed.task, failed.state, failed.due_at.year > 2000))

    async def shout(job):
        heard.append(job.error.split(":")[0])

    def refuse(item):
        raise Fail("no")

    App(app.client.store.address).task(name="build")(lambda house: None).enqueue("farm")
    app.task(name="build", on_failure=shout)(lambda plot: None)
    app.pipeline("staged", Pipeline().map(refuse), on_failure=alert).enqueue(1)
    with testing.clock(app, raises=False) as t:
        t.advance()
    assert heard == ["the job does not fit its handler", ("staged", "failed", True)]
    for hook in ("alert", lambda job, error: None, app.tasks["build"]):
        with pytest.raises(InvalidJob, match="on_failure"):
            app.task(name="other", on_failure=hook)(lambda: None)


def test_a_stale_failure_is_not_reported(either):
    task = either.task(name="t", on_failure=lambda job: None)(lambda: None)
    task.enqueue()
    store = either.client.store
    worker = store.join(10**6, [], lambda: None)
    [[claim]] = store.claim(worker, [ClaimRequest("task:t", 1, 1)], store.now() + 10**6)
    failure = Outcome(claim, "failed", follow_ups=task.spec.on_failure)
    assert [completion.complete(store, [failure]) for _ in range(2)] == [1, 0]
    assert either.jobs.count(task="t.on_failure") == 1
    store.leave(worker)


def test_a_rate_holds_across_workers_and_delays_no_other_task(db, work):
    starts, apps = [], [App(db) for _ in range(3)]
    for app in apps:
        app.task(name="call", rate=50)(lambda: starts.append(time.time()))
        app.task(name="slow", rate=1 / 3600)(lambda: None)
        app.task(name="free")(lambda: None)
        work(app)
    eventually(lambda: len(app.client.store.workers()) == 3)
    began = time.time()
    jobs = app.enqueue_many(task.prepare() for task in app.tasks.values() for _ in range(40))
    eventually(lambda: app.jobs.count(state="done") == 81)
    assert all(start >= began + number / 50 - 0.005 for number, start in enumerate(sorted(starts)))
    assert app.jobs.cancel(jobs[79].id).task == "slow"


def test_a_lanes_job_that_is_claimed_ahead_lets_a_sooner_one_go_first(either, work):
    either.client.set_test_clock((clock := ManualClock()).clock)
    order = []
    task = either.task(name="t")(lambda name: order.append(name))
    work(either)
    later = task.using(lane="a", delay=0.02).enqueue("later")
    eventually(lambda: either.jobs.get(later.id).state == "running")
    task.using(lane="a", at=later.created_at).enqueue("sooner")
    clock.advance(0.02)
    assert either.jobs.wait(later.id, timeout=20).attempt == 1
    assert order == ["sooner", "later"]
