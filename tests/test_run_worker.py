"""A worker inside an application, whose process goes on after the worker has stopped."""

import asyncio
import ctypes
import threading

import pytest

from betimes import Pipeline
from betimes.asgi import run_worker
from tests.support import eventually


def run_until(app, condition):
    """Leave the block with no grace. The loop stays open, as a server's does."""

    async def lifespan():
        async with run_worker(app, grace=0):
            await asyncio.to_thread(eventually, condition)

    loop = asyncio.new_event_loop()
    thread = threading.Thread(target=loop.run_forever, daemon=True)
    thread.start()
    asyncio.run_coroutine_threadsafe(lifespan(), loop).result(30)
    return lambda: (loop.call_soon_threadsafe(loop.stop), thread.join(), loop.close())


def test_a_thread_that_outlasts_the_grace_keeps_its_job_and_records_its_outcome(app):
    began, go = threading.Barrier(3), threading.Event()

    @app.task
    def slow() -> str:
        began.wait()
        go.wait()
        return "finished"

    @app.task
    async def endless() -> None:
        await asyncio.to_thread(began.wait)
        await asyncio.Event().wait()

    kept, cancelled = slow.enqueue(), endless.enqueue()
    close = run_until(app, lambda: began.wait() >= 0)
    eventually(lambda: app.jobs.get(cancelled.id).state == "scheduled")
    assert app.jobs.get(cancelled.id).attempt == 0
    assert app.jobs.get(kept.id).state == "running"
    go.set()
    assert app.jobs.wait(kept.id, timeout=20).result == "finished"
    eventually(lambda: not app.client.store.workers())
    close()


@pytest.mark.parametrize("kind", ["to_thread", "a pipeline's stage"])
def test_a_job_is_handed_back_only_when_the_thread_that_it_uses_has_ended(app, kind):
    began, go = threading.Event(), threading.Event()

    def block(_: int) -> None:
        began.set()
        go.wait()

    async def offloaded(number: int) -> None:
        await asyncio.to_thread(block, number)

    task = app.task(offloaded) if kind == "to_thread" else app.pipeline("p", Pipeline().map(block))
    job = task.enqueue(1)
    close = run_until(app, began.is_set)
    [before] = app.client.store.workers()
    eventually(lambda: app.client.store.workers()[0].beats > before.beats)
    assert app.jobs.get(job.id).state == "running"
    go.set()
    eventually(lambda: not app.client.store.workers())
    job = app.jobs.get(job.id)
    assert (job.state, job.attempt) in {("scheduled", 0), ("done", 1)}
    close()


def test_a_handler_that_keeps_taking_the_gil_on_the_sites_loop_lets_other_jobs_be_recorded(app):
    hold_gil, stop, holds = ctypes.PyDLL(None).usleep, [], []

    @app.task
    def quick() -> None: ...

    @app.task
    async def crunch() -> None:
        job = quick.enqueue()
        while app.jobs.get(job.id).state != "done":
            holds.append(hold_gil(200_000))
        stop.append(True)

    crunch.enqueue()
    run_until(app, lambda: stop)()
    assert len(holds) < 15
