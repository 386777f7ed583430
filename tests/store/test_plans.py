"""PostgreSQL's kept plans, under statistics that are missing or out of date."""

import pytest

from betimes import App, testing
from betimes.store.postgres import connection
from tests.support import eventually
from tests.support.databases import query

pytestmark = pytest.mark.cluster

WAITING = 20_000

_SESSIONS = """
SELECT FROM pg_stat_activity WHERE datname = current_database() AND application_name = '{}'
"""
_ROWS_READ = """
SELECT seq_tup_read + (SELECT sum(idx_tup_read) FROM pg_stat_user_indexes WHERE relid = jobs.relid),
    (SELECT idx_blks_hit + idx_blks_read FROM pg_statio_user_tables WHERE relid = jobs.relid)
FROM pg_stat_user_tables AS jobs WHERE relname = 'jobs'
"""


def named(url, name):
    app = App(f"{url}?application_name={name}")
    return app, app.task(name="noop")(lambda: None)


def reads_once_closed(app, url, name):
    """Of rows and of index pages. A session reports them when it ends, at the latest."""
    app.close()
    eventually(lambda: not query(url, _SESSIONS.format(name)))
    return sum(query(url, _ROWS_READ)[0])


def routine(app, noop, name):
    with testing.clock(app) as time:
        for lane in (None, "long", name):
            noop.using(key=name, lane=lane, delay=5).enqueue()
            job = noop.using(key=name, lane=lane, delay=5, if_exists="replace").enqueue()
            app.jobs.pause(name), app.jobs.resume(job.id), app.jobs.reschedule(name, shift=-1)
            time.advance(5)
            assert app.jobs.get(name).state == "done"
            app.jobs.delete(job.id)
        app.client.store.prune(100)
        app.client.store.top_priorities(["task:noop", "task:other"], app.client.store.now())


def fill(app, noop, count, **options):
    app.enqueue_many(
        noop.using(key=f"{n}", lane=(None, "long", f"{n % 999}")[n % 3], **options).prepare()
        for n in range(count)
    )


@pytest.mark.parametrize("life", [0, 0.05])
@pytest.mark.parametrize("analysed", ["never", "empty", "finished"])
def test_routine_work_reads_little_of_a_store_that_has_grown(url, analysed, life, monkeypatch):
    monkeypatch.setattr(connection, "PLAN_LIFE_SECONDS", life)
    worker, filler = named(url, "worker"), named(url, "filler")
    fill(*filler, 500 if analysed == "finished" else 1)
    filler[0].jobs.cancel_all(task="noop")
    if analysed != "never":
        query(url, "VACUUM ANALYZE")
    routine(*worker, "first")
    fill(*filler, WAITING, delay=3_600)
    routine(*filler, "second")
    before = reads_once_closed(filler[0], url, "filler")
    routine(*worker, "third")
    assert reads_once_closed(worker[0], url, "worker") - before < WAITING / 5
