"""Threads that tasks share, and threads of their own."""

import os
import threading
import time
from collections import Counter

import pytest
from starlette.testclient import TestClient

from betimes.asgi import Api
from betimes.model.pool_limits import PoolLimits
from betimes.worker.pools import threads
from tests.support import eventually


class Stuck:
    """Makes tasks whose jobs run until they are let go."""

    def __init__(self, app):
        self.app = app
        self.started = []
        self.go = threading.Semaphore(0)

    def task(self, name, **options):
        return self.app.task(name=name, **options)(
            lambda: self.started.append(name) or self.go.acquire()
        )

    def reach(self, count):
        """Wait for so many starts, and until the worker has stopped holding other jobs."""
        eventually(lambda: len(self.started) >= count)
        eventually(
            lambda: (
                self.app.jobs.count(state="running") + self.app.jobs.count(state="done") == count
            )
        )
        return Counter(self.started)


@pytest.fixture
def stuck(either, work):
    stuck = Stuck(either)
    yield stuck
    stuck.go.release(10_000)


def pool_threads():
    return {thread for thread in threading.enumerate() if thread.name == "betimes-pool"}


def test_tasks_share_the_pool_evenly_and_a_newcomer_still_starts(stuck, either, work):
    tasks = [stuck.task(name) for name in "abcdef"]
    probe = either.task(name="probe")(lambda: None)
    either.enqueue_many(task.prepare() for task in tasks for _ in range(20))
    work(either)
    assert stuck.reach(24) == dict.fromkeys("abcdef", 4)
    assert either.jobs.wait(probe.enqueue().id, timeout=20).state == "done"
    assert len(stuck.started) == 24


def test_one_task_uses_eight_threads_and_one_with_workers_has_its_own(stuck, either, work):
    tasks = [stuck.task("shared"), stuck.task("own", workers=40)]
    either.enqueue_many(task.prepare() for task in tasks for _ in range(50))
    work(either, limits=PoolLimits(threads=12))
    assert stuck.reach(48) == {"shared": 8, "own": 40}


def test_a_free_place_goes_to_the_higher_priority(stuck, either, work):
    first, low, high = map(stuck.task, ["first", "low", "high"])
    first.enqueue()
    work(either, limits=PoolLimits(threads=1))
    stuck.reach(1)
    either.enqueue_many([low.prepare()] * 2 + [high.using(priority=9).prepare()] * 2)
    for count in range(2, 6):
        stuck.go.release()
        stuck.reach(count)
    assert stuck.started == ["first", "high", "high", "low", "low"]


def test_the_dashboard_says_that_the_pool_is_full(stuck, either, work):
    first, second = map(stuck.task, "ab")
    first.enqueue()
    work(either, limits=PoolLimits(threads=1))
    stuck.reach(1)
    second.enqueue()
    site = TestClient(Api(either, token="secret"), headers={"Authorization": "Bearer secret"})
    eventually(lambda: "Other tasks fill the shared pool" in site.get("/ui").text)


def test_a_job_that_waits_for_a_place_can_be_cancelled(stuck, either, work):
    first, second = map(stuck.task, "ab")
    first.enqueue()
    work(either, limits=PoolLimits(threads=1))
    stuck.reach(1)
    job = second.using(delay=0.1).enqueue()
    eventually(lambda: (now := either.jobs.get(job.id)).state == "scheduled" and not now.remaining)
    eventually(lambda: either.jobs.cancel_all(task="b"))


@pytest.mark.parametrize("seconds", [0, 0.005])
def test_no_task_starves_beside_backlogs_that_fill_the_pool(app, work, seconds):
    def again(name: str):
        time.sleep(seconds)
        runs[name] += 1
        if not is_over.is_set():
            app.tasks[name].using(at=long_ago).enqueue(name)

    runs, is_over, long_ago = Counter(), threading.Event(), app.now()
    busy = [app.task(name=name)(again) for name in "abcd"]
    late = app.task(name="late")(lambda: None)
    app.enqueue_many(task.prepare(task.name) for task in busy for _ in range(50))
    work(app, limits=PoolLimits(threads=2))
    try:
        eventually(lambda: all(runs[name] > 60 for name in "abcd"))
        assert app.jobs.wait(late.enqueue().id, timeout=20).state == "done"
    finally:
        is_over.set()


def test_a_thousand_tasks_need_few_threads_and_those_end_when_idle(app, work, monkeypatch):
    before, others = threading.active_count(), pool_threads()
    tasks = [app.task(name=f"t{n}")(threading.active_count) for n in range(1_000)]
    app.enqueue_many(task.prepare() for task in tasks)
    monkeypatch.setattr(threads, "IDLE_SECONDS", 0.5)
    work(app)
    eventually(lambda: app.jobs.count(state="done") == 1_000, 60)
    assert max(job.result for job in app.jobs.list()) - before < 50
    eventually(lambda: not pool_threads() - others)
    assert app.jobs.wait(tasks[0].enqueue().id, timeout=20).state == "done"


def test_jobs_wait_unspent_while_the_system_refuses_threads(app, work, monkeypatch, caplog):
    start = threading.Thread.start

    def refuse(thread):
        if thread.name == "betimes-pool":
            raise RuntimeError("can't start new thread")
        start(thread)

    monkeypatch.setattr(threading.Thread, "start", refuse)
    job = app.task(name="t", attempts=1)(lambda: None).enqueue()
    work(app)
    eventually(lambda: "task t cannot run" in caplog.text)
    monkeypatch.undo()
    assert app.jobs.wait(job.id, timeout=20).state == "done"


@pytest.mark.parametrize("is_removed", [False, True])
def test_a_handlers_change_of_folder_does_not_outlast_it(
    app, work, tmp_path, monkeypatch, is_removed
):
    @app.task
    def wander():
        (tmp_path / "elsewhere").mkdir()
        os.chdir("elsewhere")
        if is_removed:
            (tmp_path / "elsewhere").rmdir()

    where = app.task(name="where")(lambda: os.getcwd())
    monkeypatch.chdir(tmp_path)
    work(app)
    app.jobs.wait(wander.enqueue().id, timeout=20)
    assert app.jobs.wait(where.enqueue().id, timeout=20).result == str(tmp_path)
