"""Jobs that were running in a worker's crashes, and may be their cause."""

import asyncio
import os
import time
from itertools import pairwise

import pytest

from betimes import App
from betimes.worker.pools import isolation
from tests.support import eventually
from tests.support.workers import embedded, interrupt

pytestmark = pytest.mark.recovery

suspects = App()
state = {}


@suspects.task(attempts=1)
async def with_a_shared_client():
    assert state.setdefault("loop", asyncio.get_running_loop()) is asyncio.get_running_loop()
    return os.getpid()


@suspects.task(attempts=1)
async def with_the_sites_state():
    began = time.monotonic()
    await asyncio.sleep(0.01)
    return [began, time.monotonic(), state.get("site")]


def span():
    began = time.monotonic()
    time.sleep(0.02)
    return [began, time.monotonic(), os.getpid()]


async def awaited_span():
    return await asyncio.to_thread(span)


SINGLES = [
    suspects.task(name="thread", workers=1)(span),
    suspects.task(name="async", workers=1)(awaited_span),
    suspects.task(name="process", workers=1, mode="process")(span),
]


@suspects.task
def nap(seconds: float):
    time.sleep(seconds)
    return "woke"


busy = suspects.task(name="busy", workers=1)(nap.handler)
MANY = [suspects.task(name=f"many{n}")(span) for n in range(4)]


@pytest.fixture
def app(tmp_path):
    suspects.client.redirect(str(tmp_path / "betimes.db"))
    yield suspects
    state.clear()
    suspects.close()


def results(jobs):
    return [suspects.jobs.wait(job.id, timeout=60).result for job in jobs]


def overlap(spans):
    return any(first[1] > second[0] for first, second in pairwise(sorted(spans)))


def test_async_jobs_in_one_process_share_one_loop(app, work):
    jobs = app.enqueue_many([with_a_shared_client.prepare()] * 20)
    interrupt(app)
    work(app)
    pids = set(results(jobs))
    assert pids.isdisjoint([None, os.getpid()]) and len(pids) < 20


@pytest.mark.parametrize("task", SINGLES, ids=lambda task: task.name)
def test_they_count_against_their_tasks_workers(app, work, task):
    jobs = app.enqueue_many([task.prepare()] * 5)
    interrupt(app)
    jobs += app.enqueue_many([task.prepare()] * 40)
    work(app)
    spans = results(jobs)
    assert not overlap(spans) and os.getpid() not in [pid for *_, pid in spans[:5]]


def test_a_worker_starts_few_processes_for_them_however_many_tasks_have_some(
    app, work, monkeypatch
):
    monkeypatch.setattr(isolation, "MAX_PER_WORKER", 1)
    monkeypatch.setattr(isolation, "LONG_RUN_SECONDS", 600)
    jobs = app.enqueue_many(task.prepare() for task in MANY * 2)
    interrupt(app)
    work(app)
    assert not overlap(results(jobs))


def test_suspects_that_never_end_keep_no_other_waiting(app, work, monkeypatch):
    monkeypatch.setattr(isolation, "MAX_PER_TASK", 1)
    monkeypatch.setattr(isolation, "LONG_RUN_SECONDS", 0.1)
    jobs = app.enqueue_many(map(nap.prepare, [600, 0]))
    interrupt(app)
    work(app)
    assert results(jobs[1:]) == ["woke"]


def test_a_busy_tasks_suspects_keep_no_other_tasks_waiting(app, work):
    *_, other = app.enqueue_many([busy.prepare(600), busy.prepare(600), nap.prepare(0)])
    interrupt(app)
    work(app)
    assert results([other]) == ["woke"]


def test_under_run_worker_they_run_in_the_site_one_at_a_time(app):
    state["site"] = "open"
    jobs = app.enqueue_many([with_the_sites_state.prepare()] * 6)
    interrupt(app)
    with embedded(app):
        spans = results(jobs)
    assert not overlap(spans) and {site for *_, site in spans} == {"open"}


def test_under_run_worker_one_that_goes_on_crashing_the_site_leaves_it(app):
    job = MANY[0].enqueue()
    interrupt(app, 4)
    with embedded(app):
        assert results([job])[0][2] != os.getpid()


def test_if_no_process_can_start_they_wait_and_their_tasks_other_jobs_run(tmp_path, work, caplog):
    local = App(tmp_path / "betimes.db")
    task = local.task(name="t")(lambda: None)
    suspect = task.enqueue()
    interrupt(local)
    work(local)
    eventually(lambda: "wait for a process" in caplog.text)
    assert local.jobs.wait(task.enqueue().id, timeout=20).state == "done"
    eventually(lambda: local.jobs.get(suspect.id).attempt == 0)
