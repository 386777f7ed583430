"""Batch tasks and durable pipelines, on a worker in this process."""

import asyncio
import threading
import time
from contextlib import contextmanager
from dataclasses import dataclass

import pytest

from betimes import Fail, InvalidJob, Pipeline
from tests.support import eventually


@dataclass
class Row:
    id: int


def finished(app, jobs):
    return [app.jobs.wait(job.id, timeout=30) for job in jobs]


@pytest.mark.parametrize("is_async", [False, True])
def test_a_batch_handler_gets_lists_of_typed_items(app, work, is_async):
    batches = []

    def plain(rows: list[Row]):
        batches.append(rows)

    async def awaited(rows: list[Row]):
        plain(rows)

    fold = app.task(batch=50, within=0.2)(awaited if is_async else plain)
    for bad in ((7,), ([Row(1)],), ()):
        with pytest.raises(InvalidJob, match="item of"):
            fold.enqueue(*bad)
    jobs = app.enqueue_many(fold.prepare(Row(n)) for n in range(120))
    work(app)
    assert {(job.state, job.attempt) for job in finished(app, jobs)} == {("done", 1)}
    assert sorted(map(len, batches)) == [20, 50, 50]
    assert sorted(row.id for rows in batches for row in rows) == list(range(120))
    assert jobs[3].payload == {"id": 3}


@pytest.mark.parametrize(("size", "seconds"), [(100, 0.1), (4_000, 0)])
def test_a_backlog_fills_every_batch_with_no_wait(app, work, size, seconds):
    sizes = []
    fold = app.task(name="fold", batch=size, within=3600, workers=1)(
        lambda rows: time.sleep(seconds) or sizes.append(len(rows))
    )
    app.enqueue_many([fold.prepare(0)] * 4 * size)
    work(app)
    eventually(lambda: sizes == [size] * 4)


@pytest.mark.parametrize("form", ["task", "pipeline"])
def test_only_the_culprit_of_a_failed_batch_spends_an_attempt(app, work, form):
    written = []

    def write(rows: list[int]):
        if 13 in rows:
            raise ValueError("unlucky")
        written.extend(rows)

    options = {"attempts": 2, "backoff": 0}
    if form == "task":
        fold = app.task(batch=40, within=0.05, **options)(write)
    else:
        stages = Pipeline().map(abs).batch(40, within=0.05).map(list).map(write)
        fold = app.pipeline("fold", stages, **options)
    jobs = app.enqueue_many(map(fold.prepare, range(100)))
    work(app)
    ends = finished(app, jobs)
    culprit = ends.pop(13)
    assert (culprit.state, culprit.attempt) == ("failed", 2)
    assert culprit.error.startswith("stage write: " * (form == "pipeline") + "ValueError: unlucky")
    assert {(job.state, job.attempt) for job in ends} == {("done", 1)}
    assert sorted(written) == [n for n in range(100) if n != 13]


def test_a_stop_runs_a_batch_that_is_not_yet_full(app, work):
    fold = app.task(name="fold", batch=10, within=3600)(lambda rows: None)
    job = fold.enqueue(1)
    worker = work(app)
    eventually(lambda: app.jobs.get(job.id).state == "running")
    worker.stop(grace=20)
    eventually(lambda: not app.client.store.workers())
    # It ran, or was handed back if it had not yet reached the batch.
    assert (app.jobs.get(job.id).state, app.jobs.get(job.id).attempt) in {
        ("done", 1),
        ("scheduled", 0),
    }


def test_a_job_is_done_only_when_all_its_parts_have_left_the_last_stage(app, work):
    go, written = threading.Event(), []

    def split(row: Row):
        return [(row.id, part) for part in range(3)]

    def write(part):
        if part == (1, 2):
            go.wait()
        written.append(part)

    index = app.pipeline("index", Pipeline().flat_map(split).filter(any).map(write, workers=3))
    jobs = [index.enqueue(Row(n)) for n in range(3)]
    work(app)
    finished(app, jobs[::2])
    eventually(lambda: len(written) == 7)
    assert app.jobs.get(jobs[1].id).state == "running"
    go.set()
    assert finished(app, jobs)[1].state == "done"


def test_a_retry_starts_at_the_first_stage_and_the_last_gives_the_result(app, work):
    firsts = []

    async def second(number):
        if number < 0:
            raise Fail("negative")
        return number / (len(firsts) - 1)

    stages = Pipeline().map(lambda n: firsts.append(n) or n).map(second)
    index = app.pipeline("index", stages, backoff=0)
    work(app)
    [job] = finished(app, [index.using(delay=0.05).enqueue(8)])
    assert (job.state, job.attempt, job.result, firsts) == ("done", 2, 8, [8, 8])
    [job] = finished(app, [index.enqueue(-1)])
    assert (job.state, job.attempt, job.error) == ("failed", 1, "stage second: negative")


def test_jobs_wait_unspent_while_a_setup_fails(app, work, caplog):
    is_up = threading.Event()

    @contextmanager
    def connect():
        if not is_up.is_set():
            raise OSError("the database is down")
        yield

    index = app.pipeline("index", Pipeline().map(abs).map(lambda n, _: n, setup=connect))
    other = app.task(name="other")(lambda: None)
    jobs = [index.enqueue(n) for n in range(5)]
    work(app)
    eventually(lambda: caplog.text.count("task index cannot run") >= 2)
    assert finished(app, [other.enqueue()])[0].state == "done"
    is_up.set()
    assert [(job.attempt, job.result) for job in finished(app, jobs)] == [(1, n) for n in range(5)]


def test_a_blocked_pipeline_claims_a_bounded_number_and_the_rest_can_be_cancelled(app, work):
    go = threading.Event()
    stages = Pipeline().map(abs, workers=2).map(lambda _: go.wait(), workers=2)
    jobs = app.enqueue_many(map(app.pipeline("index", stages).prepare, range(500)))
    probe = app.task(name="probe")(lambda: None)
    work(app)
    finished(app, [probe.using(delay=0.4).enqueue()])
    assert 2 <= app.jobs.count(state="running") <= 10
    assert app.jobs.cancel(jobs[20].id).attempt == 0
    go.set()


@pytest.mark.parametrize("first", [{"workers": 2}, {"workers": 2, "rate": 5}], ids=["slow", "rate"])
def test_a_slow_first_stage_claims_no_more_for_the_room_behind_it(app, work, first):
    stages = Pipeline().map(time.sleep, **first).batch(500, within=0.01).map(len)
    index = app.pipeline("index", stages)
    app.enqueue_many([index.prepare(0 if "rate" in first else 0.2)] * 2000)
    work(app)
    running = []
    eventually(
        lambda: running.append(app.jobs.count(state="running")) or app.jobs.count(state="done") >= 6
    )
    assert max(running) <= 12


def test_a_stages_own_options_leave_fail_alone(app, work):
    calls = []

    def refuse(item):
        calls.append(item)
        raise Fail("no")

    index = app.pipeline("index", Pipeline().map(refuse, attempts=4, on_error="skip"))
    work(app)
    assert (finished(app, [index.enqueue(1)])[0].state, calls) == ("failed", [1])


def test_a_timeout_cancels_an_async_task(app, work):
    unwound = []

    @app.task(timeout=0.1, attempts=2, backoff=0)
    async def hang():
        try:
            await asyncio.Event().wait()
        finally:
            unwound.append(True)

    work(app)
    [job] = finished(app, [hang.enqueue()])
    assert job.error.startswith("TimeoutError: cancelled after its timeout of 0.1 s")
    assert (job.attempt, unwound) == (2, [True, True])
