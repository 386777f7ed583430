"""What makes a webhook's id differ after a restore, and keeps it the same across an upgrade."""

import pytest

from betimes import App
from betimes.store import Outcome
from tests.store.support import add, claim, job, load_first_release
from tests.support.connections import is_file, sql

QUEUE = "url:http://a:80"


@pytest.mark.parametrize("old_worker", ["stopped first", "running"])
def test_only_jobs_that_no_earlier_release_can_have_delivered_are_stamped(db, old_worker):
    load_first_release(db)
    prefix = "betimes_" if is_file(db) else "betimes."
    sql(db, f"UPDATE {prefix}jobs SET queue = '{QUEUE}', url = 'http://a' WHERE key = 'failed'")
    if old_worker == "stopped first":
        sql(db, f"DELETE FROM {prefix}workers")
    store = (app := App(db)).client.store
    old, worker = store.workers(), store.join(10**7, [], lambda: None)

    def stamps():
        add(store, job(queue=QUEUE, url="http://a", due_at=0, created_at=7, is_delay=False))
        claims = sorted(claim(store, worker, queue=QUEUE), key=lambda each: each.id)
        store.complete([Outcome(each, "retry") for each in claims])
        assert all(each.stamp in (None, store.get(each.id).created_at) for each in claims)
        return [each.stamp is not None for each in claims]

    app.jobs.retry("failed")
    assert stamps() == [False, not old]
    for record in old:
        store.evict(record)
    assert stamps() == [False, not old, True]
    store.leave(worker), app.close()
