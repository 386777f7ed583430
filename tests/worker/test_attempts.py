import asyncio
import contextvars
import logging
import sys
import threading
from datetime import timedelta

import pytest

from betimes import App, Fail, JobNotFound, Retry, StoreBusy, current_job
from betimes.execution.executor import MAX_EARLY
from betimes.worker import completer
from tests.support import eventually


@pytest.fixture(params=["def", "async def"])
def task(request, app):
    """Makes a task of either kind from a plain function."""

    def define(function, **options):
        async def awaited():
            await asyncio.sleep(0)
            return function()

        return app.task(name="t", **options)(awaited if request.param != "def" else function)

    return define


@pytest.fixture
def finish(app, work):
    def finish(job):
        work(app)
        return app.jobs.wait(job.id, timeout=20)

    return finish


def raising(error):
    def handler():
        raise error

    return handler


def test_a_result_is_stored_with_the_times(task, finish):
    job = finish(task(lambda: {"gold": [1, 2.5]}).using(delay=0.1).enqueue())
    assert (job.state, job.result, job.attempt, job.error) == ("done", {"gold": [1, 2.5]}, 1, None)
    assert job.created_at < job.due_at <= job.started_at <= job.finished_at


@pytest.mark.parametrize("result", [object(), "\ud800", "x" * 2**21], ids=type)
def test_a_result_that_cannot_be_stored_is_null_with_a_log_line(task, finish, caplog, result):
    job = finish(task(lambda: result).enqueue())
    assert (job.state, job.result) == ("done", None)
    assert "stored as null" in caplog.text


def test_retries_keep_the_due_time_and_end_in_success(task, finish):
    seen = []

    def flaky():
        seen.append(current_job())
        return 1 / (len(seen) // 3)

    job = finish(task(flaky, backoff=0.01).using(key="k").enqueue())
    assert (job.state, job.attempt, job.error) == ("done", 3, None)
    assert [(s.id, s.key, s.due_at, s.attempt) for s in seen] == [
        (job.id, "k", job.due_at, attempt) for attempt in (1, 2, 3)
    ]
    with pytest.raises(RuntimeError, match="only in a handler"):
        current_job()


@pytest.mark.parametrize(
    "error",
    [ValueError("boom"), SystemExit("boom"), KeyboardInterrupt("boom"), asyncio.CancelledError()],
    ids=repr,
)
def test_any_error_spends_attempts_and_is_kept_with_its_traceback(task, finish, caplog, error):
    job = finish(task(raising(error), attempts=2, backoff=0).using(key="k").enqueue())
    assert (job.state, job.attempt) == ("failed", 2)
    assert type(error).__name__ in job.error.splitlines()[0]
    assert "raise error" in job.error and "betimes/worker" not in job.error
    eventually(lambda: "failed for good on attempt 2 of 2" in caplog.text)
    assert f"job {job.id} t key='k' started" in caplog.text


def test_an_errors_text_is_made_safe_to_store_and_log(task, finish, caplog):
    error = ValueError("\0 \ud800 \x1b[2J\nFORGED " + "x" * 100_000)
    job = finish(task(raising(error), attempts=1).enqueue())
    assert job.error.startswith("ValueError: \\0 \\ud800") and len(job.error) < 9000
    eventually(lambda: "FORGED" in caplog.text)
    assert "\nFORGED" not in caplog.text and "\x1b[2J" not in caplog.text


class Unprintable(Exception):
    def __str__(self):
        raise ValueError


@pytest.mark.parametrize(
    "error", [Retry(0, reason=OSError("down")), Fail(404), Unprintable()], ids=type
)
def test_an_odd_error_fails_only_its_job(task, finish, error):
    job = finish(task(raising(error), attempts=1).enqueue())
    assert job.error.startswith(("down", "404", "tests.worker.test_attempts.Unprintable"))


@pytest.mark.parametrize("mistake", ["exits in a subtask", "cancels itself", "stops the loop"])
def test_an_async_handlers_mistake_harms_no_other_job(app, work, mistake):
    async def leave():
        sys.exit()

    @app.task(attempts=1, workers=1)
    async def handler(errs: bool):
        if errs and mistake == "exits in a subtask":
            await asyncio.gather(leave())
        elif errs:
            stop = asyncio.get_running_loop().stop
            stop() if mistake == "stops the loop" else asyncio.current_task().cancel()

    first, second = handler.enqueue(True), handler.enqueue(False)
    work(app)
    assert app.jobs.wait(second.id, timeout=20).state == "done"
    assert app.jobs.wait(first.id, timeout=20).attempt == 1


def test_priority_decides_among_timers_for_one_instant(app, work):
    order = []
    task = app.task(name="t", workers=1)(lambda n: order.append(n))
    work(app)
    for _ in range(10):
        app.jobs.wait(task.enqueue(-1).id, timeout=20)
    at = app.now() + timedelta(seconds=0.2)
    jobs = app.enqueue_many(task.using(at=at, priority=n).prepare(n) for n in (0, 3, 5, 9))
    app.jobs.wait(jobs[0].id, timeout=20)
    assert order[10:] == [9, 5, 3, 0]


def test_fail_ends_the_job_at_once(task, finish):
    job = finish(task(raising(Fail("no such village"))).enqueue())
    assert (job.state, job.attempt, job.error) == ("failed", 1, "no such village")


def test_retry_sets_the_wait_and_counts_as_an_attempt(app, task, work):
    id = task(raising(Retry(delay=600, reason="not yet")), attempts=2).enqueue().id
    work(app)
    eventually(lambda: app.jobs.get(id).error == "not yet")
    assert 580 < app.jobs.get(id).remaining <= 600
    app.jobs.reschedule(id, delay=0)
    assert app.jobs.wait(id, timeout=20).state == "failed"


def test_a_broken_backoff_falls_back_to_the_default(app, task, work, caplog):
    id = task(raising(ValueError()), backoff=lambda attempt: -1).enqueue().id
    work(app)
    eventually(lambda: app.jobs.get(id).error)
    assert app.jobs.get(id).state != "failed" and "backoff must not be negative" in caplog.text


def test_context_variables_do_not_pass_from_job_to_job(app, task, finish):
    player = contextvars.ContextVar("player", default="nobody")
    leaky = task(lambda: [player.get(), player.set("ann")][0], workers=1)
    jobs = app.enqueue_many([leaky.prepare()] * 2)
    assert finish(jobs[1]).result == "nobody"


def test_a_payload_that_no_longer_fits_fails_at_once(app, tmp_path, finish):
    old = App(tmp_path / "betimes.db").task(name="build")(lambda village, house: None)

    @app.task
    def build(village: int) -> None: ...

    job = finish(old.enqueue(7, "farm"))
    assert (job.state, job.attempt) == ("failed", 1)
    assert "unknown field `house`" in job.error


def test_async_tasks_share_one_loop(app, work):
    loops = set()

    async def note():
        loops.add(asyncio.get_running_loop())

    jobs = [app.task(name=name)(note).enqueue() for name in "ab"]
    work(app)
    assert [app.jobs.wait(job.id, timeout=20).state for job in jobs] == ["done"] * 2
    assert len(loops) == 1


@pytest.mark.parametrize("is_async", [False, True])
def test_workers_is_how_many_run_at_once(app, work, is_async):
    started, go = [], threading.Event()

    def plain():
        started.append(1)
        go.wait()

    async def awaited():
        await asyncio.to_thread(plain)

    task = app.task(workers=3)(awaited if is_async else plain)
    probe = app.task(name="probe")(lambda: None)
    jobs = app.enqueue_many([task.prepare()] * 9)
    work(app)
    eventually(lambda: len(started) >= 3)
    app.jobs.wait(probe.using(delay=0.2).enqueue().id, timeout=20)
    assert len(started) == app.jobs.count(state="running") == 3
    go.set()
    assert {app.jobs.wait(job.id, timeout=20).state for job in jobs} == {"done"}


def test_priority_then_age_decides_the_order(app, finish):
    order = []
    task = app.task(name="t", workers=1)(lambda n: order.append(n))
    jobs = [task.using(priority=p).enqueue(n) for n, p in enumerate([5, 9, 0, 5, 9])]
    finish(jobs[2])
    assert order == [1, 4, 0, 3, 2]


def test_done_jobs_are_pruned_and_failed_ones_stay(app, work):
    task = app.task(name="t", retain=0, attempts=1)(lambda fails: fails and sys.exit())
    done, failed = task.enqueue(False), task.enqueue(True)
    work(app)
    eventually(lambda: app.jobs.count() == 1)
    assert app.jobs.get(failed.id).state == "failed"
    with pytest.raises(JobNotFound):
        app.jobs.get(done.id)


def test_a_job_that_this_worker_cannot_run_waits_and_is_reported(app, tmp_path, finish, caplog):
    foreign = App(tmp_path / "betimes.db").task(name="mail")(lambda: None).enqueue()
    finish(app.task(name="own")(lambda: None).enqueue())
    eventually(lambda: "task mail, which no running worker serves" in caplog.text)
    assert app.jobs.get(foreign.id) == foreign


def test_the_log_accounts_for_every_job_without_listing_a_flood(app, work, caplog):
    caplog.set_level(logging.INFO, "betimes")
    app.enqueue_many([app.task(name="t")(lambda: None).prepare()] * 3000)
    work(app)

    def accounted():
        lines = caplog.messages
        summed = [int(line.split()[0].replace(",", "")) for line in lines if "more jobs" in line]
        return sum(summed) + sum("done in" in line for line in lines)

    eventually(lambda: accounted() == 3000)
    assert len(caplog.messages) < 300


def test_outcomes_that_the_store_refuses_are_recorded_later(either, work, monkeypatch):
    runs, refusals, store = [], iter([True, True, False, True] * 2), either.client.store
    task, complete = either.task(name="t")(lambda number: runs.append(number)), store.complete

    def unreliably(outcomes):
        if len(outcomes) >= completer.FULL_BATCH and next(refusals, False):
            raise StoreBusy("not now")
        return complete(outcomes)

    monkeypatch.setattr(completer, "FULL_BATCH", 1)
    monkeypatch.setattr(store, "complete", unreliably)
    either.enqueue_many(task.prepare(number) for number in range(5_000))
    work(either)
    eventually(lambda: either.jobs.count(state="done") == 5_000)
    assert sorted(runs) == list(range(5_000))


def test_a_timer_that_goes_to_its_worker_early_still_waits_for_its_instant(still, time, work):
    starts = []
    task = still.task(name="t")(lambda: starts.append(time.micros))
    due_at = time.micros + MAX_EARLY // 2
    job = task.using(delay=MAX_EARLY / 2e6).enqueue()
    work(still)
    still.jobs.wait(task.enqueue().id, 20)
    time.advance(MAX_EARLY / 2e6)
    still.jobs.wait(job.id, 20)
    assert starts == [due_at - MAX_EARLY // 2, due_at]
