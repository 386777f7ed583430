"""A store that is far away or overloaded makes jobs late. It must not stop them."""

import time
from contextlib import closing, contextmanager

import pytest

from betimes import App, Pipeline
from betimes.model.clock import SECOND
from betimes.worker.prefetch import MAX_QUEUE_WAIT
from tests.support import eventually
from tests.support.connections import is_file
from tests.support.proxies import Wire

DELAY = 1.1 * MAX_QUEUE_WAIT / SECOND


@pytest.fixture
def slow(db, either, monkeypatch):
    either.jobs.count()
    if is_file(db):
        database = (app := App(db)).client.store.database
        write = database.write

        @contextmanager
        def commit_slowly(**options):
            with write(**options) as connection:
                yield connection
            time.sleep(DELAY)

        monkeypatch.setattr(database, "write", commit_slowly)
        with closing(app):
            yield app
    else:
        with Wire(db) as wire, closing(App(wire.url)) as app:
            wire.delay = DELAY
            yield app


def define(app, kind):
    async def awaited(value): ...

    if kind == "pipeline":
        return app.pipeline("t", Pipeline().map(str).map(len))
    options = {"batch": {"batch": 9, "within": 0.01}, "rate": {"rate": 100}}.get(kind, {})
    function = awaited if kind == "async" else lambda value: None
    return app.task(name="t", transactional=kind == "transactional", **options)(function)


KINDS = ["plain", "lane", "async", "batch", "rate", "transactional", "pipeline"]


@pytest.mark.parametrize("kind", KINDS)
def test_jobs_run_though_each_claim_takes_longer_than_a_job_is_kept_waiting(
    either, slow, work, kind
):
    task = define(either, kind).using(lane="a" if kind == "lane" else None)
    define(slow, kind)
    either.enqueue_many([task.prepare(1), task.prepare(2)])
    work(slow)
    eventually(lambda: either.jobs.count(state="done") == 2)
